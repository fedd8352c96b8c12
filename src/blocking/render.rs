//! A set as a file that another program loads.
//!
//! Any device can put any text in a set. So only what was parsed, and spelled again here, gets into
//! a program's file, and no member can become a directive.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::crdt::Member;
use crate::lists::{self as spelling, Spelling, excerpt, push_row, range_text};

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

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum FileFormat {
    /// As `list` prints it
    Plain,
    /// 0.0.0.0 DOMAIN
    Hosts,
    /// address=/DOMAIN/
    Dnsmasq,
    /// deny ADDRESS;
    Nginx,
    /// A table that drops the addresses' packets, for nft -f
    Nftables,
}

/// How to write a file.
pub struct Layout {
    pub format: FileFormat,
    /// With this, only the members that parse are written. Every format but the plain one has its own.
    pub spelling: Option<Spelling>,
    /// Whether a firewall's file keeps private, loopback and link-local ranges.
    pub allow_private: bool,
}

/// A set's members, or a map's keys with their values.
pub type Rows = BTreeMap<Member, Option<Member>>;

/// What goes into a file.
pub struct Contents<'a> {
    pub set: String,
    /// Only a plain file has a map's values. The others take its keys.
    pub rows: &'a Rows,
    pub exceptions: Vec<&'a Member>,
    /// The peer's UDP port.
    pub port: Option<u16>,
}

#[derive(Default)]
pub struct Rendered {
    pub text: String,
    /// A sentence for each kind of member that was left out.
    pub remarks: Vec<String>,
}

impl Layout {
    fn spelling(&self) -> Option<Spelling> {
        match self.format {
            FileFormat::Plain => self.spelling,
            FileFormat::Hosts | FileFormat::Dnsmasq => Some(Spelling::Domain),
            FileFormat::Nginx | FileFormat::Nftables => Some(Spelling::Ip),
        }
    }

    pub fn uses_port(&self) -> bool {
        self.format == FileFormat::Nftables
    }

    /// Whether the spelling is one that the format cannot hold.
    pub fn contradicts_itself(&self) -> bool {
        self.spelling.is_some() && self.spelling != self.spelling()
    }

    pub fn render(&self, contents: &Contents<'_>) -> Rendered {
        let mut out = Rendered::default();
        out.text = match self.spelling() {
            Some(Spelling::Ip) => self.addresses(contents, &mut out),
            Some(Spelling::Domain) => self.domains(contents, &mut out),
            None => {
                let (mut lines, exceptions) =
                    (String::new(), BTreeSet::from_iter(&contents.exceptions));
                let rows = contents
                    .rows
                    .iter()
                    .filter(|(member, _)| !exceptions.contains(member));
                rows.for_each(|(member, value)| push_row(&mut lines, member, value.as_ref()));
                lines
            }
        };
        out
    }

    fn domains(&self, contents: &Contents<'_>, out: &mut Rendered) -> String {
        let [names, exceptions] = [
            (&contents.rows.keys().collect(), "members"),
            (&contents.exceptions, "exceptions"),
        ]
        .map(|(members, what)| {
            BTreeSet::from_iter(out.parse(
                members,
                spelling::domain,
                &format!("{what} that are no domain"),
            ))
        });
        let line = |name: &String| match self.format {
            FileFormat::Hosts => format!("0.0.0.0 {name}\n"),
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
            text.extend(
                exceptions
                    .iter()
                    .filter(is_inside)
                    .map(|name| format!("server=/{name}/#\n")),
            );
        }
        text
    }

    fn addresses(&self, contents: &Contents<'_>, out: &mut Rendered) -> String {
        let mut ranges = out.parse(
            &contents.rows.keys().collect::<Vec<_>>(),
            spelling::range,
            "members that are no address",
        );
        let mut holes = out.parse(
            &contents.exceptions,
            spelling::range,
            "exceptions that are no address",
        );
        let is_firewall = self.format != FileFormat::Plain;
        if is_firewall {
            // A slip such as 0.0.0.0/0 must not lock everyone out.
            let is_too_wide = |range: &mut IpNet| {
                range.prefix_len() < if range.addr().is_ipv4() { 8 } else { 16 }
            };
            out.remark(
                "ranges wider than /8, or /16 in IPv6",
                ranges.extract_if(.., is_too_wide).map(range_text),
            );
        }
        if is_firewall && !self.allow_private {
            let private: Vec<IpNet> = PRIVATE.iter().flat_map(|range| range.parse()).collect();
            let touches = |range: &&IpNet| {
                private
                    .iter()
                    .any(|own| own.contains(*range) || range.contains(own))
            };
            out.remark(
                "private ranges, which --allow-private keeps",
                ranges.iter().filter(touches).copied().map(range_text),
            );
            holes.extend(private);
        }
        if is_firewall {
            // nftables refuses ranges that overlap.
            ranges = IpNet::aggregate(&ranges);
        }
        let (holes, mut kept) = (IpNet::aggregate(&holes), Vec::new());
        ranges
            .into_iter()
            .for_each(|range| cut(range, &holes, &mut kept));
        kept.sort_unstable();
        kept.dedup();
        let lines = kept.iter().copied().map(range_text);
        match self.format {
            FileFormat::Nftables => nftables(contents, &kept),
            FileFormat::Nginx => lines.map(|range| format!("deny {range};\n")).collect(),
            _ => lines.map(|range| range + "\n").collect(),
        }
    }
}

impl Rendered {
    fn parse<T>(
        &mut self,
        members: &[&Member],
        parse: fn(&[u8]) -> Option<T>,
        others: &str,
    ) -> Vec<T> {
        let mut parsed = Vec::new();
        let unparsed = members
            .iter()
            .filter(|member| parse(member).map(|value| parsed.push(value)).is_none());
        self.remark(others, unparsed);
        parsed
    }

    fn remark(&mut self, what: &str, mut left_out: impl Iterator<Item: AsRef<[u8]>>) {
        if let Some(first) = left_out.next() {
            let (count, first) = (1 + left_out.count(), excerpt(first));
            self.remarks
                .push(format!("skipped {what}: {count}, such as {first}"));
        }
    }
}

/// Adds to `kept` what is left of `range` without `holes`, which are sorted and do not overlap.
fn cut(range: IpNet, holes: &[IpNet], kept: &mut Vec<IpNet>) {
    let next = holes.get(holes.partition_point(|hole| hole.broadcast() < range.network()));
    match next.filter(|hole| hole.network() <= range.broadcast()) {
        None => kept.push(range),
        Some(hole) if hole.contains(&range) => {}
        Some(_) => (range.subnets(range.prefix_len() + 1).into_iter().flatten())
            .for_each(|half| cut(half, holes, kept)),
    }
}

/// One transaction, which replaces this set's table and touches no other.
fn nftables(contents: &Contents<'_>, ranges: &[IpNet]) -> String {
    let spell = |byte: u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("_{byte:02x}"),
    };
    let name: String = contents.set.bytes().take(80).map(spell).collect();
    let (v4, v6) = ranges.split_at(ranges.partition_point(|range| range.addr().is_ipv4()));
    let [v4, v6] = [v4, v6].map(|ranges| match ranges {
        [] => String::new(),
        _ => {
            let lines = ranges
                .iter()
                .map(|&range| format!("\t\t\t{},\n", range_text(range)));
            format!("\t\telements = {{\n{}\t\t}}\n", lines.collect::<String>())
        }
    });
    // Sync must outlast a ban on a peer, or that ban's removal could not arrive.
    let sync = contents
        .port
        .map(|port| format!("\t\tudp dport {port} accept\n"))
        .unwrap_or_default();
    format!(
        "table inet dotset_{name}
delete table inet dotset_{name}
table inet dotset_{name} {{
\tset ipv4 {{
\t\ttype ipv4_addr; flags interval
{v4}\t}}
\tset ipv6 {{
\t\ttype ipv6_addr; flags interval
{v6}\t}}
\tchain input {{
\t\ttype filter hook input priority filter - 10
{sync}\t\ticmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
\t\tiif lo accept
\t\tip saddr @ipv4 drop
\t\tip6 saddr @ipv6 drop
\t}}
}}
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cutting_leaves_exactly_the_addresses_outside_the_holes() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut range = || {
            IpNet::new([255, 255, 255, random.u8(..)].into(), random.u8(24..=32))
                .unwrap()
                .trunc()
        };
        for _ in 0..300 {
            let (whole, holes, mut kept) = (range(), vec![range(), range(), range()], Vec::new());
            cut(whole, &IpNet::aggregate(&holes), &mut kept);
            for address in (0..=255).map(|last| std::net::IpAddr::from([255, 255, 255, last])) {
                let times_in = |ranges: &[IpNet]| {
                    ranges
                        .iter()
                        .filter(|range| range.contains(&address))
                        .count()
                };
                assert_eq!(
                    times_in(&kept),
                    usize::from(whole.contains(&address) && times_in(&holes) == 0)
                );
            }
        }
    }
}
