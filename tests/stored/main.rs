//! What earlier releases really stored opens whole.
//!
//! Each archive here was written by one release, through the story in `make/run`, and is never made
//! again. Its keys serve nothing else. The tests use only what the manual documents, so that they
//! hold whichever way the formats change.

#![cfg(feature = "cli")]

mod contents;
mod directories;
mod engine_logs;
mod files;
#[path = "../support/mod.rs"]
mod support;

use std::{fs, path::PathBuf, process::Command};

use support::{Device, Process, Serving};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    /// It has no maps, authors, notes, history, guests, backups or engine.
    V0_1,
    V0_2,
}

/// A fresh copy of all that a release wrote.
struct Stored {
    release: Release,
    unpacked: Device,
}

impl Stored {
    fn by(release: Release) -> Self {
        let archive = match release {
            Release::V0_1 => "tests/stored/0.1.0.tar.gz",
            Release::V0_2 => "tests/stored/0.2.0.tar.gz",
        };
        let unpacked = Device::blank();
        let mut tar = Command::new("tar");
        tar.current_dir(env!("CARGO_MANIFEST_DIR"))
            .args(["-xzf", archive, "-C"])
            .arg(unpacked.scratch());
        Process::spawn(&mut tar).finish().ok();
        Self { release, unpacked }
    }

    fn by_each_release() -> impl Iterator<Item = Self> {
        [Release::V0_1, Release::V0_2].into_iter().map(|release| {
            println!("as {release:?} stored it");
            Self::by(release)
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.unpacked.scratch().join(name)
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn device(&self, name: &str) -> Device {
        self.unpacked.beside(name)
    }
}

/// Runs `device` until it has synced with `other`. The addresses that it has saved lead nowhere.
#[track_caller]
fn sync(device: &Device, other: &Serving) {
    let serving = device.serve(&["--peer", &other.address.to_string()]);
    device.ok(&["wait", "--timeout", "50s"]);
    serving.stop();
}
