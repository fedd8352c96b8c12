//! From a list, as people publish it, to members.

use std::io::Read;

use super::{
    collector::{Collector, Keep},
    error::{Flaw, ReadError, excerpt},
    json,
    lines::{self, AdblockLine, without_comment},
    mistakes::{Shapes, check_not_an_error_page},
    options::{Field, ListFormat, ListOptions},
    quote::is_padding,
    spelling,
    table::{Column, Csv},
    text::{check_printable, decode, for_each_line},
};
use crate::crdt::Member;

/// With `--as`, this many rows of a table may come before its first member, as a title and a header.
const HEADER_ROWS: u64 = 5;

/// Checks and spells `members` that were given one by one, and hands each to `keep`.
pub fn check_members(
    members: impl Iterator<Item = Member>,
    options: &ListOptions,
    notes: &mut Vec<String>,
    keep: Keep<'_>,
) -> Result<(), Flaw> {
    let mut found = Collector::new(options, "argument", notes, keep);
    for (number, member) in (1..).zip(members) {
        found.take(number, Ok(vec![member]))?;
    }
    found.finish()
}

/// Hands each member of `list` to `keep`. The `notes` are for the user, even after an error.
pub fn read_members(
    list: impl Read,
    options: &ListOptions,
    notes: &mut Vec<String>,
    keep: Keep<'_>,
) -> Result<(), ReadError> {
    let format = options.format.unwrap_or(ListFormat::Plain);
    let field = options.field.clone().unwrap_or(Field::FIRST);
    if format == ListFormat::Json {
        let mut found = Collector::new(options, "item", notes, keep);
        json::read(decode(list), field, &mut found)?;
        return found.finish().map_err(ReadError::Whole);
    }
    let markers = &options.comment_markers;
    let mut reader = LineReader {
        format,
        comments: match options.is_parsed() && markers.is_empty() {
            true => vec!["#".into(), ";".into()],
            false => markers.clone(),
        },
        column: Column::new(field),
        found: Collector::new(options, "line", notes, keep),
    };
    let mut csv = Csv::new(options.delimiter.unwrap_or(b','));
    let (mut shapes, mut is_first) = (Shapes::default(), true);
    for_each_line(list, |number, raw| {
        let line = raw.trim_matches(is_padding);
        if std::mem::take(&mut is_first) {
            check_not_an_error_page(line)?;
        }
        if !options.is_parsed() {
            shapes.see(without_comment(line, markers));
        }
        match format {
            ListFormat::Csv => reader.take_csv(number, raw, &mut csv),
            _ => reader.take_line(number, line),
        }
    })?;
    if csv.is_inside_quotes() {
        return Err(ReadError::Whole(Flaw::EndsInsideField));
    }
    reader.column.check_found().map_err(ReadError::Whole)?;
    shapes.warn(reader.found.notes);
    reader.found.finish().map_err(ReadError::Whole)
}

struct LineReader<'a> {
    format: ListFormat,
    comments: Vec<String>,
    column: Column,
    found: Collector<'a>,
}

impl LineReader<'_> {
    fn take_line(&mut self, number: u64, line: &str) -> Result<(), Flaw> {
        if let Err(error) = check_printable(line) {
            return self.found.skip_if_allowed(number, error);
        }
        let bare = without_comment(line, &self.comments);
        let members = match self.format {
            ListFormat::Adblock => match lines::adblock(line) {
                AdblockLine::Host(host) => Ok(vec![Member::new(host)]),
                AdblockLine::Comment => return Ok(()),
                AdblockLine::OtherRule => {
                    self.found.other_rules.add(number, || excerpt(line));
                    return Ok(());
                }
            },
            ListFormat::Columns => {
                let row = if self.column.lacks_header() {
                    line
                } else {
                    bare
                };
                return self.take_row(number, &row.split_whitespace().collect::<Vec<_>>());
            }
            _ if bare.is_empty() => return Ok(()),
            ListFormat::Hosts => lines::hosts(bare),
            ListFormat::Dnsmasq => lines::dnsmasq(bare),
            _ => lines::plain(line, &self.comments).map(Vec::from_iter),
        };
        self.found.take(number, members)
    }

    fn take_csv(&mut self, number: u64, line: &str, csv: &mut Csv) -> Result<(), Flaw> {
        // A row whose first field is empty may start with a semicolon.
        let is_comment = |marker: &String| marker != ";" && line.starts_with(marker);
        if !csv.is_inside_quotes()
            && !self.column.lacks_header()
            && self.comments.iter().any(is_comment)
        {
            return Ok(());
        }
        match csv.push(line)? {
            Some(row) => self.take_row(number, &row),
            None => Ok(()),
        }
    }

    fn take_row(&mut self, number: u64, row: &[&str]) -> Result<(), Flaw> {
        let Some(cell) = self.column.pick(row).transpose() else {
            return Ok(());
        };
        let cell = cell.and_then(|cell| check_printable(cell).map(|()| cell));
        let found = &mut self.found;
        let may_be_header =
            !found.has_members && !matches!(found.options.field, Some(Field::Name(_)));
        match (found.options.spelling, &cell) {
            (Some(spelling), _)
                if may_be_header
                    && found.headers.count < HEADER_ROWS
                    && !cell
                        .as_ref()
                        .is_ok_and(|cell| spelling.spell(cell.as_bytes()).is_ok()) =>
            {
                found.headers.add(number, || excerpt(row.join(" ")));
                return Ok(());
            }
            (None, Ok(cell)) if may_be_header && !spelling::is_host(cell) => found.notes.push(format!(
                "note: {} in the first row is taken as a member; to leave a header out, give --field its name, or use --as",
                excerpt(cell)
            )),
            _ => {}
        }
        found.take(number, cell.map(|cell| vec![Member::new(cell)]))
    }
}
