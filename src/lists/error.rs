//! Why a list is refused.

use std::{collections::TryReserveError, io};

use crate::crdt::{Member, WriteError};

/// Where reading stopped, and why.
#[derive(Debug, thiserror::Error)]
pub enum ReadError<F = Flaw> {
    #[error("{0}")]
    Io(io::Error),
    /// The number of the line counts from 1.
    #[error("line {0}: {1:#}")]
    Line(u64, F),
    #[error("as JSON: {0}")]
    Json(serde_json::Error),
    /// No one line is to blame.
    #[error("{0}")]
    Whole(Flaw),
}

/// What is wrong with a line, or with a whole list. A `String` in it is an [`excerpt`].
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("it has more than 16 million lines or 1 GiB; split it")]
    TooLarge,
    #[error("there is no memory for more: split the file")]
    NoMemory(#[from] TryReserveError),
    #[error(
        "it holds a zero byte, so this is binary, or UTF-16 without a byte-order mark: save it as UTF-8"
    )]
    ZeroByte,
    #[error("its lines end in CR alone: save the file with LF or CRLF")]
    BareCarriageReturn,
    #[error("it is too long: a member has at most {} bytes", Member::MAX_LEN)]
    LineTooLong,
    #[error(r"it is not UTF-8: save the file as UTF-8, or quote raw bytes as in $'\xff'")]
    NotUtf8,
    #[error(
        r"it holds the control character {0:?}; if that is meant, quote the member as in $'a\x1bb'"
    )]
    ControlCharacter(char),
    #[error("it holds U+FFFD, the mark of damaged text: mend the line")]
    DamagedText,
    #[error(
        "this is a web page or a server's error, as after a failed download; if the line is meant, quote it as in $'<html>'"
    )]
    ErrorPage,
    #[error(transparent)]
    MemberTooLong(#[from] WriteError),

    #[error("it opens a quote with $' and does not close it")]
    UnclosedQuote,
    #[error(r"between $' and ', the only escapes are \n, \r, \t, \\, \' and \xHH")]
    UnknownEscape,
    #[error("it goes on after its closing quote")]
    TextAfterQuote,

    #[error("{0} is not an IP address or range")]
    NotAnAddress(String),
    #[error("{0} is not a domain name")]
    NotADomain(String),
    #[error("{0} is not an address and then names, as in a hosts file")]
    NotHosts(String),
    #[error("{0} is not like address=/DOMAIN/")]
    NotDnsmasq(String),
    #[error("{0} blocks no domain")]
    BlocksNoDomain(String),

    #[error("it has no field {0}")]
    NoField(String),
    #[error("item {0} has no field {1}")]
    ItemLacksField(u64, String),
    #[error("no header has a field {0}")]
    NoHeader(String),
    #[error("field {0} is not text: choose one with --field, or pick the list out with jq")]
    FieldNotText(String),
    #[error("the row is too long, or a quote is not closed")]
    RowTooLong,
    #[error("it ends inside a quoted field")]
    EndsInsideField,
    #[error("its first field holds {mark:?}; if that separates the fields, use --delimiter {flag}")]
    OtherDelimiter { mark: char, flag: &'static str },

    #[error("it has no tab between a key and a value")]
    NoTab,
    #[error(r"it has more than two columns; for a tab in a value, quote it as in $'a\tb'")]
    ExtraColumn,
    #[error("its key is empty; if that is meant, write $''")]
    NoKey,
    #[error("it has no value, as a title would; if an empty one is meant, write $''")]
    NoValue,

    /// `unit` is what the list is counted in, such as "line".
    #[error("{flaw}; --skip-invalid leaves such {unit}s out")]
    Skippable { flaw: Box<Flaw>, unit: &'static str },
    #[error("no {unit} holds a member; check --format, --field and --as")]
    NoMembers { unit: &'static str },
}

/// The start of someone's text, quoted, for a message.
pub fn excerpt(text: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8_lossy(text.as_ref());
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
