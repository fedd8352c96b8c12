//! What a protocol's peer can ask of its machine.

use std::{collections::VecDeque, fmt, time::Duration};

use serde::Serialize;
use serde_json::Value;

use super::{Protocol, Ticket};
use crate::{chaos::Rng, sync::Now};

/// A peer's network, disk, clocks and clients.
///
/// Calls take effect in order, as if [`save`](Self::save) blocked: whatever is sent or
/// acknowledged after a save waits until the disk has it, and a crash before then discards it.
pub struct Io<P: Protocol> {
    pub(super) me: usize,
    pub(super) peers: usize,
    pub(super) neighbours: Vec<usize>,
    pub(super) now: Now,
    pub(super) rng: Rng,
    /// Those that the disk does not have yet, the oldest first.
    pub(super) saves: VecDeque<P::Disk>,
    /// How many saves of this process the disk has.
    pub(super) landed: usize,
    pub(super) is_ticking: bool,
    pub(super) outputs: VecDeque<AfterSave<Output<P::Message>>>,
}

/// Something that waits for the disk.
pub(super) struct AfterSave<T> {
    /// How many saves must have landed.
    pub after: usize,
    pub item: T,
}

pub(super) enum Output<M> {
    Send {
        to: usize,
        message: M,
        is_repair: bool,
    },
    Acknowledge {
        ticket: Ticket,
        result: Option<Value>,
    },
}

impl<P: Protocol> Io<P> {
    /// This peer's number, from zero. Schedules and reports call the peers A, B, C and so on.
    pub fn me(&self) -> usize {
        self.me
    }

    /// How many peers the group has.
    pub fn peers(&self) -> usize {
        self.peers
    }

    /// The peers that the topology connects to this one: by default, all the others.
    pub fn neighbours(&self) -> &[usize] {
        &self.neighbours
    }

    /// This peer's monotonic clock, which suits timeouts. It never jumps while the peer runs.
    ///
    /// It [drifts](crate::chaos::Trial::drift), and its readings mean nothing at another peer or after a crash.
    pub fn now(&self) -> Duration {
        self.now.monotonic
    }

    /// The time since 1970 on this peer's wall clock, which a mishap can set wrong.
    pub fn wall_clock(&self) -> Duration {
        Duration::from_millis(self.now.wall.as_millis())
    }

    /// Random numbers that repeat with the seed.
    pub fn rng(&mut self) -> &mut Rng {
        &mut self.rng
    }

    /// Sends a message to a neighbour, or to this peer itself.
    ///
    /// # Panics
    ///
    /// If `to` is neither. The run then fails, as it does on any panic.
    #[track_caller]
    pub fn send(&mut self, to: usize, message: P::Message) {
        assert!(
            to == self.me || self.neighbours.contains(&to),
            "peer {} sent to {to}, but its neighbours are {:?}",
            self.me,
            self.neighbours
        );
        let is_repair = self.is_ticking;
        self.put_out(Output::Send {
            to,
            message,
            is_repair,
        });
    }

    /// Sends a message to every neighbour.
    pub fn broadcast(&mut self, message: P::Message) {
        for index in 0..self.neighbours.len() {
            self.send(self.neighbours[index], message.clone());
        }
    }

    /// Replaces what the disk holds. This takes time, and lands whole or not at all.
    pub fn save(&mut self, disk: P::Disk) {
        self.saves.push_back(disk);
    }

    /// Tells the operation's client that it succeeded.
    pub fn acknowledge(&mut self, ticket: Ticket) {
        let result = None;
        self.put_out(Output::Acknowledge { ticket, result });
    }

    /// Acknowledges the operation with a result, which checks get from [`Call::result`](super::Call::result).
    ///
    /// # Panics
    ///
    /// If JSON cannot hold `result`.
    #[track_caller]
    pub fn reply(&mut self, ticket: Ticket, result: impl Serialize) {
        let result = Some(serde_json::to_value(result).expect("JSON must hold a result"));
        self.put_out(Output::Acknowledge { ticket, result });
    }

    /// `item`, to wait for every save so far.
    pub(super) fn after_saves<T>(&self, item: T) -> AfterSave<T> {
        let after = self.landed + self.saves.len();
        AfterSave { after, item }
    }

    /// Takes what was put out before the save with this number, counted from one.
    pub(super) fn outputs_before_save(&mut self, number: usize) -> Vec<Output<P::Message>> {
        let count = self
            .outputs
            .partition_point(|waiting| waiting.after < number);
        self.outputs
            .drain(..count)
            .map(|waiting| waiting.item)
            .collect()
    }

    fn put_out(&mut self, output: Output<P::Message>) {
        self.outputs.push_back(self.after_saves(output));
    }
}

impl<P: Protocol> fmt::Debug for Io<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Io")
            .field("me", &self.me)
            .field("now", &self.now())
            .finish_non_exhaustive()
    }
}
