//! Chaos-test a leader lease for safety and for progress: `cargo run --example lease`.
//!
//! A peer leads while a majority has promised it their votes. It passes 1,000 seeds, and its
//! mistakes are caught.

use std::{collections::BTreeSet, time::Duration};

use dotset::chaos::{Io, Protocol, Rules, Ticket, Trial};

pub(crate) const SOUND: u8 = 0;
/// Candidates never back off, so a split vote lasts for ever.
pub(crate) const LIVELOCKS: u8 = 1;
/// A voter compares its own clock with a reading of the candidate's.
pub(crate) const TRUSTS_TWO_CLOCKS: u8 = 2;

const TERM: Duration = Duration::from_millis(600);
/// More than two clocks that each drift by 1% can part in a term.
const MARGIN: Duration = Duration::from_millis(15);

#[derive(Clone, Debug)]
pub(crate) enum Message {
    Ask { round: Round, is_leading: bool },
    Vote { round: Round },
}

/// One request for votes. The random id tells it from those of earlier lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Round {
    id: u32,
    asked_at: Duration,
}

/// All its times are of its own clock.
#[derive(Default)]
pub(crate) struct Lease<const MISTAKE: u8> {
    promised_to: Option<usize>,
    promised_until: Duration,
    round: Option<Round>,
    votes: BTreeSet<usize>,
    leads_until: Duration,
    stands_at: Duration,
    leader: Option<usize>,
    leader_heard_at: Duration,
    /// Clients that ask who leads.
    waiting: Vec<Ticket>,
}

impl<const MISTAKE: u8> Protocol for Lease<MISTAKE> {
    type Op = ();
    type Message = Message;
    type Disk = ();
    type Read = Option<usize>;

    const TICK: Duration = Duration::from_millis(100);

    /// It has forgotten any promise that it made, so it waits until that has run out.
    fn start((): (), io: &mut Io<Self>) -> Self {
        Self {
            promised_until: io.now() + TERM,
            stands_at: io.now() + TERM,
            ..Self::default()
        }
    }

    fn operate(&mut self, (): (), ticket: Ticket, _: &mut Io<Self>) {
        self.waiting.push(ticket);
    }

    fn receive(&mut self, from: usize, message: Message, io: &mut Io<Self>) {
        match message {
            Message::Ask { round, is_leading } => {
                if is_leading {
                    (self.leader, self.leader_heard_at) = (Some(from), io.now());
                    self.waiting.drain(..).for_each(|it| io.reply(it, from));
                }
                if self.promised_to == Some(from) || self.promised_until <= io.now() {
                    self.promised_to = Some(from);
                    self.promised_until = match MISTAKE {
                        TRUSTS_TWO_CLOCKS => round.asked_at + TERM,
                        _ => io.now() + TERM,
                    };
                    io.send(from, Message::Vote { round });
                }
            }
            Message::Vote { round } if self.round == Some(round) => {
                self.votes.insert(from);
                if 2 * self.votes.len() > io.peers() {
                    self.leads_until = round.asked_at + TERM - MARGIN;
                }
            }
            Message::Vote { .. } => {}
        }
    }

    fn tick(&mut self, io: &mut Io<Self>) {
        let now = io.now();
        self.leader.take_if(|_| self.leader_heard_at + TERM <= now);
        let is_leading = now < self.leads_until;
        if !is_leading && (self.leader.is_some() || now < self.stands_at) {
            return;
        }
        if MISTAKE != LIVELOCKS {
            self.stands_at = now + TERM + TERM * io.rng().u32(..300) / 100;
        }
        let round = Round {
            id: io.rng().u32(..),
            asked_at: now,
        };
        (self.round, self.votes) = (Some(round), BTreeSet::new());
        for peer in 0..io.peers() {
            io.send(peer, Message::Ask { round, is_leading });
        }
    }

    fn read(&self) -> Option<usize> {
        self.leader
    }
}

pub(crate) fn trial<const MISTAKE: u8>() -> Trial<Rules<Lease<MISTAKE>>> {
    Lease::trial(|_| ())
        .always(|peers, history| {
            let leads = |&n: &usize| peers[n].is_some_and(|it| history.clock(n) < it.leads_until);
            let leaders: Vec<_> = (0..peers.len()).filter(leads).collect();
            assert!(leaders.len() <= 1, "the peers {leaders:?} lead at once");
        })
        .eventually(|leader, _| assert!(leader.is_some(), "nobody leads"))
}

fn main() {
    for caught in [
        trial::<LIVELOCKS>().run(),
        trial::<TRUSTS_TWO_CLOCKS>().run(),
    ] {
        assert!(caught.violation().is_some());
        println!("{caught}\n");
    }
    let sound = trial::<SOUND>().seeds(0..1000).run();
    println!("{sound}");
    assert_eq!(sound.violation(), None);
}
