//! What a schedule's steps mean to the engine and its judge.

use std::time::Duration;

use super::World;
use crate::{
    chaos::{
        Flaw, MomentKind, Violation,
        judge::{Judge, Receipt, WriteClock},
        outcome::Verdict,
        step::{Act, Batch, Op, PeerId},
    },
    crdt::{Member, WriteError},
    faults::FaultSpec,
};

impl World {
    pub(super) fn act(&mut self, peer: PeerId, act: &Act) -> Verdict {
        match act {
            Act::Write(batch) => drop(self.write(peer, batch)?),
            Act::Wait => self.begin_wait(peer)?,
            Act::Faults(spec) => self.set_faults(peer, spec)?,
            Act::Kill => self.judge.lost_disk(peer),
            Act::Backup => self.judge.backed_up(peer),
            Act::Restore => self.judge.restored(peer),
            Act::Clone(source) => self.judge.cloned(peer, *source),
            Act::Wipe => self.judge.wiped(peer),
            Act::LoseRoster => {
                self.subject.devices[peer.0].roster_lost = true;
                self.crash(peer)?;
                self.start(peer)?;
            }
            Act::Regrant(grant) => self.regrant(peer, grant)?,
            Act::Grant(grant) => self.change_grant(peer, grant)?,
            Act::Lie(seed) => self.lie(peer, *seed)?,
            Act::LieTwice(seed) => self.lie_twice(peer, *seed)?,
            Act::Clock(_) => self.read_clock(peer)?,
            Act::Mute(_) | Act::Crash | Act::Start | Act::FailCommit | Act::Do(_) => {}
        }
        Ok(())
    }

    /// Returns the policy's refusal, if there was one. The trace's latest moment must be this write.
    pub fn write(&mut self, peer: PeerId, batch: &Batch) -> Result<Option<WriteError>, Violation> {
        let moment = (self.trace.as_ref()).and_then(|trace| trace.moments.len().checked_sub(1));
        // The judge must hear of what expires at this very time before it records the write.
        self.read_clock(peer)?;
        let now = self.clocks(peer);
        let clock = WriteClock {
            reading: now.wall..=now.wall,
            lead: now.wall.since(self.true_time()),
        };
        let Some(process) = &mut self.machines[peer.0].process else {
            return Ok(None);
        };
        self.stats.operations += 1;
        let writes = batch.writes(now.wall);
        let result = process.engine.write(&writes, now);
        let replica = process.engine.replica();
        let receipt = (self.judge).wrote(peer, &writes, result.is_err(), &clock, replica);
        if let Some((trace, moment)) = self.trace.as_mut().zip(moment) {
            trace.moments[moment].dots = match &receipt {
                Ok(receipt) => self.judge.receipt_dots(receipt),
                Err(violation) => self.judge.blamed_dots(violation, replica),
            };
        }
        let receipt = receipt?;
        if let Ok(ticket) = result {
            if process.engine.is_saved(ticket) || self.setup.flaw == Some(Flaw::EarlyAck) {
                self.acknowledge(peer, receipt);
            } else {
                process.unacknowledged.push_back((ticket, receipt));
            }
        }
        self.pump(peer)?;
        Ok(result.err())
    }

    /// The writes are far enough apart for the peers to agree between them.
    pub(super) fn write_unasked(&mut self, peer: PeerId) -> Verdict {
        let device = &mut self.subject.devices[peer.0];
        if self.now < device.wrote_unasked_at + Duration::from_secs(4) {
            return Ok(());
        }
        device.wrote_unasked_at = self.now;
        let set = "s".parse().expect("a letter names a set");
        let batch = Batch::new(Op::Add, set, vec![Member::new("idle")]);
        let text = format_args!("{}, unasked", Act::Write(batch.clone()));
        self.note(Some(peer), MomentKind::Write, text);
        self.write(peer, &batch).map(drop)
    }

    pub(super) fn acknowledge(&mut self, peer: PeerId, receipt: Receipt) {
        let dots = |judge: &Judge| judge.receipt_dots(&receipt);
        self.note_dots(peer, MomentKind::Acknowledged, "acknowledges", dots);
        self.judge.acknowledged(peer, receipt);
    }

    pub(super) fn begin_wait(&mut self, peer: PeerId) -> Verdict {
        let now = self.clocks(peer);
        if let Some(process) = &mut self.machines[peer.0].process {
            let nonce = process.engine.begin_wait(None, now);
            process.waits.insert(nonce, self.judge.wait_began());
        }
        self.pump(peer)
    }

    /// Brings the peer's reads and watchers up to the time on its clock.
    pub(super) fn read_clock(&mut self, peer: PeerId) -> Verdict {
        let now = self.clocks(peer);
        if let Some(process) = &mut self.machines[peer.0].process {
            process.engine.handle_time(now);
        }
        self.pump(peer)
    }

    fn set_faults(&mut self, peer: PeerId, spec: &FaultSpec) -> Verdict {
        let now = self.clocks(peer);
        if let Some(process) = &mut self.machines[peer.0].process {
            for (&(from, to), buffer) in &mut self.wire.buffers {
                let is_blocked = |other: PeerId| process.engine.is_blocked(&self.names[other.0]);
                if from == peer && is_blocked(to) || to == peer && is_blocked(from) {
                    buffer.forget_answers();
                }
            }
            process.engine.set_faults(spec.clone(), now);
        }
        self.pump(peer)
    }
}
