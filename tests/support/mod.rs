//! Real `dotset` processes for tests. Use it with `#[path = "../support/mod.rs"] mod support;`.
//!
//! Every wait has a deadline, and every process is killed when its handle is dropped.

#![allow(dead_code, reason = "each test binary uses its own part")]

mod device;
mod process;
mod socket;

use std::{
    thread,
    time::{Duration, Instant},
};

#[allow(unused_imports)]
pub use self::{
    device::{Device, Serving, dotset},
    process::{Outcome, Process},
    socket::Caller,
};

/// Generous, since only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Waits until `holds` does.
#[track_caller]
pub fn eventually(claim: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < DEADLINE,
            "it never came true that {claim}"
        );
        thread::sleep(Duration::from_millis(10));
    }
}

/// An export without the `by`, `at_ms` and `note` that end its records.
#[allow(dead_code, reason = "not every suite reads exports")]
pub fn without_authors(export: &str) -> String {
    let bare = |line: &str| match line.split_once(r#","by":"#) {
        Some((start, _)) => format!("{start}}}\n"),
        None => format!("{line}\n"),
    };
    export.lines().map(bare).collect()
}
