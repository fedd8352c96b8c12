//! What must follow once the faults stop: convergence, a truthful wait, then silence.

use std::{collections::BTreeSet, time::Duration};

use super::{World, mesh::DIAL_TIMEOUT};
use crate::{
    chaos::{
        Invariant, MomentKind, Violation,
        outcome::Verdict,
        step::{Act, PeerId, Skew},
        world::time_for,
    },
    crdt::{Span, Timestamp},
    sync::{Engine, IDLE_TICK},
};

/// How long convergence, a wait or silence may take to come, beyond one crossing of the wire for each frame of state.
const BUDGET: Duration = Duration::from_secs(60);
/// About what an entry takes in a frame.
const ENTRY_BYTES: usize = 50;
const CHECK_EVERY: Duration = Duration::from_millis(50);
/// No idle message keeps a wire busy for this long.
const BACKLOG: Duration = Duration::from_secs(1);
/// Time for the repair that the last messages set off to end, and for dead links to close.
const COOL_DOWN: Duration = Duration::from_secs(2);
/// A guest may differ from a member for good. Each then pulls once more, a few digests later.
const COOL_DOWN_WITH_GUESTS: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(6);
/// How many peers make the last wait.
const WAITERS: usize = 3;

impl World {
    /// Links that were never cut are not reopened, so that no fresh start can hide a stall.
    pub fn finish(&mut self) -> Verdict {
        let calm_at = self.now;
        self.calm()?;
        for peer in self.peers() {
            self.learn_roster(peer);
            self.pump(peer)?;
        }

        self.run_to(Self::check_agreement)?;
        self.note_agreement(calm_at, self.now);
        self.sample();
        self.drain()?;

        let waiters = self.peers_that_can_wait();
        let guest = waiters.last().filter(|&&peer| self.setup.is_guest(peer));
        for &peer in waiters
            .iter()
            .take(WAITERS - 1)
            .chain(guest.or(waiters.iter().nth(WAITERS - 1)))
        {
            self.note(Some(peer), MomentKind::Step, Act::Wait);
            self.begin_wait(peer)?;
        }
        self.run_to(Self::check_waits_ended)?;

        self.check_silence()?;
        for guest in self
            .running()
            .filter(|&peer| self.setup.is_guest(peer))
            .collect::<Vec<_>>()
        {
            match self.check_views(guest)? {
                Some(true) => self.stats.equal_views += 1,
                Some(false) => {
                    self.stats.guests_ahead += 1;
                    if let Some(trace) = &mut self.trace {
                        trace.guests_ahead.push(guest.0);
                    }
                }
                None => {}
            }
        }
        self.running()
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|peer| self.audit(peer))
    }

    fn budget(&self) -> Duration {
        let bytes = self.judge.dot_count() * ENTRY_BYTES;
        let crossings = self.setup.latency * (bytes / self.setup.frame_bytes) as u32;
        let hops = self.setup.peers;
        let transfer = self
            .setup
            .bandwidth
            .map(|rate| time_for(bytes * hops, rate));
        // Two peers that were linked only through a killed one do not know that the other runs, and
        // may dial many departed devices before they dial each other.
        let any_killed = self.machines.iter().any(|machine| machine.killed);
        let search = DIAL_TIMEOUT * (self.setup.departed as u32 / 2) * u32::from(any_killed);
        BUDGET + crossings + transfer.unwrap_or_default() + search
    }

    /// Runs until `goal` holds, or fails with it once the budget is spent.
    fn run_to(&mut self, goal: impl Fn(&Self) -> Verdict) -> Verdict {
        let mut deadline = self.buffers_empty_at() + self.budget();
        let mut rank = self.members_rank();
        while goal(self).is_err() && self.now < deadline {
            // A member takes only a few of such a guest's frames between two pauses.
            let is_pausing = self.is_ignoring_a_guest();
            self.run_until(self.now + if is_pausing { IDLE_TICK } else { CHECK_EVERY })?;
            if std::mem::replace(&mut rank, self.members_rank()) < rank
                && self.is_ignoring_a_guest()
            {
                deadline = deadline.max(self.now + BUDGET);
            }
        }
        goal(self)
    }

    fn member_engines(&self) -> impl Iterator<Item = &Engine> {
        let members = self.machines[..self.setup.members()].iter();
        members.flat_map(|it| &it.process).map(|it| &it.engine)
    }

    /// It grows with each dot that a member sees or retires.
    fn members_rank(&self) -> u128 {
        let ranks = self.member_engines().map(|engine| engine.replica().rank());
        ranks.map(u128::from).sum()
    }

    fn is_ignoring_a_guest(&self) -> bool {
        let guests = &self.names[self.setup.members()..];
        (self.member_engines()).any(|engine| guests.iter().any(|it| engine.is_backing_off(it)))
    }

    /// Runs until `time` has passed in which no member repairs the tree or pulls from a guest.
    /// Either can go on after the peers agree: a lost message about the tree is sent again at the
    /// next tick, and a pull from a guest waits while that guest is ignored. What it then brings may
    /// be long on a slow wire, and is passed on when it arrives.
    fn cool_down(&mut self, time: Duration) -> Verdict {
        let mut end = self.buffers_empty_at() + time;
        let deadline = end + self.budget();
        while self.now < end.min(deadline) {
            self.run_until(end.min(self.now + CHECK_EVERY))?;
            let is_busy = |it: &Engine| it.is_mending();
            if self
                .machines
                .iter()
                .flat_map(|it| &it.process)
                .map(|it| &it.engine)
                .any(is_busy)
                || self.is_ignoring_a_guest()
            {
                end = end.max(self.now + time);
            }
            let empty_at = self.buffers_empty_at();
            if empty_at > self.now + BACKLOG {
                end = end.max(empty_at + time);
            }
        }
        Ok(())
    }

    fn buffers_empty_at(&self) -> Duration {
        let moments = self.wire.buffers.values().map(|buffer| buffer.empty_at);
        moments.fold(self.now, Duration::max)
    }

    fn running(&self) -> impl Iterator<Item = PeerId> {
        self.peers().filter(|&peer| self.is_up(peer))
    }

    fn partners(&self) -> Vec<(PeerId, PeerId)> {
        self.setup.partners(|peer| self.is_up(peer))
    }

    /// The running members that a guest connects to.
    fn hosts(&self, guest: PeerId) -> impl Iterator<Item = PeerId> {
        let members = PeerId::all(self.setup.members());
        members.filter(move |&member| self.is_up(member) && self.setup.joins(member, guest))
    }

    /// The peers whose waits must end: honest ones that have a member to sync with, and whose
    /// writes that member may take.
    fn peers_that_can_wait(&self) -> BTreeSet<PeerId> {
        let members = self.partners().into_iter().flat_map(|(a, b)| [a, b]);
        let guests = self.running().filter(|&peer| {
            let is_held_back = |member| {
                self.is_over_quota(member, peer) || self.judge.removed_unseen(member, peer)
            };
            self.setup.is_guest(peer)
                && !self.judge.has_lied(peer)
                && self.hosts(peer).count() > 0
                && !self.hosts(peer).any(is_held_back)
        });
        members.chain(guests).collect()
    }

    /// Each peer only ever adds to what it holds, so what they agree on is the join of it all.
    fn check_agreement(&self) -> Verdict {
        for (a, b) in self.partners() {
            self.judge.check_agreement(a, b)?;
            if let Some((ours, theirs)) = self.replica(a).zip(self.replica(b)) {
                self.judge.check_same_entries((a, ours), (b, theirs))?;
            }
        }
        let mut guests = self.running().filter(|&peer| self.setup.is_guest(peer));
        guests.try_for_each(|guest| self.check_views(guest).map(drop))
    }

    /// Says whether the guest holds nothing beyond its views, if it has any.
    fn check_views(&self, guest: PeerId) -> Result<Option<bool>, Violation> {
        let mut all_equal = None;
        for member in self.hosts(guest) {
            if let Some(replica) = self.replica(member) {
                *all_equal.get_or_insert(true) &= self.judge.check_view(
                    member,
                    guest,
                    replica,
                    self.is_over_quota(member, guest),
                )?;
            }
        }
        Ok(all_equal)
    }

    fn is_over_quota(&self, member: PeerId, guest: PeerId) -> bool {
        let both = self.replica(member).zip(self.replica(guest));
        both.is_some_and(|(theirs, ours)| self.judge.is_over_quota((member, theirs), (guest, ours)))
    }

    /// It changes whenever an entry expires at a member, or is retired for that. A member also pulls
    /// again when an entry expires that it holds back for the quota, since the rest may then fit.
    fn expiries(&self) -> (u64, usize, Vec<Option<Timestamp>>) {
        // The judge's own count misses an entry whose removal the peer was once sent, and never applied.
        let entries = (self.member_engines()).flat_map(|it| it.replica().live_entries(Span::ALL));
        let expiring = entries.filter_map(|(_, entry)| entry.claim()?.deadline);
        let deadlines = self.member_engines().map(|it| it.replica().next_deadline());
        let held_back = (self.setup.pairs())
            .filter(|&(member, peer)| self.setup.is_guest(peer) && self.is_over_quota(member, peer))
            .map(|(member, guest)| {
                let entries = self.replica(guest)?.live_entries(Span::ALL);
                let deadlines = entries.filter_map(|(_, entry)| entry.claim()?.deadline);
                deadlines.filter(|&at| at > self.clocks(member).wall).min()
            });
        (
            self.judge.stats.expired,
            expiring.count(),
            deadlines.chain(held_back).collect(),
        )
    }

    fn check_waits_ended(&self) -> Verdict {
        let waits = |peer: &PeerId| {
            self.machines[peer.0]
                .process
                .iter()
                .any(|process| !process.waits.is_empty())
        };
        match self.peers_that_can_wait().into_iter().find(waits) {
            Some(peer) => Err(Violation::by(
                peer,
                Invariant::TruthfulWait,
                "still waits, long after the faults stopped",
            )),
            None => Ok(()),
        }
    }

    /// Two neighbours whose clocks are right must retire what is overdue.
    fn check_reclaimed(&self) -> Verdict {
        let is_right =
            |peer: PeerId| self.machines[peer.0].skew == Skew::NONE && !self.setup.is_guest(peer);
        let overdue = self.true_time().saturating_sub(self.setup.grace);
        let mut witnessed = self
            .wire
            .connections
            .keys()
            .filter(|pair| is_right(pair.0) && is_right(pair.1));
        witnessed
            .next()
            .map_or(Ok(()), |pair| self.judge.check_reclaimed(pair.0, overdue))
    }

    /// Lets the messages arrive that the faults still hold back.
    fn drain(&mut self) -> Verdict {
        let due = |world: &Self| {
            let processes = world.machines.iter().flat_map(|machine| &machine.process);
            processes
                .filter_map(|process| process.engine.faults_due())
                .max()
        };
        while let Some(at) = due(self) {
            self.run_until(at)?;
        }
        Ok(())
    }

    /// An expiry is news, so it starts the silence afresh. Nothing else does.
    fn check_silence(&mut self) -> Verdict {
        loop {
            self.run_to(|world| {
                world
                    .check_agreement()
                    .and_then(|()| world.check_reclaimed())
            })?;
            let expiries = self.expiries();
            let cool_down = match self.setup.members() < self.setup.peers {
                true => COOL_DOWN_WITH_GUESTS,
                false => COOL_DOWN,
            };
            self.cool_down(cool_down.max(self.setup.notice))?;
            let (sent, busy, made) = (
                self.stats.messages,
                self.wire.busy_messages,
                self.wire.connections_made,
            );
            self.subject.last_sent = None;
            self.run_until(self.now + SILENCE)?;
            if self.expiries() != expiries {
                continue;
            }
            let (sent, busy) = (self.stats.messages - sent, self.wire.busy_messages - busy);
            // Each tick may bring a list of neighbours too, and a new link begins with a flurry.
            let ticks = SILENCE.as_secs() / IDLE_TICK.as_secs() + 1;
            let idle = 4 * ticks * self.wire.connections.len() as u64
                + 50 * (self.wire.connections_made - made);
            if busy > 0 || sent > idle {
                let detail = format!(
                    "peers that agree sent {sent} messages in {SILENCE:?}, {busy} of them pushes or repair"
                );
                return Err(match self.subject.last_sent {
                    Some((peer, dot)) => {
                        let rest = format!("while {detail}");
                        (self.judge).blame(peer, Invariant::Silence, "sent", dot, &rest)
                    }
                    None => Violation::new(Invariant::Silence, detail),
                });
            }
            return self.check_agreement();
        }
    }

    fn audit(&mut self, peer: PeerId) -> Verdict {
        self.read_clock(peer)?;
        self.judge.check_disk(peer, &self.stored(peer)?)?;
        let now = self.clocks(peer).wall;
        let Some(process) = &self.machines[peer.0].process else {
            return Ok(());
        };
        let replica = process.engine.replica();
        self.judge.audit(peer, replica)?;
        self.judge.check_provenance(peer, replica)?;
        self.judge.check_members(peer, replica, now)
    }
}
