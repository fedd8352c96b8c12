//! Taking a schedule's steps, as far as they are the same for every subject.

use super::{Pair, Subject, World};
use crate::{
    chaos::{
        MomentKind,
        outcome::Verdict,
        step::{Act, PeerId, Step},
    },
    faults::FaultSpec,
};

impl<S: Subject> World<S> {
    pub fn start_all(&mut self) -> Verdict {
        self.peers().try_for_each(|peer| self.start(peer))?;
        self.sample();
        Ok(())
    }

    pub fn start(&mut self, peer: PeerId) -> Verdict {
        if self.is_up(peer) || self.machines[peer.0].killed {
            return Ok(());
        }
        S::start(self, peer)
    }

    pub fn crash(&mut self, peer: PeerId) -> Verdict {
        let machine = &mut self.machines[peer.0];
        let Some(process) = machine.process.take() else {
            return Ok(());
        };
        machine.life += 1;
        S::crashed(self, peer, process)
    }

    /// Stops the faults, ends the partitions and starts the peers that are down.
    pub fn calm(&mut self) -> Verdict {
        self.note(None, MomentKind::Calm, "the faults stop");
        self.apply(&Step::Faults(FaultSpec::default()))?;
        self.apply(&Step::Heal)?;
        for peer in self.peers() {
            if !self.is_up(peer) && !self.machines[peer.0].killed {
                self.as_one_input(|world| {
                    world.note(Some(peer), MomentKind::Step, Act::Start);
                    world.start(peer)
                })?;
            }
        }
        self.sample();
        Ok(())
    }

    pub fn take(&mut self, step: &Step) -> Verdict {
        match *step {
            Step::At(peer, _) if self.machines[peer.0].killed => return Ok(()),
            // A store that names a grant opens for no other key.
            Step::At(peer, Act::Clone(of)) if self.setup.is_guest(peer.max(of)) => return Ok(()),
            _ => {}
        }
        if let Some(mishap) = step.mishap() {
            *self.stats.mishaps.entry(mishap).or_default() += 1;
        }
        self.as_one_input(|world| {
            world.note_step(step);
            world.apply(step)
        })?;
        self.sample();
        Ok(())
    }

    fn apply(&mut self, step: &Step) -> Verdict {
        match step {
            Step::Faults(spec) => self
                .peers()
                .try_for_each(|peer| self.apply_at(peer, &Act::Faults(spec.clone())))?,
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
            Step::At(peer, act) => return self.apply_at(*peer, act),
        }
        S::links_changed(self)
    }

    fn apply_at(&mut self, peer: PeerId, act: &Act) -> Verdict {
        let machine = &mut self.machines[peer.0];
        match act {
            Act::Faults(spec) => machine.faults = spec.clone(),
            Act::Mute(other) => drop(self.muted.insert((peer, *other))),
            Act::Crash => self.crash(peer)?,
            Act::Start => self.start(peer)?,
            Act::Kill => {
                machine.killed = true;
                self.crash(peer)?;
            }
            Act::Backup => machine.backup = machine.disk.clone(),
            Act::Restore => {
                return self.swap_disk(peer, act, |world| world.machines[peer.0].backup.clone());
            }
            Act::Clone(source) => {
                return self.swap_disk(peer, act, |world| world.machines[source.0].disk.clone());
            }
            Act::Wipe => return self.swap_disk(peer, act, |_| S::Disk::default()),
            Act::FailCommit => machine.fails_next_commit = true,
            Act::Clock(skew) => (machine.skew, machine.was_skewed) = (*skew, true),
            _ => {}
        }
        S::act(self, peer, act)
    }

    fn swap_disk(
        &mut self,
        peer: PeerId,
        act: &Act,
        new_disk: impl FnOnce(&Self) -> S::Disk,
    ) -> Verdict {
        self.crash(peer)?;
        self.machines[peer.0].disk = new_disk(self);
        S::act(self, peer, act)?;
        self.start(peer)
    }

    fn note_step(&mut self, step: &Step) {
        let kind = match step {
            Step::At(peer, Act::Write(_) | Act::Do(_)) if self.is_up(*peer) => MomentKind::Write,
            _ => step.mishap().map_or(MomentKind::Step, MomentKind::Mishap),
        };
        match step {
            Step::At(peer, act) => self.note(Some(*peer), kind, act),
            _ => self.note(None, kind, step),
        };
    }
}
