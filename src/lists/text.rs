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

/// Hands over each line that is not blank, with its number and its end.
pub fn for_each_line<F: From<Flaw>>(
    bytes: impl Read,
    mut each: impl FnMut(u64, &str) -> Result<(), F>,
) -> Result<(), ReadError<F>> {
    let (mut text, mut line, mut bytes_read) = (decode(bytes), Vec::new(), 0);
    for number in 1.. {
        line.clear();
        let mut limited = text.by_ref().take(MAX_LINE_LEN as u64 + 1);
        match limited
            .read_until(b'\n', &mut line)
            .map_err(ReadError::Io)?
        {
            0 => break,
            length => bytes_read += length as u64,
        }
        check_size(number, bytes_read).map_err(ReadError::Whole)?;
        match as_text(&line) {
            Ok(line) if line.chars().all(is_padding) => Ok(()),
            Ok(line) => each(number, line),
            Err(flaw) => Err(flaw.into()),
        }
        .map_err(|flaw| ReadError::Line(number, flaw))?;
    }
    Ok(())
}

fn as_text(line: &[u8]) -> Result<&str, Flaw> {
    if line.contains(&0) {
        Err(Flaw::ZeroByte)
    } else if line.trim_ascii().contains(&b'\r') {
        Err(Flaw::BareCarriageReturn)
    } else if line.len() > MAX_LINE_LEN {
        Err(Flaw::LineTooLong)
    } else {
        str::from_utf8(line).map_err(|_| Flaw::NotUtf8)
    }
}

/// Refuses the characters that point to a wrong encoding.
pub fn check_printable(line: &str) -> Result<(), Flaw> {
    match line.chars().find(|&c| c.is_control() && c != '\t') {
        Some(control) => Err(Flaw::ControlCharacter(control)),
        None if line.contains(char::REPLACEMENT_CHARACTER) => Err(Flaw::DamagedText),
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
