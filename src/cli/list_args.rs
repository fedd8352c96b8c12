//! The flags that say how to read a list.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::{input, output::with_notes, values};
use crate::{
    crdt::Member,
    lists::{self, Field, ListFormat, ListOptions, Spelling},
    socket::{JsonMember, JsonPair, Upload},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading a list")]
#[group(id = "parsing", multiple = true, args = ["format", "spelling"])]
pub struct ListArgs {
    /// The file's format; comments and headers are then left out
    #[arg(long, requires = "from")]
    format: Option<ListFormat>,
    /// The field that holds the member, in columns, csv and json: its name, or its number from 1
    #[arg(long, value_name = "NAME|N", requires = "format")]
    field: Option<Field>,
    /// What separates the fields of csv, such as ';' or tab [default: a comma]
    #[arg(long, value_name = "MARK", requires = "format", value_parser = values::delimiter)]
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
    pub fn options(&self) -> ListOptions {
        ListOptions {
            format: self.format,
            field: self.field.clone(),
            delimiter: self.delimiter,
            spelling: self.spelling,
            skip_invalid: self.skip_invalid,
            comment_markers: self.markers.clone(),
        }
    }

    /// The members that were given as arguments.
    pub fn check(&self, given: impl Iterator<Item = Member>) -> Result<Upload<JsonMember>> {
        ensure!(
            self.format.is_none(),
            "--format is for a file, which --from names"
        );
        let mut members = Upload::new();
        let keep = &mut |member| members.push(&JsonMember(member));
        with_notes(|notes| lists::check_members(given, &self.options(), notes, keep))
            .context("nothing was written")?;
        Ok(members)
    }

    pub fn read_pairs(&self, path: &Path) -> Result<Upload<JsonPair>> {
        ensure!(
            !self.options().is_parsed(),
            "--format and --as are for sets: a map's file has a key, a tab and a value on each line"
        );
        input::pairs(path, &self.markers)
    }

    pub fn read(&self, path: &Path) -> Result<Upload<JsonMember>> {
        use ListFormat::{Columns, Csv, Json};
        ensure!(
            matches!(self.format, Some(Columns | Csv | Json)) || self.field.is_none(),
            "--field goes with --format columns, csv or json"
        );
        ensure!(
            self.format == Some(Csv) || self.delimiter.is_none(),
            "--delimiter goes with --format csv"
        );
        input::members(path, &self.options())
    }
}
