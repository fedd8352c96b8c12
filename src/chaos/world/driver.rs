//! What the two subjects that run dotset's engine have in common: bare engines, and real peers.

use super::{Flight, MemoryDisk, Sender, Subject, World};
use crate::{
    chaos::{
        Stats,
        captions::{NamedRun, Writers},
        outcome::Verdict,
        step::PeerId,
    },
    sync::{Engine, Frame, LinkId, Message, Now},
};

/// A subject with an [`Engine`] in each process, to which the world gives its wire and its disk.
pub(in crate::chaos) trait Driver:
    Subject<Disk = MemoryDisk, Planned: From<Due>>
{
    /// Looks at the engine, with no effect.
    fn peek<T>(process: &Self::Process, look: impl FnOnce(&Engine) -> T) -> T;

    /// Gives the engine some input, at the time that its machine's clocks show.
    fn with_engine<T>(
        process: &mut Self::Process,
        now: Now,
        act: impl FnOnce(&mut Engine, Now) -> T,
    ) -> T;

    /// The two could connect. To let them, call [`World::connect`].
    fn in_reach(world: &mut World<Self>, a: PeerId, b: PeerId) -> Verdict;

    fn close_link(process: &mut Self::Process, link: &LinkId, now: Now);

    /// The engine has made a message, which its faults have yet to act on.
    fn made(_: &mut World<Self>, _from: PeerId, _to: PeerId, _: &Message) -> Verdict {
        Ok(())
    }

    /// A frame has left the engine.
    fn send(world: &mut World<Self>, from: PeerId, to: PeerId, frame: Frame) -> Verdict {
        world.put_on_wire(from, to, frame, Sender::Engine);
        Ok(())
    }

    /// The names of dots, for a trace.
    fn writers(judge: &Self::Judge) -> &Writers;

    /// The dots of the commit that is under way, for a trace.
    fn commit_dots(_: &Self::Judge, _: PeerId) -> Vec<NamedRun> {
        Vec::new()
    }

    fn commit_landed(_: &mut Self::Judge, _: PeerId) {}
}

/// What the wire and the disk put on the agenda.
pub(in crate::chaos) enum Due {
    Arrival(Flight),
    /// Time for [`World::notice`].
    Notice {
        peer: PeerId,
        other: PeerId,
    },
    /// Time for [`World::end_commit`].
    Commit(PeerId),
}

impl<S: Driver> World<S> {
    /// `None` while the peer is down.
    pub fn peek<T>(&self, peer: PeerId, look: impl FnOnce(&Engine) -> T) -> Option<T> {
        Some(S::peek(self.process(peer)?, look))
    }

    /// What a crash does to the disk and the wire.
    pub fn power_off(&mut self, peer: PeerId, process: &S::Process) -> Verdict {
        S::peek(process, |engine| {
            self.stats.faults += engine.faults().counts()
        });
        self.interrupt_commit(peer);
        self.drop_links(peer)
    }

    /// The counts that the running engines keep.
    pub fn engine_stats(&self) -> Stats {
        let mut stats = Stats::default();
        for peer in self.peers() {
            self.peek(peer, |engine| stats.faults += engine.faults().counts());
        }
        stats
    }
}
