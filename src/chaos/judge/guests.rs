//! What a guest may write, what it may be sent, and what it must end with.

use super::{
    Judge, Knowledge, State,
    record::{Content, FactId},
};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId},
    crdt::{Action, Author, Delta, Entry, MarkKind, Policy, Replica, Right, SetId, Write},
    device::Grant,
};

pub(super) struct GuestAccount {
    pub author: Author,
    pub grant: Grant,
    /// Whether it has lied with this key and this disk. Its lies take the place of what it offers, so
    /// nothing is promised to its writes and waits.
    pub has_lied: bool,
}

impl Judge {
    /// From now on `peer` is a guest with a new key.
    pub fn granted(&mut self, peer: PeerId, author: Author, grant: Grant) {
        *self.record.keys.entry(peer).or_default() += 1;
        let account = &mut self.accounts[peer.0];
        account.watched.clear();
        account.backup = Knowledge::default();
        account.guest = Some(GuestAccount {
            author,
            grant,
            has_lied: false,
        });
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

    /// Whether the present key of `peer` made this dot.
    pub(super) fn is_of_key(&self, id: FactId, peer: PeerId) -> bool {
        let fact = &self.record.facts[id];
        fact.author == peer && fact.key == self.record.key_of(peer)
    }

    /// Whether `guest` can tell from what it has `held` that its key made this dot. One that it lost
    /// and got back may have come without the birth that shows it.
    fn knows_as_own(&self, id: FactId, guest: PeerId, held: &Knowledge) -> bool {
        self.is_of_key(id, guest) && self.holds_birth(held, id)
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

    /// Whether `guest` holds its view of `member`, and says whether it holds just that. It may also
    /// hold what members had and lost, or have beyond this one's reach, unless it knows that as its
    /// own. A liar may hold more, since its lies took the place of what it offered, but a member
    /// must still retire a dot that it was given two entries for.
    pub fn check_view(
        &self,
        member: PeerId,
        guest: PeerId,
        replica: &Replica,
    ) -> Result<bool, Violation> {
        let memory = &self.accounts[guest.0].memory;
        let mut is_equal = true;
        for (id, fact) in self.record.facts.iter().enumerate() {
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
            let is_owed = there == State::Unseen && self.knows_as_own(id, guest, memory);
            let may_be_kept_back =
                self.has_lied(guest) && (there == State::Unseen || !self.unstable.contains(&id));
            let is_explained = may_be_kept_back
                || !is_owed && self.was_elsewhere(id, there, member)
                || self.went_with_its_entries(id, member);
            if held < due || !is_explained {
                let rest = format!("as {held}, and {member} has it as {there}");
                return Err(self.blame(guest, Invariant::Views, "holds", fact.dot, &rest));
            }
            is_equal = false;
        }
        Ok(is_equal)
    }

    /// Whether this is a stamp of an entry that is live at `member`, and was removed elsewhere.
    fn went_with_its_entries(&self, id: FactId, member: PeerId) -> bool {
        let Content::Stamp(stamped, _) = &self.record.facts[id].content else {
            return false;
        };
        stamped.clone().any(|id| {
            self.accounts[member.0].memory.state(id) == State::Live
                && self.was_elsewhere(id, State::Live, member)
        })
    }

    /// Whether another member, or a disk that is gone, has had more of a dot than `there`, or
    /// perhaps another entry under it.
    pub(super) fn was_elsewhere(&self, id: FactId, there: State, member: PeerId) -> bool {
        let others = PeerId::all(self.accounts.len())
            .filter(|&peer| peer != member && !self.is_guest(peer))
            .map(|peer| &self.accounts[peer.0].memory);
        let mut states = others.chain([&self.lost]).map(|known| known.state(id));
        states.any(|state| state > there)
            || self.unstable.contains(&id) && self.lost.state(id) != State::Unseen
    }

    /// The member has each dot that the guest knew as its own, and the guest each that the member had stored.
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
        let own = (offered.states())
            .filter(|&(id, state)| state == State::Live && self.knows_as_own(id, guest, offered));
        let mut due = Knowledge::default();
        for (id, state) in own {
            due.learn(id, state);
        }
        let (invariant, disk) = (Invariant::TruthfulWait, &self.accounts[member.0].disk);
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
