//! Rows of fields, split by white space or as CSV.

use csv_core::ReadRecordResult;

use super::{error::Flaw, options::Field, quote::is_padding, text::MAX_LINE_LEN};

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

    pub fn pick<'a>(&mut self, row: &[&'a str]) -> Result<Option<&'a str>, Flaw> {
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
            .ok_or_else(|| Flaw::NoField(self.field.to_string()))
    }

    pub fn check_found(&self) -> Result<(), Flaw> {
        match self.lacks_header() {
            true => Err(Flaw::NoHeader(self.field.to_string())),
            false => Ok(()),
        }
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
            // A space after the delimiter keeps the quotes in.
            let cell = str::from_utf8(cell).map_err(|_| Flaw::NotUtf8)?;
            Ok(cell.trim_matches(is_padding).trim_matches('"'))
        };
        let row: Vec<_> = self.ends[..fields]
            .iter()
            .map(cell)
            .collect::<Result<_, Flaw>>()?;
        for (mark, flag) in [(';', "';'"), ('\t', "tab")] {
            if self.delimiter == b',' && !line.starts_with('#') && row[0].contains(mark) {
                return Err(Flaw::OtherDelimiter { mark, flag });
            }
        }
        Ok(Some(row))
    }
}
