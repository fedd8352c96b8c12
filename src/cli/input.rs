//! Reading the files that commands are given.

use std::{
    collections::TryReserveError,
    fmt::Display,
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    output::{note, with_notes},
    progress::Progress,
};
use crate::{
    crdt::Member,
    lists::{self, ListOptions, MAX_LINE_LEN, ReadError, is_padding},
    socket::{JsonMember, JsonPair, Record, Upload},
};

const NO_MEMORY: &str = "there is no memory for more: split the file";

/// Hands each member of a list to `keep`.
pub fn members(
    path: &Path,
    options: &ListOptions,
    mut keep: impl FnMut(Member) -> Result<(), TryReserveError>,
) -> Result<()> {
    with_notes(|notes| {
        read(path, |list| {
            lists::read_members(list, options, notes, &mut keep).map(drop)
        })
    })
}

pub fn upload(members: &[Member]) -> Result<Upload<JsonMember>> {
    let mut upload = Upload::new();
    let mut members = members.iter().cloned().map(JsonMember);
    members
        .try_for_each(|member| upload.push(&member))
        .context(NO_MEMORY)?;
    Ok(upload)
}

/// Whether reading `path` never waits for another program.
pub fn is_ready(path: &Path) -> bool {
    path != Path::new("-") && path.is_file()
}

/// The key and the value on each line.
pub fn pairs(path: &Path, comments: &[String]) -> Result<Upload<JsonPair>> {
    let mut pairs = Upload::new();
    let keep = |key, value| pairs.push(&JsonPair::from((key, value)));
    with_notes(|notes| read(path, |list| lists::read_pairs(list, comments, notes, keep)))?;
    Ok(pairs)
}

/// The records in a file that `export` wrote.
pub fn records(path: &Path) -> Result<Upload<Record>> {
    let mut records = Upload::new();
    for_each_line(path, |line| {
        let record: Record = serde_json::from_str(line).map_err(not_a_record)?;
        match record.write.value() {
            Some(value) => lists::check_pair(&record.write.member, value)?,
            None => lists::check_length(&record.write.member)?,
        }
        records.push(&record).context(NO_MEMORY)
    })?;
    Ok(records)
}

/// The text of a small file, such as an invite.
pub fn text(path: &Path) -> Result<String> {
    let mut text = String::new();
    for_each_line(path, |line| {
        ensure!(
            text.len() < MAX_LINE_LEN,
            "the file is too long for what it should hold"
        );
        text.extend([line, "\n"]);
        Ok(())
    })?;
    Ok(text)
}

fn not_a_record(error: serde_json::Error) -> anyhow::Error {
    let cause = error.to_string();
    let cause: String = cause
        .split(" at line ")
        .next()
        .unwrap_or_default()
        .chars()
        .take(200)
        .collect();
    anyhow!("{cause}; `import` takes what `export` prints, and `add --from` takes a plain list")
}

/// Hands over each line that is not blank, without its padding.
fn for_each_line(path: &Path, mut each: impl FnMut(&str) -> Result<()>) -> Result<()> {
    read(path, |file| {
        lists::for_each_line(file, |_, line| each(line.trim_matches(is_padding)))
    })
}

/// Lets `parse` read a file, or standard input for `-`. An error names the file.
fn read<F: Display>(
    path: &Path,
    parse: impl FnOnce(&mut dyn Read) -> Result<(), ReadError<F>>,
) -> Result<()> {
    let (name, outcome) = if path == Path::new("-") {
        if io::stdin().is_terminal() {
            note("reading what you type; end with Ctrl-D");
        }
        ("standard input".into(), parse(&mut io::stdin().lock()))
    } else {
        let outcome = File::open(path)
            .map_err(ReadError::Io)
            .and_then(|mut file| match file.metadata() {
                Ok(about) if about.is_file() => {
                    parse(&mut Progress::new("reading").of_reading(file, about.len()))
                }
                _ => parse(&mut file),
            });
        (path.display().to_string(), outcome)
    };
    outcome.map_err(|error| match error {
        ReadError::Io(cause) => anyhow!("cannot read {name}: {cause}"),
        ReadError::Whole(flaw) => anyhow!("nothing was written: {name}: {flaw}"),
        placed => anyhow!("nothing was written: {name}, {placed}"),
    })
}
