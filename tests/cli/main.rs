//! The real binary, used as an operator would use it.

#![cfg(feature = "cli")]

mod accounts;
mod admins;
mod authors;
mod backup;
mod batches;
mod catching_up;
mod certificates;
mod demo;
mod directory;
mod files;
mod fleet;
mod follow;
mod grants;
mod group;
mod guests;
mod history;
mod holdbacks;
mod jobs;
mod joining;
mod keys;
mod kinds;
mod lists;
mod maps;
mod mirrors;
mod mistakes;
mod new_keys;
mod sets;
mod socket;
mod subscriptions;
#[path = "../support/mod.rs"]
mod support;
mod why;

use std::ops::Range;

/// Members that sort in the order of their numbers.
fn hosts(numbers: Range<u32>) -> Vec<String> {
    numbers
        .map(|number| format!("host-{number:07}.example"))
        .collect()
}

fn lines(members: &[String]) -> String {
    members.iter().map(|member| format!("{member}\n")).collect()
}
