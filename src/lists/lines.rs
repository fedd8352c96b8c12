//! The formats in which each line stands by itself.

use std::net::IpAddr;

use super::{
    error::{Flaw, excerpt},
    quote::{is_padding, unquote},
    spelling,
};
use crate::crdt::Member;

/// The names that a hosts file gives to the machine itself.
const OWN_NAMES: [&str; 5] = [
    "localhost",
    "localhost.localdomain",
    "local",
    "broadcasthost",
    "0.0.0.0",
];

/// The whole line, which may be quoted.
pub fn plain(line: &str, comments: &[String]) -> Result<Option<Member>, Flaw> {
    match (without_comment(line, comments), unquote(line)?) {
        ("", _) => Ok(None),
        (plain, None) => Ok(Some(Member::new(plain))),
        (_, Some((member, rest))) => match without_comment(rest, comments) {
            "" => Ok(Some(Member::new(member))),
            _ => Err(Flaw::TextAfterQuote),
        },
    }
}

/// The names in `0.0.0.0 ads.example`.
pub fn hosts(line: &str) -> Result<Vec<Member>, Flaw> {
    let mut words = line
        .split('#')
        .next()
        .unwrap_or_default()
        .split_whitespace();
    let Some(address) = words.next() else {
        return Ok(Vec::new());
    };
    let without_zone = address.split('%').next().unwrap_or_default();
    if without_zone.parse::<IpAddr>().is_err() || words.clone().next().is_none() {
        return Err(Flaw::NotHosts(excerpt(line)));
    }
    let is_own = |name: &str| {
        OWN_NAMES.iter().any(|own| own.eq_ignore_ascii_case(name))
            || name.starts_with("ip6-") && !name.contains('.')
    };
    let names = words.filter(|name| !is_own(name));
    Ok(names.map(Member::new).collect())
}

/// The domains in `address=/ads.example/0.0.0.0`, `local=/ads.example/` or `server=/ads.example/`.
pub fn dnsmasq(line: &str) -> Result<Vec<Member>, Flaw> {
    let rule = line
        .split_once("=/")
        .and_then(|(option, rest)| Some((option, rest.rsplit_once('/')?)));
    match rule.ok_or_else(|| Flaw::NotDnsmasq(excerpt(line)))? {
        ("address", (domains, _)) | ("local" | "server", (domains, "")) => {
            let domains = domains.split('/').filter(|domain| !domain.is_empty());
            Ok(domains.map(Member::new).collect())
        }
        _ => Err(Flaw::BlocksNoDomain(excerpt(line))),
    }
}

pub enum AdblockLine<'a> {
    Comment,
    /// `||ads.example^`
    Host(&'a str),
    /// A rule with a path or options, an exception, or one that hides part of a page.
    OtherRule,
}

pub fn adblock(line: &str) -> AdblockLine<'_> {
    if line.starts_with(['!', '[']) || line == "#" || line.starts_with("# ") {
        return AdblockLine::Comment;
    }
    match line
        .strip_prefix("||")
        .and_then(|rule| rule.split_once('^'))
    {
        Some((host, "" | "|" | "$important")) if spelling::is_host(host) => AdblockLine::Host(host),
        _ => AdblockLine::OtherRule,
    }
}

/// A comment starts the line, or follows white space.
pub fn without_comment<'a>(line: &'a str, markers: &[String]) -> &'a str {
    let starts = markers.iter().filter_map(|marker| {
        let mut places = line.match_indices(marker).map(|(at, _)| at);
        places.find(|&at| at == 0 || line[..at].ends_with(is_padding))
    });
    starts
        .min()
        .map_or(line, |at| line[..at].trim_end_matches(is_padding))
}
