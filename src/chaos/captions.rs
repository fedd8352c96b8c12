//! How dots and sync messages appear in a trace.

use std::collections::BTreeMap;

use super::{
    MomentKind,
    step::PeerId,
    world::{Subject, World},
};
use crate::{
    crdt::{Delta, Dot, Writer},
    sync::{Made, Message},
};

const MOST_DOTS: usize = 8;

/// Names each dot after the peer that made it.
#[derive(Default)]
pub(super) struct Writers {
    /// Whose each writer is, and which of that peer's, from 1.
    owners: BTreeMap<Writer, (PeerId, usize)>,
    counts: BTreeMap<PeerId, usize>,
}

impl Writers {
    pub fn meet(&mut self, peer: PeerId, writer: Writer) {
        self.owners.entry(writer).or_insert_with(|| {
            let count = self.counts.entry(peer).or_default();
            *count += 1;
            (peer, *count)
        });
    }

    /// Such as `A:3`, or `A2:3` for A's second writer.
    pub fn name(&self, dot: Dot) -> String {
        match self.owners.get(&dot.writer) {
            Some((peer, 1)) => format!("{peer}:{}", dot.counter),
            Some((peer, nth)) => format!("{peer}{nth}:{}", dot.counter),
            None => dot.to_string(),
        }
    }

    /// The first few, as `+A:3` if the dot is live and `-A:2` if not.
    pub fn signed(&self, mut dots: impl Iterator<Item = (Dot, bool)>) -> Vec<String> {
        let name =
            |(dot, is_live)| format!("{}{}", if is_live { '+' } else { '-' }, self.name(dot));
        let mut names: Vec<_> = dots.by_ref().take(MOST_DOTS).map(name).collect();
        names.extend(dots.next().map(|_| "…".into()));
        names
    }

    fn of_delta(&self, delta: &Delta) -> Vec<String> {
        let live = delta.live().map(|(dot, _)| (dot, true));
        let removed = delta.removed().runs().iter().flat_map(|run| run.dots());
        self.signed(live.chain(removed.map(|dot| (dot, false))))
    }
}

pub(super) fn delta_of(message: &Message) -> Option<&Delta> {
    match message {
        Message::Push(_, delta) => Some(delta),
        Message::Answer(answer) => Some(&answer.delta),
        _ => None,
    }
}

impl<S: Subject> World<S> {
    /// Notes a message that has dots in it, and returns its place in the trace.
    pub fn note_made(
        &mut self,
        (from, to): (PeerId, PeerId),
        made: &Made,
        writers: fn(&S::Judge) -> &Writers,
    ) -> Option<usize> {
        let delta = delta_of(&made.message).filter(|delta| !delta.is_empty())?;
        let kind = if made.message.is_push() {
            "push"
        } else {
            "repair"
        };
        let dots = |judge: &S::Judge| writers(judge).of_delta(delta);
        let sent = self.note_dots(from, MomentKind::Sent, kind, dots)?;
        if made.lost {
            self.note(Some(to), MomentKind::Lost { sent }, "");
        }
        Some(sent)
    }

    /// Notes what became of a copy of the message that has the place `sent`.
    pub fn note_arrival(&mut self, to: PeerId, sent: Option<usize>, is_heard: bool) {
        self.stats.faults.blocked += u64::from(!is_heard);
        match sent {
            Some(sent) if is_heard => self.note(Some(to), MomentKind::Arrived { sent }, ""),
            Some(sent) => self.note(Some(to), MomentKind::Lost { sent }, ""),
            None => None,
        };
    }
}
