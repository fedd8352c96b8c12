//! A set as a file that another program loads.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    blocklist::{Blocklist, Listing, Purpose, Safeguards},
    intervals::{Ban, blocks, disjoint},
    nftables::{Table, TableName},
    remarks::Remarks,
};
use crate::{
    addresses::AddressRange,
    crdt::{Kind, Member, SetId, Timestamp},
    lists::{EXCEPTION, domain, push_row},
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum FileFormat {
    /// As `list` prints it
    Plain,
    /// 0.0.0.0 DOMAIN and :: DOMAIN
    Hosts,
    /// address=/DOMAIN/, which covers the names below it
    Dnsmasq,
    /// ADDRESS 1; for a geo block of nginx
    NginxGeo,
    /// deny ADDRESS;
    Nginx,
    /// A table that drops the addresses' packets, for nft -f
    Nftables,
}

/// How to write a file.
pub struct Layout {
    pub format: FileFormat,
    /// With this, only the members that parse are written. Every format but the plain one has its own.
    pub kind: Option<Kind>,
    pub set: SetId,
}

/// The set of a file, and each set of exceptions.
pub type Sets = BTreeMap<SetId, BTreeMap<Member, Listing>>;

/// The name that `member` spares in its own set, if it is an exception from an adblock list.
pub fn exception_in(member: &[u8]) -> Option<&[u8]> {
    member.strip_prefix(EXCEPTION.as_bytes())
}

impl Layout {
    fn kind(&self) -> Kind {
        match self.format {
            FileFormat::Plain => self.kind.unwrap_or(Kind::Text),
            FileFormat::Hosts | FileFormat::Dnsmasq => Kind::Domain,
            FileFormat::NginxGeo | FileFormat::Nginx | FileFormat::Nftables => Kind::Ip,
        }
    }

    /// Whether the file blocks addresses, and so has [`Safeguards`].
    pub fn is_firewall(&self) -> bool {
        self.format != FileFormat::Plain && self.kind() == Kind::Ip
    }

    pub fn can_hold(&self, kind: Kind) -> bool {
        kind == self.kind() || kind == Kind::Text || self.kind() == Kind::Text
    }

    /// Whether the kind is one that the format cannot hold.
    pub fn contradicts_itself(&self) -> bool {
        self.kind.is_some_and(|kind| kind != self.kind())
    }

    pub fn render(&self, sets: &Sets, safeguards: &Safeguards) -> (String, Remarks) {
        let mut remarks = Remarks::default();
        let members = sets.get(&self.set).into_iter().flatten();
        let exceptions = sets.iter().filter(|(set, _)| **set != self.set);
        let exceptions = exceptions.flat_map(|(_, members)| members.keys());
        let text = match self.kind() {
            _ if self.is_firewall() => return self.firewall(sets, safeguards),
            Kind::Ip => addresses(members.map(|it| it.0), exceptions, &mut remarks),
            Kind::Domain => self.domains(members.map(|it| it.0), exceptions, &mut remarks),
            Kind::Text => {
                let (mut lines, exceptions) = (String::new(), BTreeSet::from_iter(exceptions));
                for (member, listing) in members.filter(|it| !exceptions.contains(it.0)) {
                    push_row(&mut lines, member, listing.value.as_ref());
                }
                lines
            }
        };
        (text, remarks)
    }

    fn firewall(&self, sets: &Sets, safeguards: &Safeguards) -> (String, Remarks) {
        let mut list = Blocklist::default();
        for (set, members) in sets {
            let purpose = match *set == self.set {
                true => Purpose::Bans,
                false => Purpose::Exceptions,
            };
            for (member, listing) in members {
                list.update(purpose, set, member, Some(listing));
            }
        }
        // A file has no deadlines, so ranges that differ only in those are joined.
        let blocked = list.blocked(safeguards).into_iter();
        let bans = disjoint(blocked.map(|ban| for_good(ban.range)), [].into_iter());
        let blocks = bans.iter().flat_map(|ban| blocks(ban.range));
        let text = match self.format {
            FileFormat::NginxGeo => blocks.map(|block| format!("{block} 1;\n")).collect(),
            FileFormat::Nginx => blocks.map(|block| format!("deny {block};\n")).collect(),
            _ => {
                let name = TableName::of_set(&self.set.to_string());
                Table::new(name, &bans, safeguards.port).load(None)
            }
        };
        (text, list.remarks(safeguards))
    }

    fn domains<'a>(
        &self,
        members: impl Iterator<Item = &'a Member>,
        exceptions: impl Iterator<Item = &'a Member>,
        remarks: &mut Remarks,
    ) -> String {
        let (spared, members): (Vec<_>, _) = members.partition(|it| exception_in(it).is_some());
        let names = parse(members, domain, "members that are no domain", remarks);
        let exception = |member: &[u8]| domain(exception_in(member).unwrap_or(member));
        let what = "exceptions that are no domain";
        let exceptions = parse(exceptions.chain(spared), exception, what, remarks);
        let line = |name: &String| match self.format {
            FileFormat::Hosts => format!("0.0.0.0 {name}\n:: {name}\n"),
            FileFormat::Dnsmasq => format!("address=/{name}/\n"),
            _ => format!("{name}\n"),
        };
        let mut text: String = names.difference(&exceptions).map(line).collect();
        if self.format == FileFormat::Dnsmasq {
            // It blocks whole subtrees, so an exception inside one is sent on to the usual servers.
            let is_inside = |name: &&String| {
                name.match_indices('.')
                    .any(|(dot, _)| names.contains(&name[dot + 1..]))
            };
            let inside = exceptions.iter().filter(is_inside);
            text.extend(inside.map(|name| format!("server=/{name}/#\n")));
        }
        text
    }
}

fn for_good(range: AddressRange) -> Ban {
    Ban {
        range,
        until: Timestamp::MAX,
    }
}

/// Each member by itself, as blocks, and without the exceptions.
fn addresses<'a>(
    members: impl Iterator<Item = &'a Member>,
    exceptions: impl Iterator<Item = &'a Member>,
    remarks: &mut Remarks,
) -> String {
    let range = AddressRange::parse;
    let ranges = parse(members, range, "members that are no address", remarks);
    let holes = parse(exceptions, range, "exceptions that are no address", remarks);
    let holes = disjoint(holes.into_iter().map(for_good), [].into_iter());
    let mut kept = BTreeSet::new();
    for range in ranges {
        let is_before =
            |hole: &Ban| (hole.range.family, hole.range.last) < (range.family, range.first);
        let later = holes[holes.partition_point(is_before)..].iter();
        let inside = later
            .map(|hole| hole.range)
            .take_while(|hole| hole.overlaps(range));
        let parts = disjoint([for_good(range)].into_iter(), inside);
        kept.extend(parts.into_iter().flat_map(|part| blocks(part.range)));
    }
    kept.iter().map(|block| format!("{block}\n")).collect()
}

fn parse<'a, T: Ord>(
    members: impl IntoIterator<Item = &'a Member>,
    parse: impl Fn(&[u8]) -> Option<T>,
    others: &str,
    remarks: &mut Remarks,
) -> BTreeSet<T> {
    let mut parsed = Vec::new();
    let is_unparsed = |member: &&Member| parse(member).map(|value| parsed.push(value)).is_none();
    remarks.add(others, members.into_iter().filter(is_unparsed));
    BTreeSet::from_iter(parsed)
}
