//! One run, taken again to be drawn.

use std::time::Duration;

use crate::{
    chaos::{
        Mishap, Moment, MomentKind, Outcome, Schedule, Stats, Trace, Violation, captions::NamedRun,
    },
    crdt::Dot,
    device::DeviceName,
};

/// The most names in one side of a partition, or one piece of a group.
pub const MAX_NAMES: usize = 8;

/// Runs a schedule on whatever was tested, and adds to the trace if it is given one.
pub type Player<'a> = &'a dyn Fn(&Schedule, Option<Trace>) -> (Outcome, Trace);

pub struct Run {
    pub peers: Vec<DeviceName>,
    /// The peers from this number on are guests.
    pub members: usize,
    pub trace: Trace,
    pub violation: Option<Violation>,
    pub stats: Stats,
}

impl Run {
    pub fn of(schedule: &Schedule, play: Player) -> Self {
        let (outcome, trace) = play(schedule, Some(Trace::default()));
        Self {
            peers: schedule.peers(),
            members: schedule.setup.members(),
            trace,
            violation: outcome.violation,
            stats: outcome.stats,
        }
    }

    pub fn blamed(&self) -> Option<usize> {
        let blamed = self.violation.as_ref()?.peer.as_ref()?;
        self.peers.iter().position(|name| name == blamed)
    }

    pub fn calm_at(&self) -> Option<Duration> {
        let mut moments = self.trace.moments.iter();
        Some(moments.find(|moment| moment.kind == MomentKind::Calm)?.at)
    }

    pub fn mishaps(&self) -> impl Iterator<Item = (&Moment, Mishap)> {
        self.trace
            .moments
            .iter()
            .filter_map(|moment| match moment.kind {
                MomentKind::Mishap(mishap) => Some((moment, mishap)),
                _ => None,
            })
    }

    pub fn moment(&self, place: usize) -> &Moment {
        &self.trace.moments[place]
    }

    /// The step or arrival that the violation was found in, or else the acknowledgement. A check
    /// at the end has none.
    pub fn cause(&self) -> Option<usize> {
        let mut places = self.trace.input_from?..self.trace.moments.len();
        let kind = |place: &usize| self.moment(*place).kind;
        let is_input =
            |it: &usize| kind(it).is_step() || matches!(kind(it), MomentKind::Arrived { .. });
        (places.clone().find(is_input))
            .or_else(|| places.rfind(|it| kind(it) == MomentKind::Acknowledged))
    }

    /// The blamed dot, and then any other that the finding names.
    pub fn about(&self) -> &[Dot] {
        self.violation.as_ref().map_or(&[], |it| &it.about)
    }

    /// A message has the same dots at both its ends.
    pub fn dots(&self, place: usize) -> &[NamedRun] {
        &self
            .moment(self.moment(place).kind.sent().unwrap_or(place))
            .dots
    }

    pub fn has_blamed_dot(&self, place: usize) -> bool {
        let has = |&dot| self.dots(place).iter().any(|run| run.contains(dot));
        self.about().first().is_some_and(has)
    }

    /// What happened, going on from the peer's name.
    pub fn words(&self, place: usize) -> String {
        let end = |verb, sent| {
            let sent = self.moment(sent);
            format!("{verb} {}’s {}", self.name(sent), sent.text)
        };
        let moment = self.moment(place);
        match moment.kind {
            MomentKind::Sent => format!("sends {}", moment.text),
            MomentKind::Arrived { sent } => end("gets", sent),
            MomentKind::Lost { sent } => end("misses", sent),
            _ => moment.text.clone(),
        }
    }

    /// Empty for a moment of the whole group.
    pub fn name(&self, moment: &Moment) -> &str {
        moment.peer.map_or("", |peer| self.peers[peer].as_str())
    }

    pub fn names(&self, peers: impl Iterator<Item = usize>) -> String {
        let mut names = peers.map(|peer| self.peers[peer].as_str());
        let first = names.by_ref().take(MAX_NAMES).collect::<Vec<_>>().join(" ");
        match names.count() {
            0 => first,
            more => format!("{first} and {more} more"),
        }
    }

    /// The markup that heads a peer's line or row.
    pub fn label(&self, peer: usize) -> String {
        let guest = (peer >= self.members).then_some(r#"<small class="guest">guest</small>"#);
        let name = &self.peers[peer];
        format!(r#"{}<b class="name">{name}</b>"#, guest.unwrap_or_default())
    }
}
