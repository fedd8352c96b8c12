//! The export file for a device's own writes that it can no longer send.
//!
//! They are never made again unasked, since that would undo what other devices have done since.

use std::{collections::HashSet, fs, io, path::Path, time::SystemTime};

use data_encoding::HEXLOWER;
use serde_json::{Value, json};

use crate::{
    crdt::{Action, Delta, Timestamp, Write},
    peer::Error,
    private_files,
};

const FILE_NAME: &str = "unsent.jsonl";
/// An earlier format, which is only read: this byte, and then a delta.
const OLD_VERSION: u8 = 1;
const OLD_FILE_NAME: &str = "unsent";

/// The writes that would make the unexpired entries of `left` again.
pub(in crate::peer) fn writes(left: &Delta, now: Timestamp) -> impl Iterator<Item = Write> {
    let entries = left.live().map(|(_, entry)| entry);
    let entries = entries.filter(move |it| !it.set().is_bookkeeping() && !it.has_expired(now));
    entries.filter_map(Write::repeating)
}

/// Adds the unexpired entries of `left` to the file, durably. Doing it twice changes nothing.
pub(in crate::peer) fn keep(dir: &Path, left: &Delta) -> Result<(), Error> {
    let new: Vec<_> = writes(left, SystemTime::now().into()).map(record).collect();
    if new.is_empty() {
        return Ok(());
    }
    let earlier = read(dir)?;
    let earlier = String::from_utf8_lossy(&earlier);
    // An import takes a key's last put, so a repeated line moves to the end.
    let repeated: HashSet<_> = new.iter().map(String::as_str).collect();
    let lines = earlier.lines().filter(|line| !repeated.contains(line));
    let lines = lines.chain(new.iter().map(String::as_str));
    let text: String = lines.flat_map(|line| [line, "\n"]).collect();
    write(dir, FILE_NAME, text.as_bytes())
}

/// A line as `dotset export` prints it, without `by`, `at_ms` and `note`.
fn record(write: Write) -> String {
    let text = |bytes: &[u8]| {
        str::from_utf8(bytes).map_or_else(|_| json!({ "hex": HEXLOWER.encode(bytes) }), Value::from)
    };
    let mut record = json!({ "set": write.set.to_string(), "member": text(&write.member) });
    if let Some(value) = write.value() {
        record["value"] = text(value);
    }
    match write.action {
        Action::Add => {}
        Action::AddUntil(deadline) => record["expires_ms"] = json!(deadline),
        _ => record["removed"] = true.into(),
    }
    record.to_string()
}

/// Turns a file of the earlier format into an export.
pub(super) fn convert_old_file(dir: &Path) -> Result<(), Error> {
    if !dir.join(OLD_FILE_NAME).exists() {
        return Ok(());
    }
    let bytes = read_file(dir, OLD_FILE_NAME)?;
    let delta = bytes.strip_prefix(&[OLD_VERSION]).map(Delta::from_bytes);
    let Some(Ok(delta)) = delta else {
        let cause = "is damaged. It held writes that this device may not have sent: move it away, and make those again that the group lacks";
        return Err(unusable(dir, OLD_FILE_NAME, cause));
    };
    keep(dir, &delta)?;
    // The file has no checksum, and names what was removed only by its dots.
    if !delta.removed().is_empty() {
        warn_of_lost_removals();
    }
    fs::remove_file(dir.join(OLD_FILE_NAME)).map_err(|cause| failure(dir, cause))
}

pub(in crate::peer) fn warn_of_lost_removals() {
    tracing::warn!(
        "removes that this device had not sent under its earlier key or grant are lost: check the sets, and remove again what is back"
    );
}

/// For each start, until someone deletes the file.
pub(in crate::peer) fn remind(dir: &Path) -> Result<(), Error> {
    if let count @ 1.. = String::from_utf8_lossy(&read(dir)?).lines().count() {
        tracing::warn!(
            count,
            "writes of this device's earlier key or grant may not have reached the group, and wait in {}: check them, `dotset import` those still wanted on a device that may make them, and delete the file",
            dir.join(FILE_NAME).display()
        );
    }
    Ok(())
}

pub(in crate::peer) fn exists(dir: &Path) -> bool {
    dir.join(FILE_NAME).exists()
}

/// The export, which is empty if there is none.
pub(super) fn read(dir: &Path) -> Result<Vec<u8>, Error> {
    read_file(dir, FILE_NAME)
}

/// Puts back what a backup holds, in either format.
pub(super) fn restore(dir: &Path, bytes: &[u8]) -> Result<(), Error> {
    match bytes {
        [] => Ok(()),
        [OLD_VERSION, ..] => write(dir, OLD_FILE_NAME, bytes),
        _ => write(dir, FILE_NAME, bytes),
    }
}

fn write(dir: &Path, name: &str, bytes: &[u8]) -> Result<(), Error> {
    private_files::replace(&dir.join(name), bytes).map_err(|cause| failure(dir, cause))
}

fn read_file(dir: &Path, name: &str) -> Result<Vec<u8>, Error> {
    match fs::read(dir.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| unusable(dir, name, &format!("cannot be read: {error}"))),
    }
}

fn unusable(dir: &Path, name: &str, cause: &str) -> Error {
    failure(dir, io::Error::other(format!("its file `{name}` {cause}")))
}

pub(super) fn failure(dir: &Path, cause: io::Error) -> Error {
    Error::Directory {
        dir: dir.into(),
        cause,
    }
}
