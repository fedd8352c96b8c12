//! Writing to stdout and stderr, where nobody's text may act on the terminal.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    crdt::Timestamp,
    lists::{Line, is_hazard},
    words,
};

/// The exit code of a command that answers a question.
pub fn yes_or_no(yes: bool) -> ExitCode {
    ExitCode::from(u8::from(!yes))
}

/// As in `1 member` and `5,277 members`.
pub fn count(number: usize, thing: &str) -> String {
    words::count(number as u64, thing)
}

/// A name or a note is anyone's text, so it is quoted as a member is.
pub fn quoted(text: impl AsRef<str>) -> String {
    Line(text.as_ref().as_bytes()).to_string()
}

/// Writes `data` to stdout.
pub fn print(data: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(data.as_ref())
        .and_then(|()| stdout.flush())
        .context("cannot write the output")
}

/// Writes `lines` for a person to stdout.
pub fn print_lines(lines: impl IntoIterator<Item = String>) -> Result<()> {
    print(
        lines
            .into_iter()
            .map(|line| harmless(&line) + "\n")
            .collect::<String>(),
    )
}

/// Writes `value` to stdout, as one line.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    let mut line = Vec::new();
    push_json_line(&mut line, value)?;
    print(line)
}

/// As [`print_json`], for a command whose exit code is its answer, whoever reads this.
pub fn print_verdict(value: &impl Serialize) -> Result<()> {
    even_if_unread(print_json(value))
}

/// `printed`, except that a reader which has left is no error.
pub fn even_if_unread(printed: Result<()>) -> Result<()> {
    match printed {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        outcome => outcome,
    }
}

/// Writes one line to stderr, if anyone is there to read it.
pub fn note(line: impl Display) {
    io::stderr()
        .write_all((harmless(&line.to_string()) + "\n").as_bytes())
        .ok();
}

/// Runs `work`, and then writes the notes that it made, whether or not it failed.
pub fn with_notes<T>(work: impl FnOnce(&mut Vec<String>) -> T) -> T {
    let mut notes = Vec::new();
    let outcome = work(&mut notes);
    notes.into_iter().for_each(note);
    outcome
}

/// Stdout for a command whose exit code is a verdict. It drops what the reader no longer wants,
/// so that `head` cannot turn a failure into a pass.
pub struct VerdictOutput;

impl Write for VerdictOutput {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        match io::stdout()
            .write_all(data)
            .and_then(|()| io::stdout().flush())
        {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(data.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether the reader of stdout has had enough, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hazard(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown
}

pub fn push_json_line(out: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(
        &mut *out,
        EscapeHazards,
    ))?;
    out.push(b'\n');
    Ok(())
}

/// JSON itself escapes only the controls below U+0020.
struct EscapeHazards;

impl serde_json::ser::Formatter for EscapeHazards {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut written = 0;
        for (at, hazard) in text.char_indices().filter(|&(_, c)| is_hazard(c)) {
            write!(out, "{}\\u{:04x}", &text[written..at], u32::from(hazard))?;
            written = at + hazard.len_utf8();
        }
        out.write_all(&text.as_bytes()[written..])
    }
}

/// A length of time to its two largest units, as in `2h 5m`.
pub fn span(time: Duration) -> String {
    let whole = Duration::from_secs(time.as_secs());
    let rounded = if whole.is_zero() {
        Duration::from_millis(time.subsec_millis().into())
    } else {
        whole
    };
    humantime::format_duration(rounded)
        .to_string()
        .split(' ')
        .take(2)
        .collect::<Vec<_>>()
        .join(" ")
}

/// A moment in UTC, as in `2026-01-02T03:04:05Z`.
pub fn moment(at: Timestamp) -> String {
    at.to_string()
}
