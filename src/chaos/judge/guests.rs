//! What a guest may write, what it may be sent, and what it must end with.

use std::collections::BTreeSet;

use super::{
    Judge, Knowledge, Receipt, State,
    record::{Content, Fact, FactId},
};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId},
    crdt::{
        Action, Author, Delta, Entry, MarkKind, Policy, Replica, Right, SetId, Span, Timestamp,
        Write,
    },
    device::Grant,
};

pub(super) struct GuestAccount {
    pub author: Author,
    pub grant: Grant,
    /// The one before that, with this key.
    earlier_grant: Grant,
    /// The first of its keys that it can still show to be its own.
    pub first_key: usize,
    /// Whether it has lied with this key and this disk. Its lies take the place of what it offers, so
    /// nothing is promised to its writes and waits.
    pub has_lied: bool,
}

impl Judge {
    /// From now on `peer` is a guest with a new key, and can show that it had so many `earlier_keys`.
    pub fn granted(&mut self, peer: PeerId, author: Author, grant: Grant, earlier_keys: usize) {
        *self.record.keys.entry(peer).or_default() += 1;
        let first_key = self.record.key_of(peer) - earlier_keys;
        let account = &mut self.accounts[peer.0];
        account.watched.clear();
        account.backup = Knowledge::default();
        account.guest = Some(GuestAccount {
            author,
            grant,
            earlier_grant: Grant::default(),
            first_key,
            has_lied: false,
        });
    }

    /// From now on `guest` has `grant`, with the key that it has.
    pub fn changed_grant(&mut self, guest: PeerId, grant: Grant) {
        if let Some(account) = &mut self.accounts[guest.0].guest {
            account.earlier_grant = std::mem::replace(&mut account.grant, grant);
        }
    }

    /// A guest with a new grant starts from the store `kept`, in place of `old`.
    pub fn carried_over(&mut self, guest: PeerId, old: &Replica, kept: &Replica) -> Verdict {
        self.check_carried(guest, old, kept)?;
        self.replace_disk(guest, self.record.knowledge_in(kept));
        Ok(())
    }

    /// A running guest with a new grant goes on with `kept`, in place of `old`. Its disk follows
    /// with a commit. What it has promised, and what `receipts` will, holds for all that it keeps.
    pub fn went_on<'a>(
        &mut self,
        guest: PeerId,
        old: &Replica,
        kept: &Replica,
        receipts: impl Iterator<Item = &'a mut Receipt>,
        now: Timestamp,
    ) -> Verdict {
        self.check_still_shown(guest, old, kept)?;
        self.check_carried(guest, old, kept)?;
        let stays_removed = self.removals_shown_before(guest);
        let (memory, account) = (self.record.knowledge_in(kept), &mut self.accounts[guest.0]);
        let is_kept = |&(id, state): &(FactId, State)| memory.state(id) >= state;
        receipts.for_each(|receipt| receipt.0.retain(is_kept));
        let promised = std::mem::take(&mut account.acknowledged);
        for (id, state) in promised.states().filter(is_kept) {
            account.acknowledged.learn(id, state);
        }
        account.memory = memory;
        account.forget_held();
        account.watched.clear();
        self.restart_progress(guest);
        self.accounts[guest.0].progress.stays_removed = stays_removed;
        self.started(guest, kept, now)
    }

    /// The entries that `guest` has seen others remove, in the sets that its earlier grant showed.
    fn removals_shown_before(&self, guest: PeerId) -> BTreeSet<FactId> {
        let was_shown = |&(id, state): &(FactId, State)| {
            let fact = &self.record.facts[id];
            let could_read = |it: &GuestAccount| it.earlier_grant.shows(&fact.subject.0);
            state == State::Removed
                && matches!(fact.content, Content::Mark(_) | Content::Put { .. })
                && self.guest(guest).is_some_and(could_read)
                && !self.was_removed_by(id, guest)
        };
        let states = self.accounts[guest.0].memory.states();
        states.filter(was_shown).map(|(id, _)| id).collect()
    }

    /// With the same key, a guest keeps each entry that it may still read, but for its own that the
    /// grant forbids while some write is unsent. It keeps none that it may not read.
    pub fn check_still_shown(&self, guest: PeerId, old: &Replica, kept: &Replica) -> Verdict {
        for (dot, entry) in old.live_entries(Span::ALL) {
            let may_be_left = old.may_have_unsent()
                && self.owns_writer(guest, dot)
                && !self.may_make(guest, dot, entry);
            let (invariant, verb) = match (self.may_read(guest, entry.set()), kept.live_entry(dot))
            {
                (false, Some(_)) => (Invariant::Secrecy, "kept"),
                (true, None) if !may_be_left && !entry.set().holds_stamps() => {
                    (Invariant::AddsSurvive, "dropped")
                }
                _ => continue,
            };
            return Err(self.blame(guest, invariant, verb, dot, "under its new grant"));
        }
        Ok(())
    }

    /// `kept` has each of the guest's own entries that no member has had, unless the grant forbids it.
    fn check_carried(&mut self, guest: PeerId, old: &Replica, kept: &Replica) -> Verdict {
        let was_honest = |it: &Fact| !self.lying_keys.contains(&(guest, it.key));
        let mut given_up = Vec::new();
        let is_left = |id: FactId| {
            let fact = &self.record.facts[id];
            let entry = old.live_entry(fact.dot).filter(|_| fact.author == guest);
            entry.is_some_and(|entry| {
                fact.dot.counter > 0
                    && !self.may_make(guest, fact.dot, entry)
                    && self.may(guest, Right::Add, entry.set())
            })
        };
        let may_tear = (0..self.record.facts.len()).any(is_left);
        for (id, fact) in self.record.facts.iter().enumerate() {
            let is_sent = kept.own_removals().run_with(fact.dot).is_some();
            if is_sent && fact.author == guest && fact.replaced_by.iter().any(|&it| is_left(it)) {
                let rest = "without the put that replaced it";
                return Err(self.blame(
                    guest,
                    Invariant::WholeBatches,
                    "will remove",
                    fact.dot,
                    rest,
                ));
            }
            let entry = old
                .live_entry(fact.dot)
                .filter(|_| fact.author == guest && !kept.has_seen(fact.dot));
            let is_delivered = || self.was_elsewhere(id, State::Unseen, guest);
            match entry {
                Some(entry)
                    if self.may_make(guest, fact.dot, entry)
                        && was_honest(fact)
                        && !is_delivered() =>
                {
                    return Err(self.blame(
                        guest,
                        Invariant::Durability,
                        "dropped",
                        fact.dot,
                        "for a new grant, before any member had it",
                    ));
                }
                Some(entry) if !self.may_make(guest, fact.dot, entry) => given_up.push(id),
                _ if self.was_removed_by(id, guest)
                    && (!self.may_retire(guest, id) || may_tear && fact.author == guest) =>
                {
                    given_up.push(id)
                }
                _ => {}
            }
        }
        for id in given_up {
            self.record.facts[id].is_given_up = true;
        }
        Ok(())
    }

    /// Whether `member` must take none of the writes of `guest`, for its quota.
    pub fn is_over_quota(
        &self,
        (member, theirs): (PeerId, &Replica),
        (guest, ours): (PeerId, &Replica),
    ) -> bool {
        let (mut held, mut grows) = (0, false);
        for (id, fact) in self
            .record
            .facts
            .iter()
            .enumerate()
            .filter(|(_, it)| it.author == guest)
        {
            let is_new = self.accounts[member.0].memory.state(id) == State::Unseen
                && self.is_of_key(id, guest);
            let is_removed =
                ours.own_removals().run_with(fact.dot).is_some() && self.may_retire(guest, id);
            let entry = if is_new { ours } else { theirs }
                .live_entry(fact.dot)
                .filter(|_| !is_removed);
            let counts = self.counts(id, entry, theirs.time());
            (held, grows) = (held + u64::from(counts), grows || counts && is_new);
        }
        grows
            && self
                .guest(guest)
                .is_some_and(|account| held > account.grant.quota())
    }

    /// Whether `guest` has removed another's entry that `member` has not seen.
    pub fn removed_unseen(&self, member: PeerId, guest: PeerId) -> bool {
        (0..self.record.facts.len()).any(|id| {
            self.accounts[member.0].memory.state(id) == State::Unseen
                && self.was_removed_by(id, guest)
                && !self.is_of_key(id, guest)
        })
    }

    pub fn has_lied(&self, peer: PeerId) -> bool {
        self.guest(peer).is_some_and(|guest| guest.has_lied)
    }

    pub(super) fn guest(&self, peer: PeerId) -> Option<&GuestAccount> {
        self.accounts[peer.0].guest.as_ref()
    }

    pub(super) fn is_guest(&self, peer: PeerId) -> bool {
        self.guest(peer).is_some()
    }

    /// A member has every right.
    pub(super) fn may(&self, peer: PeerId, right: Right, set: &SetId) -> bool {
        (self.guest(peer)).is_none_or(|guest| guest.grant.right(set.name()) >= Some(right))
    }

    fn may_read(&self, peer: PeerId, set: &SetId) -> bool {
        set.holds_births() || self.may(peer, Right::Read, set)
    }

    pub(super) fn may_be_hidden(&self, id: FactId, from: PeerId) -> bool {
        let sets = self.record.facts[id].sets();
        sets.into_iter().any(|set| !self.may_read(from, set))
    }

    /// Whether `peer` made this dot, with a key that it can show to be its own.
    pub(super) fn is_of_key(&self, id: FactId, peer: PeerId) -> bool {
        let fact = &self.record.facts[id];
        fact.author == peer && self.guest(peer).is_none_or(|it| fact.key >= it.first_key)
    }

    /// Whether `guest` made this dot, and may still give it to a member.
    fn may_offer(&self, guest: PeerId, id: FactId) -> bool {
        let fact = &self.record.facts[id];
        let is_remove = fact.mark().is_some_and(|it| it.kind == MarkKind::Remove);
        let may_add = |it: &GuestAccount| it.grant.patterns().any(|(_, it)| it >= Right::Add);
        self.is_of_key(id, guest)
            && match &fact.content {
                Content::Birth(_) => self.guest(guest).is_some_and(may_add),
                Content::Forged(all) => all.iter().any(|it| self.may_make(guest, fact.dot, it)),
                _ if is_remove || fact.value().is_some() => {
                    self.may(guest, Right::Write, &fact.subject.0)
                }
                _ => self.may(guest, Right::Add, &fact.subject.0),
            }
    }

    /// The right to add covers no write that hides, replaces or retires another device's entry.
    pub(super) fn has_right(&self, peer: PeerId, write: &Write) -> bool {
        let is_remove = write.action == Action::Remove;
        let marks_removes = matches!(
            write.set.policy(),
            Some(Policy::RemoveWins | Policy::TwoPhase)
        );
        let retires_anothers = |&id: &FactId| {
            let mark = self.record.facts[id].mark();
            let goes = is_remove || mark.is_some_and(|mark| mark.kind == MarkKind::Remove);
            goes && self.known_author(peer, id) != Some(peer)
        };
        let needs_write = || {
            write.value().is_some()
                || is_remove && marks_removes
                || self.observed(peer, write).0.iter().any(retires_anothers)
        };
        self.may(peer, Right::Write, &write.set)
            || self.may(peer, Right::Add, &write.set) && !needs_write()
    }

    /// `from` is about to send `delta` to `to`. No other part of a message holds entries.
    pub fn check_secrecy(&self, from: PeerId, to: PeerId, delta: &Delta) -> Verdict {
        let mut live = delta.live();
        match live.find(|(_, entry)| !self.may_read(to, entry.set())) {
            Some((dot, _)) => {
                let rest = format!("to {to}, which may not read it");
                Err(self.blame(from, Invariant::Secrecy, "sent", dot, &rest))
            }
            None => Ok(()),
        }
    }

    /// The engine of `guest` is about to send `delta`. A member would take what the grant forbids as
    /// removed, though an earlier grant allowed it.
    pub fn check_offered(&self, guest: PeerId, delta: &Delta) -> Verdict {
        let mut live = delta.live();
        match live.find(|(dot, entry)| dot.counter > 0 && !self.may_make(guest, *dot, entry)) {
            Some((dot, _)) => {
                let rest = "which its grant forbids, so a member would remove it";
                Err(self.blame(guest, Invariant::AddsSurvive, "offered", dot, rest))
            }
            None => Ok(()),
        }
    }

    /// Whether `guest` holds its view of `member`, and says whether it holds just that. It may also
    /// hold what members had and lost, or have beyond this one's reach, unless it may offer that. It keeps
    /// its own writes while the member `is_held_back` by its quota. A liar may hold more, since its lies took the place of what it offered, but a member
    /// must still retire a dot that it was given two entries for.
    pub fn check_view(
        &self,
        member: PeerId,
        guest: PeerId,
        replica: &Replica,
        is_held_back: bool,
    ) -> Result<bool, Violation> {
        let memory = &self.accounts[guest.0].memory;
        let mut is_equal = true;
        // Births and stamps go last, so that a finding names a user's entry if it can.
        let facts = |is_bookkeeping| {
            let facts = self.record.facts.iter().enumerate();
            facts.filter(move |(_, fact)| fact.is_bookkeeping() == is_bookkeeping)
        };
        for (id, fact) in facts(false).chain(facts(true)) {
            let is_hidden = |entry: &Entry| !self.may_read(guest, entry.set());
            let there = self.accounts[member.0].memory.state(id);
            let due = match replica.live_entry(fact.dot).is_some_and(is_hidden) {
                true => State::Removed,
                false => there,
            };
            let held = memory.state(id);
            if held == due {
                continue;
            }
            let is_owed =
                there == State::Unseen && held == State::Live && self.may_offer(guest, id);
            let may_be_kept_back =
                self.has_lied(guest) && (there == State::Unseen || !self.unstable.contains(&id));
            let is_explained = may_be_kept_back
                || is_held_back
                || !is_owed && self.was_elsewhere(id, there, member);
            if held < due || !is_explained {
                let rest = format!("as {held}, and {member} has it as {there}");
                return Err(self.blame(guest, Invariant::Views, "holds", fact.dot, &rest));
            }
            is_equal = false;
        }
        Ok(is_equal)
    }

    /// Whether another member, or a disk that is gone, has had more of a dot than `there`, or
    /// perhaps another entry under it.
    pub(super) fn was_elsewhere(&self, id: FactId, there: State, member: PeerId) -> bool {
        let best = |id, but: Option<PeerId>| {
            let members = PeerId::all(self.accounts.len())
                .filter(|&it| Some(it) != but && !self.is_guest(it));
            let known = members
                .map(|peer| &self.accounts[peer.0].memory)
                .chain([&self.lost]);
            known.map(|known| known.state(id)).max()
        };
        // A stamp's removal follows from those of all its entries, wherever each was.
        let (fact, is_gone) = (&self.record.facts[id], |id| {
            best(id, None) == Some(State::Removed)
        });
        let is_spent = match &fact.content {
            Content::Stamp(stamped, _) => stamped.clone().all(is_gone),
            Content::Forged(entries) => {
                (entries.iter().filter_map(|it| it.stamp(fact.dot))).any(|(run, _)| {
                    run.dots()
                        .all(|dot| self.record.id(dot).is_some_and(is_gone))
                })
            }
            _ => false,
        };
        best(id, Some(member)) > Some(there)
            || is_spent && there < State::Removed
            || self.unstable.contains(&id) && self.lost.state(id) != State::Unseen
    }

    /// The member has each entry and removal that the guest had made, and the guest each that the member had stored.
    pub(super) fn check_guests_wait(
        &self,
        guest: PeerId,
        member: PeerId,
        offered: &Knowledge,
        stored: &Knowledge,
    ) -> Verdict {
        if self.has_lied(guest) {
            return Ok(());
        }
        let disk = &self.accounts[member.0].disk;
        let own = offered.states().filter(|&(id, state)| match state {
            // It cannot offer an entry that another device has since removed. One that it
            // had lost, or that its grant now forbids, is here only because a member has had it.
            State::Live => {
                self.is_of_key(id, guest)
                    && (self.may_offer(guest, id) || !self.was_elsewhere(id, State::Unseen, member))
                    && !self.record.facts[id].was_lost_by_author
                    && (self.accounts[guest.0].memory.state(id) == State::Live
                        || self.was_removed_by(id, guest)
                        || !self.was_elsewhere(id, State::Live, member))
            }
            // It forgets a removal once any member has it.
            _ => {
                self.was_removed_by(id, guest)
                    && !self.record.facts[id].is_given_up
                    && !self.was_elsewhere(id, State::Live, member)
            }
        });
        let mut due = Knowledge::default();
        for (id, state) in own {
            due.learn(id, state);
        }
        let invariant = Invariant::TruthfulWait;
        let rest = format!("on its disk, though {guest}'s wait has ended");
        self.check_covers(disk, &due, member, invariant, &rest)?;
        let rest = format!("which {member} held, though its wait has ended");
        self.check_covers(
            &self.accounts[guest.0].memory,
            stored,
            guest,
            invariant,
            &rest,
        )
    }
}
