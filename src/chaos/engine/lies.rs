//! Forged messages. A lying guest's engine runs on honestly, and these go out beside what it says.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::World;
use crate::{
    chaos::{draw::pick, judge::LIE, outcome::Verdict, step::PeerId, world::Sender},
    crdt::{
        Author, Delta, Dot, DotSet, Entry, ExactState, Heads, Order, Policy, Replica, Right, Role,
        Run, SetId, Span, Stamp, Timestamp, Write, Writer,
    },
    sync::{
        Ask, AskId, Basis, Digest, Frame, Item, Maker, Message, Offer, Push, Reading, Standing,
    },
};

/// A liar uses few dots of its own, so that its lies often meet.
const OWN_COUNTERS: u64 = 5;

impl World {
    pub(super) fn lie(&mut self, guest: PeerId, seed: u64) -> Verdict {
        let Some(process) = &self.machines[guest.0].process else {
            return Ok(());
        };
        let members: Vec<_> = self.machines[guest.0].links.keys().copied().collect();
        if members.is_empty() {
            return Ok(());
        }
        let mut liar = Liar {
            author: self.author(guest),
            generation: self.subject.devices[guest.0].earlier_keys.len() as u64,
            own: process.engine.replica(),
            // It may have heard of dots that its member has not.
            known: (self.peers().filter_map(|peer| self.replica(peer)))
                .take(self.setup.members())
                .flat_map(Replica::seen)
                .filter_map(Run::without_names)
                .filter(|run| !self.judge.owns_writer(guest, run.first()))
                .collect(),
            rng: Rng::with_seed(seed),
        };
        let to = pick(&mut liar.rng, &members);
        let (delta, name) = (liar.delta(), self.names[members[0].0].clone());
        let mut answer = None;
        let message = match liar.rng.u32(..10) {
            0 => Message::Ask(liar.ask()),
            1 => Message::Neighbours(self.names[..self.setup.members().min(16)].to_vec()),
            2 if seed.is_multiple_of(2) => Message::Refused(seed),
            2 => Message::Want(
                liar.own
                    .seen()
                    .filter_map(Run::names)
                    .map(Into::into)
                    .collect(),
            ),
            // A digest that tells of a later batch brings an Ask, whose Answer then carries the lie.
            3..6 => {
                answer = Some(delta.clone());
                Message::Digest(liar.digest(self.true_time()))
            }
            6 => Message::Push(Push {
                maker: pick(
                    &mut liar.rng,
                    &[Maker::Sender, Maker::Device(name), Maker::Expiry],
                ),
                order: Order::default(),
                delta: delta.clone().without_names().into(),
            }),
            _ => self.forged_offer(delta.clone()),
        };
        self.judge.lied(guest, &delta);
        if let Some(process) = &mut self.machines[guest.0].process {
            process
                .forged_answers
                .extend(answer.map(|delta| (to, delta)));
        }
        self.send_lie(guest, to, &message)
    }

    /// Each entry is one that the grant allows, so only the members together can tell.
    pub(super) fn lie_twice(&mut self, guest: PeerId, seed: u64) -> Verdict {
        let grant = self.subject.devices[guest.0]
            .grant
            .clone()
            .unwrap_or_default();
        let name = ["s", "t", "k"]
            .into_iter()
            .find(|name| grant.right(name) >= Some(Right::Add));
        let set = name.unwrap_or("s").parse().expect("a letter names a set");
        let members: Vec<_> = self.machines[guest.0].links.keys().copied().collect();
        for to in members {
            let mut replica = Replica::new(Writer::new(0));
            replica.set_author(&self.author(guest), !seed);
            let delta = replica.add(&set, [LIE, &to.0.to_le_bytes()].concat());
            let delta = delta.expect("an empty replica takes it");
            self.judge.lied(guest, &delta);
            self.send_lie(guest, to, &self.forged_offer(delta))?;
        }
        Ok(())
    }

    fn send_lie(&mut self, guest: PeerId, to: PeerId, message: &Message) -> Verdict {
        let frame = Frame {
            bytes: message.encode(),
            number: 0,
        };
        self.send(guest, to, frame, Sender::Liar)
    }

    /// It claims to follow nothing, and to be later than any before it.
    fn forged_offer(&self, delta: Delta) -> Message {
        Message::Offer(Offer {
            follows: 0,
            last: (1 << 32) + self.now.as_micros() as u64,
            after: Heads::default(),
            delta: delta.without_names().into(),
        })
    }

    /// Puts the lie that waits for an Answer to `to` into `frame`, if that is one.
    pub(super) fn forge_answer(&mut self, guest: PeerId, to: PeerId, frame: &mut Frame) -> Sender {
        if let Some(process) = &mut self.machines[guest.0].process
            && process.forged_answers.contains_key(&to)
            && let Ok(Message::Answer(mut answer)) = Message::decode(&frame.bytes)
        {
            answer.delta = process.forged_answers.remove(&to).unwrap_or_default();
            if let Basis::New(opening) = &mut answer.basis {
                opening.removals = answer.delta.removed().clone();
            }
            frame.bytes = Message::Answer(answer).encode();
            return Sender::Liar;
        }
        Sender::Engine
    }
}

struct Liar<'a> {
    author: Author,
    generation: u64,
    own: &'a Replica,
    /// Seen dots of the writers that are not its key's.
    known: Vec<Run>,
    rng: Rng,
}

impl Liar<'_> {
    fn delta(&mut self) -> Delta {
        let mut live = BTreeMap::new();
        let nonce = 2 * self.generation + self.rng.u64(..2);
        let writer = self.author.writer(nonce);
        live.insert(Dot::new(writer, 0), self.author.birth(nonce));
        let mut removed = Vec::new();
        for _ in 0..self.rng.u32(1..5) {
            let own = Dot::new(writer, self.rng.u64(1..=OWN_COUNTERS));
            let other = self.others_dot();
            match self.rng.u32(..12) {
                0..4 => drop(live.insert(own, self.entry())),
                4 => removed.push(own.into()),
                5 | 6 => live.extend(other.map(|dot| (dot, self.entry()))),
                7 => {
                    let (dot, birth) = self.false_birth();
                    live.extend([(dot, birth), (dot.next(), self.entry())]);
                }
                8 => removed.extend(other.map(Run::from)),
                9 => removed.extend(other.map(|dot| Run {
                    end: u64::MAX,
                    ..dot.into()
                })),
                // All that it was shown, and all that was hidden from it.
                10 => removed.extend(self.own.removed()),
                _ => removed.extend(self.own.seen()),
            }
        }
        let entries: DotSet = live.keys().copied().collect();
        let removed: DotSet = removed.into_iter().collect();
        let removed = removed.runs().iter().flat_map(|&run| entries.missing(run));
        let removed = removed.collect();
        Delta::new(live, removed)
    }

    /// A dot of a writer that its key does not have: one that exists, or one that soon may.
    fn others_dot(&mut self) -> Option<Dot> {
        let run = (!self.known.is_empty()).then(|| pick(&mut self.rng, &self.known))?;
        let counter = self.rng.u64(run.start..run.end + 3);
        Some(Dot::new(run.writer, counter))
    }

    /// It claims another name or role, or a writer that its nonce does not give.
    fn false_birth(&mut self) -> (Dot, Entry) {
        let (nonce, key_id) = (self.rng.u64(1000..), self.author.key_id);
        let (author, writer) = match self.rng.u32(..3) {
            0 => (Author::new("A", Role::Guest, key_id), nonce),
            1 => (Author::new(&self.author.name, Role::Admin, key_id), nonce),
            _ => (self.author.clone(), nonce - 1),
        };
        (Dot::new(author.writer(writer), 0), author.birth(nonce))
    }

    /// Any kind of entry, under any name and any policy code.
    fn entry(&mut self) -> Entry {
        let (name, member) = (
            pick(&mut self.rng, &["s", "t", "k"]),
            [LIE, &[self.rng.u8(..3)]].concat(),
        );
        let set = |policy| SetId::new(name, policy).expect("a letter names a set");
        let map = name.parse().expect("a letter names a map");
        let stamp = Stamp::new(Timestamp::from_millis(0), None).expect("it has no note");
        let add = Write::add(&set(pick(&mut self.rng, Policy::ALL)), &member);
        let write = match self.rng.u32(..8) {
            0 => Write::remove(&set(Policy::RemoveWins), &member),
            1 => Write::put(&map, &member, "forged"),
            2 => add.stamped(&stamp),
            _ => add,
        };
        let written = Replica::new(Writer::new(0)).write(&write);
        let (delta, _) = written.expect("an empty replica takes it");
        let mut entry = delta.live().last().expect("it makes an entry").1.clone();
        if self.rng.u32(..8) == 0 && !entry.set.is_bookkeeping() {
            let code = pick(&mut self.rng, &[0, 3, 99]);
            entry.set = SetId::with_code(name, code).expect("a letter names a set");
        }
        entry
    }

    /// It asks for everything.
    fn ask(&mut self) -> Ask {
        let nothing = ExactState {
            seen: DotSet::default(),
            removed: DotSet::default(),
        };
        Ask {
            id: AskId::default(),
            of: Reading::Present {
                heads: Heads::default(),
                staged_after: Heads::default(),
            },
            items: vec![Item {
                span: Span::ALL,
                fingerprint: None,
                exact: Some(nothing),
            }],
        }
    }

    /// Its clock agrees with a member's that is a year or two fast.
    fn digest(&mut self, truth: Timestamp) -> Digest {
        let ahead = Duration::from_secs(self.rng.u64(..3) * 365 * 86_400);
        Digest {
            fingerprint: Replica::new(Writer::new(0)).fingerprint(),
            rank: u64::MAX,
            is_newcomer: false,
            standing: Some(Standing {
                offered: u64::MAX,
                ..Standing::default()
            }),
            clock: Some(truth.saturating_add(ahead)),
        }
    }
}
