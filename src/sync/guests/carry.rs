//! What a guest keeps when it gets a new key or grant.
//!
//! Its old replica holds all that was hidden as removed, so it must forget what is removed, and
//! fetch that again. Its unsent writes go on under their own dots: made again, they would undo what
//! others have done since. With the same key it also keeps the entries that it may still read, so
//! that no set goes empty meanwhile, and its former view, so that no removed entry comes back.

use super::rights;
use crate::{
    crdt::{Delta, Dot, DotSet, Entry, Replica, Right, Run, Span, Writer},
    device::{DeviceName, Grant},
};

/// A guest, as it is from now on.
#[derive(Clone, Copy)]
pub(crate) struct Heir<'a> {
    pub name: &'a DeviceName,
    /// The keys that it can show to be its own.
    pub key_ids: &'a [[u8; 32]],
    pub grant: &'a Grant,
    pub before: Before<'a>,
}

/// What a guest's old replica was made under.
#[derive(Clone, Copy)]
pub(crate) enum Before<'a> {
    OtherKey,
    /// With this grant, if that is known. A store has only its hash.
    SameKey(Option<&'a Grant>),
}

pub(crate) struct Carried {
    /// To start from, in place of the old one.
    pub replica: Replica,
    /// Its own entries that may be unsent and cannot go on, with their births and stamps.
    pub left: Delta,
    /// Whether removals that may be unsent cannot go on either.
    pub has_lost_removals: bool,
}

impl Heir<'_> {
    /// Whether `old` becomes its view just by removing what is hidden, with nothing to fetch.
    pub(in crate::sync) fn can_keep(&self, old: &Replica) -> bool {
        let Before::SameKey(Some(before)) = self.before else {
            return false;
        };
        let has_removals = old.own_removals().within(Span::ALL).next().is_some();
        before.reads_all_of(self.grant)
            && (self.grant.writes_all_of(before)
                || !has_removals
                    && !(old.live_entries(Span::ALL))
                        .any(|(dot, it)| self.must_leave(old, dot, it)))
    }

    fn is_author(&self, old: &Replica, writer: Writer) -> bool {
        old.author_name(writer) == Some(self.name.as_str())
    }

    /// Whether the entry may be unsent, and cannot be sent.
    fn must_leave(&self, old: &Replica, dot: Dot, entry: &Entry) -> bool {
        if !old.may_have_unsent() || !self.is_author(old, dot.writer) {
            return false;
        }
        let is_proven = (self.key_ids.iter()).any(|key_id| old.is_of_key(dot.writer, key_id));
        let may_offer = |grant: &Grant| is_proven && grant.may_offer(dot, entry);
        // What it could not have sent before either has come from a member.
        let could_offer = match self.before {
            Before::OtherKey => true,
            Before::SameKey(grant) => grant.map_or(is_proven, may_offer),
        };
        could_offer && !may_offer(self.grant)
    }
}

pub(crate) fn carry_over(old: &Replica, heir: Heir<'_>, seed: u64) -> Carried {
    let (grant, is_unsent) = (heir.grant, old.may_have_unsent());
    let is_same_key = matches!(heir.before, Before::SameKey(_));
    let is_own = |dot: Dot| is_unsent && heir.is_author(old, dot.writer);
    let readable = |(_, entry): &(Dot, Entry)| is_same_key && grant.shows(entry.set());
    let (mut left, kept): (Vec<_>, Vec<_>) = (old.entries_in(Span::ALL))
        .filter(|it| readable(it) || is_own(it.0))
        .partition(|(dot, entry)| heir.must_leave(old, *dot, entry));
    if !left.is_empty() {
        let births = (kept.iter()).filter(|(dot, _)| dot.counter == 0 && is_own(*dot));
        left.extend(births.cloned());
    }
    // An entry that stays behind may have replaced an earlier one of its own, which the grant still
    // lets it remove. That removal must not go alone, and the record does not say which it is.
    let may_tear = left.iter().any(|(dot, entry)| {
        let needs = rights::to_make(*dot, entry);
        needs.is_some() && !grant.allows(entry, needs) && grant.allows(entry, Some(Right::Add))
    });
    let goes_on = |run: &Run| grant.may_add() && !(may_tear && heir.is_author(old, run.writer));
    let (removals, lost): (Vec<_>, Vec<_>) = (old.own_removals().within(Span::ALL))
        .filter(|_| is_unsent)
        .partition(goes_on);

    let mut replica = Replica::with_seed(Writer::new(0), seed);
    replica.ledger.unsent =
        grant.may_add() && (kept.iter().any(|it| is_own(it.0)) || !removals.is_empty());
    let kept = kept.into_iter().filter(|(_, it)| grant.shows(it.set()));
    replica.merge(&Delta::new(kept, DotSet::default()));
    for run in removals {
        replica.note_own_removal(run);
    }
    if is_same_key {
        replica.former_views = old.views_so_far();
    }
    replica.set_readable(grant.readable());
    if replica.ledger.unsent || is_same_key {
        let earlier = (old.ledger.carried_after.iter()).flat_map(|heads| heads.iter());
        replica.ledger.carried_after = Some(old.heads().iter().chain(earlier).collect());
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
