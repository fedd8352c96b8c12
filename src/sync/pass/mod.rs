//! The asker's side of repair: one walk over the whole dot space of one snapshot of a neighbour.
//!
//! A pass is a stack of spans that may still differ. What it fetches is staged. When it ends, the
//! replica and the staged dots together hold all of that snapshot.

mod describe;
mod pace;

use std::{collections::BTreeMap, time::Duration};

use self::describe::{CUT_PARTS, describe};
pub(super) use self::{
    describe::Description,
    pace::{Pace, WINDOW},
};
use super::{
    Settings,
    message::{Answer, Ask, AskId, Basis, MAX_ASK_ITEMS, Opening, Reading},
};
use crate::crdt::{DecodeError, Heads, Ranges, Replica, Span, Staged};

/// Several times what the deepest honest pass stacks up.
const MAX_STACK: usize = 1 << 17;

/// What passes have fetched and not applied.
pub(super) struct Staging {
    pub dots: Staged,
    /// The heads of the snapshots that it came from. Until all of them are seen, it is not whole.
    after: Heads,
}

impl Staging {
    pub fn beside(replica: &Replica) -> Self {
        Self {
            dots: Staged::beside(replica),
            after: Heads::default(),
        }
    }
}

/// What a pass reads of its own engine.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub replica: &'a Replica,
    /// Its dots, as the neighbour may see them.
    pub shown: Ranges<'a>,
    pub settings: &'a Settings,
    pub now: Duration,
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
    /// `None` until the first Answer.
    pub opening: Option<Opening>,
    pub staging: Staging,
    /// Staged dots that this neighbour's snapshot does not cover, and that another's may.
    pub spurned: Option<Staging>,
    /// It has much to fetch, so another pass beside it would fetch that too.
    pub is_large: bool,
    pub began_at: Duration,
    /// When the last Answer came, or an Ask was sent with none unanswered.
    heard_at: Duration,
}

impl Pass {
    pub fn new(staging: Staging, is_large: bool, now: Duration) -> Self {
        Self {
            stack: vec![Span::ALL],
            unanswered: BTreeMap::new(),
            sendings: 0,
            latest_answered: 0,
            opening: None,
            staging,
            spurned: None,
            is_large,
            began_at: now,
            heard_at: now,
        }
    }

    pub fn is_done(&self) -> bool {
        self.stack.is_empty() && self.unanswered.is_empty()
    }

    /// When it will have waited so long for an Answer that another neighbour is worth a try.
    pub fn silent_at(&self, pace: Pace) -> Option<Duration> {
        (!self.unanswered.is_empty()).then(|| self.heard_at + pace.silence())
    }

    /// Whether [`poll_ask`](Self::poll_ask) has work. Only the walk waits for its turn.
    pub fn has_ask(&self, pace: Pace, may_walk: bool) -> bool {
        self.unanswered.values().any(|ask| ask.overdue) || may_walk && self.has_span_to_ask(pace)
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
            None if may_walk && self.has_span_to_ask(pace) => {
                if self.unanswered.is_empty() {
                    self.heard_at = cx.now;
                }
                let ask = Unanswered {
                    spans: self.next_spans(cx.settings),
                    attempt: 0,
                    first_sent_at: cx.now,
                    sent_at: cx.now,
                    sending: 0,
                    overdue: false,
                };
                self.unanswered.insert(number, ask);
                number
            }
            None => return None,
        };
        let ask = self.unanswered.get_mut(&number)?;
        self.sendings += 1;
        ask.attempt = ask.attempt.saturating_add(ask.overdue.into());
        (ask.sent_at, ask.sending, ask.overdue) = (cx.now, self.sendings, false);
        let of = match &self.opening {
            Some(opening) => Reading::Snapshot(opening.snapshot),
            None => {
                let mut staged_after = self.staging.after.clone();
                staged_after.retain(|name| !cx.replica.has_seen(name));
                Reading::Present {
                    heads: cx.replica.heads().clone(),
                    staged_after,
                }
            }
        };
        Some(Ask {
            id: AskId {
                number,
                attempt: ask.attempt,
            },
            of,
            items: describe(
                cx.shown,
                self.staging.dots.ranges(),
                &ask.spans,
                cx.settings,
            ),
        })
    }

    /// Stages what `answer` brings, and stacks what it leaves open. One that is late or repeated
    /// does neither.
    pub fn handle_answer(
        &mut self,
        answer: Answer,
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
        match (answer.basis, &self.opening) {
            (Basis::New(opening), None) if opening.covers_staged => {
                self.staging.after.extend(opening.heads.iter());
                self.opening = Some(*opening);
            }
            (Basis::New(_), None) => {
                self.spurned = Some(std::mem::replace(
                    &mut self.staging,
                    Staging::beside(cx.replica),
                ));
                self.begin_again();
                return Ok(());
            }
            (Basis::Expired, _) | (Basis::AsAsked, None) => {
                self.begin_again();
                return Ok(());
            }
            (_, Some(_)) => {}
        }
        if answer.delta.live().any(|(dot, _)| dot.is_name()) {
            self.begin_again();
            return Err(DecodeError::Invalid("an entry under a batch's name"));
        }
        self.is_large |= !answer.rest.is_empty() && !answer.delta.is_empty();
        self.staging.dots.merge(answer.delta);
        let stacked = self.stack_open(&ask.spans, [answer.again, answer.rest].concat());
        // The pass must not look done while its link is being closed.
        stacked.inspect_err(|_| self.begin_again())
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

    /// Walks a new snapshot, with what is staged.
    pub fn begin_again(&mut self) {
        (self.stack, self.opening) = (vec![Span::ALL], None);
        self.unanswered.clear();
    }

    fn has_span_to_ask(&self, pace: Pace) -> bool {
        !self.stack.is_empty() && self.unanswered.len() < pace.window()
    }

    /// A deep stack is shared out over the window, to save round trips, as far as fits a frame.
    fn next_spans(&mut self, settings: &Settings) -> Vec<Span> {
        let most = (MAX_ASK_ITEMS / CUT_PARTS).min(settings.frame_bytes / settings.exact_bytes / 2);
        let share = (self.stack.len() / WINDOW).min(most).max(1);
        let mut spans = self.stack.split_off(self.stack.len().saturating_sub(share));
        spans.sort_unstable_by_key(|span| span.start);
        spans
    }

    fn stack_open(&mut self, asked: &[Span], mut open: Vec<Span>) -> Result<(), DecodeError> {
        // Lowest on top, so that entries arrive, and are stored, roughly in order.
        open.sort_unstable_by_key(|span| std::cmp::Reverse(span.start));
        let were_asked = (open.iter()).all(|&span| asked.iter().any(|asked| asked.contains(span)));
        if !were_asked || !open.is_sorted_by(|later, earlier| earlier.end <= later.start) {
            return Err(DecodeError::Invalid("ranges that were not asked for"));
        }
        if self.stack.len() + open.len() > MAX_STACK {
            return Err(DecodeError::Invalid(
                "more ranges than any state could need",
            ));
        }
        self.stack.extend(open);
        Ok(())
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
