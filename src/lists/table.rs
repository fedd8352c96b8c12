//! A table: its header, and the columns that hold members.

use std::collections::BTreeMap;

use super::{
    collector::{Collector, Tally},
    error::{Flaw, ReadError, excerpt},
    fields::{self, Values},
    options::Field,
    plain::without_comment,
    quote::is_padding,
    rows::{Csv, Separator},
    spelling::{is_host, resembles},
    text::check_printable,
};
use crate::{addresses::AddressRange, crdt::Kind};

/// The widest table in which the field is searched for.
const MAX_COLUMNS: usize = 256;
/// A row that starts with one of these is no comment.
const SPREADSHEET_ERRORS: [&str; 6] = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"];

/// Hands the members to `found`, and returns the fields that held them.
pub fn read(
    lines: impl Iterator<Item = Result<(u64, String), ReadError>>,
    separator: Separator,
    found: &mut Collector<'_>,
) -> Result<Vec<Field>, ReadError> {
    let (mut table, mut comments) = (Table::new(found), found.options.comments());
    let mut csv = match separator {
        Separator::Mark(mark) => {
            // A row whose first field is empty starts with the mark.
            comments.retain(|marker| *marker != mark.to_string());
            Some(Csv::new(mark as u8))
        }
        Separator::WhiteSpace => None,
    };
    for line in lines {
        let (number, raw) = line?;
        let line = raw.trim_matches(is_padding);
        let bare = without_comment(line, &comments);
        let is_inside_quotes = csv.as_ref().is_some_and(Csv::is_inside_quotes);
        let is_cell = |error: &&str| csv.is_some() && line.starts_with(error);
        if bare.is_empty() && !is_inside_quotes && !SPREADSHEET_ERRORS.iter().any(is_cell) {
            table.try_as_header(&separator.split(line));
            continue;
        }
        let row = match &mut csv {
            Some(csv) => csv
                .push(&raw)
                .map_err(|flaw| ReadError::Line(number, flaw))?,
            None => Some(separator.split(bare)),
        };
        let Some(mut row) = row else { continue };
        if found.kind != Kind::Text {
            if let Some(last) = row.last_mut() {
                *last = without_comment(last, &comments);
            }
        } else if separator == Separator::Mark(',') {
            check_delimiter(&row).map_err(|flaw| ReadError::Line(number, flaw))?;
        }
        table
            .take(number, &row, found)
            .map_err(|flaw| ReadError::Line(number, flaw))?;
    }
    if csv.is_some_and(|csv| csv.is_inside_quotes()) {
        return Err(ReadError::Whole(Flaw::EndsInsideField));
    }
    table.finish(found)
}

/// Any text is a valid member, so nothing else would show that the commas are not the delimiter.
fn check_delimiter(row: &[&str]) -> Result<(), Flaw> {
    for (mark, flag) in [(';', "';'"), ('\t', "tab")] {
        if row.first().is_some_and(|cell| cell.contains(mark)) {
            return Err(Flaw::OtherDelimiter { mark, flag });
        }
    }
    Ok(())
}

struct Table {
    kind: Kind,
    /// Empty if the field is to be found.
    wanted: Vec<Field>,
    /// The indexes of `wanted`, once a header has given those of its names.
    picked: Option<Vec<usize>>,
    header: Vec<String>,
    columns: BTreeMap<usize, Column>,
    /// The rows below the header.
    rows: Tally<()>,
    /// Those that lack every wanted field.
    lacking: Tally<()>,
}

#[derive(Default)]
struct Column {
    values: Values,
    lacking: Tally<()>,
    /// The ranges from each address to the cell after it.
    spans: Values,
    spans_of_one: usize,
    /// The spans that are wider than one address, and aligned.
    blocks: usize,
}

impl Table {
    fn new(found: &Collector<'_>) -> Self {
        let mut wanted = found.options.fields.clone();
        if wanted.is_empty() && found.kind == Kind::Text {
            wanted.push(Field::at(0));
        }
        Self {
            kind: found.kind,
            picked: indexes_of(&wanted, &[]),
            wanted,
            header: Vec::new(),
            columns: BTreeMap::new(),
            rows: Tally::default(),
            lacking: Tally::default(),
        }
    }

    fn has_names(&self) -> bool {
        self.wanted
            .iter()
            .any(|field| matches!(field, Field::Name(_)))
    }

    /// Some lists have their header in a comment. A comment may also name the field without being
    /// the header, so until the first row a later line that names it takes over.
    fn try_as_header(&mut self, row: &[&str]) -> bool {
        if self.rows.count > 0 || !self.has_names() {
            return false;
        }
        let names = names_in(row);
        let Some(picked) = indexes_of(&self.wanted, &names) else {
            return false;
        };
        (self.picked, self.header) = (Some(picked), names);
        true
    }

    fn take(&mut self, number: u64, row: &[&str], found: &mut Collector<'_>) -> Result<(), Flaw> {
        if row.iter().all(|cell| cell.is_empty()) || self.try_as_header(row) {
            return Ok(());
        }
        // The rows above a named header are its title.
        let Some(mut indexes) = self.picked.clone() else {
            return Ok(());
        };
        if self.wanted.is_empty() {
            if row.len() > MAX_COLUMNS {
                return Err(Flaw::TooManyFields);
            }
            indexes.extend(0..row.len().max(self.columns.len()));
        }
        let cell = |index: usize| row.get(index).copied().filter(|cell| !cell.is_empty());
        let cells = || indexes.iter().filter_map(|&index| cell(index));
        // Files that were joined repeat their header.
        let is_header = |index: &usize| {
            let name = self.header.get(*index).map_or("", String::as_str);
            cell(*index).unwrap_or_default().eq_ignore_ascii_case(name)
        };
        if !self.header.is_empty() && cells().next().is_some() && indexes.iter().all(is_header) {
            return Ok(());
        }
        if self.rows.count == 0
            && self.kind != Kind::Text
            && !self.has_names()
            && !cells().any(|cell| resembles(self.kind, cell))
            && found.skip_as_heading(number, &row.join(" "))
        {
            self.header = names_in(row);
            return Ok(());
        }
        if cells().next().is_none() {
            self.lacking.add(number, || ());
        }
        for &index in &indexes {
            let column = self.columns.entry(index).or_insert_with(|| Column {
                lacking: Tally { ..self.rows },
                ..Column::default()
            });
            match cell(index) {
                Some(text) => column.add(self.kind, number, text, cell(index.saturating_add(1)))?,
                None => column.lacking.add(number, || ()),
            }
        }
        self.rows.add(number, || ());
        Ok(())
    }

    fn finish(mut self, found: &mut Collector<'_>) -> Result<Vec<Field>, ReadError> {
        if self.picked.is_none() {
            let names = Vec::from_iter(self.wanted.iter().map(Field::to_string));
            return Err(ReadError::Whole(Flaw::NoHeader(names.join(" and "))));
        }
        self.join_ends();
        if self.wanted.is_empty() && self.rows.count > 0 {
            self.keep_the_one_column(found)?;
        }
        let names = Vec::from_iter(self.wanted.iter().map(Field::to_string));
        let flaw = |(number, ())| (number, Flaw::NoField(names.join(" or ")));
        found.reject_all(Tally {
            count: self.lacking.count,
            first: self.lacking.first.map(flaw),
        })?;
        let may_have_header = found.options.kind.is_none() && !self.has_names();
        for column in self.columns.into_values() {
            if may_have_header {
                check_no_header(&column.values).map_err(ReadError::Whole)?;
            }
            column.values.hand_to(found)?;
        }
        Ok(self.wanted)
    }

    /// Makes one column of two that are the first and the last address of each range. Only
    /// alignment tells them from any two addresses, so at least half of the ranges must have it.
    fn join_ends(&mut self) {
        for index in Vec::from_iter(self.columns.keys().copied()) {
            if let Some(column) = self.columns.get_mut(&index)
                && column.blocks > 0
                && column.blocks * 2 >= column.values.members.len() - column.spans_of_one
            {
                let spans = std::mem::take(&mut column.spans);
                column.values.members = spans.members;
                column.values.invalid.merge(spans.invalid);
                self.columns.remove(&(index + 1));
            }
        }
    }

    fn keep_the_one_column(&mut self, found: &Collector<'_>) -> Result<(), ReadError> {
        let columns = self.columns.iter();
        let fields =
            Vec::from_iter(columns.map(|(&index, column)| (self.field_at(index), &column.values)));
        let position = fields::choose(&fields)?.ok_or_else(|| found.no_members())?;
        self.wanted = vec![fields[position].0.clone()];
        let mut columns = std::mem::take(&mut self.columns).into_iter();
        if let Some((index, mut column)) = columns.nth(position) {
            self.lacking = std::mem::take(&mut column.lacking);
            self.columns.insert(index, column);
        }
        Ok(())
    }

    /// By its name if the header gives it one of its own, since columns may move.
    fn field_at(&self, index: usize) -> Field {
        let named = self.header.get(index).and_then(|name| name.parse().ok());
        let is_own = |field: &Field| {
            self.header.len() > 1
                && matches!(field, Field::Name(name) if !name.is_empty())
                && indexes_of(std::slice::from_ref(field), &self.header) == Some(vec![index])
        };
        named.filter(is_own).unwrap_or(Field::at(index))
    }
}

impl Column {
    fn add(&mut self, kind: Kind, number: u64, cell: &str, next: Option<&str>) -> Result<(), Flaw> {
        if let Err(flaw) = check_printable(cell) {
            self.values.invalid.add(number, || flaw);
        } else if self.values.add(kind, number, cell)? && kind == Kind::Ip {
            let span = format!("{cell}-{}", next.unwrap_or_default());
            self.spans.add(kind, number, &span)?;
            match AddressRange::parse(span.as_bytes()) {
                Some(span) if span.first == span.last => self.spans_of_one += 1,
                Some(span) if span.prefix_len().is_some() => self.blocks += 1,
                _ => {}
            }
        }
        Ok(())
    }
}

fn names_in(header: &[&str]) -> Vec<String> {
    let cells = header.iter().filter(|cell| **cell != "#");
    cells
        .map(|cell| cell.trim_matches(['#', ' ', '"']).into())
        .collect()
}

/// `None` if `header` lacks one of the names.
fn indexes_of(fields: &[Field], header: &[String]) -> Option<Vec<usize>> {
    let index = |field: &Field| match field {
        Field::Number(number) => Some(number.get() - 1),
        Field::Name(name) => header
            .iter()
            .position(|cell| cell.eq_ignore_ascii_case(name)),
    };
    fields.iter().map(index).collect()
}

/// With no kind any text is a member, but a few words above a column of hosts are its header.
fn check_no_header(values: &Values) -> Result<(), Flaw> {
    let start = values.members.iter().take(100);
    let are_hosts = Vec::from_iter(start.map(|member| member.as_str().is_some_and(is_host)));
    match are_hosts.iter().position(|&is_host| is_host) {
        Some(first @ 1..=5) if !are_hosts[first..].contains(&false) => {
            Err(Flaw::UnexpectedHeader(excerpt(&values.members[first - 1])))
        }
        _ => Ok(()),
    }
}
