//! From a list, as people publish it, to members.

mod json;
mod lines;
mod mistakes;
mod pairs;
pub mod spelling;
mod table;

use std::path::Path;

use crate::{crdt::Member, socket::JsonMember};
use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
pub use pairs::read_pairs;
pub use spelling::Spelling;

use self::{
    lines::{AdblockLine, without_comment},
    mistakes::{Shapes, check_not_an_error_page},
    table::{Column, Csv, Field},
};
use super::{
    input::{self, Source},
    output::{count, note},
    quote::is_padding,
    upload::Upload,
};

/// With `--as`, this many rows of a table may come before its first member, as a title and a header.
const HEADER_ROWS: u64 = 5;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A member on each line
    Plain,
    /// Fields with white space between them
    Columns,
    /// 0.0.0.0 ads.example
    Hosts,
    /// ||ads.example^
    Adblock,
    /// address=/ads.example/
    Dnsmasq,
    /// Fields with commas between them
    Csv,
    /// An array or JSON Lines, of strings or objects
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading a list")]
#[group(id = "parsing", multiple = true, args = ["format", "spelling"])]
pub struct ListArgs {
    /// The file's format; comments and headers are then left out
    #[arg(long, requires = "from")]
    format: Option<Format>,
    /// The field that holds the member, in columns, csv and json: its name, or its number from 1
    #[arg(long, value_name = "NAME|N", requires = "format")]
    field: Option<Field>,
    /// What separates the fields of csv, such as ';' or tab [default: a comma]
    #[arg(long, value_name = "MARK", requires = "format", value_parser = table::delimiter)]
    delimiter: Option<u8>,
    /// Check each member, and spell it one way
    #[arg(long = "as", value_name = "KIND")]
    spelling: Option<Spelling>,
    /// Count and skip what does not parse, in place of refusing all
    #[arg(long, requires = "parsing")]
    skip_invalid: bool,
    /// Drop comments that begin with this, such as '#', at a line's start or after a space; repeatable
    #[arg(long = "comment", value_name = "MARKER", requires = "from", value_parser = NonEmptyStringValueParser::new())]
    markers: Vec<String>,
}

impl ListArgs {
    /// Whether the user said what the input is.
    pub fn is_parsed(&self) -> bool {
        self.format.is_some() || self.spelling.is_some()
    }

    pub fn has_spelling(&self) -> bool {
        self.spelling.is_some()
    }

    /// The members that were given as arguments.
    pub fn check<'a>(&self, members: impl Iterator<Item = &'a [u8]>) -> Result<Upload> {
        ensure!(
            self.format.is_none(),
            "--format is for a file, which --from names"
        );
        let mut found = Collector::new(self, "argument");
        for (number, member) in (1..).zip(members) {
            found
                .take(number, Ok(vec![Member::new(member)]))
                .context("nothing was written")?;
        }
        found.finish()
    }

    pub fn read_pairs(&self, path: &Path) -> Result<Upload> {
        ensure!(
            !self.is_parsed(),
            "--format and --as are for sets: a map's file has a key, a tab and a value on each line"
        );
        read_pairs(path, &self.markers)
    }

    pub fn read(&self, path: &Path) -> Result<Upload> {
        let format = self.format.unwrap_or(Format::Plain);
        let has_fields = matches!(format, Format::Columns | Format::Csv | Format::Json);
        ensure!(
            has_fields || self.field.is_none(),
            "--field goes with --format columns, csv or json"
        );
        ensure!(
            format == Format::Csv || self.delimiter.is_none(),
            "--delimiter goes with --format csv"
        );
        let (source, field) = (
            Source::open(path)?,
            self.field.clone().unwrap_or(Field::FIRST),
        );
        if format == Format::Json {
            let mut found = Collector::new(self, "item");
            json::read(source, field, &mut found)?;
            return found.finish();
        }
        let name = source.name.clone();
        let mut reader = LineReader {
            format,
            comments: match self.is_parsed() && self.markers.is_empty() {
                true => vec!["#".into(), ";".into()],
                false => self.markers.clone(),
            },
            column: Column::new(field),
            found: Collector::new(self, "line"),
        };
        let mut csv = Csv::new(self.delimiter.unwrap_or(b','));
        let (mut shapes, mut is_first) = (Shapes::default(), true);
        source.for_each_line(|number, raw| {
            let line = raw.trim_matches(is_padding);
            if std::mem::take(&mut is_first) {
                check_not_an_error_page(line)?;
            }
            if !self.is_parsed() && !without_comment(line, &self.markers).is_empty() {
                shapes.see(without_comment(line, &self.markers));
            }
            match format {
                Format::Csv => reader.take_csv(number, raw, &mut csv),
                _ => reader.take_line(number, line),
            }
        })?;
        ensure!(
            !csv.is_inside_quotes(),
            "nothing was written: {name} ends inside a quoted field"
        );
        (reader.column.check_found()).with_context(|| format!("nothing was written: {name}"))?;
        shapes.warn();
        reader.found.finish()
    }
}

struct LineReader<'a> {
    format: Format,
    comments: Vec<String>,
    column: Column,
    found: Collector<'a>,
}

impl LineReader<'_> {
    fn take_line(&mut self, number: u64, line: &str) -> Result<()> {
        if let Err(error) = input::check_printable(line) {
            return self.found.skip_if_allowed(number, error);
        }
        let bare = without_comment(line, &self.comments);
        let members = match self.format {
            Format::Adblock => match lines::adblock(line) {
                AdblockLine::Host(host) => Ok(vec![Member::new(host)]),
                AdblockLine::Comment => return Ok(()),
                AdblockLine::OtherRule => {
                    self.found.other_rules.add(number, || excerpt(line));
                    return Ok(());
                }
            },
            Format::Columns => {
                let row = if self.column.lacks_header() {
                    line
                } else {
                    bare
                };
                return self.take_row(number, &row.split_whitespace().collect::<Vec<_>>());
            }
            _ if bare.is_empty() => return Ok(()),
            Format::Hosts => lines::hosts(bare),
            Format::Dnsmasq => lines::dnsmasq(bare),
            _ => lines::plain(line, &self.comments).map(Vec::from_iter),
        };
        self.found.take(number, members)
    }

    fn take_csv(&mut self, number: u64, line: &str, csv: &mut Csv) -> Result<()> {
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

    fn take_row(&mut self, number: u64, row: &[&str]) -> Result<()> {
        let Some(cell) = self.column.pick(row).transpose() else {
            return Ok(());
        };
        let cell = cell.and_then(|cell| input::check_printable(cell).map(|()| cell));
        let found = &mut self.found;
        let may_be_header =
            found.members.count() == 0 && !matches!(found.args.field, Some(Field::Name(_)));
        match (found.args.spelling, &cell) {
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
            (None, Ok(cell)) if may_be_header && !spelling::is_host(cell) => note(format_args!(
                "note: {} in the first row is taken as a member; to leave a header out, give --field its name, or use --as",
                excerpt(cell)
            )),
            _ => {}
        }
        found.take(number, cell.map(|cell| vec![Member::new(cell)]))
    }
}

/// Checks and keeps the members, and counts what is left out.
struct Collector<'a> {
    args: &'a ListArgs,
    /// What the input is counted in.
    unit: &'static str,
    members: Upload,
    invalid: LeftOut,
    headers: LeftOut,
    other_rules: LeftOut,
}

#[derive(Default)]
struct LeftOut {
    count: u64,
    /// The number of the first, and words about it.
    first: Option<(u64, String)>,
}

impl LeftOut {
    fn add(&mut self, number: u64, describe: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(|| (number, describe()));
    }
}

impl<'a> Collector<'a> {
    fn new(args: &'a ListArgs, unit: &'static str) -> Self {
        Self {
            args,
            unit,
            members: Upload::new("members"),
            invalid: LeftOut::default(),
            headers: LeftOut::default(),
            other_rules: LeftOut::default(),
        }
    }

    fn take(&mut self, number: u64, members: Result<Vec<Member>>) -> Result<()> {
        let members = match members {
            Ok(members) => members,
            Err(error) => return self.skip_if_allowed(number, error),
        };
        for member in members {
            let checked = input::check_length(&member).and_then(|()| match self.args.spelling {
                Some(spelling) => spelling.spell(&member),
                None => Ok(member),
            });
            match checked {
                Ok(member) => self.members.push(&JsonMember(member))?,
                Err(error) => self.skip_if_allowed(number, error)?,
            }
        }
        Ok(())
    }

    fn skip_if_allowed(&mut self, number: u64, error: anyhow::Error) -> Result<()> {
        match (self.args.skip_invalid, self.args.is_parsed()) {
            (true, _) => self.invalid.add(number, || format!("{error:#}")),
            (false, true) => bail!("{error:#}; --skip-invalid leaves such {}s out", self.unit),
            (false, false) => return Err(error),
        }
        Ok(())
    }

    fn finish(self) -> Result<Upload> {
        let (unit, mut left_any_out) = (self.unit, false);
        for (left_out, why) in [
            (self.headers, "as a header or metadata"),
            (self.other_rules, "whose rule does not block one whole host"),
            (self.invalid, "as invalid"),
        ] {
            if let Some((number, first)) = left_out.first {
                left_any_out = true;
                note(format_args!(
                    "note: skipped {} {why}, first {unit} {number}: {first}",
                    count(left_out.count, unit)
                ));
            }
        }
        ensure!(
            self.members.count() > 0 || !left_any_out,
            "nothing was written: no {unit} holds a member; check --format, --field and --as"
        );
        Ok(self.members)
    }
}

/// The start of someone's text, quoted, for a message.
pub fn excerpt(text: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8_lossy(text.as_ref());
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
