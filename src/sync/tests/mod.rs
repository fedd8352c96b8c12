//! Nodes on a bench: every message is encoded, and moves only when a test says so.

mod commits;
mod golden;
mod guests;
mod origins;
mod repair;
mod slow_links;
mod time;
mod tree;
mod waiting;
mod whole;

use std::{collections::BTreeMap, time::Duration};

use super::{Engine, Event, FRAME_HEADER, Guest, LinkId, Made, Message, Now, Settings, WaitId};
use crate::{
    crdt::{DecodeError, Replica, SetId, Timestamp, Write, Writer},
    device::{DeviceName, Grant},
};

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
    engines: Vec<Engine>,
    /// How far each engine's wall clock is ahead of 1970 at the start.
    clocks: Vec<Duration>,
    /// Whose commits hang.
    stalled_disks: Vec<usize>,
    /// By the engine that has it, and the one at its other end.
    links: BTreeMap<(usize, usize), LinkId>,
    grants: Vec<Option<Grant>>,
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
        Self::with_grants(vec![None; count])
    }

    /// One engine for each, which is a guest if it has a grant.
    fn with_grants(grants: Vec<Option<Grant>>) -> Self {
        let count = grants.len();
        let start = Now {
            monotonic: Duration::ZERO,
            wall: Timestamp::default(),
        };
        let settings = Settings {
            frame_bytes: 2000,
            push_queue_bytes: 20_000,
            ..Settings::default()
        };
        let engine = |seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            Engine::with_replica(
                Replica::new(Writer::new(0)),
                Settings {
                    grant: grants[seed as usize].clone(),
                    ..settings.clone()
                },
                Box::new(move || rng.u64(..)),
                start,
            )
        };
        let engines = (0..count as u64).map(engine).collect();
        Self {
            engines,
            clocks: vec![Duration::ZERO; count],
            stalled_disks: Vec::new(),
            links: BTreeMap::new(),
            grants,
            elapsed: Duration::ZERO,
            log: Vec::new(),
        }
    }

    /// Two engines that have met, and agree.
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
            let link = match self.grants[other].clone() {
                Some(grant) => self.engines[at]
                    .open_guest_link(Guest::new(name(other), [other as u8; 32], grant), now),
                None => self.engines[at].open_link(name(other), now),
            };
            self.links.insert((at, other), link);
        }
    }

    fn disconnect(&mut self, a: usize, b: usize) {
        for (at, other) in [(a, b), (b, a)] {
            let now = self.now(at);
            self.engines[at].close_link(&self.links[&(at, other)], now);
        }
    }

    fn deliver(&mut self, from: usize, to: usize, message: &Message) -> Result<(), DecodeError> {
        let now = self.now(to);
        self.engines[to].handle_frame(&self.links[&(to, from)], &message.encode(), now)
    }

    fn next_message(&mut self, from: usize, to: usize) -> Option<Sent> {
        let (now, mut made) = (self.now(from), None);
        let link = self.links.get(&(from, to))?;
        let first = self.engines[from].poll_frame_with(link, now, |it| made = Some(it))?;
        let Made { message, bytes, .. } = made.unwrap();
        // A long message moves whole here, and in parts in the simulator.
        let mut left = bytes - FRAME_HEADER - first.bytes.len();
        assert!(left > 0 || Message::decode(&first.bytes).as_ref() == Ok(&message));
        while left > 0 {
            left -= FRAME_HEADER + self.engines[from].poll_frame(link, now).unwrap().len();
        }
        Some(Sent {
            from,
            to,
            message,
            bytes,
        })
    }

    fn write(&mut self, at: usize, writes: &[Write]) {
        let now = self.now(at);
        self.engines[at].write(writes, now).unwrap();
    }

    fn begin_wait(&mut self, at: usize) -> WaitId {
        let now = self.now(at);
        self.engines[at].begin_wait(None, now)
    }

    fn wait_is_over(&mut self, at: usize, nonce: WaitId) -> bool {
        std::iter::from_fn(|| self.engines[at].poll_event())
            .any(|event| matches!(event, Event::WaitOver(over, _) if over == nonce))
    }

    /// Moves time on by one step: each engine sends what it has, and what `passes` arrives.
    fn step(&mut self, mut passes: impl FnMut(&Sent) -> bool) {
        self.elapsed += STEP;
        let mut in_flight = Vec::new();
        for from in 0..self.engines.len() {
            let (now, count) = (self.now(from), self.engines.len());
            let engine = &mut self.engines[from];
            engine.handle_timeout(now);
            if !self.stalled_disks.contains(&from) && engine.poll_commit().is_some() {
                engine.handle_saved(now);
            }
            for to in 0..count {
                in_flight.extend(std::iter::from_fn(|| self.next_message(from, to)));
            }
        }
        for sent in in_flight.into_iter().filter(|sent| passes(sent)) {
            self.deliver(sent.from, sent.to, &sent.message).unwrap();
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
            .engines
            .iter()
            .any(|engine| engine.replica().fingerprint() != self.engines[A].replica().fingerprint())
        {
            assert!(self.elapsed < deadline, "the engines do not converge");
            self.step(&mut passes);
        }
        assert_eq!(self.members(A), members);
    }

    /// How many entries Answers have brought to `at`.
    fn downloaded(&self, at: usize) -> usize {
        let answers = self
            .log
            .iter()
            .filter(|sent| sent.to == at && matches!(sent.message, Message::Answer(_)));
        answers
            .filter_map(|sent| sent.message.delta())
            .map(|delta| delta.live().len())
            .sum()
    }

    fn members(&self, at: usize) -> usize {
        self.engines[at].replica().member_count(&set())
    }
}
