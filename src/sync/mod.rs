//! Push and repair, as a state machine without I/O.

mod name;

pub use name::{DeviceName, InvalidDeviceName};
