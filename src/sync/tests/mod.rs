//! Nodes on a bench: every message is encoded, and moves only when a test says so.

mod golden;
mod removals;
mod repair;
mod slow_links;
mod time;
mod waiting;

use std::time::Duration;

use super::{DeviceName, Event, FRAME_HEADER, Features, Message, Node, Nonce, Now, Settings};
use crate::crdt::{Replica, SetId, Timestamp, Write, Writer};

const STEP: Duration = Duration::from_millis(50);
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

struct Sent {
    from: usize,
    to: usize,
    message: Message,
    bytes: usize,
}

struct Bench {
    nodes: Vec<Node>,
    /// How far each node's wall clock is ahead of 1970 at the start.
    clocks: Vec<Duration>,
    /// Whose commits hang.
    stalled_disks: Vec<usize>,
    /// What links that open from now on speak.
    features: Features,
    elapsed: Duration,
    /// All that was delivered.
    log: Vec<Sent>,
}

fn name(index: usize) -> DeviceName {
    index.to_string().parse().unwrap()
}

fn set() -> SetId {
    "set".parse().unwrap()
}

fn adds(numbers: std::ops::Range<usize>) -> Vec<Write> {
    numbers
        .map(|number| Write::add(&set(), format!("{number:024}")))
        .collect()
}

fn removes(numbers: impl Iterator<Item = usize>) -> Vec<Write> {
    numbers
        .map(|number| Write::remove(&set(), format!("{number:024}")))
        .collect()
}

impl Bench {
    fn new(count: usize) -> Self {
        let start = Now {
            monotonic: Duration::ZERO,
            wall: Timestamp::default(),
        };
        let settings = Settings {
            frame_bytes: 2000,
            push_queue_bytes: 20_000,
            ..Settings::default()
        };
        let node = |seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            Node::new(
                Replica::new(Writer::new(0)),
                settings.clone(),
                Box::new(move || rng.u64(..)),
                start,
            )
        };
        let nodes = (0..count as u64).map(node).collect();
        Self {
            nodes,
            clocks: vec![Duration::ZERO; count],
            stalled_disks: Vec::new(),
            features: Features::OURS,
            elapsed: Duration::ZERO,
            log: Vec::new(),
        }
    }

    /// Two nodes that have met, and agree.
    fn pair() -> Self {
        let mut bench = Self::new(2);
        bench.connect(A, B);
        bench.run(Duration::from_secs(1), |_| true);
        bench
    }

    fn now(&self, at: usize) -> Now {
        Now {
            monotonic: self.elapsed,
            wall: Timestamp::default().saturating_add(self.clocks[at] + self.elapsed),
        }
    }

    fn connect(&mut self, a: usize, b: usize) {
        for (at, other) in [(a, b), (b, a)] {
            let now = self.now(at);
            self.nodes[at].handle_connected(name(other), self.features, now);
        }
    }

    fn disconnect(&mut self, a: usize, b: usize) {
        for (at, other) in [(a, b), (b, a)] {
            let now = self.now(at);
            self.nodes[at].handle_disconnected(&name(other), now);
        }
    }

    fn write(&mut self, at: usize, writes: &[Write]) {
        let now = self.now(at);
        self.nodes[at].write(writes, now).unwrap();
    }

    fn begin_wait(&mut self, at: usize) -> Nonce {
        let now = self.now(at);
        self.nodes[at].begin_wait(None, now)
    }

    fn wait_is_over(&mut self, at: usize, nonce: Nonce) -> bool {
        std::iter::from_fn(|| self.nodes[at].poll_event())
            .any(|event| matches!(event, Event::WaitOver(over, _) if over == nonce))
    }

    /// Moves time on by one step: each node sends what it has, and what `passes` arrives.
    fn step(&mut self, mut passes: impl FnMut(&Sent) -> bool) {
        self.elapsed += STEP;
        let mut in_flight = Vec::new();
        for from in 0..self.nodes.len() {
            let (now, count) = (self.now(from), self.nodes.len());
            let node = &mut self.nodes[from];
            node.handle_timeout(now);
            if !self.stalled_disks.contains(&from) && node.poll_commit().is_some() {
                node.handle_saved(now);
            }
            for to in 0..count {
                while let Some(message) = node.poll_transmit(&name(to), now) {
                    let frame = message.encode().unwrap();
                    assert_eq!(Message::decode(&frame).as_ref(), Ok(&message));
                    in_flight.push(Sent {
                        from,
                        to,
                        message,
                        bytes: FRAME_HEADER + frame.len(),
                    });
                }
            }
        }
        for sent in in_flight.into_iter().filter(|sent| passes(sent)) {
            let now = self.now(sent.to);
            self.nodes[sent.to]
                .handle_message(&name(sent.from), sent.message.clone(), now)
                .unwrap();
            self.log.push(sent);
        }
    }

    fn run(&mut self, duration: Duration, mut passes: impl FnMut(&Sent) -> bool) {
        let end = self.elapsed + duration;
        while self.elapsed < end {
            self.step(&mut passes);
        }
    }

    /// Runs until all hold the same state, which has `members` members.
    #[track_caller]
    fn converge(&mut self, members: usize, mut passes: impl FnMut(&Sent) -> bool) {
        let deadline = self.elapsed + Duration::from_secs(60);
        while self
            .nodes
            .iter()
            .any(|node| node.replica().fingerprint() != self.nodes[A].replica().fingerprint())
        {
            assert!(self.elapsed < deadline, "the nodes do not converge");
            self.step(&mut passes);
        }
        assert_eq!(self.members(A), members);
    }

    fn members(&self, at: usize) -> usize {
        self.nodes[at].replica().member_count(&set())
    }
}
