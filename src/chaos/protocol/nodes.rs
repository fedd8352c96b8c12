//! A protocol's peers as a [`Subject`]: their inputs, their saves and their crashes.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use super::{
    History, Io, Protocol, Rules, Ticket,
    clock::RunningClock,
    io::{AfterSave, Output},
    network::{Letter, Network},
};
use crate::{
    chaos::{
        MomentKind, Outcome, Schedule, Stats, Trace, Violation,
        operation::Operation,
        outcome::Verdict,
        step::{Act, Healed, PeerId},
        trial::{checked, who_reads_what},
        world::{self, Subject},
    },
    faults::{FaultSpec, Faults},
    sync::Now,
    words::shortened,
};

pub(super) type World<'a, P> = world::World<Nodes<'a, P>>;

pub(super) struct Nodes<'a, P: Protocol> {
    pub rules: &'a Rules<P>,
    pub healed: &'a [Healed],
    pub network: Network<P::Message>,
}

pub(super) struct Process<P: Protocol> {
    pub node: P,
    io: Io<P>,
    /// How many saves the commit in progress holds, or zero. Later ones share the next.
    committing: usize,
    /// What an ordered network delivers again after a crash, unless the disk has what came of it.
    unsaved: VecDeque<AfterSave<Rc<Letter<P::Message>>>>,
}

pub(super) enum Planned<M> {
    Tick(PeerId),
    Committed(PeerId),
    Arrive(Rc<Letter<M>>),
    Resend(Rc<Letter<M>>),
}

pub(super) fn play<P: Protocol>(
    rules: &Rules<P>,
    schedule: &Schedule,
    trace: Option<Trace>,
) -> (Outcome, Trace) {
    let setup = schedule.setup.clone();
    let mut seeds = fastrand::Rng::with_seed(setup.seed);
    let faults = (0..setup.peers).map(|_| Faults::new(FaultSpec::default(), seeds.u64(..)));
    let nodes = Nodes {
        rules,
        healed: &schedule.healed,
        network: Network::new(rules.delivery, faults.collect()),
    };
    let history = History::new(setup.peers);
    World::new(setup, nodes, history, trace).play(&schedule.steps)
}

pub(super) fn tick_of<P: Protocol>() -> Duration {
    P::TICK.max(Duration::from_millis(1))
}

impl<'a, P: Protocol> Subject for Nodes<'a, P> {
    type Process = Process<P>;
    type Disk = P::Disk;
    type Planned = Planned<P::Message>;
    type Judge = History<P::Op>;

    fn start(world: &mut World<'a, P>, peer: PeerId) -> Verdict {
        if let Some(&error) = world.setup.monotonic.get(&peer) {
            let started_at = world.now;
            (world.judge).set_clock(peer, RunningClock { error, started_at });
            world.remark(peer, MomentKind::Step, &format!("monotonic {error}"));
        }
        let now = world.own_clocks(peer);
        let joined = |&other: &PeerId| other != peer && world.setup.joins(peer, other);
        let mut io = Io {
            me: peer.0,
            peers: world.setup.peers,
            neighbours: world.peers().filter(joined).map(|other| other.0).collect(),
            now,
            rng: world.machines[peer.0].rng.fork(),
            saves: VecDeque::new(),
            landed: 0,
            is_ticking: false,
            outputs: VecDeque::new(),
        };
        let machine = &mut world.machines[peer.0];
        machine.process = Some(Process {
            node: P::start(machine.disk.clone(), &mut io),
            io,
            committing: 0,
            unsaved: VecDeque::new(),
        });
        let phase = machine.rng.u32(1..=100);
        world.plan_for(peer, tick_of::<P>() / 100 * phase, Planned::Tick(peer));
        world.settle(peer)?;
        world.deliver_in_order(peer)
    }

    /// Of the saves in a commit, the first few land: maybe none, and maybe all. Whatever came
    /// before the last of those has happened too.
    fn crashed(world: &mut World<'a, P>, peer: PeerId, mut process: Process<P>) -> Verdict {
        let machine = &mut world.machines[peer.0];
        let count = machine.rng.u32(..=process.committing as u32) as usize;
        if let Some(disk) = process.land(count) {
            machine.disk = disk;
            world.remark(peer, MomentKind::Commit, "save landed first");
        }
        for letter in process.unsaved.into_iter().rev() {
            world.subject.network.put_back(letter.item);
        }
        world.let_out(peer, process.io.outputs_before_save(process.io.landed))?;
        world.judge.at(world.now).crash(peer);
        Ok(())
    }

    fn handle(world: &mut World<'a, P>, planned: Self::Planned) -> Verdict {
        match planned {
            Planned::Tick(peer) => {
                let clock = world.setup.monotonic.get(&peer).copied();
                let pause = clock.unwrap_or_default().true_span(tick_of::<P>());
                world.plan_for(peer, pause, Planned::Tick(peer));
                world.input(peer, |Process { node, io, .. }| {
                    io.is_ticking = true;
                    node.tick(io);
                    io.is_ticking = false;
                })
            }
            Planned::Committed(peer) => world.committed(peer),
            Planned::Arrive(letter) => world.arrive(letter),
            Planned::Resend(letter) => {
                world.resend(letter);
                Ok(())
            }
        }
    }

    fn act(world: &mut World<'a, P>, peer: PeerId, act: &Act) -> Verdict {
        match act {
            Act::Do(operation) if world.is_up(peer) => _ = world.operate(peer, operation)?,
            Act::Faults(spec) => world.subject.network.faults[peer.0].set_spec(spec.clone()),
            _ if act.loses_disk() => world.judge.at(world.now).lose_disk(peer),
            _ => {}
        }
        Ok(())
    }

    fn finish(world: &mut World<'a, P>) -> Verdict {
        world.finish()
    }

    fn distances(world: &World<'a, P>) -> Vec<usize> {
        world.differing_reads()
    }

    fn stats(world: &World<'a, P>) -> Stats {
        let mut stats = Stats {
            operations: world.judge.calls().len() as u64,
            acknowledged: world.judge.acknowledged().count() as u64,
            ..Stats::default()
        };
        for faults in &world.subject.network.faults {
            stats.faults += faults.counts();
        }
        stats
    }
}

impl<P: Protocol> Process<P> {
    /// Counts the oldest saves as landed, and gives the last of them.
    fn land(&mut self, count: usize) -> Option<P::Disk> {
        self.committing = 0;
        self.io.landed += count;
        self.forget_saved_letters();
        self.io.saves.drain(..count).next_back()
    }

    fn forget_saved_letters(&mut self) {
        let landed = self.io.landed;
        while self
            .unsaved
            .pop_front_if(|waiting| waiting.after <= landed)
            .is_some()
        {}
    }
}

impl<P: Protocol> World<'_, P> {
    pub(super) fn operate(
        &mut self,
        peer: PeerId,
        operation: &Operation,
    ) -> Result<Ticket, Violation> {
        let op: P::Op = operation.read();
        let ticket = self.judge.at(self.now).begin(op.clone(), peer);
        self.input(peer, |Process { node, io, .. }| {
            node.operate(op, ticket, io)
        })?;
        Ok(ticket)
    }

    fn own_clocks(&mut self, peer: PeerId) -> Now {
        Now::new(
            self.judge.at(self.now).clock(peer.0),
            self.clocks(peer).wall,
        )
    }

    pub(super) fn deliver_in_order(&mut self, peer: PeerId) -> Verdict {
        while self.is_up(peer)
            && let Some(letter) = self.subject.network.next_in_order(peer)
        {
            self.deliver(&letter)?;
        }
        Ok(())
    }

    pub(super) fn deliver(&mut self, letter: &Rc<Letter<P::Message>>) -> Verdict {
        self.note_fate(letter.to, letter.sent, true);
        let is_ordered = self.subject.network.is_ordered();
        self.input(letter.to, |process| {
            let Process {
                node, io, unsaved, ..
            } = process;
            node.receive(letter.from.0, letter.message.clone(), io);
            unsaved.extend(is_ordered.then(|| io.after_saves(Rc::clone(letter))));
            process.forget_saved_letters();
        })
    }

    fn input(&mut self, peer: PeerId, give: impl FnOnce(&mut Process<P>)) -> Verdict {
        let now = self.own_clocks(peer);
        if let Some(process) = &mut self.machines[peer.0].process {
            process.io.now = now;
            give(process);
        }
        self.settle(peer)
    }

    /// A peer cannot know what a failed save left on its disk, so it starts again.
    fn committed(&mut self, peer: PeerId) -> Verdict {
        let machine = &mut self.machines[peer.0];
        if std::mem::take(&mut machine.fails_next_commit) {
            self.remark(peer, MomentKind::Commit, "save fails; restarts");
            self.crash(peer)?;
            return self.start(peer);
        }
        if let Some(process) = &mut machine.process
            && let Some(disk) = process.land(process.committing)
        {
            machine.disk = disk;
            self.remark(peer, MomentKind::Commit, "on disk");
        }
        self.settle(peer)
    }

    fn let_out(&mut self, peer: PeerId, outputs: Vec<Output<P::Message>>) -> Verdict {
        self.begin_sending(peer);
        for output in outputs {
            match output {
                Output::Send {
                    to,
                    message,
                    is_repair,
                } => self.post(peer, PeerId(to), message, is_repair)?,
                Output::Acknowledge { ticket, result } => {
                    let text = match &result {
                        Some(result) => shortened(&format!("replies {result}"), 300),
                        None => "acknowledges".into(),
                    };
                    self.remark(peer, MomentKind::Acknowledged, &text);
                    self.judge.at(self.now).acknowledge(ticket, result);
                }
            }
        }
        Ok(())
    }

    /// Lets out what no longer waits for the disk, begins a commit if one is due, and checks the invariants.
    fn settle(&mut self, peer: PeerId) -> Verdict {
        if let Some(Process { io, .. }) = &mut self.machines[peer.0].process {
            let outputs = io.outputs_before_save(io.landed + 1);
            self.let_out(peer, outputs)?;
        }
        if let Some(process) = &mut self.machines[peer.0].process
            && process.committing == 0
            && !process.io.saves.is_empty()
        {
            process.committing = process.io.saves.len();
            self.remark(peer, MomentKind::Commit, "save begins");
            self.plan_for(peer, self.setup.disk, Planned::Committed(peer));
        }
        self.judge.at(self.now);
        let mut invariants = self.subject.rules.always.iter();
        let verdict = invariants.try_for_each(|invariant| {
            let nodes: Vec<_> = self.peers().map(|peer| self.node(peer)).collect();
            checked(|| invariant(&nodes, &self.judge))
        });
        verdict.map_err(|mut failed| {
            failed.detail += &who_reads_what(&self.reads());
            failed
        })
    }

    pub(super) fn node(&self, peer: PeerId) -> Option<&P> {
        Some(&self.process(peer)?.node)
    }
}
