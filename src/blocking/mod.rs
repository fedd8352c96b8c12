//! What is blocked, and the text that says so to nftables, nginx and dnsmasq. Nothing here does I/O.
//!
//! Any device can put any text in a set. So only what was parsed, and spelled again here, gets into
//! another program's input, and no member can become a directive.

mod blocklist;
mod files;
mod intervals;
mod nftables;
mod remarks;

pub use self::{
    blocklist::{Blocklist, Listing, Purpose, Safeguards, Skip, is_too_wide, judge},
    files::{FileFormat, Layout, Sets, exception_in},
    nftables::{Table, TableName},
    remarks::Remarks,
};
