//! Rows of fields, split by white space or as CSV.

use std::{fmt, num::NonZeroUsize, str::FromStr};

use anyhow::{Context, Result, ensure};
use csv_core::ReadRecordResult;

use super::excerpt;
use crate::cli::{input::MAX_LINE_LEN, quote::is_padding};

/// Which field of a row, or of a JSON object, is the member.
#[derive(Clone)]
pub enum Field {
    Number(NonZeroUsize),
    Name(String),
}

impl Field {
    pub const FIRST: Self = Self::Number(NonZeroUsize::MIN);
}

impl FromStr for Field {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.parse() {
            Ok(number) => Self::Number(NonZeroUsize::new(number).context("fields count from 1")?),
            Err(_) => Self::Name(text.into()),
        })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => f.write_str(&excerpt(name)),
        }
    }
}

/// Picks one field out of each row. For a name, the rows up to its header are a title.
pub struct Column {
    field: Field,
    index: Option<usize>,
    /// A comment may name the field without being the header, so until a member has been picked a
    /// later row that names it takes over.
    has_picked: bool,
}

impl Column {
    pub fn new(field: Field) -> Self {
        let index = match field {
            Field::Number(number) => Some(number.get() - 1),
            Field::Name(_) => None,
        };
        Self {
            field,
            index,
            has_picked: false,
        }
    }

    pub fn lacks_header(&self) -> bool {
        self.index.is_none()
    }

    pub fn pick<'a>(&mut self, row: &[&'a str]) -> Result<Option<&'a str>> {
        if let Field::Name(name) = &self.field {
            // Some lists have their header in a comment, and joined files repeat it.
            let is_name = |cell: &&str| {
                cell.trim_matches(['#', ' ', '"'])
                    .eq_ignore_ascii_case(name)
            };
            let named = row.iter().filter(|cell| **cell != "#").position(is_name);
            match self.index {
                Some(index) if row.get(index).is_some_and(is_name) => return Ok(None),
                Some(_) if self.has_picked || named.is_none() => {}
                _ => {
                    self.index = named;
                    return Ok(None);
                }
            }
        }
        if row.iter().all(|cell| cell.is_empty()) {
            return Ok(None);
        }
        self.has_picked = true;
        let cell = self.index.and_then(|index| row.get(index).copied());
        let cell = cell.filter(|cell| !cell.is_empty());
        cell.map(Some)
            .with_context(|| format!("it has no field {}", self.field))
    }

    pub fn check_found(&self) -> Result<()> {
        ensure!(!self.lacks_header(), "no header has a field {}", self.field);
        Ok(())
    }
}

/// Puts lines together into CSV records, since a quoted field may hold a line break.
pub struct Csv {
    reader: csv_core::Reader,
    delimiter: u8,
    cells: Vec<u8>,
    ends: Vec<usize>,
    /// How much of `cells` and of `ends` the unfinished record has filled.
    unfinished: Option<(usize, usize)>,
}

impl Csv {
    pub fn new(delimiter: u8) -> Self {
        Self {
            reader: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            delimiter,
            cells: vec![0; MAX_LINE_LEN + 1],
            ends: vec![0; MAX_LINE_LEN + 1],
            unfinished: None,
        }
    }

    pub fn is_inside_quotes(&self) -> bool {
        self.unfinished.is_some()
    }

    /// The record that `line` ends, if it ends one.
    pub fn push(&mut self, line: &str) -> Result<Option<Vec<&str>>> {
        let line = format!("{}\n", line.trim_end_matches(['\r', '\n']));
        let (bytes, fields) = self.unfinished.take().unwrap_or_default();
        let (outcome, _, more_bytes, more_fields) = (self.reader).read_record(
            line.as_bytes(),
            &mut self.cells[bytes..],
            &mut self.ends[fields..],
        );
        let (bytes, fields) = (bytes + more_bytes, fields + more_fields);
        if outcome == ReadRecordResult::InputEmpty {
            self.unfinished = Some((bytes, fields));
            return Ok(None);
        }
        ensure!(
            outcome == ReadRecordResult::Record,
            "the row is too long, or a quote is not closed"
        );
        let mut start = 0;
        let cell = |&end: &usize| {
            let cell = &self.cells[std::mem::replace(&mut start, end)..end];
            // A space after the delimiter keeps the quotes in.
            Ok(str::from_utf8(cell)?
                .trim_matches(is_padding)
                .trim_matches('"'))
        };
        let row: Vec<_> = self.ends[..fields]
            .iter()
            .map(cell)
            .collect::<Result<_>>()?;
        for (other, flag) in [(';', "';'"), ('\t', "tab")] {
            ensure!(
                self.delimiter != b',' || line.starts_with('#') || !row[0].contains(other),
                "its first field holds {other:?}; if that separates the fields, use --delimiter {flag}"
            );
        }
        Ok(Some(row))
    }
}

pub fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\t" => Ok(b'\t'),
        &[mark] if mark.is_ascii_punctuation() && mark != b'"' => Ok(mark),
        _ => anyhow::bail!("write one punctuation mark, or tab"),
    }
}
