//! What the user said about a list.

use std::{fmt, num::NonZeroUsize, str::FromStr};

use serde::{Deserialize, Serialize};

use super::error::{Flaw, excerpt};
use crate::crdt::Kind;

/// How to read a list. By default, each whole line is a member.
///
/// A subscription keeps this on disk, so the names in its JSON must not change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListOptions {
    pub kind: Option<Kind>,
    pub format: Option<ListFormat>,
    pub fields: Vec<Field>,
    /// What separates the fields of CSV. It is ASCII.
    pub delimiter: Option<char>,
    /// Whether to count and skip what does not parse, in place of refusing the list.
    pub skip_invalid: bool,
    pub comment_markers: Vec<String>,
}

impl ListOptions {
    /// Whether a kind or a format says what the list is.
    pub fn is_described(&self) -> bool {
        self.format.is_some() || self.kind.is_some()
    }

    /// The kind by which members are checked. Some formats hold nothing but names.
    pub(super) fn checked_kind(&self) -> Kind {
        use ListFormat::{Adblock, Dnsmasq, Hosts};
        match (self.kind, self.format) {
            (Some(kind @ (Kind::Ip | Kind::Domain)), _) => kind,
            (_, Some(Adblock | Dnsmasq | Hosts)) => Kind::Domain,
            _ => Kind::Text,
        }
    }

    /// What begins a comment.
    pub(super) fn comments(&self) -> Vec<String> {
        let is_published = self.format.is_some() || self.checked_kind() != Kind::Text;
        match is_published && self.comment_markers.is_empty() {
            true => vec!["#".into(), ";".into()],
            false => self.comment_markers.clone(),
        }
    }

    pub(super) fn check(&self) -> Result<(), Flaw> {
        use ListFormat::{Columns, Csv, Json};
        let finds_format = self.format.is_none() && self.checked_kind() != Kind::Text;
        let has_fields = finds_format || matches!(self.format, Some(Columns | Csv | Json));
        if !self.fields.is_empty() && !has_fields {
            Err(Flaw::Flags(
                "--field goes with --format columns, csv or json, or with --as ip or domain alone",
            ))
        } else if self.delimiter.is_some() && !finds_format && self.format != Some(Csv) {
            Err(Flaw::Flags(
                "--delimiter goes with --format csv, or with --as ip or domain alone",
            ))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ListFormat {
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
    /// JSON, or JSON Lines
    Json,
}

/// A field of a row or of JSON that holds members. In JSON, a name may be a path such as `prefixes.cidr`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Field {
    Number(NonZeroUsize),
    Name(String),
}

impl Field {
    pub(super) fn at(index: usize) -> Self {
        Self::Number(NonZeroUsize::MIN.saturating_add(index))
    }
}

impl FromStr for Field {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.parse() {
            Ok(number) => Self::Number(NonZeroUsize::new(number).ok_or("fields count from 1")?),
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
