//! What the simulator promises a protocol: its networks, its disk, and what it catches unasked.

use std::{collections::BTreeSet, time::Duration};

use dotset::{
    chaos::{Invariant, Io, Mishap, Protocol, Report, Ticket, Topology},
    faults::Delivery,
};

/// A post, named by its author and a random number.
type Post = (usize, usize);

/// Sends each post once, with all that its author had seen, and notes how the network treats it.
#[derive(Clone, Default)]
struct Forum {
    posts: BTreeSet<Post>,
    repeated: bool,
    overtook_its_authors: bool,
    overtook_anothers: bool,
}

impl Protocol for Forum {
    type Op = ();
    type Message = (Post, BTreeSet<Post>);
    type Disk = Self;
    type Read = ();

    fn start(disk: Self, _: &mut Io<Self>) -> Self {
        disk
    }

    /// It sends before it saves, so every post that is on a disk has been sent.
    fn operate(&mut self, (): (), _: Ticket, io: &mut Io<Self>) {
        let post = (io.me(), io.rng().u32(..) as usize);
        io.broadcast((post, self.posts.clone()));
        self.posts.insert(post);
        io.save(self.clone());
    }

    fn receive(&mut self, from: usize, (post, seen): Self::Message, io: &mut Io<Self>) {
        for &(author, _) in seen.difference(&self.posts) {
            self.overtook_its_authors |= author == from;
            self.overtook_anothers |= author != from && author != io.me();
        }
        self.repeated |= !self.posts.insert(post);
        io.save(self.clone());
    }

    fn read(&self) {}
}

/// Whether any peer of any run notes that.
fn happens(delivery: Delivery, noted: fn(&Forum) -> bool) -> bool {
    let trial = Forum::trial(|_| ()).delivery(delivery).peers(3).ops(20);
    let trial = trial.must_acknowledge(|_| false);
    let trial =
        trial.always(move |peers, _| assert!(!peers.iter().flatten().any(|peer| noted(peer))));
    trial.seeds(0..40).run().violation().is_some()
}

#[test]
fn each_network_keeps_its_promises_through_crashes_and_makes_no_others() {
    for (delivery, expected) in [
        (Delivery::Unordered, [true, true, true]),
        (Delivery::Fifo, [false, false, true]),
        (Delivery::Causal, [false, false, false]),
    ] {
        let found = [
            happens(delivery, |peer| peer.repeated),
            happens(delivery, |peer| peer.overtook_its_authors),
            happens(delivery, |peer| peer.overtook_anothers),
        ];
        assert_eq!(found, expected, "{delivery}");
    }
}

const SOUND: u8 = 0;
const SILENT: u8 = 1;
const RESTLESS: u8 = 2;
const ECHOING: u8 = 3;
const STRAYING: u8 = 4;
const TORN: u8 = 5;

/// Gossips the greatest number, and saves it in two places.
struct Greatest<const MISTAKE: u8>(u32);

impl<const MISTAKE: u8> Protocol for Greatest<MISTAKE> {
    type Op = u32;
    type Message = u32;
    type Disk = (u32, u32);
    type Read = u32;

    fn start((first, second): Self::Disk, _: &mut Io<Self>) -> Self {
        assert_eq!(first, second, "the disk is torn");
        Self(first)
    }

    fn operate(&mut self, number: u32, ticket: Ticket, io: &mut Io<Self>) {
        let old = self.0;
        self.0 = number.max(old);
        if MISTAKE == TORN {
            io.save((self.0, old));
        }
        io.save((self.0, self.0));
        io.acknowledge(ticket);
    }

    fn receive(&mut self, _from: usize, number: u32, io: &mut Io<Self>) {
        self.0 = self.0.max(number);
        if MISTAKE == ECHOING {
            (0..100).for_each(|_| io.broadcast(number));
        }
    }

    fn tick(&mut self, io: &mut Io<Self>) {
        match MISTAKE {
            SILENT => return,
            RESTLESS => self.0 += 1,
            STRAYING => io.send(io.peers(), 0),
            _ => {}
        }
        io.broadcast(self.0);
    }

    fn read(&self) -> u32 {
        self.0
    }
}

fn run<const MISTAKE: u8>() -> Report {
    let trial = Greatest::<MISTAKE>::trial(|rng| rng.u32(1..1000));
    trial.ops(10).seeds(0..40).run()
}

#[test]
fn divergence_panics_and_torn_saves_are_caught_with_no_check() {
    assert_eq!(run::<SOUND>().violation(), None);
    for (report, invariant, detail, steps) in [
        (run::<SILENT>(), Invariant::Convergence, " and B reads ", 1),
        (run::<RESTLESS>(), Invariant::Convergence, "long after", 0),
        (
            run::<STRAYING>(),
            Invariant::Conduct,
            "its neighbours are",
            0,
        ),
        (run::<TORN>(), Invariant::Conduct, "the disk is torn", 3),
    ] {
        let violation = report.violation().unwrap();
        assert!(
            violation.invariant == invariant && violation.detail.contains(detail),
            "{report}"
        );
        assert!(report.step_count() <= steps, "{report}");
    }
}

#[test]
fn messages_that_multiply_end_the_run() {
    let trial = Greatest::<ECHOING>::trial(|_| 1).peers(2).ops(0);
    let report = trial.faults("off").mishaps([]).run();
    let violation = report.violation().unwrap();
    assert!(
        violation.detail.contains("messages on their way"),
        "{report}"
    );
}

#[test]
fn a_sound_protocol_passes_in_every_topology_and_through_the_loss_of_disks() {
    for &topology in Topology::ALL {
        let mishaps = [Mishap::Kill, Mishap::Restore, Mishap::Clone, Mishap::Wipe];
        let trial = Greatest::<SOUND>::trial(|rng| rng.u32(..)).topology(topology);
        let report = trial.mishaps(mishaps).peers(6).ops(10).seeds(0..5).run();
        assert_eq!(report.violation(), None, "{report}");
        assert_eq!(report.stats().mishaps.len(), mishaps.len(), "{report}");
    }
}

/// A register in which the latest write by the wall clock wins.
struct LastWriter((Duration, u32));

impl Protocol for LastWriter {
    type Op = u32;
    type Message = (Duration, u32);
    type Disk = ();
    type Read = u32;

    fn start((): (), _: &mut Io<Self>) -> Self {
        Self(Default::default())
    }

    fn operate(&mut self, value: u32, ticket: Ticket, io: &mut Io<Self>) {
        self.0 = self.0.max((io.wall_clock(), value));
        io.acknowledge(ticket);
    }

    fn receive(&mut self, _from: usize, write: Self::Message, _: &mut Io<Self>) {
        self.0 = self.0.max(write);
    }

    fn tick(&mut self, io: &mut Io<Self>) {
        io.broadcast(self.0);
    }

    fn read(&self) -> u32 {
        self.0.1
    }
}

#[test]
fn a_wrong_clock_reaches_the_protocol() {
    let trial = || {
        let trial = LastWriter::trial(|rng| rng.u32(..)).ops(10).seeds(0..20);
        trial.check(|&read, history| {
            let latest = history.calls().iter().map(|call| (call.at, call.op)).max();
            assert_eq!(read, latest.unwrap_or_default().1);
        })
    };
    trial().mishaps([Mishap::Partition]).assert();
    let report = trial().mishaps([Mishap::Clock]).run();
    assert!(
        report.violation().is_some() && report.schedule().contains(" clock "),
        "{report}"
    );
}
