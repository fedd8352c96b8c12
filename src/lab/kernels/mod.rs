//! The built-in kernels. Read them in this order: `state`, `tombstone`, `flawed`, `compact`.

mod compact;
mod flawed;
mod state;
mod tombstone;

pub(super) use compact::Compact;
pub(super) use flawed::Flawed;
pub(super) use state::State;
pub(super) use tombstone::Tombstone;
