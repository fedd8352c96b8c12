//! Reading files as people save them.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Read},
    path::Path,
};

use crate::{
    crdt::{Member, Put, WriteError},
    socket::Record,
};
use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{output::note, progress::Progress, quote::is_padding, upload::Upload};

/// Room for the longest member with every byte escaped.
pub const MAX_LINE_LEN: usize = 128 << 10;
const MAX_LINES: u64 = 16_000_000;
const MAX_BYTES: u64 = 1 << 30;

/// The records in a file that `export` wrote.
pub fn records(path: &Path) -> Result<Upload> {
    let mut records = Upload::new("records");
    for_each_line(path, |line| {
        let record: Record = serde_json::from_str(line).map_err(not_a_record)?;
        match record.0.value() {
            Some(value) => check_pair(&record.0.member, value)?,
            None => check_length(&record.0.member)?,
        }
        records.push(&record)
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

pub fn check_length(member: &[u8]) -> Result<()> {
    ensure!(
        member.len() <= Member::MAX_LEN,
        WriteError::MemberTooLong(member.len())
    );
    Ok(())
}

pub fn check_pair(key: &[u8], value: &[u8]) -> Result<()> {
    ensure!(
        key.len() <= Put::MAX_KEY_LEN,
        WriteError::KeyTooLong(key.len())
    );
    ensure!(
        value.len() <= Put::MAX_VALUE_LEN,
        WriteError::ValueTooLong(value.len())
    );
    Ok(())
}

/// These characters point to a wrong encoding.
pub fn check_printable(line: &str) -> Result<()> {
    if let Some(control) = line.chars().find(|&c| c.is_control() && c != '\t') {
        anyhow::bail!(
            r"it holds the control character {control:?}; if that is meant, quote the member as in $'a\x1bb'"
        );
    }
    ensure!(
        !line.contains(char::REPLACEMENT_CHARACTER),
        "it holds U+FFFD, the mark of damaged text: mend the line"
    );
    Ok(())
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
    anyhow::anyhow!(
        "{cause}; `import` takes what `export` prints, and `add --from` takes a plain list"
    )
}

/// Hands over each line that is not blank, without its padding. An error names the line.
fn for_each_line(path: &Path, mut each: impl FnMut(&str) -> Result<()>) -> Result<()> {
    Source::open(path)?.for_each_line(|_, line| each(line.trim_matches(is_padding)))
}

fn as_text(line: &[u8]) -> Result<&str> {
    ensure!(
        !line.contains(&0),
        "it holds a zero byte, so this is binary, or UTF-16 without a byte-order mark: save it as UTF-8"
    );
    ensure!(
        !line.trim_ascii().contains(&b'\r'),
        "its lines end in CR alone: save the file with LF or CRLF"
    );
    ensure!(
        line.len() <= MAX_LINE_LEN,
        "it is too long: a member has at most {} bytes",
        Member::MAX_LEN
    );
    let text = str::from_utf8(line).ok();
    text.context(r"it is not UTF-8: save the file as UTF-8, or quote raw bytes as in $'\xff'")
}

/// A file or standard input, decoded to UTF-8.
pub struct Source {
    pub name: String,
    pub text: BufReader<Box<dyn Read>>,
    size: Option<u64>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            if io::stdin().is_terminal() {
                note("reading what you type; end with Ctrl-D");
            }
            return Ok(Self::new("standard input".into(), io::stdin().lock(), None));
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let metadata = file.metadata().ok().filter(|file| file.is_file());
        Ok(Self::new(name, file, metadata.map(|file| file.len())))
    }

    fn new(name: String, bytes: impl Read + 'static, size: Option<u64>) -> Self {
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes);
        let text = BufReader::with_capacity(1 << 16, Box::new(text) as _);
        Self { name, text, size }
    }

    /// Hands over each line that is not blank, with its number and its end. An error names the line.
    pub fn for_each_line(mut self, mut each: impl FnMut(u64, &str) -> Result<()>) -> Result<()> {
        let name = &self.name;
        let progress = self.size.map(|size| (Progress::new("reading"), size));
        let (mut line, mut bytes_read) = (Vec::new(), 0);
        for number in 1.. {
            line.clear();
            let read = (&mut self.text)
                .take(MAX_LINE_LEN as u64 + 1)
                .read_until(b'\n', &mut line);
            if read.with_context(|| format!("cannot read {name}"))? == 0 {
                break;
            }
            bytes_read += line.len() as u64;
            check_size(number, bytes_read)
                .with_context(|| format!("nothing was written: {name}"))?;
            let taken = as_text(&line).and_then(|line| match line.chars().all(is_padding) {
                true => Ok(()),
                false => each(number, line),
            });
            taken.with_context(|| format!("nothing was written: {name}, line {number}"))?;
            if let Some((progress, size)) = progress.as_ref().filter(|_| number % 10_000 == 0) {
                progress.set(bytes_read, *size);
            }
        }
        Ok(())
    }
}

pub fn check_size(lines: u64, bytes: u64) -> Result<()> {
    ensure!(
        lines <= MAX_LINES && bytes <= MAX_BYTES,
        "it has more than 16 million lines or 1 GiB; split it"
    );
    Ok(())
}
