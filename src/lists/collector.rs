//! Checking the members that a format finds, and counting what is left out.

use std::collections::TryReserveError;

use super::{error::Flaw, options::ListOptions, text::check_length};
use crate::{crdt::Member, words::count};

/// Takes each member as it is found, so that no list is held here.
pub type Keep<'a> = &'a mut dyn FnMut(Member) -> Result<(), TryReserveError>;

pub struct Collector<'a> {
    pub options: &'a ListOptions,
    /// What the list is counted in, such as "line".
    unit: &'static str,
    keep: Keep<'a>,
    pub notes: &'a mut Vec<String>,
    pub has_members: bool,
    invalid: Tally,
    pub headers: Tally,
    pub other_rules: Tally,
}

/// The lines of one kind.
#[derive(Default)]
pub struct Tally {
    pub count: u64,
    /// The number of the first, and words about it.
    pub first: Option<(u64, String)>,
}

impl Tally {
    pub fn add(&mut self, number: u64, describe: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(|| (number, describe()));
    }
}

impl<'a> Collector<'a> {
    pub fn new(
        options: &'a ListOptions,
        unit: &'static str,
        notes: &'a mut Vec<String>,
        keep: Keep<'a>,
    ) -> Self {
        Self {
            options,
            unit,
            keep,
            notes,
            has_members: false,
            invalid: Tally::default(),
            headers: Tally::default(),
            other_rules: Tally::default(),
        }
    }

    pub fn take(&mut self, number: u64, members: Result<Vec<Member>, Flaw>) -> Result<(), Flaw> {
        let members = match members {
            Ok(members) => members,
            Err(flaw) => return self.skip_if_allowed(number, flaw),
        };
        for member in members {
            let checked = match (check_length(&member), self.options.spelling) {
                (Err(too_long), _) => Err(too_long.into()),
                (Ok(()), Some(spelling)) => spelling.spell(&member),
                (Ok(()), None) => Ok(member),
            };
            self.has_members |= checked.is_ok();
            match checked {
                Ok(member) => (self.keep)(member)?,
                Err(flaw) => self.skip_if_allowed(number, flaw)?,
            }
        }
        Ok(())
    }

    pub fn skip_if_allowed(&mut self, number: u64, flaw: Flaw) -> Result<(), Flaw> {
        if self.options.skip_invalid {
            self.invalid.add(number, || flaw.to_string());
            Ok(())
        } else if self.options.is_parsed() {
            let (flaw, unit) = (flaw.into(), self.unit);
            Err(Flaw::Skippable { flaw, unit })
        } else {
            Err(flaw)
        }
    }

    pub fn finish(self) -> Result<(), Flaw> {
        let (unit, mut left_any_out) = (self.unit, false);
        for (left_out, why) in [
            (self.headers, "as a header or metadata"),
            (self.other_rules, "whose rule does not block one whole host"),
            (self.invalid, "as invalid"),
        ] {
            if let Some((number, first)) = left_out.first {
                left_any_out = true;
                self.notes.push(format!(
                    "note: skipped {} {why}, first {unit} {number}: {first}",
                    count(left_out.count, unit)
                ));
            }
        }
        match left_any_out && !self.has_members {
            true => Err(Flaw::NoMembers { unit }),
            false => Ok(()),
        }
    }
}
