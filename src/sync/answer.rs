//! The responder's side of repair.

use std::{collections::VecDeque, time::Duration};

use super::{
    MAX_FRAME, Settings,
    gains::{Gains, MAX_WRITERS},
    link::BUSY_TICK,
    message::{Answer, Ask, AskId, Item},
    pass::{Description, WINDOW},
};
use crate::crdt::{Delta, ExactState, Packer, Replica, Span};

/// What does not fit is cut this many ways, so that a long transfer soon fills the asker's window.
const REST_PARTS: usize = 4;
/// The most that a span takes on the wire.
const SPAN_BYTES: usize = 38;
const ANSWER_HEADER: usize = 16;

/// An Answer whose delta may take more bytes than this is not sent twice.
const LARGE: usize = 900;
/// Nor is one that names more busy writers than this.
const MANY_SPANS: usize = 48;

/// One neighbour's Asks. Each is answered when the link has room, from the state at that time.
#[derive(Default)]
pub(super) struct Responder {
    asks: VecDeque<Ask>,
    /// Since when there have been any.
    asked_at: Duration,
    answers_next: bool,
    /// The latest Asks that got large Answers.
    answered_at_length: VecDeque<AskId>,
}

impl Responder {
    /// Queues `ask`, unless it is a mere copy, its Answer is still to be made, or the asker
    /// ignores the window.
    pub fn handle_ask(&mut self, ask: Ask, now: Duration) {
        let is_known = self.answered_at_length.contains(&ask.id)
            || self
                .asks
                .iter()
                .any(|queued| queued.id.number == ask.id.number);
        if self.asks.is_empty() {
            self.asked_at = now;
        }
        if !is_known && self.asks.len() < WINDOW {
            self.asks.push_back(ask);
        }
    }

    pub fn has_asks(&self) -> bool {
        !self.asks.is_empty()
    }

    /// The Ask to answer now. An Answer that overtook queued pushes would carry their writes twice,
    /// and perhaps half a batch. So it goes after them, or after a tick takes turns with them.
    pub fn poll_ask(&mut self, has_pushes: bool, now: Duration) -> Option<Ask> {
        self.answers_next = !self.answers_next;
        let is_late = self.asked_at + BUSY_TICK <= now;
        self.asks
            .pop_front_if(|_| !has_pushes || is_late && self.answers_next)
    }

    /// A large Answer may sit in the transport's buffer for minutes, while the asker repeats itself.
    /// A repeat therefore gets only "ask again". That follows the large Answer, so the asker acts on
    /// it only if that was lost.
    pub fn answer(
        &mut self,
        ask: &Ask,
        replica: &Replica,
        gains: &Gains,
        settings: &Settings,
    ) -> Answer {
        let spans = ask.items.iter().map(|item| item.span);
        if self
            .answered_at_length
            .iter()
            .any(|id| id.number == ask.id.number)
        {
            // A closing Ask with no items would take an empty `rest` for its end.
            if ask.since.is_some() && !(1..=MANY_SPANS).contains(&ask.items.len()) {
                return Answer::walk_again(ask.id);
            }
            return Answer {
                rest: spans.collect(),
                ..Answer::empty(ask.id)
            };
        }
        let Some(busy) = ask
            .since
            .map_or(Some(Vec::new()), |rank| gains.since(rank, replica))
        else {
            return Answer::walk_again(ask.id);
        };
        let mut answer = answer_items(replica, ask, settings);
        if ask.since.is_some() {
            let busy = busy.into_iter().map(Span::of_writer);
            answer.again = busy
                .filter(|&busy| !spans.clone().any(|span| span == busy))
                .collect();
        }
        let names_many = ask.since.is_some() && answer.again.len() > MANY_SPANS;
        if answer.delta.size_bound() > LARGE || names_many {
            self.answered_at_length.truncate(4 * WINDOW);
            self.answered_at_length.push_front(ask.id);
        }
        answer
    }
}

impl Answer {
    fn walk_again(id: AskId) -> Self {
        Self {
            again: vec![Span::ALL],
            ..Self::empty(id)
        }
    }

    fn empty(id: AskId) -> Self {
        Self {
            id,
            again: Vec::new(),
            rest: Vec::new(),
            delta: Delta::default(),
        }
    }
}

fn answer_items(replica: &Replica, ask: &Ask, settings: &Settings) -> Answer {
    let spans_for = |item: &Item| if item.exact.is_some() { REST_PARTS } else { 1 };
    let busy_writers = ask.since.map_or(0, |_| MAX_WRITERS);
    let spans = busy_writers + ask.items.iter().map(spans_for).sum::<usize>();
    let room = settings
        .frame_bytes
        .min(MAX_FRAME - ANSWER_HEADER - SPAN_BYTES * spans);
    let mut packer = Packer::new(room);
    let mut answer = Answer::empty(ask.id);

    let own = replica.fingerprints(ask.items.iter().map(|item| item.span));
    for (item, _) in ask
        .items
        .iter()
        .zip(own)
        .filter(|(item, own)| item.fingerprint != *own)
    {
        match &item.exact {
            None => answer.again.push(item.span),
            Some(_) if packer.is_full() => answer.rest.push(item.span),
            Some(theirs) => {
                answer
                    .rest
                    .extend(pack(replica, item.span, theirs, &mut packer, settings))
            }
        }
    }
    Answer {
        delta: packer.finish(),
        ..answer
    }
}

/// Packs what the asker lacks of `span`, and returns the parts that it must ask for again.
fn pack(
    replica: &Replica,
    span: Span,
    theirs: &ExactState,
    packer: &mut Packer,
    settings: &Settings,
) -> Vec<Span> {
    let packed = packer.len();
    let mut left_out = replica.pack_missing(span, theirs, packer);
    if left_out.is_none()
        && packer.len() == packed
        && Description::of(replica, span, settings) == Description::Exact(theirs.clone())
    {
        // Equal states with unequal fingerprints: two entries claim one dot. Narrow it down,
        // then send the entries, and let the merge choose.
        let parts = replica.cut(span, REST_PARTS);
        if parts.len() > 1 {
            return parts;
        }
        left_out = replica.pack_entries(span, packer);
    }
    left_out
        .map(|start| replica.cut(Span { start, ..span }, REST_PARTS))
        .unwrap_or_default()
}
