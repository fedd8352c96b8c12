//! What the user said about a list.

use std::{fmt, num::NonZeroUsize, str::FromStr};

use super::{error::excerpt, spelling::Spelling};

/// How to read a list. By default, each whole line is a member.
#[derive(Default)]
pub struct ListOptions {
    pub format: Option<ListFormat>,
    pub field: Option<Field>,
    /// What separates the fields of CSV, if not a comma.
    pub delimiter: Option<u8>,
    pub spelling: Option<Spelling>,
    /// Whether to count and skip what does not parse, in place of refusing the list.
    pub skip_invalid: bool,
    pub comment_markers: Vec<String>,
}

impl ListOptions {
    /// Whether the user said what the list is.
    pub fn is_parsed(&self) -> bool {
        self.format.is_some() || self.spelling.is_some()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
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
    /// An array or JSON Lines, of strings or objects
    Json,
}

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
