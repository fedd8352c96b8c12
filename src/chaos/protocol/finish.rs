//! What must follow once the faults stop: reads that agree, stay so and pass the user's checks,
//! and new operations that are acknowledged.

use std::time::Duration;

use super::{
    Protocol, Ticket,
    nodes::{World, tick_of},
};
use crate::chaos::{
    Invariant, MomentKind, Violation,
    operation::Operation,
    outcome::{Premise, Verdict},
    step::{Act, Healed, PeerId},
    trial::{Check, Reads, brief, check_read},
    world::caught,
};

/// How long the reads may take to agree, and how long they must then stay the same. A protocol
/// with slow ticks gets the number of ticks instead.
const BUDGET: Duration = Duration::from_secs(60);
const BUDGET_TICKS: u32 = 100;
const STEADY: Duration = Duration::from_secs(2);
const STEADY_TICKS: u32 = 5;
const CHECK_EVERY: Duration = Duration::from_millis(50);
const LATE: &str = "long after the faults stopped";

impl<P: Protocol> World<'_, P> {
    pub(super) fn finish(&mut self) -> Verdict {
        let calm_at = self.now;
        self.calm()?;
        let agreed_at = self.converge(&[])?;
        // The checks run twice, since a new operation may cover up what they would find.
        let checks = &self.subject.rules.checks;
        let (mut verdict, mut changed_at) = (self.check_all(checks, " in the end"), agreed_at);
        if verdict.is_ok()
            && let owed @ [_, ..] = &self.operate_healed()?[..]
        {
            changed_at = self.converge(owed)?;
            verdict = self.check_all(checks, " in the end");
        }
        self.note_agreement(calm_at, agreed_at);
        if let Some(trace) = &mut self.trace {
            // Gossip that changes nothing would bury the rest.
            trace.moments.retain(|moment| moment.at <= changed_at);
        }
        verdict
    }

    /// Gives the healed group its operations, all at once.
    fn operate_healed(&mut self) -> Result<Vec<Ticket>, Violation> {
        if !self.can_progress() {
            return Ok(Vec::new());
        }
        for machine in &mut self.machines {
            machine.fails_next_commit = false;
        }
        let mut tickets = Vec::new();
        for Healed { peer, operation } in self.healed_operations() {
            self.note(Some(peer), MomentKind::Write, Act::Do(operation.clone()));
            tickets.push(self.operate(peer, &operation)?);
        }
        Ok(tickets)
    }

    /// The schedule's. A run that would otherwise end with nothing acknowledged makes one again.
    fn healed_operations(&self) -> Vec<Healed> {
        let is_owed = |healed: &Healed| {
            self.is_up(healed.peer)
                && (self.subject.rules.must_acknowledge)(&healed.operation.read())
        };
        let listed = self.subject.healed.iter().cloned();
        let listed: Vec<_> = listed.filter(is_owed).collect();
        if !listed.is_empty() || self.judge.acknowledged().next().is_some() {
            return listed;
        }
        let again = self.judge.calls().iter().filter_map(|call| {
            let mut peers = [PeerId(call.peer)].into_iter().chain(self.peers());
            Some(Healed {
                peer: peers.find(|&peer| self.is_up(peer))?,
                operation: Operation::of(&call.op),
            })
        });
        again.filter(is_owed).take(1).collect()
    }

    /// Kills may leave no majority, or leave the group in pieces. No protocol owes progress then.
    fn can_progress(&self) -> bool {
        let pieces = self.setup.pieces(|peer| self.is_up(peer));
        matches!(&pieces[..], [piece] if 2 * piece.len() > self.setup.peers)
    }

    /// Says when the reads last changed, or an `owed` operation ended. Any copy that the faults
    /// still hold back could change them.
    fn converge(&mut self, owed: &[Ticket]) -> Result<Duration, Violation> {
        let drained_at = self.subject.network.last_arrival.max(self.now);
        let deadline = drained_at + BUDGET.max(tick_of::<P>() * BUDGET_TICKS);
        // What waits for a commit, and then for the next, shows in no read meanwhile.
        let steady = STEADY.max(tick_of::<P>() * STEADY_TICKS) + 2 * self.setup.disk;
        let (mut reads, mut changed_at) = (self.reads(), self.now);
        loop {
            let next = self.now + CHECK_EVERY.max((self.now - changed_at) / 8);
            self.run_until(next.min(deadline))?;
            let latest = self.reads();
            if latest != reads {
                (reads, changed_at) = (latest, self.now);
            }
            let answers = owed
                .iter()
                .flat_map(|&it| self.judge.call(it).acknowledged_at);
            let quiet_since = answers.fold(changed_at, Duration::max);
            let is_over = self.now >= deadline;
            if !is_over && self.now < drained_at.max(quiet_since) + steady {
                continue;
            }
            let is_steady = self.now >= changed_at + steady;
            let agreement = self.check_agreement(&reads, is_steady);
            match self.check_progress(owed).and(agreement) {
                Ok(()) => return Ok(quiet_since),
                Err(violation) if is_over => return Err(violation),
                Err(_) => {}
            }
        }
    }

    fn check_progress(&mut self, owed: &[Ticket]) -> Verdict {
        let mut calls = owed.iter().map(|&ticket| self.judge.call(ticket));
        if let Some(call) = calls.find(|call| call.acknowledged_at.is_none()) {
            let (op, has_others) = (
                Operation::of(&call.op),
                self.judge.acknowledged().count() > 0,
            );
            let mut what = format!("never acknowledges {op}, made after the faults stopped");
            if !has_others {
                what += "; no operation of the run was acknowledged";
            }
            let failed = Violation::by(PeerId(call.peer), Invariant::Progress, what);
            return Err(failed.given(Premise::OtherAcknowledged, has_others));
        }
        if !self.can_progress() {
            return Ok(());
        }
        let verdict = self.check_all(&self.subject.rules.eventually, &format!(", {LATE}"));
        verdict.map_err(|failed| {
            let mut calls = self.judge.calls().iter();
            let has_operation = calls.any(|call| call.crashed_at.or(call.disk_lost_at).is_none());
            Violation {
                invariant: Invariant::Progress,
                ..failed.given(Premise::UndisturbedOperation, has_operation)
            }
        })
    }

    fn check_agreement(&self, reads: &Reads<P::Read>, is_steady: bool) -> Verdict {
        let partners = self.setup.partners(|peer| self.is_up(peer));
        let failed = match partners.into_iter().find(|(a, b)| reads[a] != reads[b]) {
            Some((a, b)) => {
                let (ours, theirs) = (brief(&reads[&a]), brief(&reads[&b]));
                let what = format!("reads {ours} and {b} reads {theirs}, {LATE}");
                Violation::by(a, Invariant::Convergence, what)
            }
            None if is_steady => return Ok(()),
            None => Violation::new(
                Invariant::Convergence,
                format!("the reads keep changing, {LATE}"),
            ),
        };
        Err(failed.given(Premise::Majority, self.can_progress()))
    }

    fn check_all(&mut self, checks: &[Check<P::Read, P::Op>], when: &str) -> Verdict {
        let reads = self.reads();
        let history = self.judge.at(self.now);
        let mut peers = reads.keys();
        peers.try_for_each(|&peer| check_read(checks, peer, &reads, history, when))
    }

    pub(super) fn reads(&self) -> Reads<P::Read> {
        self.peers()
            .filter_map(|peer| Some((peer, self.node(peer)?.read())))
            .collect()
    }

    /// For each running peer, how many others read something else.
    ///
    /// Only a traced run asks, so a read that panics here must not change how the run ends.
    pub(super) fn differing_reads(&self) -> Vec<usize> {
        let count = || {
            let reads = self.reads();
            let differing = |own: &P::Read| reads.values().filter(|&read| read != own).count();
            self.peers()
                .map(|peer| reads.get(&peer).map_or(0, differing))
                .collect()
        };
        caught(count).unwrap_or_else(|_| vec![0; self.setup.peers])
    }
}
