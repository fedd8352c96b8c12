//! Taking a schedule's steps.

use super::{Pair, World};
use crate::{
    chaos::{
        Flaw, MomentKind, Violation,
        disk::MemoryDisk,
        judge::WriteClock,
        outcome::Verdict,
        step::{Act, Batch, PeerId, Step},
    },
    crdt::WriteError,
    faults::FaultSpec,
};

impl World {
    pub fn take(&mut self, step: &Step) -> Verdict {
        if matches!(step, Step::At(peer, _) if self.machines[peer.0].killed) {
            return Ok(());
        }
        if let Some(mishap) = step.mishap() {
            *self.stats.mishaps.entry(mishap).or_default() += 1;
        }
        self.note_step(step);
        self.apply(step)?;
        self.sample();
        Ok(())
    }

    pub(super) fn apply(&mut self, step: &Step) -> Verdict {
        match step {
            Step::Faults(spec) => self
                .peers()
                .try_for_each(|peer| self.set_faults(peer, spec))?,
            Step::Partition(side) => {
                for other in self.peers().filter(|peer| !side.contains(peer)) {
                    self.partitioned
                        .extend(side.iter().map(|&peer| Pair::of(peer, other)));
                }
            }
            Step::Heal => {
                self.partitioned.clear();
                self.muted.clear();
            }
            Step::At(peer, act) => return self.act(*peer, act),
        }
        self.update_links()
    }

    fn act(&mut self, peer: PeerId, act: &Act) -> Verdict {
        let machine = &mut self.machines[peer.0];
        match act {
            Act::Write(batch) => drop(self.write(peer, batch)?),
            Act::Wait => self.begin_wait(peer)?,
            Act::Faults(spec) => self.set_faults(peer, spec)?,
            Act::Mute(other) => drop(self.muted.insert((peer, *other))),
            Act::Crash => self.crash(peer)?,
            Act::Start => self.start(peer)?,
            Act::Kill => {
                machine.killed = true;
                self.crash(peer)?;
                self.judge.lost_disk(peer);
            }
            Act::Backup => {
                machine.backup = machine.disk.clone();
                self.judge.backed_up(peer);
            }
            Act::Restore => self.swap_disk(peer, |world| {
                world.judge.restored(peer);
                world.machines[peer.0].backup.clone()
            })?,
            // A store that names a grant opens for no other key.
            Act::Clone(source) if self.setup.is_guest(peer.max(*source)) => {}
            Act::Clone(source) => self.swap_disk(peer, |world| {
                world.judge.cloned(peer, *source);
                world.machines[source.0].disk.clone()
            })?,
            Act::Wipe => self.swap_disk(peer, |world| {
                world.judge.wiped(peer);
                MemoryDisk::default()
            })?,
            Act::LoseRoster => {
                machine.roster_lost = true;
                self.crash(peer)?;
                self.start(peer)?;
            }
            Act::Regrant(grant) => self.regrant(peer, grant)?,
            Act::Lie(seed) => self.lie(peer, *seed)?,
            Act::FailCommit => machine.fails_next_commit = true,
            Act::Clock(skew) => {
                (machine.skew, machine.was_skewed) = (*skew, true);
                self.read_clock(peer)?;
            }
        }
        Ok(())
    }

    /// Returns the policy's refusal, if there was one.
    pub fn write(&mut self, peer: PeerId, batch: &Batch) -> Result<Option<WriteError>, Violation> {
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
        let receipt = self.judge.wrote(
            peer,
            &writes,
            result.is_err(),
            &clock,
            process.engine.replica(),
        )?;
        if let Ok(ticket) = result {
            if process.engine.is_saved(ticket) || self.setup.flaw == Some(Flaw::EarlyAck) {
                self.judge.acknowledged(peer, receipt);
            } else {
                process.unacknowledged.push_back((ticket, receipt));
            }
        }
        self.pump(peer)?;
        Ok(result.err())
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
        let machine = &mut self.machines[peer.0];
        machine.faults = spec.clone();
        if let Some(process) = &mut machine.process {
            process.engine.set_faults(spec.clone(), now);
        }
        self.pump(peer)
    }

    fn swap_disk(
        &mut self,
        peer: PeerId,
        new_disk: impl FnOnce(&mut Self) -> MemoryDisk,
    ) -> Verdict {
        self.crash(peer)?;
        self.machines[peer.0].disk = new_disk(self);
        self.start(peer)
    }

    fn note_step(&mut self, step: &Step) {
        let Step::At(peer, act) = step else {
            self.note(None, MomentKind::Step, |_| step.to_string());
            return;
        };
        let kind = match act {
            Act::Write(_) if self.is_up(*peer) => MomentKind::Write,
            Act::Crash
            | Act::Kill
            | Act::Restore
            | Act::Clone(_)
            | Act::Wipe
            | Act::LoseRoster
            | Act::Regrant(_) => MomentKind::Crash,
            _ => MomentKind::Step,
        };
        self.note(Some(*peer), kind, |_| act.to_string());
    }
}
