//! The schedules that the command reads, and the files that it writes.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{chaos::Schedule, cli::output};

/// Several times the largest schedule that a seed can draw.
const MAX_FILE_BYTES: u64 = 8 << 20;

/// The path without links or detours, whether or not the file exists yet.
pub fn resolved(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let in_its_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize()
        .ok()
        .or_else(in_its_folder)
        .unwrap_or(path)
}

pub fn read(path: &Path) -> Result<Schedule> {
    let mut text = String::new();
    let decoded = encoding_rs_io::DecodeReaderBytes::new(File::open(path)?);
    decoded.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
    ensure!(
        text.len() as u64 <= MAX_FILE_BYTES,
        "a schedule has at most {} MiB",
        MAX_FILE_BYTES >> 20
    );
    Ok(text.parse()?)
}

pub fn write(path: &Path, content: String) -> Result<()> {
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))?;
    output::note(format_args!("wrote {}", path.display()));
    Ok(())
}

/// Fails now if [`write`] is sure to, and changes nothing.
pub fn check_writable(path: &Path) -> Result<()> {
    let opened = match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        Err(_) if path.is_file() || path.is_dir() => {
            File::options().write(true).open(path).map(drop)
        }
        // The reader of a pipe would take an early close for the end.
        Err(_) => Ok(()),
    };
    opened.with_context(|| format!("cannot write {}", path.display()))
}
