//! The engine on one machine: its start, its timers, its commits and its crash.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;

use super::{Planned, World};
use crate::{
    chaos::{
        Flaw, Invariant, MomentKind, Topology, Violation,
        judge::{Call, Receipt},
        outcome::Verdict,
        schedule::Setup,
        step::PeerId,
    },
    crdt::{Delta, Heads},
    device::{DeviceName, Grant},
    sync::{self, Engine, Mesh, Settings, Ticket, WaitId},
};

/// What outlasts a crash, beside the store.
pub(super) struct Device {
    /// The peers that it was last connected to, as its roster keeps them.
    pub latest_neighbours: Vec<DeviceName>,
    pub roster_lost: bool,
    first_nonce: u64,
    pub key_id: [u8; 32],
    pub grant: Option<Grant>,
    /// The keys that it has had, of which it keeps the certificates from `first_proven` on.
    pub earlier_keys: Vec<[u8; 32]>,
    pub first_proven: usize,
    /// When it last wrote for the flaw `write-when-idle`.
    pub wrote_unasked_at: Duration,
}

pub(in crate::chaos) struct Process {
    pub engine: Engine,
    pub mesh: Option<Mesh>,
    pub mesh_due: Option<Duration>,
    pub unacknowledged: VecDeque<(Ticket, Receipt)>,
    pub waits: BTreeMap<WaitId, Call>,
    /// What a lying guest will put into its next Answer to each member.
    pub forged_answers: BTreeMap<PeerId, Delta>,
    wake_at: Option<Duration>,
}

impl Device {
    pub fn proven_keys(&self) -> &[[u8; 32]] {
        &self.earlier_keys[self.first_proven..]
    }

    pub fn new(setup: &Setup, peer: PeerId, rng: &mut Rng) -> Self {
        // In a group with departed devices, each peer has already met the next.
        let next = PeerId((peer.0 + 1) % setup.members());
        Self {
            latest_neighbours: (setup.departed > 0)
                .then(|| next.name())
                .into_iter()
                .collect(),
            roster_lost: false,
            first_nonce: rng.u64(..),
            key_id: draw_key(rng),
            grant: None,
            earlier_keys: Vec::new(),
            first_proven: 0,
            wrote_unasked_at: Duration::ZERO,
        }
    }
}

pub(super) fn draw_key(rng: &mut Rng) -> [u8; 32] {
    std::array::from_fn(|_| rng.u8(..))
}

impl World {
    pub(super) fn start_engine(&mut self, peer: PeerId) -> Verdict {
        self.settle_store(peer)?;
        let (now, flaw) = (self.clocks(peer), self.setup.flaw);
        let (author, grant) = (self.author(peer), self.own_grant(peer));
        let mut stored = self.stored(peer)?;
        let machine = &mut self.machines[peer.0];
        let device = &self.subject.devices[peer.0];
        if flaw == Some(Flaw::ForgetRemoved) {
            stored = machine.disk.load_live().unwrap_or(stored);
        }
        if flaw == Some(Flaw::ForgetHeads) {
            stored.ledger.heads = Heads::default();
        }
        let mut rng = machine.rng.fork();
        let planted = Arc::new(Mutex::new(None));
        let next_draw = Arc::clone(&planted);
        let entropy = Box::new(move || {
            let planted = next_draw.lock().ok().and_then(|mut draw| draw.take());
            planted.unwrap_or(rng.u64(..))
        });
        let settings = Settings {
            grant,
            fault_seed: machine.rng.u64(..),
            durable: !self.setup.lacks_disk(peer),
            ..self.setup.settings()
        };
        let mut engine = Engine::with_replica(stored, settings, entropy, now);
        if flaw == Some(Flaw::ReuseWriter)
            && let Ok(mut draw) = planted.lock()
        {
            *draw = Some(device.first_nonce);
        }
        engine.set_earlier_keys(device.proven_keys().into());
        engine.set_author(author);
        engine.set_faults(machine.faults.clone(), now);
        self.judge.started(peer, engine.replica(), now.wall)?;

        let mesh = (self.setup.topology == Topology::Mesh && !self.setup.is_guest(peer))
            .then(|| Mesh::new(machine.rng.u64(..)));
        machine.process = Some(Process {
            engine,
            mesh_due: mesh.is_some().then_some(self.now),
            mesh,
            unacknowledged: VecDeque::new(),
            waits: BTreeMap::new(),
            forged_answers: BTreeMap::new(),
            wake_at: None,
        });
        if !device.roster_lost {
            self.fill_mesh(peer);
        }
        self.pump(peer)?;
        self.update_links_of(peer)
    }

    pub(super) fn crashed(&mut self, peer: PeerId, process: Process) -> Verdict {
        let device = &mut self.subject.devices[peer.0];
        if let Some(mesh) = process.mesh.as_ref().filter(|_| !device.roster_lost) {
            device.latest_neighbours = mesh.latest_neighbours();
        }
        self.power_off(peer, &process)?;
        self.judge.crashed(peer, &self.stored(peer)?)
    }

    pub(super) fn committed(&mut self, peer: PeerId) -> Verdict {
        let (is_saved, now) = (self.end_commit(peer), self.clocks(peer));
        match &mut self.machines[peer.0].process {
            Some(process) if is_saved => process.engine.handle_saved(now),
            Some(process) => process.engine.handle_save_failed(now),
            None => {}
        }
        self.pump(peer)
    }

    pub(super) fn wake(&mut self, peer: PeerId) -> Verdict {
        let (now, truth) = (self.clocks(peer), self.true_time());
        let Some(process) = &mut self.machines[peer.0].process else {
            return Ok(());
        };
        if process.wake_at.take_if(|at| *at <= self.now).is_none() {
            return Ok(());
        }
        if process.engine.poll_timeout() <= self.now {
            process.engine.handle_timeout(now);
            self.judge
                .timed_out(peer, process.engine.replica(), truth)?;
        }
        if process.mesh_due.is_some_and(|at| at <= self.now) {
            self.follow_mesh(peer)?;
        }
        if self.setup.flaw == Some(Flaw::WriteWhenIdle) && peer.0 == 0 {
            self.write_unasked(peer)?;
        }
        self.pump(peer)
    }

    /// Takes all the output of a peer that has had some input.
    pub(super) fn pump(&mut self, peer: PeerId) -> Verdict {
        self.transmit(peer)?;
        self.take_events(peer)?;
        let Some(process) = &mut self.machines[peer.0].process else {
            return Ok(());
        };
        self.judge.settled(peer, process.engine.replica())?;
        let commit = process.engine.poll_commit();

        let due = process.engine.poll_timeout();
        let due = process.mesh_due.map_or(due, |at| at.min(due)).max(self.now);
        if process.wake_at.is_none_or(|planned| due < planned) {
            process.wake_at = Some(due);
            self.plan(due - self.now, Planned::Wake(peer));
        }
        if let Some(commit) = commit {
            self.judge.commit_began(peer);
            self.begin_commit(peer, commit);
        }
        Ok(())
    }

    fn take_events(&mut self, peer: PeerId) -> Verdict {
        while let Some(process) = &mut self.machines[peer.0].process
            && let Some(event) = process.engine.poll_event()
        {
            match event {
                sync::Event::Changed(changes) => {
                    changes
                        .members
                        .into_iter()
                        .try_for_each(|change| self.judge.heard(peer, change))?;
                    changes
                        .keys
                        .into_iter()
                        .try_for_each(|change| self.judge.heard_of_key(peer, change))?;
                }
                sync::Event::Saved(saved) => {
                    let waiting = &mut process.unacknowledged;
                    let count = waiting.partition_point(|(ticket, _)| *ticket <= saved);
                    for (_, receipt) in waiting.drain(..count).collect::<Vec<_>>() {
                        self.acknowledge(peer, receipt);
                    }
                }
                sync::Event::WaitOver(nonce, progress) => {
                    let call = process
                        .waits
                        .remove(&nonce)
                        .filter(|_| !progress.synced.is_empty());
                    let Some(call) = call else {
                        let what = "ended a wait twice, or with nobody synced";
                        return Err(Violation::by(peer, Invariant::TruthfulWait, what));
                    };
                    self.remark(peer, MomentKind::Acknowledged, "ends its wait");
                    for name in &progress.synced {
                        self.judge.check_wait(peer, self.id_of(name), &call)?;
                    }
                    self.stats.waits += 1;
                }
                sync::Event::OutOfOrder(guest) => {
                    self.judge.went_ahead(peer, self.id_of(&guest), self.now)?
                }
                sync::Event::Refused(_, count) => self.stats.refused += count,
                sync::Event::TakenBack(_) | sync::Event::CaughtUp => {}
                sync::Event::Conflicts(_) if self.judge.has_unstable_dots() => {}
                sync::Event::Conflicts(_) => {
                    return Err(Violation::by(
                        peer,
                        Invariant::UniqueDots,
                        "met two entries for one dot",
                    ));
                }
            }
        }
        Ok(())
    }
}
