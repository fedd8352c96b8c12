//! What a device is called, and what a guest may do. Every layer above `crdt` speaks of both.

mod grant;
mod name;

pub use grant::{Grant, InvalidGrant};
pub use name::{DeviceName, InvalidDeviceName};
