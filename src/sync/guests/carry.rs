//! What a guest keeps when it gets a new key or grant.
//!
//! Its old replica holds all that was hidden as removed, so it must fetch a fresh one. Its unsent
//! writes go on under their own dots: made again, they would undo what others have done since.

use super::rights;
use crate::{
    crdt::{Delta, Dot, DotSet, Entry, Replica, Right, Run, Span, Writer},
    device::{DeviceName, Grant},
};

pub(crate) struct Carried {
    /// To start from, in place of the old one.
    pub replica: Replica,
    /// Its own entries that may be unsent and cannot go on, with their births and stamps.
    pub left: Delta,
    /// Whether removals that may be unsent cannot go on either.
    pub has_lost_removals: bool,
}

/// For the device `name`, which now has `grant` and can show that it had the keys `key_ids`.
pub(crate) fn carry_over(
    old: &Replica,
    name: &DeviceName,
    key_ids: &[[u8; 32]],
    grant: &Grant,
    seed: u64,
) -> Carried {
    let mut replica = Replica::with_seed(Writer::new(0), seed);
    if !old.may_have_unsent() {
        return Carried {
            replica,
            left: Delta::default(),
            has_lost_removals: false,
        };
    }
    let own = (old.entries_in(Span::ALL))
        .filter(|(dot, _)| old.author_name(dot.writer) == Some(name.as_str()));
    let goes_on = |(dot, entry): &(Dot, Entry)| {
        key_ids
            .iter()
            .any(|key_id| old.is_of_key(dot.writer, key_id))
            && if dot.counter == 0 {
                grant.may_add()
            } else {
                grant.may_make(*dot, entry)
            }
    };
    let (kept, mut left): (Vec<_>, Vec<_>) = own.partition(goes_on);
    if !left.is_empty() {
        left.extend(kept.iter().filter(|(dot, _)| dot.counter == 0).cloned());
    }
    // An entry that stays behind may have replaced an earlier one of its own, which the grant still
    // lets it remove. That removal must not go alone, and the record does not say which it is.
    let may_tear = left.iter().any(|(dot, entry)| {
        let needs = rights::to_make(*dot, entry);
        needs.is_some() && !grant.allows(entry, needs) && grant.allows(entry, Some(Right::Add))
    });
    let is_own = |run: &Run| old.author_name(run.writer) == Some(name.as_str());
    let (removals, lost): (Vec<_>, Vec<_>) = (old.own_removals().within(Span::ALL))
        .partition(|run| grant.may_add() && !(may_tear && is_own(run)));
    let has_any = !kept.is_empty() || !removals.is_empty();
    replica.merge(&Delta::new(kept, DotSet::default()));
    if grant.may_add() && has_any {
        for run in removals {
            replica.note_own_removal(run);
        }
        let earlier = old
            .ledger
            .carried_after
            .iter()
            .flat_map(|heads| heads.iter());
        replica.ledger.carried_after = Some(old.heads().iter().chain(earlier).collect());
        replica.ledger.unsent = true;
    }
    Carried {
        replica,
        left: Delta::new(left, DotSet::default()),
        has_lost_removals: !lost.is_empty(),
    }
}

/// The entries that have come to a fresh replica though this guest had removed them, and still may.
pub(in crate::sync) fn removed_before(replica: &Replica, name: &str, grant: &Grant) -> DotSet {
    let recorded = replica.own_removals().within(Span::ALL);
    let live = recorded.flat_map(|run| replica.live_entries(run.span()));
    let allowed = live
        .filter(|&(dot, entry)| grant.allows(entry, rights::to_retire(replica, name, dot, entry)));
    allowed.map(|(dot, _)| dot).collect()
}
