//! Real binaries on a real network, made of Linux network namespaces.
//!
//! These need root, iproute2 and nftables. `--nocapture` shows what they measure:
//!
//!     cargo test --test lan -- --ignored --test-threads 1 --nocapture

#![cfg(all(feature = "cli", target_os = "linux"))]

#[path = "../support/mod.rs"]
mod support;

mod machine;
mod network;
mod service;

mod discovery;
mod fail2ban;
mod firewall;
mod fleet;
mod hosts;
mod jobs;
mod lists;
mod nat;
mod outages;
mod relay;
mod slow;
mod trust;
