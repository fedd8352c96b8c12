//! The pages, in headless Chromium: `cargo test --test browser -- --ignored`.
//!
//! With `DOTSET_SCREENSHOTS` set to a directory, the tests leave pictures there.
#![cfg(feature = "cli")]

mod driver;
mod lab;
mod report;
