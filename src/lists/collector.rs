//! Handing on the members that are found, and counting what is left out.

use std::collections::{BTreeMap, TryReserveError};

use super::{
    error::{Flaw, ReadError, excerpt},
    options::ListOptions,
    rule::Skip,
};
use crate::{
    crdt::{Kind, Member},
    words::count,
};

/// Takes each member of a list.
pub type Keep<'a> = &'a mut dyn FnMut(Member) -> Result<(), TryReserveError>;

/// This many lines may come before the first member, as a title and a header.
const MAX_HEADINGS: u64 = 5;

/// What a list is counted in.
#[derive(Clone, Copy)]
pub enum Unit {
    Line,
    JsonValue,
}

pub struct Collector<'a> {
    pub options: &'a ListOptions,
    pub kind: Kind,
    pub unit: Unit,
    keep: Keep<'a>,
    latest: Option<Member>,
    pub members: usize,
    pub invalid: Tally<Flaw>,
    skipped: BTreeMap<Skip, Tally<String>>,
    headings: u64,
}

/// The lines of one sort.
pub struct Tally<T> {
    pub count: u64,
    /// The number of the first, and something about it.
    pub first: Option<(u64, T)>,
}

impl<T> Default for Tally<T> {
    fn default() -> Self {
        Self {
            count: 0,
            first: None,
        }
    }
}

impl<T> Tally<T> {
    pub fn add(&mut self, number: u64, describe: impl FnOnce() -> T) {
        self.count += 1;
        self.first.get_or_insert_with(|| (number, describe()));
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        let firsts = self.first.take().into_iter().chain(other.first);
        self.first = firsts.min_by_key(|&(number, _)| number);
    }
}

impl Unit {
    fn name(self) -> &'static str {
        match self {
            Self::Line => "line",
            Self::JsonValue => "value",
        }
    }
}

impl<'a> Collector<'a> {
    pub fn new(options: &'a ListOptions, keep: Keep<'a>) -> Self {
        Self {
            options,
            kind: options.checked_kind(),
            unit: Unit::Line,
            keep,
            latest: None,
            members: 0,
            invalid: Tally::default(),
            skipped: BTreeMap::new(),
            headings: 0,
        }
    }

    pub fn take(&mut self, member: Member) -> Result<(), ReadError> {
        // Many lists have two rules in a row for each name.
        if self.kind != Kind::Text && self.latest.replace(member.clone()).as_ref() == Some(&member)
        {
            return Ok(());
        }
        self.members += 1;
        (self.keep)(member).map_err(|error| ReadError::Whole(error.into()))
    }

    pub fn skip(&mut self, why: Skip, number: u64, line: impl AsRef<[u8]>) {
        self.skipped(why).add(number, || excerpt(line));
    }

    pub fn skipped(&mut self, why: Skip) -> &mut Tally<String> {
        self.skipped.entry(why).or_default()
    }

    /// Skips a line that comes before any member, unless it is no words or too many came before.
    pub fn skip_as_heading(&mut self, number: u64, line: &str) -> bool {
        let is_heading = self.headings < MAX_HEADINGS && line.contains(char::is_alphabetic);
        if is_heading {
            self.headings += 1;
            self.skip(Skip::Header, number, line);
        }
        is_heading
    }

    /// Refuses the list, unless what is invalid is to be skipped.
    pub fn reject(&mut self, number: u64, flaw: Flaw) -> Result<(), ReadError> {
        let first = Some((number, flaw));
        self.reject_all(Tally { count: 1, first })
    }

    pub fn reject_all(&mut self, invalid: Tally<Flaw>) -> Result<(), ReadError> {
        if self.options.skip_invalid {
            self.invalid.merge(invalid);
            return Ok(());
        }
        let Some((number, mut flaw)) = invalid.first else {
            return Ok(());
        };
        if self.options.is_described() {
            let unit = self.unit.name();
            flaw = Flaw::Skippable {
                flaw: flaw.into(),
                unit,
            };
        }
        Err(match self.unit {
            Unit::Line => ReadError::Line(number, flaw),
            Unit::JsonValue => ReadError::Value(number, flaw),
        })
    }

    pub fn no_members(&self) -> ReadError {
        let unit = self.unit.name();
        ReadError::Whole(Flaw::NoMembers { unit })
    }

    /// Says what was left out, and refuses a list of which that is all.
    pub fn finish(&self, notes: &mut Vec<String>) -> Result<(), ReadError> {
        let (unit, earlier_notes) = (self.unit.name(), notes.len());
        let mut note = |lines: u64, why: &str, number: &u64, first: &dyn std::fmt::Display| {
            let lines = count(lines, unit);
            notes.push(format!(
                "note: skipped {lines} {why}, first {unit} {number}: {first}"
            ));
        };
        for (why, lines) in &self.skipped {
            let why = match why {
                Skip::Header => "as a header or metadata",
                Skip::Redirect => "with a redirect to a real address",
                Skip::Cancelled => "whose rule is cancelled, or cancels another",
                Skip::Partial => "whose rule does not block one whole host",
                Skip::OtherKind if self.kind == Kind::Ip => "with a name in place of an address",
                Skip::OtherKind => "with an address in place of a name",
            };
            if let Some((number, first)) = &lines.first {
                note(lines.count, why, number, first);
            }
        }
        if let Some((number, first)) = &self.invalid.first {
            note(self.invalid.count, "as invalid", number, first);
        }
        match notes.len() > earlier_notes && self.members == 0 {
            true => Err(self.no_members()),
            false => Ok(()),
        }
    }
}
