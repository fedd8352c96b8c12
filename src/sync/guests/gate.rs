//! What a member takes of a guest's delta.
//!
//! | the dot, at the member | is taken |
//! | --- | --- |
//! | an unseen birth | if it is the one that this guest has with its nonce, and the guest could have made all that is live of its writer |
//! | unseen, of a writer born to one of this guest's keys | live if the grant allows, and otherwise as removed |
//! | live, and sent as removed | if the grant and the set's policy allow |
//! | live, of those keys, and sent with another entry | as removed |
//! | anything else | never |

use super::{Guest, Usage, rights};
use crate::{
    crdt::{Author, Delta, Dot, DotSet, Entry, Replica, Role, Run, Span, Timestamp, Writer},
    sync::Holdback,
};

/// How far its expired entries and its stamps may each go beyond twice its quota, and its gaps twice this.
const SPARE: u64 = 10_000;
/// So that the rank of a replica cannot be run up to its cap.
const MAX_COUNTER: u64 = 1 << 32;

pub(in crate::sync) struct Gate<'a> {
    replica: &'a Replica,
    guest: &'a Guest,
    now: Timestamp,
    /// The writers whose births this delta has brought.
    born: Vec<Writer>,
    live: Vec<(Dot, Entry)>,
    removed: Vec<Run>,
    /// Where the unseen dots that were taken last end.
    taken_to: Option<Dot>,
    /// Whether an entry was taken that counts towards the quota.
    has_grown: bool,
    passed: Passed,
}

#[derive(Default)]
pub(in crate::sync) struct Passed {
    pub delta: Delta,
    /// With `delta` merged.
    pub usage: Usage,
    pub births: u32,
    /// Entries and removals that the grant forbids.
    pub refused: u64,
    /// Those of them that are entries, and were taken as removed.
    pub refused_entries: u64,
    /// With any but [`Holdback::UnseenEntry`], none of `delta` may be taken.
    pub holdback: Option<Holdback>,
}

impl<'a> Gate<'a> {
    pub fn pass(
        replica: &'a Replica,
        guest: &'a Guest,
        usage: Usage,
        delta: &Delta,
        now: Timestamp,
    ) -> Passed {
        let mut gate = Self {
            replica,
            guest,
            now,
            born: Vec::new(),
            live: Vec::new(),
            removed: Vec::new(),
            taken_to: None,
            has_grown: false,
            passed: Passed {
                usage,
                ..Passed::default()
            },
        };
        let removed = || delta.removed().runs().iter().copied();
        removed().for_each(|run| gate.remove_live(run));
        delta
            .live()
            .for_each(|(dot, entry)| gate.take_entry(dot, entry));
        removed().for_each(|run| gate.remove_unseen(run));
        if gate.has_grown && gate.passed.usage.unexpired > guest.grant.quota() {
            gate.passed.holdback = Some(Holdback::OverQuota);
        }
        Passed {
            delta: Delta::new(gate.live, gate.removed.into_iter().collect()),
            ..gate.passed
        }
    }

    fn is_own(&self, writer: Writer) -> bool {
        self.born.binary_search(&writer).is_ok()
            || (self.guest.key_ids.iter()).any(|key_id| self.replica.is_of_key(writer, key_id))
    }

    fn remove_live(&mut self, run: Run) {
        let live = self.replica.live_entries(run.span());
        // A stamp goes by itself, with its last entry.
        for (dot, entry) in live.filter(|(_, entry)| !entry.set().holds_stamps()) {
            let needs = rights::to_retire(self.replica, self.guest.name.as_str(), dot, entry);
            if !self.guest.grant.allows(entry, needs) {
                self.passed.refused += 1;
                continue;
            }
            self.removed.push(dot.into());
            if self
                .replica
                .author_of(dot.writer)
                .is_some_and(|it| self.guest.is_named_by(&it))
            {
                let count = self.passed.usage.of(entry, self.now);
                *count = count.saturating_sub(1);
            }
        }
    }

    fn remove_unseen(&mut self, run: Run) {
        let seen: DotSet = self.replica.seen_in(run.span()).collect();
        for unseen in seen.missing(run) {
            if !self.is_own(run.writer) {
                self.passed.holdback.get_or_insert(Holdback::UnseenEntry);
            } else if self.has_room_for(unseen) {
                self.removed.push(unseen);
            }
        }
    }

    fn take_entry(&mut self, dot: Dot, entry: &Entry) {
        if !self.is_own(dot.writer) {
            if dot.counter == 0 && !self.replica.has_seen(dot) {
                self.take_birth(dot, entry);
            }
        } else if let Some(held) = self.replica.live_entry(dot) {
            // Members that took one each would show different guests different things.
            if held != entry && dot.counter > 0 {
                self.refuse_entry(dot);
            }
        } else if !self.replica.has_seen(dot) && self.has_room_for(dot.into()) {
            self.take_unseen(dot, entry);
        }
    }

    fn take_birth(&mut self, dot: Dot, entry: &Entry) {
        let is_derived = |(author, nonce): (Author, u64)| {
            self.guest.is_named_by(&author)
                && self.guest.key_ids.contains(&author.key_id)
                && author.writer(nonce) == dot.writer
                && author.birth(nonce) == *entry
        };
        let grant = &self.guest.grant;
        // A merge may have brought its dots without the birth.
        let earlier = || self.replica.live_entries(Span::of_writer(dot.writer));
        if grant.may_add()
            && entry.birth().is_some_and(is_derived)
            && earlier().all(|(dot, entry)| grant.may_make(dot, entry))
        {
            earlier().for_each(|(_, entry)| *self.passed.usage.of(entry, self.now) += 1);
            self.passed.births += 1;
            self.born.push(dot.writer);
            self.live.push((dot, entry.clone()));
            self.taken_to = Some(dot.next());
        } else {
            self.passed.refused += 1;
            self.passed.holdback = Some(Holdback::OverLimit);
        }
    }

    fn take_unseen(&mut self, dot: Dot, entry: &Entry) {
        if !self.guest.grant.may_make(dot, entry) {
            return self.refuse_entry(dot);
        }
        let most = self.beyond_twice_the_quota(SPARE);
        let counts = !entry.set().holds_stamps() && !entry.has_expired(self.now);
        let count = self.passed.usage.of(entry, self.now);
        if !counts && *count >= most {
            return self.removed.push(dot.into());
        }
        (*count, self.has_grown) = (*count + 1, self.has_grown || counts);
        self.live.push((dot, entry.clone()));
    }

    /// Whether these unseen dots of its own may become seen, and counts the gap that they leave.
    fn has_room_for(&mut self, run: Run) -> bool {
        let before = Dot::new(run.writer, run.start.saturating_sub(1));
        let touches = self.taken_to == Some(run.first())
            || [before, run.span().end]
                .into_iter()
                .any(|dot| self.replica.has_seen(dot));
        let fits = run.end <= MAX_COUNTER
            && (touches || self.passed.usage.gaps < self.beyond_twice_the_quota(2 * SPARE));
        if fits {
            self.passed.usage.gaps += u64::from(!touches);
            self.taken_to = Some(run.span().end);
        } else {
            self.passed.holdback = Some(Holdback::OverLimit);
        }
        fits
    }

    fn refuse_entry(&mut self, dot: Dot) {
        self.passed.refused += 1;
        self.passed.refused_entries += 1;
        self.removed.push(dot.into());
    }

    fn beyond_twice_the_quota(&self, spare: u64) -> u64 {
        self.guest
            .grant
            .quota()
            .saturating_mul(2)
            .saturating_add(spare)
    }
}

impl Guest {
    fn is_named_by(&self, author: &Author) -> bool {
        author.role == Role::Guest && *author.name == *self.name.as_str()
    }
}
