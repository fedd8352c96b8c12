//! The flags that say how to read a list.

use clap::builder::{NonEmptyStringValueParser, TypedValueParser};

use super::{kind, values};
use crate::{
    crdt::Kind,
    lists::{Field, ListFormat, ListOptions},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading a list")]
pub struct ListArgs {
    /// What the members are, if the set has no kind yet: ip and domain check and spell each, and read
    /// a list by its own syntax; text takes each line as it is
    #[arg(long = "as", value_name = "KIND", value_parser = kind::parser())]
    pub kind: Option<Kind>,
    /// The field of a table or of JSON that holds the members: its name, or its number from 1; repeatable
    #[arg(long = "field", value_name = "NAME|N")]
    fields: Vec<Field>,
    /// The list's format, which a list of addresses or domains does not need
    #[arg(long)]
    format: Option<ListFormat>,
    /// What separates the fields of csv, such as ';' or tab
    #[arg(long, value_name = "MARK", value_parser = values::delimiter.map(char::from))]
    delimiter: Option<char>,
    /// Count and skip what does not parse, in place of refusing all
    #[arg(long)]
    pub skip_invalid: bool,
    /// Drop comments that begin with this, such as '#', at a line's start or after a space; repeatable
    #[arg(long = "comment", value_name = "MARKER", value_parser = NonEmptyStringValueParser::new())]
    markers: Vec<String>,
}

impl ListArgs {
    /// What the flags alone say.
    pub fn options(&self) -> ListOptions {
        ListOptions {
            kind: self.kind,
            format: self.format,
            fields: self.fields.clone(),
            delimiter: self.delimiter,
            skip_invalid: self.skip_invalid,
            comment_markers: self.markers.clone(),
        }
    }
}
