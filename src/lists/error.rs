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
    /// The values in JSON count from 1.
    #[error("value {0}: {1}")]
    Value(u64, Flaw),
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
    #[error(
        r"it is not UTF-8, or holds U+FFFD, the mark of damaged text: save the file as UTF-8, or quote raw bytes as in $'\xff'"
    )]
    NotUtf8,
    #[error(
        r"it holds the control character {0:?}; if that is meant, quote the member as in $'a\x1bb'"
    )]
    ControlCharacter(char),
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
    #[error(
        "{0} is a comment; use --as ip or --as domain for a blocklist, --comment MARKER to drop comments, or --as text to take each line as it is"
    )]
    UnexpectedComment(String),
    #[error(
        "{0} has the syntax of a list; use --as ip or --as domain to read that, or --as text to take each line as it is"
    )]
    UnexpectedSyntax(String),
    #[error(
        "{0} seems to be a header; give --field its name, or use --as ip or --as domain; --as text takes it as a member"
    )]
    UnexpectedHeader(String),
    #[error(
        "it is not plainly a list of addresses or of names; pass --as ip, --as domain or --as text"
    )]
    NoPlainKind,
    #[error("JSON begins here, and nothing may come before it: delete the lines above")]
    JsonAfterText,
    #[error("{0}")]
    Flags(&'static str),

    #[error("it has no field {0}")]
    NoField(String),
    #[error("no header has a field {0}")]
    NoHeader(String),
    /// `members` counts those of all the `choices`.
    #[error("several fields could hold the members; choose one or more of {choices}")]
    SeveralFields { choices: String, members: usize },
    #[error("it has too many fields to search; name one with --field")]
    TooManyFields,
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
    #[error("it is a comment; drop those with --comment, or quote such a key as in $'# a'")]
    CommentAsKey,

    /// `unit` is what the list is counted in, such as "line".
    #[error("{flaw}; --skip-invalid leaves such {unit}s out")]
    Skippable { flaw: Box<Flaw>, unit: &'static str },
    #[error("no {unit} holds a member; check --as, --field and --format")]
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
