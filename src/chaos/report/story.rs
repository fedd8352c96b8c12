//! Which peers and moments of a failing run the diagram has room for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Run;
use crate::chaos::MomentKind;

const MAX_LINES: usize = 8;
/// Peers that only exchange messages get a line while there are fewer than this.
const ENOUGH_LINES: usize = 4;
/// A long history keeps this many rows at each end, and as many that have the blamed dot.
const ROWS_AT_EACH_END: usize = 30;
/// Fewer rows than this are not worth a gap.
const SHORTEST_GAP: usize = 5;
/// The rows just before the violation are shown, though they repeat earlier ones.
const LAST_ROWS: usize = 3;

pub enum Row {
    /// A place in the trace.
    Moment(usize),
    Gap {
        moments: usize,
        /// Whether each is the same as an earlier one.
        only_repeats: bool,
    },
}

pub struct Story {
    /// The peers that have a line, in order.
    pub lines: Vec<usize>,
    pub rows: Vec<Row>,
    /// For each sending, the moment from whose row its arrows leave.
    origins: BTreeMap<usize, usize>,
}

impl Story {
    pub fn of(run: &Run) -> Self {
        let (actors, lines) = cast(run);
        let mut story = Self {
            lines,
            rows: Vec::new(),
            origins: BTreeMap::new(),
        };
        let places = story.candidates(run, &actors);
        story.rows = story.abridge(run, &places);
        story
    }

    /// For a message's arrival or loss, the moment that set it off, if its sender has a line.
    pub fn origin(&self, run: &Run, place: usize) -> Option<usize> {
        self.origins.get(&run.moment(place).kind.sent()?).copied()
    }

    /// The moments that could have a row, in order of time.
    fn candidates(&mut self, run: &Run, actors: &[usize]) -> Vec<usize> {
        let mut places: Vec<_> = (0..run.trace.moments.len()).collect();
        places.sort_by_key(|&place| run.moment(place).at);
        let mut latest: BTreeMap<(Option<usize>, Duration), usize> = BTreeMap::new();
        places.retain(|&place| {
            let moment = run.moment(place);
            let is_at = |peers: &[usize]| moment.peer.is_none_or(|peer| peers.contains(&peer));
            let has_row = match moment.kind {
                // A message leaves from the row of whatever set it off, if that has one.
                MomentKind::Sent if is_at(&self.lines) => {
                    let origin = *latest.entry((moment.peer, moment.at)).or_insert(place);
                    self.origins.insert(place, origin);
                    origin == place
                }
                MomentKind::Lost { .. } => return is_at(&self.lines),
                MomentKind::Acknowledged | MomentKind::Commit => is_at(actors),
                kind => kind.is_step() || is_at(&self.lines),
            };
            if has_row && moment.kind != MomentKind::Commit {
                latest.insert((moment.peer, moment.at), place);
            }
            has_row
        });
        places
    }

    /// Leaves out repeats, and the middle of what is still long. Each arrow keeps both its ends.
    fn abridge(&self, run: &Run, places: &[usize]) -> Vec<Row> {
        let repeats = repeats(run, places);
        let is_repeat = |place: &usize| repeats.contains(place);
        let fresh = || places.iter().copied().filter(|it| !is_repeat(it));
        let blamed = fresh().filter(|&place| run.has_blamed_dot(place));
        let mut kept: BTreeSet<_> = (fresh().take(ROWS_AT_EACH_END))
            .chain(fresh().rev().take(ROWS_AT_EACH_END))
            .chain(blamed.take(ROWS_AT_EACH_END))
            .chain(places.iter().copied().rev().take(LAST_ROWS))
            .chain(run.cause())
            .collect();
        let origins: Vec<_> = kept.iter().filter_map(|&it| self.origin(run, it)).collect();
        kept.extend(origins);

        let mut rows = Vec::new();
        for alike in places.chunk_by(|a, b| kept.contains(a) == kept.contains(b)) {
            if kept.contains(&alike[0]) || alike.len() < SHORTEST_GAP {
                rows.extend(alike.iter().copied().map(Row::Moment));
            } else {
                rows.push(Row::Gap {
                    moments: alike.len(),
                    only_repeats: alike.iter().all(is_repeat),
                });
            }
        }
        rows
    }
}

/// The moments that say just what an earlier one did, with no step between the two.
fn repeats(run: &Run, places: &[usize]) -> BTreeSet<usize> {
    let mut said = BTreeSet::new();
    let is_repeat = |&place: &usize| {
        let moment = run.moment(place);
        if moment.kind.is_step() {
            said.clear();
        }
        !said.insert((moment.peer, run.words(place), run.dots(place)))
    };
    places.iter().copied().filter(is_repeat).collect()
}

/// The peers whose disks matter, and then all that get a line.
fn cast(run: &Run) -> (Vec<usize>, Vec<usize>) {
    let enlist = |peers: &mut Vec<usize>, most, takes: &dyn Fn(usize) -> bool| {
        for place in (0..run.trace.moments.len()).filter(|&place| takes(place)) {
            let ends = run.moment(place).kind.sent().into_iter().chain([place]);
            for peer in ends.filter_map(|place| run.moment(place).peer) {
                if peers.len() < most && !peers.contains(&peer) {
                    peers.push(peer);
                }
            }
        }
    };
    let (blamed, cause) = (run.blamed(), run.cause());
    let mut actors = Vec::from_iter(blamed);
    enlist(&mut actors, MAX_LINES, &|place| Some(place) == cause);
    enlist(&mut actors, MAX_LINES, &|it| run.moment(it).kind.is_step());
    let mut lines = actors.clone();
    let brings_dot = |place| run.moment(place).peer == blamed && run.has_blamed_dot(place);
    enlist(&mut lines, ENOUGH_LINES, &brings_dot);
    enlist(&mut lines, ENOUGH_LINES, &|_| true);
    lines.sort();
    (actors, lines)
}
