//! The request that finds what a lookup by bytes would miss: wider ranges, and other spellings.
//!
//! No index has those, so it passes over the set once. It does that here, without the lock, so
//! that only the few that it finds are copied, sorted and sent.

use std::collections::HashSet;

use super::{
    json::JsonMember,
    reply::Matched,
    request::Matches,
    session::{Outcome, Session},
};
use crate::{
    addresses::{AddressRange, Family},
    crdt::Kind,
};

impl Session<'_> {
    pub fn matches(&mut self, request: Matches) -> Outcome<Matches> {
        let (given, _claim) = self.read_parts(request.members, request.more)?;
        let set = self.set(&request.set)?;
        let given: HashSet<&[u8]> = given.iter().map(|member| member.0.as_bytes()).collect();
        let snapshot = self.peer.read(|replica| replica.snapshot(&set));
        let found = match request.kind {
            Some(Kind::Ip) => {
                let sought = Sought::new(given.iter().filter_map(|text| AddressRange::parse(text)));
                snapshot.members_where(|member| {
                    AddressRange::parse(member).is_some_and(|range| sought.is_any_in(range))
                        && !given.contains(member)
                })
            }
            Some(Kind::Domain) => snapshot.members_where(is_unusual_name),
            _ => Vec::new(),
        };
        let members = found.into_iter().map(JsonMember).collect();
        Ok(Matched { members })
    }
}

/// The ranges that were given, sorted, each with the earliest end of it and of those after it.
struct Sought(Vec<(AddressRange, (Family, u128))>);

impl Sought {
    fn new(ranges: impl Iterator<Item = AddressRange>) -> Self {
        let mut ranges = Vec::from_iter(ranges.map(|range| (range, (range.family, range.last))));
        ranges.sort_unstable();
        for index in (1..ranges.len()).rev() {
            ranges[index - 1].1 = ranges[index - 1].1.min(ranges[index].1);
        }
        Self(ranges)
    }

    fn is_any_in(&self, outer: AddressRange) -> bool {
        let start = (outer.family, outer.first);
        let from = (self.0).partition_point(|(range, _)| (range.family, range.first) < start);
        (self.0.get(from)).is_some_and(|&(_, end)| end <= (outer.family, outer.last))
    }
}

/// Whether it could be another spelling of some name. The client tells which, since only the
/// command line has the tables for international names.
fn is_unusual_name(member: &[u8]) -> bool {
    let name = member.strip_prefix(b"@@").unwrap_or(member);
    let is_usual = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
    name.starts_with(b".") || name.ends_with(b".") || !name.iter().all(is_usual)
}
