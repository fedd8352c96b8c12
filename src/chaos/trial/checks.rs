//! A user's checks of what the peers read, and what their failures say.

use std::{collections::BTreeMap, fmt::Debug};

use super::checked;
use crate::{
    chaos::{History, Violation, outcome::Verdict, step::PeerId},
    words::shortened,
};

/// A failure spells out this many different reads, and this many peers for each.
const MOST_READS: usize = 7;
const MOST_NAMES: usize = 7;

/// A user's check of what a peer reads.
pub(in crate::chaos) type Check<Read, Op> = Box<dyn Fn(&Read, &History<Op>)>;

/// What each running peer reads.
pub(in crate::chaos) type Reads<Read> = BTreeMap<PeerId, Read>;

/// Holds what `peer` reads to the checks. A failure says `when`, and what the other peers read.
pub(in crate::chaos) fn check_read<Read: PartialEq + Debug, Op>(
    checks: &[Check<Read, Op>],
    peer: PeerId,
    reads: &Reads<Read>,
    history: &History<Op>,
    when: &str,
) -> Verdict {
    let result = checked(|| {
        checks
            .iter()
            .for_each(|check| check(&reads[&peer], history))
    });
    result.map_err(|failed| {
        if says_nothing::<Read>() {
            return failed;
        }
        let others = reads.iter().filter(|&(&other, _)| other != peer);
        let (read, others) = (brief(&reads[&peer]), who_reads_what(others));
        Violation {
            peer: Some(peer.name()),
            detail: format!("{peer} reads {read}{when}: {}{others}", failed.detail),
            ..failed
        }
    })
}

/// Such as ` (A, C read 5; B reads 7)`, to end a sentence with. It is empty for no peers.
pub(in crate::chaos) fn who_reads_what<'a, Read: PartialEq + Debug + 'a>(
    reads: impl IntoIterator<Item = (&'a PeerId, &'a Read)>,
) -> String {
    let mut groups: Vec<(&Read, Vec<String>)> = Vec::new();
    for (peer, read) in reads {
        match groups.iter_mut().find(|(shared, _)| *shared == read) {
            Some((_, peers)) => peers.push(peer.to_string()),
            None => groups.push((read, vec![peer.to_string()])),
        }
    }
    let clause = |(read, peers): &(&Read, Vec<String>)| {
        let verb = if peers.len() == 1 { "reads" } else { "read" };
        format!("{} {verb} {}", first(peers, MOST_NAMES, ", "), brief(read))
    };
    let clauses: Vec<_> = groups.iter().map(clause).collect();
    match clauses.is_empty() || says_nothing::<Read>() {
        true => String::new(),
        false => format!(" ({})", first(&clauses, MOST_READS, "; ")),
    }
}

/// A user's value, on one line that is short enough for a report.
pub(in crate::chaos) fn brief(value: &impl Debug) -> String {
    shortened(&format!("{value:?}"), 300)
}

/// As `()` does, for a protocol that is judged by its history alone.
fn says_nothing<Read>() -> bool {
    size_of::<Read>() == 0
}

fn first(parts: &[String], most: usize, separator: &str) -> String {
    match parts.split_at_checked(most) {
        Some((shown, rest @ [_, ..])) => {
            format!("{} and {} more", shown.join(separator), rest.len())
        }
        _ => parts.join(separator),
    }
}
