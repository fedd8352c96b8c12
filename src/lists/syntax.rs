//! Telling the syntax of each line in a list of hosts.

use super::{
    adblock,
    plain::without_comment,
    resolvers::{self, Zone},
    rule::{Rule, Skip},
    spelling::{is_address, is_of_other_kind, spelled},
};
use crate::crdt::Kind;

pub struct Syntax<'a> {
    kind: Kind,
    comments: &'a [String],
    is_filter_list: bool,
    zone: Zone,
}

impl<'a> Syntax<'a> {
    pub fn new(kind: Kind, comments: &'a [String], is_filter_list: bool) -> Self {
        Self {
            kind,
            comments,
            is_filter_list,
            zone: Zone::default(),
        }
    }

    /// What the next line means. `None` if it has no known syntax.
    pub fn read<'l>(&mut self, whole_line: &'l str) -> Option<Rule<'l>> {
        let (kind, line) = (self.kind, without_comment(whole_line, self.comments));
        if line.is_empty() || adblock::is_comment(line) {
            return Some(Rule::Comment);
        }
        if self.zone.continues(line) {
            return Some(Rule::Nothing(Skip::Header));
        }
        let is_pattern = || self.is_filter_list || adblock::is_pattern(line);
        (self.host(line))
            .or_else(|| adblock::anchored(kind, line))
            .or_else(|| resolvers::hosts(kind, line))
            .or_else(|| resolvers::dnsmasq(line))
            .or_else(|| resolvers::unbound(kind, line))
            .or_else(|| ipset(line))
            .or_else(|| labelled_range(whole_line).or_else(|| labelled_range(line)))
            .or_else(|| is_pattern().then_some(Rule::Nothing(Skip::Partial)))
            .or_else(|| self.zone.read(line))
    }

    fn host(&self, line: &str) -> Option<Rule<'static>> {
        // In a filter list, `-ad.gif` and `.ads.js` match any URL that holds them.
        let is_inner = |c: char| !c.is_alphanumeric();
        let name = line.strip_prefix("*.").unwrap_or(line);
        if self.is_filter_list && (name.starts_with(is_inner) || name.ends_with(is_inner)) {
            return None;
        }
        let closed_up = (line.split_once(" - ")).map(|(first, last)| format!("{first}-{last}"));
        let text = closed_up
            .as_deref()
            .filter(|text| is_address(text))
            .unwrap_or(line);
        match spelled(self.kind, text.as_bytes()) {
            Some(member) => Some(Rule::Host(member)),
            None => is_of_other_kind(self.kind, text).then_some(Rule::Nothing(Skip::OtherKind)),
        }
    }
}

/// `add bans 203.0.113.7 timeout 0`, as `ipset save` prints it.
fn ipset(line: &str) -> Option<Rule<'_>> {
    let mut words = line.split_whitespace();
    match (words.next()?, words.nth(1)?) {
        ("create", method) if method.contains(':') => Some(Rule::Nothing(Skip::Header)),
        ("add", entry) if is_address(entry.split(',').next()?) => {
            let mut options = words.take_while(|word| *word != "comment");
            // After a comma comes a port or an interface.
            Some(
                match entry.contains(',') || options.any(|word| word == "nomatch") {
                    true => Rule::Nothing(Skip::Partial),
                    false => Rule::Blocks(vec![entry]),
                },
            )
        }
        _ => None,
    }
}

/// `Some network:203.0.113.4-203.0.113.9`. The label may hold colons, and the marks of comments.
fn labelled_range(line: &str) -> Option<Rule<'_>> {
    let ends = [line.rsplit_once(':')?, line.split_once(':')?].map(|(_, range)| range.trim_start());
    let range = ends
        .into_iter()
        .find(|range| range.contains('-') && is_address(range))?;
    Some(Rule::Blocks(vec![range]))
}
