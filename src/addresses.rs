//! Ranges of IP addresses, as members spell them.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

/// Consecutive addresses of one family. Ranges sort by family, and then by their first address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AddressRange {
    pub family: Family,
    pub first: u128,
    /// Not before `first`.
    pub last: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

/// `::ffff:0:0/96`, whose addresses stand for those of IPv4.
const MAPPED: u128 = 0xffff << 32;

impl Family {
    pub fn bits(self) -> u32 {
        match self {
            Self::V4 => Ipv4Addr::BITS,
            Self::V6 => Ipv6Addr::BITS,
        }
    }

    pub fn address(self, number: u128) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::from_bits(number as u32).into(),
            Self::V6 => Ipv6Addr::from_bits(number).into(),
        }
    }

    /// The bits of an address that follow a prefix of this length.
    pub fn host_mask(self, prefix_len: u32) -> u128 {
        (u128::MAX >> (128 - self.bits()))
            .checked_shr(prefix_len)
            .unwrap_or(0)
    }
}

impl AddressRange {
    /// Reads `ADDRESS`, `ADDRESS/LENGTH` or `FIRST-LAST`. Host bits are dropped, and IPv4-mapped
    /// addresses become IPv4.
    pub fn parse(member: &[u8]) -> Option<Self> {
        let text = str::from_utf8(member).ok()?;
        let range = if let Some((address, length)) = text.split_once('/') {
            let (address, length) = (Self::exactly(address)?, length.parse().ok()?);
            (length <= address.family.bits()).then(|| address.block(length))?
        } else if let Some((first, last)) = text.split_once('-') {
            let (first, last) = (Self::exactly(first)?, Self::exactly(last)?);
            (first.family == last.family && first <= last).then_some(Self {
                last: last.last,
                ..first
            })?
        } else {
            Self::exactly(text)?
        };
        Some(range.unmapped())
    }

    /// The aligned block with a prefix of this length that holds the first address.
    pub fn block(self, prefix_len: u32) -> Self {
        let hosts = self.family.host_mask(prefix_len);
        Self {
            first: self.first & !hosts,
            last: self.first | hosts,
            ..self
        }
    }

    /// `None` unless it is an aligned block.
    pub fn prefix_len(self) -> Option<u32> {
        let length = self.family.bits() - (self.first ^ self.last).count_ones();
        (self.block(length) == self).then_some(length)
    }

    /// Whether it is one address, or the /64 that one host may use in IPv6.
    fn is_one_host(self) -> bool {
        // Within ::/64 lie the IPv4-mapped addresses.
        self.first == self.last || (self.prefix_len() == Some(64) && self.first != 0)
    }

    #[cfg(feature = "cli")]
    pub fn contains(self, other: Self) -> bool {
        self.family == other.family && self.first <= other.first && other.last <= self.last
    }

    #[cfg(feature = "cli")]
    pub fn overlaps(self, other: Self) -> bool {
        self.family == other.family && self.first <= other.last && other.first <= self.last
    }

    fn exactly(address: &str) -> Option<Self> {
        address.parse().ok().map(Self::of_one)
    }

    fn of_one(address: IpAddr) -> Self {
        let (family, number) = match address {
            IpAddr::V4(address) => (Family::V4, address.to_bits().into()),
            IpAddr::V6(address) => (Family::V6, address.to_bits()),
        };
        Self {
            family,
            first: number,
            last: number,
        }
    }

    fn unmapped(self) -> Self {
        let is_mapped = |number: u128| number >> 32 << 32 == MAPPED;
        match self.family == Family::V6 && is_mapped(self.first) && is_mapped(self.last) {
            true => Self {
                family: Family::V4,
                first: self.first - MAPPED,
                last: self.last - MAPPED,
            },
            false => self,
        }
    }
}

/// Whether `member` spells the addresses of several hosts, which an add-only guest may not ban.
pub fn is_range(member: &[u8]) -> bool {
    AddressRange::parse(member).is_some_and(|range| !range.is_one_host())
}

impl From<IpAddr> for AddressRange {
    fn from(address: IpAddr) -> Self {
        Self::of_one(address).unmapped()
    }
}

/// Its one spelling: an address, or else an aligned block, or else `FIRST-LAST`.
impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.family.address(self.first);
        match self.prefix_len() {
            _ if self.first == self.last => first.fmt(f),
            Some(length) => write!(f, "{first}/{length}"),
            None => write!(f, "{first}-{}", self.family.address(self.last)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(text: &str) -> Option<AddressRange> {
        AddressRange::parse(text.as_bytes())
    }

    #[test]
    fn each_range_has_one_spelling() {
        for (text, spelled) in [
            ("2001:DB8:0:0::1/128", "2001:db8::1"),
            ("203.0.113.7/32", "203.0.113.7"),
            ("203.0.113.7/24", "203.0.113.0/24"),
            ("203.0.113.0-203.0.113.255", "203.0.113.0/24"),
            ("203.0.113.4-203.0.113.9", "203.0.113.4-203.0.113.9"),
            ("203.0.113.1-203.0.113.2", "203.0.113.1-203.0.113.2"),
            ("0.0.0.0-255.255.255.255", "0.0.0.0/0"),
            ("::1/0", "::/0"),
            ("::ffff:192.0.2.7", "192.0.2.7"),
            ("::ffff:192.0.2.7/120", "192.0.2.0/24"),
            ("::ffff:192.0.2.7/95", "::fffe:0:0/95"),
        ] {
            assert_eq!(range(text).unwrap().to_string(), spelled);
        }
        for text in [
            "010.0.0.1",
            "1.2.3",
            "1.2.3.4/33",
            "fe80::1%eth0",
            "192.0.2.9-192.0.2.1",
            "192.0.2.1-::1",
            "",
        ] {
            assert_eq!(range(text), None, "{text}");
        }
    }

    #[test]
    fn one_host_is_an_address_or_a_64() {
        for (text, is_one) in [
            ("192.0.2.1", true),
            ("192.0.2.0/31", false),
            ("192.0.2.1-192.0.2.2", false),
            ("::ffff:192.0.2.0/120", false),
            ("::/64", false),
            ("2001:db8::/64", true),
            ("2001:db8::/63", false),
            ("2001:db8::1-2001:db8::ffff", false),
        ] {
            assert_eq!(range(text).unwrap().is_one_host(), is_one, "{text}");
        }
    }
}
