//! The responder's side of repair.

use std::{collections::VecDeque, time::Duration};

use super::{
    Mark, Settings,
    link::BUSY_TICK,
    message::{Answer, Ask, AskId, Basis, Item},
    pass::{Description, WINDOW},
};
use crate::{
    crdt::{Delta, Dot, ExactState, Filter, Frozen, Packer, Ranges, Run, Span, Writer},
    device::Grant,
};

/// What does not fit is cut this many ways, so that a long transfer soon fills the asker's window.
const REST_PARTS: usize = 4;
/// The most that a span takes on the wire.
const SPAN_BYTES: usize = 38;
const ANSWER_HEADER: usize = 64;

/// Data that may take more bytes than this is not sent twice.
pub(super) const LARGE: usize = 900;
/// A replayed first Ask takes a snapshot too, and must not push out that of the running pass.
const MAX_SNAPSHOTS: usize = 2;
/// A snapshot goes once it has not been read for the first of these, and at the latest after the second.
const KEPT_IDLE: Duration = Duration::from_secs(60);
const KEPT_AT_MOST: Duration = Duration::from_secs(600);

/// The state that one pass reads.
pub(super) struct Snapshot {
    pub name: Mark,
    pub dots: Frozen,
    pub filter: Option<Filter>,
    pub taken_at: Duration,
    pub read_at: Duration,
}

/// One neighbour's Asks. Each is answered when the link has room.
#[derive(Default)]
pub(super) struct Responder {
    asks: VecDeque<Ask>,
    /// Since when there have been any.
    asked_at: Duration,
    answers_next: bool,
    /// The latest Asks that got large Answers.
    answered_at_length: VecDeque<AskId>,
    /// The last to have been read is last.
    snapshots: VecDeque<Snapshot>,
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

    /// The Ask to answer now. An Answer that overtook queued pushes would carry their writes twice.
    /// So it goes after them, or after a tick takes turns with them.
    pub fn poll_ask(&mut self, has_pushes: bool, now: Duration) -> Option<Ask> {
        self.answers_next = !self.answers_next;
        let is_late = self.asked_at + BUSY_TICK <= now;
        self.asks
            .pop_front_if(|_| !has_pushes || is_late && self.answers_next)
    }

    /// A large Answer may sit in the transport's buffer for minutes, while the asker repeats itself.
    /// A repeat therefore gets only "ask again". That follows the large Answer, so the asker acts on
    /// it only if that was lost.
    pub fn was_answered_at_length(&self, ask: &Ask) -> bool {
        self.answered_at_length
            .iter()
            .any(|id| id.number == ask.id.number)
    }

    pub fn handle_answer_made(&mut self, answer: &Answer) {
        let removals = match &answer.basis {
            Basis::New(opening) => opening.removals.runs().len(),
            _ => 0,
        };
        if answer.delta.size_bound() + 4 * removals > LARGE {
            self.answered_at_length.truncate(4 * WINDOW);
            self.answered_at_length.push_front(answer.id);
        }
    }

    pub fn hold(&mut self, snapshot: Snapshot) {
        if self.snapshots.len() == MAX_SNAPSHOTS {
            self.snapshots.pop_front();
        }
        self.snapshots.push_back(snapshot);
    }

    pub fn read(&mut self, name: Mark, now: Duration) -> Option<&Snapshot> {
        let at = self.snapshots.iter().position(|it| it.name == name)?;
        let snapshot = self.snapshots.remove(at)?;
        self.snapshots.push_back(Snapshot {
            read_at: now,
            ..snapshot
        });
        self.snapshots.back()
    }

    /// All go if the neighbour `is_in_sync`.
    pub fn drop_snapshots(&mut self, is_in_sync: bool, now: Duration) {
        let is_kept =
            |it: &Snapshot| now < (it.read_at + KEPT_IDLE).min(it.taken_at + KEPT_AT_MOST);
        self.snapshots.retain(|it| !is_in_sync && is_kept(it));
    }
}

impl Answer {
    pub(super) fn empty(id: AskId, basis: Basis) -> Self {
        Self {
            id,
            basis,
            again: Vec::new(),
            rest: Vec::new(),
            delta: Delta::default(),
        }
    }

    pub(super) fn is_last(&self) -> bool {
        self.again.is_empty() && self.rest.is_empty()
    }
}

/// What a guest tells of: only its own entries, since what it holds as removed may only be hidden.
#[derive(Clone, Copy)]
pub(super) struct Own<'a> {
    /// In order.
    writers: &'a [Writer],
    grant: &'a Grant,
}

impl<'a> Own<'a> {
    /// `None` on a member.
    pub fn of(writers: Option<&'a [Writer]>, settings: &'a Settings) -> Option<Self> {
        Some(Self {
            writers: writers?,
            grant: settings.grant.as_ref()?,
        })
    }

    /// `run` without the entries of an earlier grant that this one forbids. Some member has those,
    /// and one that lacks them would take them as removed.
    fn allowed_of(self, run: Run, dots: Ranges<'_>) -> Vec<Run> {
        let entries = dots.entries(run.span());
        let forbidden = entries.filter(|(dot, entry)| !self.grant.may_offer(*dot, entry));
        run.without(forbidden.map(|(dot, _)| dot.into())).collect()
    }
}

/// Answers from `dots`, as if they were the snapshot that was asked for. A guest says what is its own.
pub(super) fn answer(
    ask: &Ask,
    dots: Ranges<'_>,
    guest: Option<Own<'_>>,
    settings: &Settings,
) -> Answer {
    let spans_for = |item: &Item| if item.exact.is_some() { REST_PARTS } else { 1 };
    let framing = ANSWER_HEADER + SPAN_BYTES * ask.items.iter().map(spans_for).sum::<usize>();
    let mut packer = Packer::new(settings.frame_bytes - framing.min(settings.frame_bytes / 2));
    let mut answer = Answer::empty(ask.id, Basis::AsAsked);

    let own = dots.fingerprints(ask.items.iter().map(|item| item.span));
    for (item, _) in
        (ask.items.iter().zip(own)).filter(|(item, own)| item.fingerprint != Some(*own))
    {
        let mut offered = guest.map(|own| live_of(own.writers, item.span, dots).peekable());
        let has_nothing = match &mut offered {
            Some(offered) => offered.peek().is_none(),
            None => dots.seen_in(item.span).next().is_none(),
        };
        match &item.exact {
            _ if has_nothing => {}
            None => answer.again.push(item.span),
            Some(_) if packer.is_full() => answer.rest.push(item.span),
            Some(theirs) if let Some((offered, own)) = offered.zip(guest) => {
                let mut lacking = (offered.flat_map(|run| theirs.seen.missing(run)))
                    .flat_map(|run| own.allowed_of(run, dots));
                let left_out = lacking.find_map(|run| dots.pack_entries(run.span(), &mut packer));
                answer.rest.extend(rest_from(left_out, dots, item.span));
            }
            Some(theirs) => answer
                .rest
                .extend(pack(dots, item, theirs, &mut packer, settings)),
        }
    }
    Answer {
        delta: packer.finish(),
        ..answer
    }
}

/// Packs what the asker lacks of the item's span, and returns the parts that it must ask for again.
fn pack(
    dots: Ranges<'_>,
    item: &Item,
    theirs: &ExactState,
    packer: &mut Packer,
    settings: &Settings,
) -> Vec<Span> {
    let (span, packed) = (item.span, packer.len());
    let mut left_out = dots.pack_missing(span, theirs, packer);
    if left_out.is_none()
        && packer.len() == packed
        && item.fingerprint.is_some()
        && Description::of(dots, span, settings) == Description::Exact(theirs.clone())
    {
        // Equal states with unequal fingerprints: two entries claim one dot. Narrow it down,
        // then send the entries, and let the merge choose.
        let parts = dots.cut(span, REST_PARTS);
        if parts.len() > 1 {
            return parts;
        }
        left_out = dots.pack_entries(span, packer);
    }
    rest_from(left_out, dots, span)
}

fn live_of(writers: &[Writer], span: Span, dots: Ranges<'_>) -> impl Iterator<Item = Run> {
    let inside = writers[writers.partition_point(|&it| it < span.start.writer)..].iter();
    (inside.take_while(move |&&writer| writer <= span.end.writer))
        .filter_map(move |&writer| {
            Run {
                writer,
                start: 0,
                end: u64::MAX,
            }
            .clip(span)
        })
        .flat_map(move |part| dots.live_in(part.span()))
}

fn rest_from(left_out: Option<Dot>, dots: Ranges<'_>, span: Span) -> Vec<Span> {
    left_out.map_or(Vec::new(), |start| {
        dots.cut(Span { start, ..span }, REST_PARTS)
    })
}
