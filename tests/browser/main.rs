//! The pages, in headless Chromium and Firefox: `cargo test --test browser -- --ignored`.
//!
//! With `DOTSET_SCREENSHOTS` set to a directory, the tests leave pictures there.
#![cfg(feature = "cli")]

mod driver;
mod engine;
mod lab;
mod lab_controls;
mod lab_history;
mod lab_links;
mod lab_menus;
mod page;
mod report;
