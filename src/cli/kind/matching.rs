//! Finding members by what they mean, and not only by their bytes.

use std::collections::HashSet;

use anyhow::Result;

use crate::{
    addresses::AddressRange,
    cli::{input, set_name::SetName},
    crdt::{Kind, Member},
    lists,
    socket::{Client, JsonMember, request},
};

/// Asks about the members of one set.
pub struct Lookup<'a> {
    pub client: &'a mut Client,
    pub set: &'a SetName,
    pub kind: Option<Kind>,
}

/// What a set holds for some members, apart from those very bytes.
#[derive(Default)]
pub struct Matches {
    pub other_spellings: Vec<Member>,
    /// The ranges that hold one of them, the narrowest first.
    pub wider_ranges: Vec<Member>,
}

impl Lookup<'_> {
    pub fn has_hosts(&self) -> bool {
        matches!(self.kind, Some(Kind::Ip | Kind::Domain))
    }

    pub fn has_exactly(&mut self, member: &Member) -> Result<bool> {
        let (set, member) = (self.set.to_string(), JsonMember(member.clone()));
        Ok(self
            .client
            .call(request::Contains { set, member })?
            .contains)
    }

    /// `given` in the kind's spelling. What has none is refused, unless the set holds it anyway.
    pub fn spell(&mut self, given: Member) -> Result<Member> {
        match lists::spell(self.kind.unwrap_or(Kind::Text), &given) {
            Ok(member) => Ok(member),
            Err(_) if !self.has_hosts() || self.has_exactly(&given)? => Ok(given),
            Err(flaw) => Err(flaw.into()),
        }
    }

    /// Costs the peer one pass over the set. `sought` are in the kind's spelling.
    pub fn matches(&mut self, sought: &[Member]) -> Result<Matches> {
        let mut matches = Matches::default();
        let Some(kind) = self.kind.filter(|_| self.has_hosts()) else {
            return Ok(matches);
        };
        let request = request::Matches {
            set: self.set.to_string(),
            kind: self.kind,
            ..Default::default()
        };
        let found = self
            .client
            .write(request, input::upload(sought)?, |_, _| {})?;
        let sought: HashSet<_> = sought.iter().collect();
        for JsonMember(member) in found.members {
            if lists::spell(kind, &member).is_ok_and(|spelled| sought.contains(&spelled)) {
                matches.other_spellings.push(member);
            } else if kind == Kind::Ip {
                matches.wider_ranges.push(member);
            }
        }
        let width =
            |member: &Member| AddressRange::parse(member).map(|range| range.last - range.first);
        matches.wider_ranges.sort_by_cached_key(width);
        Ok(matches)
    }
}

impl Matches {
    /// The closest first.
    pub fn into_members(self) -> impl Iterator<Item = Member> {
        self.other_spellings.into_iter().chain(self.wider_ranges)
    }
}
