//! Text as people save it, and the limits on what it may hold.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    error::{Flaw, ReadError},
    quote::is_padding,
};
use crate::crdt::{Member, Put, WriteError};

/// Room for the longest member with every byte escaped.
pub const MAX_LINE_LEN: usize = 128 << 10;
const MAX_LINES: u64 = 16_000_000;
const MAX_BYTES: u64 = 1 << 30;

/// `bytes` as UTF-8, if a byte-order mark says that they are UTF-16, and without that mark.
pub fn decode(bytes: impl Read) -> impl BufRead {
    let text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    BufReader::with_capacity(1 << 16, text)
}

/// The lines of a text, within the limits on input.
pub struct Lines<R> {
    text: R,
    line: Vec<u8>,
    number: u64,
    bytes_read: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(text: R) -> Self {
        Self {
            text,
            line: Vec::new(),
            number: 0,
            bytes_read: 0,
        }
    }

    /// The next line, with its number and its end. It may not be UTF-8, which is harmless in a comment.
    pub fn next<F: From<Flaw>>(&mut self) -> Result<Option<(u64, &[u8])>, ReadError<F>> {
        self.line.clear();
        let mut limited = self.text.by_ref().take(MAX_LINE_LEN as u64 + 1);
        match (limited.read_until(b'\n', &mut self.line)).map_err(ReadError::Io)? {
            0 => return Ok(None),
            length => self.bytes_read += length as u64,
        }
        self.number += 1;
        check_size(self.number, self.bytes_read).map_err(ReadError::Whole)?;
        check_line(&self.line).map_err(|flaw| ReadError::Line(self.number, flaw.into()))?;
        Ok(Some((self.number, &self.line)))
    }
}

/// Hands over each line that is not blank, with its number and its end. All must be UTF-8.
pub fn for_each_line<F: From<Flaw>>(
    bytes: impl Read,
    mut each: impl FnMut(u64, &str) -> Result<(), F>,
) -> Result<(), ReadError<F>> {
    let mut lines = Lines::new(decode(bytes));
    while let Some((number, line)) = lines.next()? {
        match str::from_utf8(line) {
            Ok(line) if line.chars().all(is_padding) => Ok(()),
            Ok(line) => each(number, line),
            Err(_) => Err(Flaw::NotUtf8.into()),
        }
        .map_err(|flaw| ReadError::Line(number, flaw))?;
    }
    Ok(())
}

fn check_line(line: &[u8]) -> Result<(), Flaw> {
    if line.contains(&0) {
        Err(Flaw::ZeroByte)
    } else if line.trim_ascii().contains(&b'\r') {
        Err(Flaw::BareCarriageReturn)
    } else if line.len() > MAX_LINE_LEN {
        Err(Flaw::LineTooLong)
    } else {
        Ok(())
    }
}

/// Refuses the characters that point to a wrong encoding.
pub fn check_printable(line: &str) -> Result<(), Flaw> {
    match line.chars().find(|&c| c.is_control() && c != '\t') {
        Some(control) => Err(Flaw::ControlCharacter(control)),
        None if line.contains(char::REPLACEMENT_CHARACTER) => Err(Flaw::NotUtf8),
        None => Ok(()),
    }
}

pub fn check_size(lines: u64, bytes: u64) -> Result<(), Flaw> {
    match lines <= MAX_LINES && bytes <= MAX_BYTES {
        true => Ok(()),
        false => Err(Flaw::TooLarge),
    }
}

pub fn check_length(member: &[u8]) -> Result<(), WriteError> {
    match member.len() <= Member::MAX_LEN {
        true => Ok(()),
        false => Err(WriteError::MemberTooLong(member.len())),
    }
}

pub fn check_pair(key: &[u8], value: &[u8]) -> Result<(), WriteError> {
    if key.len() > Put::MAX_KEY_LEN {
        Err(WriteError::KeyTooLong(key.len()))
    } else if value.len() > Put::MAX_VALUE_LEN {
        Err(WriteError::ValueTooLong(value.len()))
    } else {
        Ok(())
    }
}
