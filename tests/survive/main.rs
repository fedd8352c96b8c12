//! Real processes under kills, a full disk, damaged files, endless input and time.

#![cfg(feature = "cli")]

#[path = "../support/board.rs"]
mod board;
mod damage;
mod full_disk;
mod history;
mod kills;
mod limits;
mod order;
mod soak;
#[path = "../support/mod.rs"]
mod support;

use std::{env, fmt::Debug, str::FromStr};

use serde_json::Value;

/// A setting from the environment, for a longer or another run than `cargo test` makes.
fn setting<T: FromStr<Err: Debug>>(variable: &str, default: &str) -> T {
    let value = env::var(variable).unwrap_or_else(|_| default.into());
    value.parse().expect(variable)
}

fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(setting("DOTSET_TEST_SEED", "1"))
}

/// Whether a status shows entries that were fetched, and are not yet applied.
fn is_staging(status: &Value) -> bool {
    let mut peers = status["peers"].as_array().unwrap().iter();
    peers.any(|peer| peer["fetched_entries"].as_u64() > Some(0))
}
