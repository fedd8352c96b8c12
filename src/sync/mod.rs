//! Push and repair, as a state machine without I/O.

#[allow(dead_code)]
mod mesh;
mod name;

#[allow(unused_imports)]
pub(crate) use mesh::{Backoff, MAX_NEIGHBOURS, Mesh, MeshAction};
pub use name::{DeviceName, InvalidDeviceName};
