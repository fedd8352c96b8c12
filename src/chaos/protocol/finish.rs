//! What must follow once the faults stop: reads that agree, stay so, and pass the user's checks.

use std::time::Duration;

use super::{
    Protocol, brief,
    nodes::{World, tick_of},
};
use crate::chaos::{Invariant, Violation, outcome::Verdict, world::caught};

/// How long the reads may take to agree, and how long they must then stay the same. A protocol
/// with slow ticks gets the number of ticks instead.
const BUDGET: Duration = Duration::from_secs(60);
const BUDGET_TICKS: u32 = 100;
const STEADY: Duration = Duration::from_secs(2);
const STEADY_TICKS: u32 = 5;
const CHECK_EVERY: Duration = Duration::from_millis(50);

impl<P: Protocol> World<'_, P> {
    pub(super) fn finish(&mut self) -> Verdict {
        let calm_at = self.now;
        self.calm()?;
        let agreed_at = self.converge()?;
        self.note_agreement(calm_at, agreed_at);
        if let Some(trace) = &mut self.trace {
            // Gossip that changes nothing would bury the rest.
            trace.moments.retain(|moment| moment.at <= agreed_at);
        }
        for (peer, read) in self.peers().zip(self.reads()) {
            let Some(read) = read else { continue };
            self.judge
                .check(peer, &read, &self.subject.rules.checks, " in the end")?;
        }
        Ok(())
    }

    /// Says when the reads last changed. Any copy that the faults still hold back could change them.
    fn converge(&mut self) -> Result<Duration, Violation> {
        let drained_at = self.subject.network.last_arrival.max(self.now);
        let deadline = drained_at + BUDGET.max(tick_of::<P>() * BUDGET_TICKS);
        // What waits for a commit, and then for the next, shows in no read meanwhile.
        let steady = STEADY.max(tick_of::<P>() * STEADY_TICKS) + 2 * self.setup.disk;
        let partners = self.setup.partners(|peer| self.is_up(peer));
        let (mut reads, mut changed_at) = (self.reads(), self.now);
        loop {
            self.run_until(self.now + CHECK_EVERY.max((self.now - changed_at) / 8))?;
            let latest = self.reads();
            if latest != reads {
                (reads, changed_at) = (latest, self.now);
            }
            let differing = partners.iter().find(|(a, b)| reads[a.0] != reads[b.0]);
            if differing.is_none() && self.now >= drained_at.max(changed_at) + steady {
                return Ok(changed_at);
            }
            if self.now < deadline {
                continue;
            }
            let Some(&(a, b)) = differing else {
                let detail = "the reads keep changing, long after the faults stopped".into();
                return Err(Violation::new(Invariant::Convergence, detail));
            };
            let [ours, theirs] =
                [a, b].map(|peer| reads[peer.0].iter().map(brief).collect::<String>());
            let what =
                format!("reads {ours} and {b} reads {theirs}, long after the faults stopped");
            return Err(Violation::by(a, Invariant::Convergence, what));
        }
    }

    /// `None` for a peer that is down.
    fn reads(&self) -> Vec<Option<P::Read>> {
        self.peers()
            .map(|peer| self.node(peer).map(P::read))
            .collect()
    }

    /// For each running peer, how many others read something else.
    ///
    /// Only a traced run asks, so a read that panics here must not change how the run ends.
    pub(super) fn differing_reads(&self) -> Vec<usize> {
        let count = || {
            let reads = self.reads();
            let differing =
                |own: &P::Read| reads.iter().flatten().filter(|&read| read != own).count();
            reads
                .iter()
                .map(|own| own.as_ref().map_or(0, differing))
                .collect()
        };
        caught(count).unwrap_or_else(|_| vec![0; self.setup.peers])
    }
}
