//! The asker's side of repair: one walk over the whole dot space, pulling from one neighbour.
//!
//! A pass is a stack of spans that may still differ. When it ends, this replica has all that
//! the neighbour held when it began.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Settings,
    message::{Answer, Ask, AskId, Item, MAX_ASK_ITEMS},
};
use crate::crdt::{DecodeError, ExactState, Replica, Span};

/// The most Asks that may be unanswered.
pub(super) const WINDOW: usize = 16;
/// A span that is too intricate to tell exactly is cut this many ways.
const CUT_PARTS: usize = 16;
/// Several times what the deepest honest pass stacks up.
const MAX_STACK: usize = 1 << 17;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);

/// How long a neighbour takes to answer.
#[derive(Clone, Copy, Default)]
pub(super) struct RoundTrip(Option<Duration>);

impl RoundTrip {
    fn sample(&mut self, took: Duration) {
        self.0 = Some(self.0.map_or(took, |mean| (3 * mean + took) / 4));
    }

    /// How long to wait for an Answer before asking again.
    pub fn patience(self) -> Duration {
        let mean = self.0.unwrap_or(Duration::from_millis(100));
        (2 * mean + Duration::from_millis(100)).min(MAX_RETRY_AFTER)
    }
}

struct Unanswered {
    spans: Vec<Span>,
    attempt: u8,
    first_sent_at: Duration,
    sent_at: Duration,
    /// Counts this pass's sendings, to tell whether a later one has overtaken this one.
    sending: u64,
    overdue: bool,
}

pub(super) struct Pass {
    stack: Vec<Span>,
    unanswered: BTreeMap<u64, Unanswered>,
    sendings: u64,
    latest_answered: u64,
    /// When the last Answer came, or the pass began.
    pub heard_at: Duration,
}

impl Pass {
    pub fn new(now: Duration) -> Self {
        Self {
            stack: vec![Span::ALL],
            unanswered: BTreeMap::new(),
            sendings: 0,
            latest_answered: 0,
            heard_at: now,
        }
    }

    pub fn is_done(&self) -> bool {
        self.stack.is_empty() && self.unanswered.is_empty()
    }

    pub fn has_repeat(&self) -> bool {
        self.unanswered.values().any(|ask| ask.overdue)
    }

    pub fn has_new_ask(&self) -> bool {
        !self.stack.is_empty() && self.unanswered.len() < WINDOW
    }

    /// An overdue Ask, told afresh from the replica as it is now.
    pub fn poll_repeat(
        &mut self,
        replica: &Replica,
        settings: &Settings,
        now: Duration,
    ) -> Option<Ask> {
        let (&number, ask) = self.unanswered.iter_mut().find(|(_, ask)| ask.overdue)?;
        self.sendings += 1;
        ask.attempt = ask.attempt.saturating_add(1);
        (ask.sent_at, ask.sending, ask.overdue) = (now, self.sendings, false);
        Some(Ask {
            id: AskId {
                number,
                attempt: ask.attempt,
            },
            items: describe(replica, &ask.spans, settings),
        })
    }

    /// The next Ask, which takes `number`. Call it only if [`has_new_ask`](Self::has_new_ask).
    pub fn new_ask(
        &mut self,
        number: u64,
        replica: &Replica,
        settings: &Settings,
        now: Duration,
    ) -> Ask {
        // A deep stack is shared out over the window, to save round trips.
        let share = (self.stack.len() / WINDOW).clamp(1, MAX_ASK_ITEMS / CUT_PARTS);
        let mut spans = self.stack.split_off(self.stack.len().saturating_sub(share));
        spans.sort_unstable_by_key(|span| span.start);
        let items = describe(replica, &spans, settings);
        self.sendings += 1;
        let ask = Unanswered {
            spans,
            attempt: 0,
            first_sent_at: now,
            sent_at: now,
            sending: self.sendings,
            overdue: false,
        };
        self.unanswered.insert(number, ask);
        Ask {
            id: AskId { number, attempt: 0 },
            items,
        }
    }

    /// Stacks what `answer` leaves open. One that is late or repeated starts nothing.
    pub fn handle_answer(
        &mut self,
        answer: &Answer,
        round_trip: &mut RoundTrip,
        now: Duration,
    ) -> Result<(), DecodeError> {
        let Some(ask) = self.unanswered.get(&answer.id.number) else {
            return Ok(());
        };
        let mut open: Vec<_> = answer.again.iter().chain(&answer.rest).copied().collect();
        // Lowest on top, so that entries arrive, and are stored, roughly in order.
        open.sort_unstable_by_key(|span| std::cmp::Reverse(span.start));
        let were_asked = open
            .iter()
            .all(|&span| ask.spans.iter().any(|asked| asked.contains(span)));
        if !were_asked || !open.is_sorted_by(|later, earlier| earlier.end <= later.start) {
            return Err(DecodeError::Invalid("ranges that were not asked for"));
        }
        if self.stack.len() + open.len() > MAX_STACK {
            return Err(DecodeError::Invalid(
                "more ranges than any state could need",
            ));
        }
        if answer.id.attempt == 0 {
            round_trip.sample(now.saturating_sub(ask.first_sent_at));
        } else if answer.id.attempt == ask.attempt {
            round_trip.sample(now.saturating_sub(ask.sent_at));
        }
        if answer.id.attempt == ask.attempt {
            self.latest_answered = self.latest_answered.max(ask.sending);
        }
        self.heard_at = now;
        self.unanswered.remove(&answer.id.number);
        self.stack.extend(open);
        Ok(())
    }

    pub fn handle_timeout(&mut self, round_trip: RoundTrip, now: Duration) {
        let overdue = self
            .unanswered
            .iter()
            .filter(|(_, ask)| self.repeat_at(ask, round_trip) <= now);
        for number in overdue.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.unanswered
                .entry(number)
                .and_modify(|ask| ask.overdue = true);
        }
    }

    pub fn poll_timeout(&self, round_trip: RoundTrip) -> Option<Duration> {
        self.unanswered
            .values()
            .filter(|ask| !ask.overdue)
            .map(|ask| self.repeat_at(ask, round_trip))
            .min()
    }

    /// While earlier Asks are still being answered, this one is queued on a slow link, not lost.
    fn repeat_at(&self, ask: &Unanswered, round_trip: RoundTrip) -> Duration {
        let overtaken = self.latest_answered > ask.sending;
        let since = if overtaken {
            ask.sent_at
        } else {
            ask.sent_at.max(self.heard_at)
        };
        since + (round_trip.patience() * (1 + u32::from(ask.attempt) / 8)).min(MAX_RETRY_AFTER)
    }
}

/// The exact state of `span` if that is short, and otherwise the parts to tell it by.
pub(super) fn tell_exactly(
    replica: &Replica,
    span: Span,
    settings: &Settings,
) -> Result<ExactState, Vec<Span>> {
    if let Some(state) = replica.exact_state(span, settings.exact_bytes) {
        return Ok(state);
    }
    let parts = replica.cut(span, CUT_PARTS);
    // A span that cannot be cut holds two blocks and two runs at most, so it is short enough.
    (parts.len() == 1)
        .then(|| replica.exact_state(span, super::MAX_FRAME))
        .flatten()
        .ok_or(parts)
}

fn describe(replica: &Replica, spans: &[Span], settings: &Settings) -> Vec<Item> {
    let mut told = Vec::new();
    for &span in spans {
        match tell_exactly(replica, span, settings) {
            Ok(state) => told.push((span, Some(state))),
            Err(parts) => told.extend(parts.into_iter().map(|part| (part, None))),
        }
    }
    let fingerprints: Vec<_> = replica
        .fingerprints(told.iter().map(|(span, _)| *span))
        .collect();
    told.into_iter()
        .zip(fingerprints)
        .map(|((span, exact), fingerprint)| Item {
            span,
            fingerprint,
            exact,
        })
        .collect()
}
