//! Which addresses are blocked. `firewall`, `why` and `mirror` all ask [`Blocklist::blocked`].

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    intervals::{Ban, disjoint},
    remarks::Remarks,
};
use crate::{
    addresses::{AddressRange, Family},
    crdt::{Member, SetId, SetPattern, Timestamp},
};

/// This host, its own networks, and those of providers and VPNs. Popular lists hold them.
const PRIVATE: [&str; 10] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "::/127",
    "fc00::/7",
    "fe80::/10",
];
/// No packet comes from these, and nginx refuses a file that names the last of either. The second
/// has the IPv4-mapped addresses, and one more so that it is read as IPv6.
const NO_SENDERS: [&str; 2] = ["255.255.255.255", "::ffff:0:0-::1:0:0:0"];

/// What a set says of one member.
#[derive(Clone, PartialEq, Eq)]
pub struct Listing {
    /// A key's value.
    pub value: Option<Member>,
    pub until: Timestamp,
    /// Whether it is a range that a guest added without the right to.
    pub is_beyond_grant: bool,
}

/// What a set is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Bans,
    Exceptions,
}

impl Purpose {
    /// A set that both cover holds exceptions.
    pub fn of(set: &SetId, bans: &[SetPattern], exceptions: &[SetPattern]) -> Option<Self> {
        let covers = |patterns: &[SetPattern]| patterns.iter().any(|it| it.covers(set));
        match covers(exceptions) {
            true => Some(Self::Exceptions),
            false => covers(bans).then_some(Self::Bans),
        }
    }
}

/// Why a member counts for nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    NoAddress,
    TooWide,
    BeyondGrant,
}

impl Skip {
    /// What follows "it is".
    pub fn describe(self) -> &'static str {
        match self {
            Self::NoAddress => "no address",
            Self::TooWide => "wider than /8, or /16 in IPv6",
            Self::BeyondGrant => "a range from a guest that may add only single addresses",
        }
    }
}

/// The addresses that `member` bans or spares.
pub fn judge(member: &[u8], listing: &Listing) -> Result<AddressRange, Skip> {
    let range = AddressRange::parse(member).ok_or(Skip::NoAddress)?;
    match is_too_wide(range) {
        true => Err(Skip::TooWide),
        false if listing.is_beyond_grant => Err(Skip::BeyondGrant),
        false => Ok(range),
    }
}

/// A slip such as 0.0.0.0/0 must neither lock everyone out nor lift every ban.
pub fn is_too_wide(range: AddressRange) -> bool {
    let shortest_prefix = match range.family {
        Family::V4 => 8,
        Family::V6 => 16,
    };
    range.last - range.first > range.family.host_mask(shortest_prefix)
}

/// What is never blocked, whatever the sets say.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Safeguards {
    pub allow_private: bool,
    /// Where the group's members are.
    pub members: Vec<IpAddr>,
    /// The peer's UDP port.
    pub port: Option<u16>,
}

impl Safeguards {
    pub fn private_ranges() -> impl Iterator<Item = AddressRange> {
        parsed(&PRIVATE)
    }

    fn holes(&self) -> impl Iterator<Item = AddressRange> {
        let private = Self::private_ranges().filter(|_| !self.allow_private);
        let members = self.members.iter().map(|&address| address.into());
        private.chain(parsed(&NO_SENDERS)).chain(members)
    }
}

fn parsed(ranges: &'static [&str]) -> impl Iterator<Item = AddressRange> {
    (ranges.iter()).filter_map(|range| AddressRange::parse(range.as_bytes()))
}

/// The members of some sets of bans and of exceptions.
#[derive(Default)]
pub struct Blocklist {
    bans: BTreeMap<(AddressRange, SetId, Member), Timestamp>,
    exceptions: BTreeMap<(AddressRange, SetId, Member), Timestamp>,
    skipped: BTreeMap<(SetId, Member), (Purpose, Skip)>,
}

impl Blocklist {
    /// Takes the news of one member. Without a `listing` it has left its set.
    pub fn update(
        &mut self,
        purpose: Purpose,
        set: &SetId,
        member: &Member,
        listing: Option<&Listing>,
    ) {
        let ranges = match purpose {
            Purpose::Bans => &mut self.bans,
            Purpose::Exceptions => &mut self.exceptions,
        };
        let (name, key) = ((set.clone(), member.clone()), |range| {
            (range, set.clone(), member.clone())
        });
        self.skipped.remove(&name);
        match listing.map(|listing| (judge(member, listing), listing.until)) {
            Some((Ok(range), until)) => drop(ranges.insert(key(range), until)),
            other => {
                AddressRange::parse(member).map(|range| ranges.remove(&key(range)));
                if let Some((Err(skip), _)) = other {
                    self.skipped.insert(name, (purpose, skip));
                }
            }
        }
    }

    /// The blocked addresses: sorted and disjoint, each with its latest deadline.
    pub fn blocked(&self, safeguards: &Safeguards) -> Vec<Ban> {
        let bans = (self.bans.iter()).map(|(&(range, ..), &until)| Ban { range, until });
        let exceptions = self.exceptions.keys().map(|&(range, ..)| range);
        disjoint(bans, exceptions.chain(safeguards.holes()))
    }

    pub fn remarks(&self, safeguards: &Safeguards) -> Remarks {
        let mut remarks = Remarks::default();
        for (purpose, what) in [
            (Purpose::Bans, "members"),
            (Purpose::Exceptions, "exceptions"),
        ] {
            for skip in [Skip::NoAddress, Skip::TooWide, Skip::BeyondGrant] {
                let skipped = self
                    .skipped
                    .iter()
                    .filter(|(_, why)| **why == (purpose, skip));
                let what = format!("{what} that are {}", skip.describe());
                remarks.add(&what, skipped.map(|((_, member), _)| member));
            }
        }
        let private = Vec::from_iter(Safeguards::private_ranges());
        let touched = (self.bans.keys())
            .filter(|(range, ..)| private.iter().any(|own| own.overlaps(*range)))
            .map(|(_, _, member)| member);
        if !safeguards.allow_private {
            remarks.add("private ranges, which --allow-private keeps", touched);
        }
        remarks
    }
}
