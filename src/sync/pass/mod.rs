//! The asker's side of repair: one walk over the whole dot space, pulling from one neighbour.
//!
//! A pass is a stack of spans that may still differ. It merges entries as they come, and applies
//! removals last (see `held`). When it ends, this replica has all that the neighbour held when it
//! began.

mod describe;
mod held;
mod pace;

use std::{collections::BTreeMap, time::Duration};

pub(super) use self::{
    describe::Description,
    pace::{Pace, WINDOW},
};
use self::{
    describe::{CUT_PARTS, describe},
    held::HeldRemovals,
};
use super::{
    Settings,
    message::{Answer, Ask, AskId, MAX_ASK_ITEMS},
};
use crate::crdt::{DecodeError, DotSet, Replica, Span};

/// Several times what the deepest honest pass stacks up.
const MAX_STACK: usize = 1 << 17;
/// A pass applies what it holds without closing once it has sent this many closing Asks, so
/// that a wait ends.
const MAX_CLOSINGS: u32 = 16;

/// What a pass knows of its neighbour, and reads of its own engine.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub replica: &'a Replica,
    pub settings: &'a Settings,
    /// The rank in the neighbour's latest digest, or 0.
    pub their_rank: u64,
    /// With more runs held than this, it applies them without closing.
    pub max_held_runs: usize,
    pub now: Duration,
}

enum Question {
    Walk(Vec<Span>),
    /// The closing Ask is repeated as it was. An older list of seen dots only brings more entries.
    Closing(Ask),
}

struct Unanswered {
    question: Question,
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
    held: HeldRemovals,
    /// A rank that the neighbour had before the walk began.
    since: u64,
    closings: u32,
    /// The held removals may be applied, and nothing more is asked until they are.
    releasing: bool,
    /// They were released though the pass could not close.
    forced: bool,
    /// It has much to fetch, so another pass beside it would fetch that too.
    pub is_bulk: bool,
    /// When the last Answer came, or the pass began.
    pub heard_at: Duration,
}

impl Pass {
    pub fn new(their_rank: u64, is_bulk: bool, now: Duration) -> Self {
        Self {
            stack: vec![Span::ALL],
            unanswered: BTreeMap::new(),
            sendings: 0,
            latest_answered: 0,
            held: HeldRemovals::new(),
            since: their_rank,
            closings: 0,
            releasing: false,
            forced: false,
            is_bulk,
            heard_at: now,
        }
    }

    pub fn is_done(&self) -> bool {
        self.has_walked() && self.held.removals.is_empty()
    }

    pub fn was_forced(&self) -> bool {
        self.forced
    }

    pub fn is_releasing(&self) -> bool {
        self.releasing
    }

    /// Whether [`poll_ask`](Self::poll_ask) has work. Only the walk waits for its turn.
    pub fn has_ask(&self, pace: Pace, may_walk: bool) -> bool {
        self.unanswered.values().any(|ask| ask.overdue)
            || may_walk && self.has_span_to_ask(pace)
            || self.must_close()
    }

    /// An overdue Ask again, or else the next one, which takes `number`.
    pub fn poll_ask(
        &mut self,
        number: u64,
        pace: Pace,
        may_walk: bool,
        cx: Context<'_>,
    ) -> Option<Ask> {
        let overdue = self.unanswered.iter().find(|(_, ask)| ask.overdue);
        let number = match overdue {
            Some((&number, _)) => number,
            None => {
                let ask = Unanswered {
                    question: self.next_question(pace, may_walk, cx)?,
                    attempt: 0,
                    first_sent_at: cx.now,
                    sent_at: cx.now,
                    sending: 0,
                    overdue: false,
                };
                self.unanswered.insert(number, ask);
                number
            }
        };
        let ask = self.unanswered.get_mut(&number)?;
        self.sendings += 1;
        ask.attempt = ask.attempt.saturating_add(ask.overdue.into());
        (ask.sent_at, ask.sending, ask.overdue) = (cx.now, self.sendings, false);
        let id = AskId {
            number,
            attempt: ask.attempt,
        };
        Some(match &ask.question {
            Question::Walk(spans) => Ask {
                id,
                since: None,
                items: describe(cx.replica, spans, cx.settings),
            },
            Question::Closing(ask) => Ask { id, ..ask.clone() },
        })
    }

    pub fn awaits(&self, answer: &Answer) -> bool {
        self.unanswered.contains_key(&answer.id.number)
    }

    /// Stacks what `answer` leaves open, and holds its removals. One that is late or repeated does
    /// neither. Its entries are the caller's to merge.
    pub fn handle_answer(
        &mut self,
        answer: &Answer,
        pace: &mut Pace,
        cx: Context<'_>,
    ) -> Result<(), DecodeError> {
        let Some(ask) = self.unanswered.remove(&answer.id.number) else {
            return Ok(());
        };
        if answer.id.attempt == 0 {
            pace.sample(cx.now.saturating_sub(ask.first_sent_at));
        } else if answer.id.attempt == ask.attempt {
            pace.sample(cx.now.saturating_sub(ask.sent_at));
        }
        if answer.id.attempt == ask.attempt {
            self.latest_answered = self.latest_answered.max(ask.sending);
        }
        self.heard_at = cx.now;
        self.is_bulk |= !answer.rest.is_empty() && !answer.delta.is_empty();
        self.held.hold(answer.delta.removed(), cx.replica);

        let is_whole = answer.again.is_empty() && answer.rest.is_empty();
        match ask.question {
            Question::Walk(spans) => {
                self.stack_open(&spans, answer.again.iter().chain(&answer.rest))?;
                // One Answer for all dots is of one moment, as a closing one is.
                self.releasing |= is_whole && spans == [Span::ALL];
            }
            Question::Closing(ask) => {
                let spans: Vec<_> = ask.items.iter().map(|item| item.span).collect();
                self.stack_open(&spans, answer.rest.iter())?;
                self.releasing |= is_whole;
                if !self.held.note_busy(&answer.again) {
                    (self.stack, self.since) = (vec![Span::ALL], cx.their_rank);
                }
            }
        }
        if self.held.removals.run_count() > cx.max_held_runs {
            self.force();
        }
        Ok(())
    }

    /// The next released removals, of which at most `limit` are live.
    pub fn poll_removals(&mut self, replica: &Replica, limit: usize) -> DotSet {
        if !self.releasing {
            return DotSet::default();
        }
        let slice = self.held.removals.take_slice(replica, limit);
        self.releasing = !self.held.removals.is_empty();
        slice
    }

    pub fn handle_timeout(&mut self, pace: Pace, now: Duration) {
        let (latest_answered, heard_at) = (self.latest_answered, self.heard_at);
        for ask in self.unanswered.values_mut() {
            ask.overdue |= ask.repeat_at(latest_answered, heard_at, pace) <= now;
        }
    }

    pub fn poll_timeout(&self, pace: Pace) -> Option<Duration> {
        let waiting = self.unanswered.values().filter(|ask| !ask.overdue);
        let repeats = waiting.map(|ask| ask.repeat_at(self.latest_answered, self.heard_at, pace));
        repeats.min()
    }

    fn has_walked(&self) -> bool {
        self.stack.is_empty() && self.unanswered.is_empty()
    }

    fn has_span_to_ask(&self, pace: Pace) -> bool {
        !self.releasing && !self.stack.is_empty() && self.unanswered.len() < pace.window()
    }

    fn must_close(&self) -> bool {
        !self.releasing && self.has_walked() && !self.is_done()
    }

    fn next_question(&mut self, pace: Pace, may_walk: bool, cx: Context<'_>) -> Option<Question> {
        if self.must_close() {
            let closing = self.closing_ask(cx);
            if closing.is_none() {
                self.force();
            }
            return closing.map(Question::Closing);
        }
        (may_walk && self.has_span_to_ask(pace)).then(|| {
            // A deep stack is shared out over the window, to save round trips.
            let share = (self.stack.len() / WINDOW).clamp(1, MAX_ASK_ITEMS / CUT_PARTS);
            let mut spans = self.stack.split_off(self.stack.len().saturating_sub(share));
            spans.sort_unstable_by_key(|span| span.start);
            Question::Walk(spans)
        })
    }

    fn closing_ask(&mut self, cx: Context<'_>) -> Option<Ask> {
        self.closings += 1;
        if self.closings > MAX_CLOSINGS {
            return None;
        }
        let (since, items) = match self.held.describe_all(cx.replica, cx.settings) {
            Some(items) => (None, items),
            None => (Some(self.since), self.held.describe_busy(cx.replica)?),
        };
        Some(Ask {
            id: AskId::default(),
            since,
            items,
        })
    }

    fn force(&mut self) {
        (self.releasing, self.forced) = (true, true);
    }

    fn stack_open<'a>(
        &mut self,
        asked: &[Span],
        open: impl Iterator<Item = &'a Span>,
    ) -> Result<(), DecodeError> {
        let mut open: Vec<_> = open.copied().collect();
        // Lowest on top, so that entries arrive, and are stored, roughly in order.
        open.sort_unstable_by_key(|span| std::cmp::Reverse(span.start));
        let were_asked = open
            .iter()
            .all(|&span| asked.iter().any(|asked| asked.contains(span)));
        let refusal =
            if !were_asked || !open.is_sorted_by(|later, earlier| earlier.end <= later.start) {
                "ranges that were not asked for"
            } else if self.stack.len() + open.len() > MAX_STACK {
                "more ranges than any state could need"
            } else {
                self.stack.extend(open);
                return Ok(());
            };
        // The pass must not look done while its link is being closed.
        self.stack = vec![Span::ALL];
        Err(DecodeError::Invalid(refusal))
    }
}

impl Unanswered {
    /// While earlier Asks are still being answered, this one is queued on a slow link, not lost.
    fn repeat_at(&self, latest_answered: u64, heard_at: Duration, pace: Pace) -> Duration {
        let overtaken = latest_answered > self.sending;
        let since = if overtaken {
            self.sent_at
        } else {
            self.sent_at.max(heard_at)
        };
        since + pace.patience(self.attempt)
    }
}
