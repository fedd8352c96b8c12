//! One spelling for each address and each domain, since members are compared byte for byte.

use std::net::IpAddr;

use idna::AsciiDenyList;
use ipnet::IpNet;

use super::error::{Flaw, excerpt};
use crate::crdt::Member;

/// What the members of a list are.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Spelling {
    /// Addresses and ranges: RFC 5952, IPv4-mapped as IPv4, no host bits, and no /32 or /128
    Ip,
    /// Domain names: lower case, punycode, and no final dot
    Domain,
}

impl Spelling {
    pub fn spell(self, member: &[u8]) -> Result<Member, Flaw> {
        let spelled = match self {
            Self::Ip => range(member)
                .map(range_text)
                .ok_or_else(|| Flaw::NotAnAddress(excerpt(member))),
            Self::Domain => domain(member).ok_or_else(|| Flaw::NotADomain(excerpt(member))),
        };
        spelled.map(Member::new)
    }

    /// The members that would match `member`: itself, and each range that holds it.
    pub fn matches_of(self, member: &[u8]) -> Result<Vec<Member>, Flaw> {
        let spelled = self.spell(member)?;
        let wider = range(&spelled).and_then(|range| range.supernet());
        let wider = std::iter::successors(wider, IpNet::supernet).map(range_text);
        Ok([spelled]
            .into_iter()
            .chain(wider.map(Member::new))
            .collect())
    }
}

/// The range that `member` stands for. An address is a range of one.
pub fn range(member: &[u8]) -> Option<IpNet> {
    let text = str::from_utf8(member).ok()?;
    let range = match text.split_once('/') {
        Some((address, length)) => IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()?,
        None => IpNet::from(text.parse::<IpAddr>().ok()?),
    }
    .trunc();
    match (range, range.addr().to_canonical()) {
        (IpNet::V6(_), v4 @ IpAddr::V4(_)) => IpNet::new(v4, range.prefix_len() - 96).ok(),
        _ => Some(range),
    }
}

pub fn range_text(range: IpNet) -> String {
    match range.prefix_len() == range.max_prefix_len() {
        true => range.addr().to_string(),
        false => range.to_string(),
    }
}

/// It needs two labels, so that a header or a word of an error page is none. Underscores pass, since
/// real hosts have them.
pub fn domain(member: &[u8]) -> Option<String> {
    let ascii = idna::domain_to_ascii_cow(member, AsciiDenyList::URL).ok()?;
    let name = ascii.strip_suffix('.').unwrap_or(&ascii);
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..=63).contains(&label.len()) && label.bytes().all(is_allowed)
    };
    let (_, last) = name.rsplit_once('.')?;
    let is_number = last.bytes().all(|byte| byte.is_ascii_digit());
    (name.len() <= 253 && name.split('.').all(is_label) && !is_number).then(|| name.into())
}

pub fn is_host(text: &str) -> bool {
    range(text.as_bytes()).is_some() || domain(text.as_bytes()).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_and_domain_has_one_spelling() {
        for (spelling, text, spelled) in [
            (Spelling::Ip, "2001:DB8:0:0::1/128", "2001:db8::1"),
            (Spelling::Ip, "203.0.113.7/32", "203.0.113.7"),
            (Spelling::Ip, "203.0.113.7/24", "203.0.113.0/24"),
            (Spelling::Ip, "::ffff:192.0.2.7", "192.0.2.7"),
            (Spelling::Ip, "::ffff:192.0.2.7/120", "192.0.2.0/24"),
            (Spelling::Ip, "::ffff:192.0.2.7/95", "::fffe:0:0/95"),
            (Spelling::Domain, "Example.COM.", "example.com"),
            (
                Spelling::Domain,
                "_a.Zürich.example",
                "_a.xn--zrich-kva.example",
            ),
        ] {
            assert_eq!(
                spelling.spell(text.as_bytes()).unwrap().as_str(),
                Some(spelled)
            );
        }
        for text in [
            "010.0.0.1",
            "1.2.3",
            "1.2.3.4/33",
            "fe80::1%eth0",
            "a..b",
            "a.b;",
            "*.a.b",
            "word",
            "",
        ] {
            assert!(!is_host(text), "{text}");
        }
    }
}
