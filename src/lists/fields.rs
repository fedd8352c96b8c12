//! Finding the one field of a table or of JSON that holds the members.

use super::{
    collector::{Collector, Tally},
    error::{Flaw, ReadError, excerpt},
    options::Field,
    rule::Skip,
    spelling::{flaw_of, is_of_other_kind, spelled},
};
use crate::{
    crdt::{Kind, Member},
    words::count,
};

/// An error names this many fields.
const MAX_CHOICES: usize = 16;

/// All that one field holds. It is kept to the end, since the last row may show a rival.
#[derive(Default)]
pub struct Values {
    pub members: Vec<Member>,
    pub invalid: Tally<Flaw>,
    other_kind: Tally<String>,
}

impl Values {
    /// Returns whether `text` is a member.
    pub fn add(&mut self, kind: Kind, number: u64, text: &str) -> Result<bool, Flaw> {
        match spelled(kind, text.as_bytes()) {
            Some(member) => {
                self.members.try_reserve(1)?;
                self.members.push(member);
                return Ok(true);
            }
            None if is_of_other_kind(kind, text) => self.other_kind.add(number, || excerpt(text)),
            None => self.invalid.add(number, || flaw_of(kind, text.as_bytes())),
        }
        Ok(false)
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.invalid.count + self.other_kind.count == 0
    }

    pub fn hand_to(self, found: &mut Collector<'_>) -> Result<(), ReadError> {
        found.reject_all(self.invalid)?;
        found.skipped(Skip::OtherKind).merge(self.other_kind);
        self.members
            .into_iter()
            .try_for_each(|member| found.take(member))
    }
}

/// The position of the one field that could hold the members, if any has some.
pub fn choose(fields: &[(Field, &Values)]) -> Result<Option<usize>, ReadError> {
    let having = |test: fn(&Values) -> bool| {
        Vec::from_iter((0..fields.len()).filter(|&index| test(fields[index].1)))
    };
    let mut candidates = having(|values| values.members.len() as u64 > values.invalid.count);
    if candidates.is_empty() {
        candidates = having(|values| !values.members.is_empty());
    }
    if candidates.len() < 2 {
        return Ok(candidates.pop());
    }
    let candidates = Vec::from_iter(candidates.into_iter().map(|index| &fields[index]));
    let describe = |(field, values): &&(Field, &Values)| {
        let first = values.members.first().map(excerpt).unwrap_or_default();
        let members = count(values.members.len() as u64, "member");
        format!("--field {field} ({members}, such as {first})")
    };
    let mut choices = Vec::from_iter(candidates.iter().take(MAX_CHOICES).map(describe));
    if candidates.len() > MAX_CHOICES {
        choices.push(format!("and {} more", candidates.len() - MAX_CHOICES));
    }
    Err(ReadError::Whole(Flaw::SeveralFields {
        choices: choices.join(", "),
        members: candidates
            .iter()
            .map(|(_, values)| values.members.len())
            .sum(),
    }))
}
