//! From lines to rows of cells, split by white space or as CSV.

use csv_core::ReadRecordResult;

use super::{error::Flaw, quote::is_padding, text::MAX_LINE_LEN};

/// What stands between the cells of a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Separator {
    Mark(char),
    WhiteSpace,
}

impl Separator {
    /// The cells of one line. It splits inside quotes too, which [`Csv`] does not.
    pub fn split(self, line: &str) -> Vec<&str> {
        match self {
            Self::Mark(mark) => line.split(mark).map(trimmed).collect(),
            Self::WhiteSpace => line.split_whitespace().collect(),
        }
    }
}

/// A space after the delimiter keeps the quotes in a cell.
fn trimmed(cell: &str) -> &str {
    cell.trim_matches(is_padding)
        .trim_matches('"')
        .trim_matches(is_padding)
}

/// Puts lines together into CSV records, since a quoted field may hold a line break.
pub struct Csv {
    reader: csv_core::Reader,
    cells: Vec<u8>,
    ends: Vec<usize>,
    /// How much of `cells` and of `ends` the unfinished record has filled.
    unfinished: Option<(usize, usize)>,
}

impl Csv {
    pub fn new(delimiter: u8) -> Self {
        Self {
            reader: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            cells: vec![0; MAX_LINE_LEN + 1],
            ends: vec![0; MAX_LINE_LEN + 1],
            unfinished: None,
        }
    }

    pub fn is_inside_quotes(&self) -> bool {
        self.unfinished.is_some()
    }

    /// The record that `line` ends, if it ends one.
    pub fn push(&mut self, line: &str) -> Result<Option<Vec<&str>>, Flaw> {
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
        if outcome != ReadRecordResult::Record {
            return Err(Flaw::RowTooLong);
        }
        let mut start = 0;
        let cell = |&end: &usize| {
            let cell = &self.cells[std::mem::replace(&mut start, end)..end];
            let cell = str::from_utf8(cell).map_err(|_| Flaw::NotUtf8)?;
            Ok(trimmed(cell))
        };
        let row: Vec<_> = self.ends[..fields]
            .iter()
            .map(cell)
            .collect::<Result<_, Flaw>>()?;
        Ok(Some(row))
    }
}
