//! One spelling for each address and each domain, since members are compared byte for byte.

use idna::AsciiDenyList;

use super::{
    error::{Flaw, excerpt},
    text::check_length,
};
use crate::{
    addresses::AddressRange,
    crdt::{Kind, Member},
};

/// Begins a member that spares a name, in a set of domains.
pub const EXCEPTION: &str = "@@";

/// `member` as a set of this kind stores it.
pub fn spell(kind: Kind, member: &[u8]) -> Result<Member, Flaw> {
    spelled(kind, member).ok_or_else(|| flaw_of(kind, member))
}

/// As [`spell`], without the cost of an error.
pub fn spelled(kind: Kind, member: &[u8]) -> Option<Member> {
    check_length(member).ok()?;
    match kind {
        Kind::Ip => AddressRange::parse(member).map(|range| Member::new(range.to_string())),
        Kind::Domain => {
            let spared = member.strip_prefix(EXCEPTION.as_bytes());
            let name = spared.unwrap_or(member);
            let bare = name.strip_prefix(b"*.").or(name.strip_prefix(b"."));
            let name = domain(bare.unwrap_or(name))?;
            Some(match spared {
                Some(_) => Member::new(format!("{EXCEPTION}{name}")),
                None => Member::new(name),
            })
        }
        _ => Some(Member::new(member)),
    }
}

/// Why `member` has no spelling.
pub fn flaw_of(kind: Kind, member: &[u8]) -> Flaw {
    match check_length(member) {
        Err(too_long) => too_long.into(),
        _ if String::from_utf8_lossy(member).contains(char::REPLACEMENT_CHARACTER) => Flaw::NotUtf8,
        _ if kind == Kind::Ip => Flaw::NotAnAddress(excerpt(member)),
        _ => Flaw::NotADomain(excerpt(member)),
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
    (name.len() <= 253 && name.split('.').all(is_label) && !is_number(last)).then(|| name.into())
}

pub fn is_address(text: &str) -> bool {
    AddressRange::parse(text.as_bytes()).is_some()
}

/// Stricter than [`domain`], for telling a name from initials or from a mistyped address.
pub fn is_plainly_a_name(text: &str) -> bool {
    let last = text.trim_end_matches('.').rsplit('.').next();
    let labels = text.split('.');
    last.is_some_and(|last| last.len() > 1 && last.starts_with(char::is_alphabetic))
        && !(labels.clone().count() == 4 && labels.take(3).all(is_number))
        && spelled(Kind::Domain, text.as_bytes()).is_some()
}

pub fn is_host(text: &str) -> bool {
    is_address(text) || is_plainly_a_name(text)
}

/// Whether `text` is a name where addresses are wanted, or the reverse.
pub fn is_of_other_kind(kind: Kind, text: &str) -> bool {
    match kind {
        Kind::Ip => is_plainly_a_name(text),
        Kind::Domain => is_address(text),
        _ => false,
    }
}

/// Whether `word` was meant as a host, though it may be mistyped. It is then no part of a header.
pub fn resembles(kind: Kind, word: &str) -> bool {
    let times = |mark| word.trim_end_matches(mark).matches(mark).count();
    !word.contains(char::is_whitespace)
        && match kind {
            Kind::Ip => times('.') > 2 || times(':') > 2 || word.contains("::"),
            _ => times('.') > 0 && word.contains(char::is_alphabetic),
        }
}

pub fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_domain_has_one_spelling() {
        for (text, name) in [
            ("Example.COM.", "example.com"),
            ("*.ads.example", "ads.example"),
            (".ads.example", "ads.example"),
            ("@@Pay.example", "@@pay.example"),
            ("_a.Zürich.example", "_a.xn--zrich-kva.example"),
        ] {
            let member = spell(Kind::Domain, text.as_bytes()).unwrap();
            assert_eq!(member.as_str(), Some(name));
        }
        for text in ["1.2.3", "a..b", "a.b;", "a.*.b", "*.b", "@@", "word", ""] {
            assert!(spell(Kind::Domain, text.as_bytes()).is_err(), "{text}");
        }
    }

    #[test]
    fn initials_and_mistyped_addresses_are_no_hosts() {
        for text in [
            "J.R.R.",
            "Ph.D",
            "203.0.113.7x",
            "203.0.113.xx",
            "010.0.0.1",
        ] {
            assert!(!is_host(text), "{text}");
        }
    }
}
