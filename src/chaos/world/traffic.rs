//! What a trace keeps of the messages between engines, and of what their receivers did with them.

use super::{Driver, Flight, Sender, World};
use crate::{
    chaos::{
        Moment, MomentKind,
        captions::{NamedRun, Writers},
        outcome::Verdict,
        step::PeerId,
    },
    crdt::{DotSet, Replica},
    sync::{Answer, Basis, Made, Message},
};

/// What an engine had set aside, before it was handed a message.
pub(super) struct Backlog {
    parked: usize,
    /// How much the pass had staged, if the message is a member's Answer and a pass was under way.
    staged: Option<usize>,
    /// An Answer with no dots may stage the names of batches, which are not drawn.
    has_dots: bool,
    /// Taken only if the message could apply any of that.
    held: Option<Held>,
}

struct Held {
    seen: DotSet,
    removed: DotSet,
}

impl Held {
    fn by(replica: &Replica) -> Self {
        Self {
            seen: replica.seen().collect(),
            removed: replica.removed().collect(),
        }
    }

    fn gained_since(&self, before: &Self, writers: &Writers) -> Vec<NamedRun> {
        let minus = |all: &DotSet, some: &DotSet| -> DotSet {
            let runs = all.runs().iter();
            runs.flat_map(|&run| some.missing(run)).collect()
        };
        let live = minus(&minus(&self.seen, &before.seen), &self.removed);
        writers.runs(&live, &minus(&self.removed, &before.removed))
    }
}

fn noun(message: &Message) -> &'static str {
    match message {
        Message::Push(_) => "push",
        Message::Offer(_) => "offer",
        Message::Answer(_) => "repair",
        Message::Ask(_) => "request for repair",
        Message::Want(_) => "request for a push",
        Message::Digest(_) => "digest",
        _ => "message",
    }
}

fn dots(message: &Message, writers: &Writers) -> Vec<NamedRun> {
    let Some(delta) = message.delta() else {
        return Vec::new();
    };
    // A guest tells of its removals as a pass opens.
    let recorded = match message {
        Message::Answer(Answer {
            basis: Basis::New(opening),
            ..
        }) => opening.removals.runs(),
        _ => &[],
    };
    let removed = delta.removed().runs().iter().chain(recorded).copied();
    let live = delta.live().map(|(dot, _)| dot);
    writers.runs(&live.collect(), &removed.collect())
}

impl<S: Driver> World<S> {
    /// Notes a message that has dots, and its loss if the sender's faults dropped it.
    pub(super) fn note_sending(&mut self, from: PeerId, to: PeerId, made: &Made) {
        if !self.is_tracing() {
            return;
        }
        let dots = dots(&made.message, S::writers(&self.judge));
        if !dots.is_empty()
            && let Some(sent) =
                self.note_dots(from, MomentKind::Sent, noun(&made.message), |_| dots)
        {
            self.wire.traced.insert((from, made.number), sent);
            self.note_fate(to, made.lost.then_some(sent), false);
        }
    }

    /// Notes the end of a flight, and has `deliver` act on its message if one got through.
    ///
    /// An honest message that was not noted as it left, such as a digest, stays in the trace only
    /// if it leads to another moment or to a violation.
    pub fn follow(
        &mut self,
        flight: &Flight,
        message: Option<Message>,
        deliver: impl FnOnce(&mut Self, Option<Message>) -> Verdict,
    ) -> Verdict {
        let length = |world: &Self| world.trace.as_ref().map(|trace| trace.moments.len());
        let Some(before) = length(self) else {
            return deliver(self, message);
        };
        let heard = (message.as_ref()).filter(|_| self.listens(flight.to, flight.from));
        let sent = flight.sent.or_else(|| self.note_late(flight, heard?));
        self.note_fate(flight.to, sent, heard.is_some());
        let noted = length(self);
        deliver(self, message)?;
        let is_idle = flight.sent.is_none() && flight.sender == Sender::Engine;
        if let Some(trace) = &mut self.trace
            && is_idle
            && noted == Some(trace.moments.len())
        {
            trace.moments.truncate(before);
        }
        Ok(())
    }

    /// Notes the sending of a message that has arrived, and returns its place.
    fn note_late(&mut self, flight: &Flight, message: &Message) -> Option<usize> {
        let moments = &mut self.trace.as_mut()?.moments;
        moments.push(Moment {
            at: flight.sent_at,
            peer: Some(flight.from.0),
            kind: MomentKind::Sent,
            text: match flight.sender {
                Sender::Engine => noun(message).into(),
                Sender::Liar => format!("forged {}", noun(message)),
            },
            dots: dots(message, S::writers(&self.judge)),
        });
        Some(moments.len() - 1)
    }

    /// `None` if nothing will be noted of `message`.
    pub(super) fn backlog(&self, flight: &Flight, message: &Message) -> Option<Backlog> {
        if !self.is_tracing() {
            return None;
        }
        let is_repair = matches!(message, Message::Answer(_)) && !self.setup.is_guest(flight.from);
        self.peek(flight.to, |engine| {
            let parked = engine.parked_pushes();
            let staged = (engine.staged_from(&self.names[flight.from.0])).filter(|_| is_repair);
            let may_apply = staged.is_some() || parked > 0 && matches!(message, Message::Push(_));
            Backlog {
                parked,
                staged,
                has_dots: !dots(message, S::writers(&self.judge)).is_empty(),
                held: may_apply.then(|| Held::by(engine.replica())),
            }
        })
    }

    /// Notes what the message made its receiver set aside, or apply at last.
    pub(super) fn note_backlog(&mut self, flight: &Flight, before: &Backlog) {
        let (peer, writers) = (flight.to, S::writers(&self.judge));
        let Some((parked, staged, gained)) = self.peek(peer, |engine| {
            let gained = (before.held.as_ref())
                .map(|held| Held::by(engine.replica()).gained_since(held, writers));
            let staged = engine.staged_from(&self.names[flight.from.0]);
            (engine.parked_pushes(), staged, gained.unwrap_or_default())
        }) else {
            return;
        };
        let released = match before.parked.saturating_sub(parked) {
            0 => None,
            1 => Some("1 parked push".into()),
            pushes => Some(format!("{pushes} parked pushes")),
        };
        let is_pass = before.staged.is_some();
        if parked > before.parked {
            let text = "parks that push, since an earlier batch is missing";
            self.remark(peer, MomentKind::SetAside, text);
        } else if is_pass && before.has_dots && staged > before.staged {
            let text = "stages that repair until the pass is whole";
            self.remark(peer, MomentKind::SetAside, text);
        } else if !gained.is_empty() {
            let text = match released {
                Some(pushes) if is_pass => {
                    format!("applies the whole pass and {pushes}, and gains")
                }
                Some(pushes) => format!("applies {pushes}, and gains"),
                None if is_pass => "applies the whole pass, and gains".into(),
                None => return,
            };
            self.note_dots(peer, MomentKind::Applied, &text, |_| gained);
        }
    }
}
