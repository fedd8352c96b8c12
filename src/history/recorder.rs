//! The part of the history that runs under the peer's lock. It only collects.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    keeper::{FEW_GUESTS, Head},
    lane::Lane,
    record::{Arrival, Fact, Moved, Record, Serial, Step, UndoMark, note_in, serial_at},
};
use crate::{
    crdt::{Author, ClaimKind, Dot, DotSet, Entry, Replica, Role, Run},
    device::DeviceName,
    sync::{CLOCK_TOLERANCE, Changes, Now, Origin},
};

/// The most that may wait for the disk in one lane. Past it the lane gets a gap, and writes go on.
const WAITING_BYTES: usize = 128 << 20;
/// Of a crowded member's entries only this many are read, so that removing it stays linear.
const MOST_RIVALS: usize = 64;

type Entries = Vec<(Dot, Entry)>;

pub(crate) struct Recorder {
    serial: Serial,
    /// No record from before this serial takes further entries.
    fence: Serial,
    clock: Now,
    /// The other guests that the roster knows.
    pub guests: BTreeSet<DeviceName>,
    starts_again: bool,
    records: Vec<(Lane, Record<Moved>)>,
    rooms: BTreeMap<Lane, Arc<Semaphore>>,
    taken: BTreeMap<Lane, OwnedSemaphorePermit>,
    /// What the batches that are made on this device count as.
    pub local: Arrival,
}

/// What a commit changed, on its way to the history.
pub(crate) struct Cut {
    pub(super) head: Head,
    /// Whether it is the first of a new history.
    pub(super) starts_again: bool,
    pub(super) records: Vec<(Lane, Record<Moved>)>,
    _room: BTreeMap<Lane, OwnedSemaphorePermit>,
}

impl Recorder {
    pub(super) fn new(head: Head) -> Self {
        Self {
            serial: head.serial,
            fence: 0,
            clock: Now::new(Duration::ZERO, head.at),
            guests: BTreeSet::new(),
            starts_again: false,
            records: Vec::new(),
            rooms: BTreeMap::new(),
            taken: BTreeMap::new(),
            local: Arrival::Local,
        }
    }

    /// Drops what it has collected, for a history that starts now.
    pub fn start_again(&mut self, replica: &Replica) {
        (self.records, self.taken) = Default::default();
        self.starts_again = true;
        if replica.entry_count() > 0 {
            self.keep(Lane::Main, Fact::Gap(None));
        }
    }

    pub fn has_records(&self) -> bool {
        !self.records.is_empty()
    }

    /// Later records get this time. A step of the wall clock is recorded.
    pub fn handle_time(&mut self, now: Now) {
        let expected = mem::replace(&mut self.clock, now).wall_at(now.monotonic);
        if expected.distance(now.wall) > CLOCK_TOLERANCE {
            let millis = (now.wall.as_millis()).wrapping_sub(expected.as_millis());
            self.keep(Lane::Main, Fact::ClockStep(millis.cast_signed()));
        }
    }

    /// Keeps later batches apart from earlier ones, and returns the least serial that they can get.
    pub fn fence(&mut self) -> Serial {
        self.fence = self.serial.saturating_add(1);
        self.fence
    }

    /// Returns the mark's serial.
    pub fn record_undo(&mut self, mark: UndoMark) -> Serial {
        self.keep(Lane::Main, Fact::Undo(mark.into()));
        self.serial
    }

    /// Takes the moves out of `changes`, which `replica` has just made, and notes them.
    pub fn record(&mut self, changes: &mut Changes, replica: &Replica, is_catching_up: bool) {
        let (moves, removals) = (
            mem::take(&mut changes.moves),
            mem::take(&mut changes.removals),
        );
        let arrival = match &changes.origin {
            Origin::Local => self.local.clone(),
            Origin::Device(name) => Arrival::Device(name.clone()),
            Origin::Via(name) if is_catching_up => Arrival::FirstSync(name.clone()),
            Origin::Via(name) => Arrival::Via(name.clone()),
            Origin::Expiry => Arrival::Expiry,
        };
        if removals.are_hidden && !is_catching_up {
            self.keep(Lane::Main, Fact::HiddenRemoval(arrival.clone()));
        }
        if !removals.repeated.is_empty() {
            let guest = self.guest_behind(&arrival, replica);
            let fact = Fact::RemovedAgain(arrival.clone(), removals.repeated);
            self.keep(guest.map_or(Lane::Main, Lane::Own), fact);
        }
        let (mut inserted, mut retired) = (moves.inserted, moves.retired);
        let notes = take_notes(&mut inserted, &mut retired, replica);
        let new: DotSet = match retired.is_empty() {
            true => DotSet::default(),
            false => inserted.iter().map(|&(dot, _)| dot).collect(),
        };
        let mut batches = Vec::new();
        if matches!(arrival, Arrival::Via(_)) {
            for (name, dots) in removals.makers {
                let theirs = retired.extract_if(.., |(dot, _)| dots.contains(*dot));
                batches.push((Arrival::Device(name), Vec::new(), theirs.collect()));
            }
        }
        batches.push((arrival, inserted, retired));
        for (arrival, mut inserted, mut removed) in batches {
            let is_replaced = |(dot, entry): &mut _| is_replaced(*dot, entry, &new, replica);
            let mut replaced = removed.extract_if(.., is_replaced).collect();
            for step in arrival.steps() {
                let entries = mem::take(match step {
                    Step::Inserted => &mut inserted,
                    Step::Removed => &mut removed,
                    Step::Replaced => &mut replaced,
                });
                for (lane, entries) in self.by_lane(&arrival, step, entries, replica) {
                    let moved = Moved::noted(entries, &notes);
                    self.keep(lane, Fact::Moved(arrival.clone(), step, moved));
                }
            }
        }
    }

    /// The guest that is known to have made a batch. A guest knows others only by their entries.
    fn guest_behind(&self, arrival: &Arrival, replica: &Replica) -> Option<DeviceName> {
        let Arrival::Device(name) = arrival else {
            return None;
        };
        let has_written = || (replica.writers_of_guest(&name.as_str().into()).next()).is_some();
        (self.guests.contains(name) || replica.is_guest && has_written()).then(|| name.clone())
    }

    /// Whatever a guest wrote or removed counts against that guest.
    fn by_lane(
        &self,
        arrival: &Arrival,
        step: Step,
        entries: Entries,
        replica: &Replica,
    ) -> BTreeMap<Lane, Entries> {
        let guest = self.guest_behind(arrival, replica);
        let lane_of = |dot: Dot| {
            let is_guest =
                |it: &Author| it.role == Role::Guest && replica.is_mine(dot) != Some(true);
            let author = replica.author_of(dot.writer).filter(is_guest);
            let is_unclaimed = step == Step::Inserted || !arrival.has_maker();
            match author.and_then(|it| it.name.parse().ok()) {
                Some(author) if is_unclaimed => Lane::Own(author),
                Some(author) if matches!(arrival, Arrival::Device(it) if *it == author) => {
                    Lane::Own(author)
                }
                Some(author) => Lane::Retired(author),
                None if is_unclaimed => Lane::Main,
                None => guest.clone().map_or(Lane::Main, Lane::Removals),
            }
        };
        let mut lanes = BTreeMap::<_, Entries>::new();
        if guest.is_none() && !replica.has_guests() && !entries.is_empty() {
            lanes.insert(Lane::Main, entries);
        } else {
            for run in entries.chunk_by(|a, b| a.0.writer == b.0.writer) {
                let lane = lanes.entry(lane_of(run[0].0)).or_default();
                lane.extend_from_slice(run);
            }
        }
        lanes
    }

    fn keep(&mut self, lane: Lane, mut fact: Fact<Moved>) {
        let at = self.clock.wall;
        if !self.take_room(&lane, &fact) {
            fact = Fact::Gap(Some(at));
        }
        let last = self.records.last_mut();
        if let Some((_, last)) = last.filter(|it| it.0 == lane && it.1.serial >= self.fence) {
            match (&mut last.fact, &mut fact) {
                (Fact::Gap(_), Fact::Gap(_)) => return last.at = at,
                // A run of single adds costs no more than one batch of them.
                (
                    Fact::Moved(was, Step::Inserted, old),
                    Fact::Moved(arrival, Step::Inserted, new),
                ) if last.at == at && was == arrival && new.notes.is_empty() => {
                    return old.entries.append(&mut new.entries);
                }
                _ => {}
            }
        }
        self.serial = self.serial.saturating_add(1).max(serial_at(at));
        let serial = self.serial;
        self.records.push((lane, Record { serial, at, fact }));
    }

    fn take_room(&mut self, lane: &Lane, fact: &Fact<Moved>) -> bool {
        let size = match fact {
            Fact::Moved(.., moved) => moved.size(),
            Fact::RemovedAgain(_, dots) => size_of_val(dots.runs()),
            _ => return true,
        };
        let size = u32::try_from(size + size_of::<Record<Moved>>()).unwrap_or(u32::MAX);
        let room = self.rooms.entry(lane.clone());
        let room = room.or_insert_with(|| Semaphore::new(WAITING_BYTES).into());
        let Ok(permit) = room.clone().try_acquire_many_owned(size) else {
            return false;
        };
        match self.taken.get_mut(lane) {
            Some(taken) => taken.merge(permit),
            None => drop(self.taken.insert(lane.clone(), permit)),
        }
        true
    }

    /// All since the last cut, for the commit that takes the disk to `replica`'s state.
    pub fn cut(&mut self, replica: &Replica) -> Cut {
        Cut {
            head: Head {
                state: replica.fingerprint(),
                at: self.clock.wall,
                serial: self.serial,
                // A guest hears of another only by its entries, so it keeps room for some.
                guests: (self.guests.len() as u64).max(u64::from(replica.is_guest) * FEW_GUESTS),
            },
            starts_again: mem::take(&mut self.starts_again),
            records: mem::take(&mut self.records),
            _room: mem::take(&mut self.taken),
        }
    }
}

/// Leaves only marks and puts, and returns their notes in order. A new entry comes with its stamp.
fn take_notes(
    inserted: &mut Entries,
    retired: &mut Entries,
    replica: &Replica,
) -> Vec<(Run, String)> {
    let mut notes = Vec::new();
    for entries in [inserted, &mut *retired] {
        let others = entries.extract_if(.., |(_, entry)| entry.claim().is_none());
        notes.extend(others.filter_map(|other| note_in(&other)));
    }
    let live = retired
        .iter()
        .filter_map(|&(dot, _)| replica.stamp_entry(dot));
    let live = BTreeMap::from_iter(live).into_iter();
    notes.extend(live.filter_map(|(dot, stamp)| note_in(&(dot, stamp.clone()))));
    notes.sort();
    notes.dedup();
    notes
}

/// Whether one of the `new` entries has taken the place of one that was just retired: another put
/// of its key, a mark of the opposite kind, or a repeat that lasts as long.
fn is_replaced(dot: Dot, entry: &Entry, new: &DotSet, replica: &Replica) -> bool {
    let Some(old) = entry.claim().filter(|_| !new.is_empty()) else {
        return false;
    };
    let device = |dot: Dot| replica.author_name(dot.writer);
    let rivals = replica.unsorted_entries_of(entry.set(), old.subject);
    let mut rivals = rivals
        .take(MOST_RIVALS)
        .filter(|&(rival, _)| new.contains(rival));
    rivals.any(|(rival, entry)| match entry.claim() {
        Some(new) if (old.kind, new.kind) == (ClaimKind::Add, ClaimKind::Add) => {
            new.lifetime() >= old.lifetime()
                && device(dot).is_none_or(|author| Some(author) == device(rival))
        }
        new => new.is_some(),
    })
}
