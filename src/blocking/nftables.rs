//! An nftables table that drops what banned addresses begin, as scripts for `nft -f`.
//!
//! It has a hash set for each length of prefix, and no set of intervals: before it changes one of
//! those, `nft` reads all its elements, which takes seconds for a large one.

use std::{collections::BTreeMap, fmt, fmt::Write, str::FromStr, time::Duration};

use super::intervals::{Ban, blocks};
use crate::{
    addresses::{AddressRange, Family},
    crdt::Timestamp,
};

/// A later deadline is not given to the kernel, which cannot count to every one.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// An element whose deadline is this near may be gone by the time that it is looked for.
const WITNESS_MARGIN: Duration = Duration::from_secs(10);
const MAX_NAME_LEN: usize = 250;

/// `dotset`, perhaps with more letters, digits and underscores. So it is no other program's table,
/// and no word of nft's.
#[derive(Clone)]
pub struct TableName(String);

impl TableName {
    /// The table of a file that mirrors `set`.
    pub fn of_set(set: &str) -> Self {
        let spell = |byte: u8| match byte.is_ascii_alphanumeric() {
            true => char::from(byte).to_string(),
            false => format!("_{byte:02x}"),
        };
        let name: String = set.bytes().take(80).map(spell).collect();
        Self(format!("dotset_{name}"))
    }

    /// Deletes the table, if it is there.
    pub fn removal(&self) -> String {
        format!("table inet {self}\ndelete table inet {self}\n")
    }
}

impl FromStr for TableName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        (name.starts_with("dotset") && name.len() <= MAX_NAME_LEN && name.bytes().all(is_plain))
            .then(|| Self(name.into()))
            .ok_or(
                "a table's name starts with dotset, and has only letters, digits and underscores",
            )
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The set for the blocks of one size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Prefix {
    family: Family,
    length: u32,
}

/// The first address of a block, and its deadline.
type Element = (u128, Timestamp);

/// What a table holds.
pub struct Table {
    name: TableName,
    port: Option<u16>,
    /// Each sorted.
    sets: BTreeMap<Prefix, Vec<Element>>,
}

impl Table {
    /// `bans` are sorted and disjoint. `port` is the peer's.
    pub fn new(name: TableName, bans: &[Ban], port: Option<u16>) -> Self {
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for ban in bans {
            for block in blocks(ban.range) {
                let elements = sets.entry(Prefix::of(block)).or_default();
                elements.push((block.first, ban.until));
            }
        }
        Self { name, port, sets }
    }

    /// One transaction, which replaces this table and touches no other. With `now`, the kernel
    /// ends each ban at its deadline.
    pub fn load(&self, now: Option<Timestamp>) -> String {
        let name = &self.name;
        // Sync must outlast a ban on a device, or that ban's removal could not arrive.
        let sync = self
            .port
            .map(|port| format!("\t\tudp dport {port} accept\n"));
        let mut script = format!(
            "{}table inet {name} {{
\tchain banned {{
\t\tct direction reply accept
\t}}
\tchain input {{
\t\ttype filter hook input priority filter - 10
\t\tiif lo accept
{}\t\ticmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
\t\tgoto banned
\t}}
\tchain forward {{
\t\ttype filter hook forward priority filter - 10
\t\tgoto banned
\t}}
}}
",
            name.removal(),
            sync.unwrap_or_default()
        );
        for (&prefix, elements) in &self.sets {
            self.push_set(&mut script, prefix);
            self.push_elements(&mut script, "add", prefix, elements, now);
        }
        script
    }

    /// One transaction that makes the loaded table `old` equal to this one; `None` if only
    /// [`load`](Self::load) can. It is empty if they are equal.
    pub fn change_from(&mut self, old: &Self, now: Timestamp) -> Option<String> {
        if self.port != old.port {
            return None;
        }
        // A set stays once it is made, with its rule.
        for &prefix in old.sets.keys() {
            self.sets.entry(prefix).or_default();
        }
        let mut script = String::new();
        for (&prefix, elements) in &self.sets {
            let loaded = old.sets.get(&prefix).map_or_else(
                || {
                    self.push_set(&mut script, prefix);
                    &[][..]
                },
                Vec::as_slice,
            );
            let (gone, new) = (
                missing_from(elements, loaded),
                missing_from(loaded, elements),
            );
            if gone.is_empty() && new.is_empty() {
                continue;
            }
            // This fails if the set has been flushed, which a new element could hide from a probe.
            self.push_elements(&mut script, "delete", prefix, witness(loaded, now), None);
            self.push_elements(&mut script, "add", prefix, witness(loaded, now), Some(now));
            // To delete an element that has timed out is an error, and to add one that is there is not.
            self.push_elements(&mut script, "add", prefix, &gone, None);
            self.push_elements(&mut script, "delete", prefix, &gone, None);
            self.push_elements(&mut script, "add", prefix, &new, Some(now));
        }
        Some(script)
    }

    /// Whether both have the same sets and rules.
    pub fn has_sets_of(&self, other: &Self) -> bool {
        self.port == other.port && self.sets.keys().eq(other.sets.keys())
    }

    /// This table's lines in what `nft list ruleset` printed.
    pub fn lines_in(&self, ruleset: &str) -> Vec<String> {
        let heading = format!("table inet {} {{", self.name);
        let lines = ruleset
            .lines()
            .skip_while(|line| !line.starts_with(&heading));
        lines
            .take_while(|&line| line != "}")
            .map(String::from)
            .collect()
    }

    /// For `nft --check`. It fails if a set has been flushed.
    pub fn probe(&self, now: Timestamp) -> String {
        let mut script = String::new();
        for (&prefix, elements) in &self.sets {
            self.push_elements(&mut script, "delete", prefix, witness(elements, now), None);
        }
        script
    }

    fn push_set(&self, script: &mut String, prefix: Prefix) {
        let (name, Prefix { family, length }) = (&self.name, prefix);
        let (kind, header) = match family {
            Family::V4 => ("ipv4_addr", "ip"),
            Family::V6 => ("ipv6_addr", "ip6"),
        };
        let mask = family.address(family.host_mask(0) ^ family.host_mask(length));
        *script += &format!(
            "add set inet {name} {prefix} {{ type {kind}; flags timeout; }}\n\
             add rule inet {name} banned {header} saddr & {mask} == @{prefix} drop\n"
        );
    }

    fn push_elements(
        &self,
        script: &mut String,
        verb: &str,
        prefix: Prefix,
        elements: &[Element],
        now: Option<Timestamp>,
    ) {
        let left = |until: Timestamp| now.map(|now| until.since(now));
        let mut elements = (elements.iter())
            .map(|&(first, until)| (prefix.family.address(first), left(until)))
            .filter(|(_, left)| left.is_none_or(|left| !left.is_zero()))
            .peekable();
        if elements.peek().is_none() {
            return;
        }
        writeln!(script, "{verb} element inet {} {prefix} {{", self.name).ok();
        for (address, left) in elements {
            match left.filter(|&left| left <= LONGEST_TIMEOUT) {
                Some(left) => {
                    // nft reads at most eight digits for each unit.
                    let (hours, millis) = (left.as_secs() / 3600, left.as_millis() % 3_600_000);
                    writeln!(script, "\t{address} timeout {hours}h{millis}ms,")
                }
                None => writeln!(script, "\t{address},"),
            }
            .ok();
        }
        script.push_str("}\n");
    }
}

/// An element that is sure to be in the kernel still, if there is one.
fn witness(elements: &[Element], now: Timestamp) -> &[Element] {
    let soon = now.saturating_add(WITNESS_MARGIN);
    let lasting = elements.iter().find(|&&(_, until)| until > soon);
    lasting.map_or(&[], std::slice::from_ref)
}

/// Those of `elements` that `others` lacks. Both are sorted.
fn missing_from(others: &[Element], elements: &[Element]) -> Vec<Element> {
    let mut others = others.iter().peekable();
    let is_missing = |element: &&Element| {
        while others.next_if(|other| other < element).is_some() {}
        others.peek() != Some(element)
    };
    elements.iter().filter(is_missing).copied().collect()
}

impl Prefix {
    fn of(block: AddressRange) -> Self {
        Self {
            family: block.family,
            length: block.family.bits() - (block.first ^ block.last).count_ones(),
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.family {
            Family::V4 => write!(f, "ipv4_{}", self.length),
            Family::V6 => write!(f, "ipv6_{}", self.length),
        }
    }
}
