//! The files of resolvers: hosts, dnsmasq, unbound and RPZ.

use std::net::IpAddr;

use super::{
    rule::{Revocable, Rule, Skip},
    spelling::{is_plainly_a_name, spelled},
};
use crate::crdt::Kind;

/// The names that a hosts file gives to the machine itself.
const OWN_NAMES: [&str; 5] = [
    "localhost",
    "localhost.localdomain",
    "local",
    "broadcasthost",
    "0.0.0.0",
];

/// Whether an answer with this address blocks a name. `None` if it is no address.
fn leads_nowhere(address: &str) -> Option<bool> {
    let without_zone = address.split('%').next()?;
    let address = without_zone.parse::<IpAddr>().ok()?.to_canonical();
    Some(address.is_unspecified() || address.is_loopback())
}

/// `0.0.0.0 ads.example`
pub fn hosts(kind: Kind, line: &str) -> Option<Rule<'_>> {
    let mut words = line.split('#').next()?.split_whitespace();
    let blocks = leads_nowhere(words.next()?)?;
    words.clone().next()?;
    let is_own = |name: &str| {
        OWN_NAMES.iter().any(|own| own.eq_ignore_ascii_case(name))
            || name.starts_with("ip6-") && !name.contains('.')
    };
    let names = Vec::from_iter(words.filter(|name| !is_own(name)));
    // Among addresses, one with a plain word after it is a row of a table.
    let is_local = |name: &str| kind != Kind::Ip && name.starts_with(char::is_alphabetic);
    match names.first() {
        None => Some(Rule::Nothing(Skip::Header)),
        Some(_) if blocks => Some(Rule::Blocks(names)),
        Some(name) if is_plainly_a_name(name) || is_local(name) => {
            Some(Rule::Nothing(Skip::Redirect))
        }
        Some(_) => None,
    }
}

/// `address=/ads.example/0.0.0.0`, `local=/ads.example/` or `server=/ads.example/`
pub fn dnsmasq(line: &str) -> Option<Rule<'_>> {
    let (option, rest) = line.split_once("=/")?;
    let (names, target) = rest.rsplit_once('/')?;
    let blocks = match option {
        "address" => matches!(target, "" | "#") || leads_nowhere(target)?,
        "local" | "server" => target.is_empty(),
        _ => return None,
    };
    Some(match blocks {
        true => Rule::Blocks(names.split('/').collect()),
        false => Rule::Nothing(Skip::Redirect),
    })
}

/// `local-zone: "ads.example." always_null` or `local-data: "ads.example. A 0.0.0.0"`
pub fn unbound(kind: Kind, line: &str) -> Option<Rule<'_>> {
    let (option, rest) = line.split_once(':')?;
    let is_gap = |c: char| c.is_whitespace() || matches!(c, '"' | '\'');
    let words = Vec::from_iter(rest.split(is_gap).filter(|word| !word.is_empty()));
    // A static zone blocks its name, unless its data gives that a real address.
    let static_zone = |name: &str| {
        spelled(kind, name.as_bytes()).map(|member| Revocable {
            member,
            is_important: false,
        })
    };
    Some(match (option, &words[..]) {
        ("server", []) => Rule::Nothing(Skip::Header),
        ("local-zone", &[name, action]) => match action {
            "always_null" | "always_nxdomain" | "always_nodata" | "always_refuse"
            | "always_deny" | "refuse" | "deny" | "inform_deny" => Rule::Blocks(vec![name]),
            "static" | "redirect" => {
                static_zone(name).map_or(Rule::Blocks(vec![name]), Rule::Revocable)
            }
            "transparent" | "typetransparent" | "always_transparent" | "inform" | "nodefault" => {
                Rule::Nothing(Skip::Partial)
            }
            _ => return None,
        },
        ("local-data", &[name, ..]) => match (record(&words)?, static_zone(name)) {
            (Rule::Nothing(Skip::Redirect), Some(zone)) => Rule::Cancels(zone, Skip::Redirect),
            (rule, _) => rule,
        },
        _ => return None,
    })
}

/// What the earlier lines of a zone file mean for the next.
#[derive(Default)]
pub struct Zone {
    /// The zone's own name, with a dot at each end.
    origin: Option<String>,
    is_in_parentheses: bool,
}

impl Zone {
    /// Whether `line` goes on with a record that began earlier, as an SOA does.
    pub fn continues(&mut self, line: &str) -> bool {
        let continues = self.is_in_parentheses;
        self.is_in_parentheses = continues && !line.contains(')');
        continues
    }

    /// `ads.example CNAME .`, and the records and directives around such rules.
    pub fn read<'a>(&mut self, line: &'a str) -> Option<Rule<'a>> {
        let mut words = Vec::from_iter(line.split_whitespace());
        let owner = *words.first()?;
        let is_soa = words
            .iter()
            .take(4)
            .any(|word| word.eq_ignore_ascii_case("SOA"));
        let origin = match words[..] {
            ["$TTL", _] => return Some(Rule::Nothing(Skip::Header)),
            ["$ORIGIN", origin] => origin,
            _ if is_soa && record(&words).is_some() => {
                self.is_in_parentheses = line.contains('(') && !line.contains(')');
                owner
            }
            _ => {
                let relative =
                    (self.origin.as_deref()).and_then(|origin| owner.strip_suffix(origin));
                words[0] = relative.unwrap_or(owner);
                return record(&words);
            }
        };
        // A later $ORIGIN would move names within the zone, which is not followed.
        if origin.len() > 1 && origin.ends_with('.') {
            let origin = format!(".{origin}");
            if *self.origin.get_or_insert(origin.clone()) != origin {
                return None;
            }
        }
        Some(Rule::Nothing(Skip::Header))
    }
}

/// `[NAME] [TTL] [IN] TYPE DATA`
fn record<'a>(words: &[&'a str]) -> Option<Rule<'a>> {
    const TYPES: [&str; 6] = ["A", "AAAA", "CNAME", "NS", "SOA", "TXT"];
    let type_of = |word: &str| {
        TYPES
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(word))
    };
    let is_ttl_or_class = |word: &&str| {
        word.eq_ignore_ascii_case("IN")
            || word.starts_with(|c: char| c.is_ascii_digit()) && !word.contains(['.', ':'])
    };
    let (name, rest) = match words.split_first()? {
        (first, _) if is_ttl_or_class(first) || type_of(first).is_some() => (None, words),
        (first, rest) => (Some(*first), rest),
    };
    let mut rest = rest.iter().copied().skip_while(is_ttl_or_class);
    let blocks = match (type_of(rest.next()?)?, rest.next()?) {
        ("A" | "AAAA", address) => leads_nowhere(address)?,
        ("CNAME", "rpz-passthru." | "rpz-tcp-only.") => return Some(Rule::Nothing(Skip::Partial)),
        ("CNAME", target) => matches!(target, "." | "*." | "rpz-drop."),
        ("NS" | "SOA", server) if !server.contains(['.', '@']) && server != "localhost" => {
            return None;
        }
        ("TXT", text) if !text.starts_with('"') && !words[0].ends_with('.') => return None,
        _ => return Some(Rule::Nothing(Skip::Header)),
    };
    Some(match name {
        _ if !blocks => Rule::Nothing(Skip::Redirect),
        // These triggers are about answers, clients or name servers.
        Some(name) if name.rsplit('.').next()?.starts_with("rpz-") => Rule::Nothing(Skip::Partial),
        Some(name) => Rule::Blocks(vec![name]),
        None => Rule::Nothing(Skip::Header),
    })
}
