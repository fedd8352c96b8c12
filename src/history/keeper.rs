//! Appending to the lanes, and keeping each within its budget. Every call may block.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use serde::{Deserialize, Serialize};

use super::{
    Retention,
    lane::{Cursor, FIRST_SERIAL, Files, Lane, Tip, file_start, framed, read_block},
    record::{Fact, Moved, Record, Serial, serial_at},
    shelf::{Listed, Shelf},
};
use crate::crdt::{Fingerprint, Timestamp, decode_whole, encode};

const HEAD_NAME: &str = "head";
/// A file holds this fraction of its lane's size or age, so that little goes at once.
const PARTS: u32 = 64;
/// This many guests have half of the history between them, and so have more.
pub(super) const FEW_GUESTS: u64 = 4;
const LANES_OF_A_GUEST: u64 = 3;
const LARGEST_BLOCK: u64 = 1 << 20;

/// How far the history has come. It is saved after each commit's records, so a history that does
/// not match it, or the store, has a gap. No lane holds it, since any guest can cause a commit.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub state: Fingerprint,
    pub at: Timestamp,
    pub serial: Serial,
    /// How many guests have a budget.
    pub guests: u64,
}

#[derive(Default)]
struct Kept {
    files: Files,
    bytes: u64,
    /// `None` until the last file has been read.
    end: Option<End>,
}

#[derive(Clone, Copy)]
struct End {
    tip: Option<Tip>,
    /// Whether the last file ends in the tip, and so may be appended to.
    is_whole: bool,
}

pub(super) struct Keeper {
    shelf: Shelf,
    retention: Retention,
    lanes: BTreeMap<Lane, Kept>,
    pub head: Head,
}

pub(super) fn erase(shelf: &Shelf) -> io::Result<()> {
    let names = shelf.list().into_iter().map(|(name, _)| name);
    let mut own = names.filter(|name| name == HEAD_NAME || Lane::of_file(name).is_some());
    own.try_for_each(|name| shelf.remove(&name))?;
    shelf.sync()
}

impl Keeper {
    /// `state` is the store's.
    pub fn open(shelf: Shelf, retention: Retention, state: Fingerprint, now: Timestamp) -> Self {
        let mut lanes = BTreeMap::<_, Kept>::new();
        for (name, file) in shelf.list() {
            if let Some((lane, number)) = Lane::of_file(&name) {
                let kept = lanes.entry(lane).or_default();
                kept.files.insert(number, file);
                kept.bytes += file.bytes;
            }
        }
        let head = Head::default();
        let mut keeper = Self {
            shelf,
            retention,
            lanes,
            head,
        };
        let saved = keeper.read_head();
        let numbers = keeper.lanes.values().flat_map(|kept| kept.files.keys());
        keeper.head = saved.map_or(head, |(head, _)| head);
        let serials = [keeper.head.serial, serial_at(now), FIRST_SERIAL];
        keeper.head.serial = numbers.copied().chain(serials).fold(0, Ord::max);
        let ends = saved.map_or(0, |(_, ends)| ends);
        if (keeper.head.state, ends) != (state, keeper.ends()) {
            let tip = keeper.end(&Lane::Main).tip;
            let serial = keeper.head.serial.max(tip.map_or(0, |it| it.serial));
            keeper.head.serial = serial.saturating_add(1);
            let gap = Record {
                serial: keeper.head.serial,
                at: now,
                fact: Fact::Gap(saved.map(|(head, _)| head.at).or(tip.map(|it| it.at))),
            };
            keeper.append(&Lane::Main, vec![gap], now).ok();
        }
        (keeper.head.state, keeper.head.at) = (state, keeper.head.at.max(now));
        keeper.settle(now);
        keeper
    }

    /// With the [ends](Self::ends) that the lanes had then.
    fn read_head(&self) -> Option<(Head, u64)> {
        if let Some(block) = read_block(&mut self.shelf.reader(HEAD_NAME.into(), 0)) {
            return decode_whole(&block).ok();
        }
        // In format version 1, each block has the state that it ends in.
        let mut cursor = self.read_last_file(&Lane::Main)?;
        let reached = cursor.first_format.reached.take()?;
        let head = Head {
            state: reached.state,
            at: reached.at,
            serial: serial_at(reached.at),
            guests: 0,
        };
        Some((head, self.ends()))
    }

    /// A sum that changes if a lane has lost its end.
    fn ends(&self) -> u64 {
        let lasts = (self.lanes.values()).filter_map(|kept| kept.files.last_key_value());
        lasts.fold(0, |sum, (&number, file)| {
            sum.wrapping_add(number).wrapping_add(file.bytes)
        })
    }

    fn read_last_file(&self, lane: &Lane) -> Option<Cursor> {
        let (&number, &file) = self.lanes.get(lane)?.files.last_key_value()?;
        let files = [(number, file)].into();
        let mut cursor = Cursor::new(&self.shelf, lane.clone(), files, None, 0);
        cursor.by_ref().for_each(drop);
        Some(cursor)
    }

    fn end(&mut self, lane: &Lane) -> End {
        if let Some(end) = self.lanes.get(lane).and_then(|kept| kept.end) {
            return end;
        }
        let cursor = self.read_last_file(lane);
        let kept = self.lanes.entry(lane.clone()).or_default();
        let tip = match cursor.zip(kept.files.last_key_value()) {
            Some((cursor, (_, file))) if cursor.offset() != file.bytes || file.bytes == 0 => {
                // Later than any record that can be read, so that readers see a gap.
                let serial = cursor.tip.map_or(0, |it| it.serial.saturating_add(1));
                let (serial, at) = (serial.max(serial_at(file.written)), file.written);
                let tip = Some(Tip { serial, at });
                return *kept.end.insert(End {
                    tip,
                    is_whole: false,
                });
            }
            read => read.and_then(|(cursor, _)| cursor.tip),
        };
        *kept.end.insert(End {
            tip,
            is_whole: true,
        })
    }

    /// Each lane's files, and the record that they should end in.
    pub fn snapshot(&mut self) -> Vec<(Lane, Files, Option<Tip>)> {
        let lanes = Vec::from_iter(self.lanes.keys().cloned());
        let with_files = |lane: Lane| {
            let tip = self.end(&lane).tip;
            let files = self.lanes[&lane].files.clone();
            (lane, files, tip)
        };
        lanes.into_iter().map(with_files).collect()
    }

    /// What each lane of a guest may keep whatever others do, and how many guests have that.
    fn share(&self) -> (u64, u64) {
        let with_lanes = BTreeSet::from_iter(self.lanes.keys().filter_map(Lane::guest));
        let guests = self.head.guests.max(with_lanes.len() as u64);
        let for_each = self.retention.max_bytes / 2 / guests.max(FEW_GUESTS);
        (for_each / LANES_OF_A_GUEST, guests)
    }

    fn budget(&self, lane: &Lane, (share, guests): (u64, u64)) -> u64 {
        match lane {
            Lane::Main => self.retention.max_bytes - LANES_OF_A_GUEST * share * guests,
            _ => share,
        }
    }

    /// What cannot be written leaves a gap.
    pub fn append(
        &mut self,
        lane: &Lane,
        records: Vec<Record<Moved>>,
        now: Timestamp,
    ) -> io::Result<()> {
        self.end(lane);
        let limit =
            (self.budget(lane, self.share()) / u64::from(PARTS)).min(LARGEST_BLOCK) as usize;
        let mut records = records
            .into_iter()
            .flat_map(|it| it.encode(limit))
            .peekable();
        let (mut block, mut outcome) = (Vec::new(), Ok(()));
        while let Some(record) = records.next() {
            block.extend(encode(&record));
            if block.len() >= limit || records.peek().is_none() {
                let written = self.append_block(lane, &framed(&block), now);
                let Record { serial, at, .. } = record;
                self.lanes.entry(lane.clone()).or_default().end = Some(End {
                    tip: Some(Tip { serial, at }),
                    is_whole: written.is_ok(),
                });
                outcome = outcome.and(written);
                block.clear();
            }
        }
        outcome
    }

    fn append_block(&mut self, lane: &Lane, block: &[u8], now: Timestamp) -> io::Result<()> {
        let room = (block.len() + file_start(None).len()) as u64 + 20;
        let budget = self.budget(lane, self.share());
        if room > budget {
            return Err(io::Error::other(
                "one change is larger than the history may hold",
            ));
        }
        self.prune(Some((lane, room)), now);
        // A file's writes all fall in one period, so none outlives the limit by more than that.
        let period = (self.retention.max_age / PARTS).as_millis().max(1);
        let period = |time: Timestamp| u128::from(time.as_millis()) / period;
        let is_whole = self.end(lane).is_whole;
        let last = self.lanes[lane].files.last_key_value();
        let takes_more = last.is_some_and(|(&number, file)| {
            number >= FIRST_SERIAL
                && file.bytes < budget / u64::from(PARTS)
                && period(file.written) == period(now)
        });
        if !(is_whole && takes_more) {
            self.start_file(lane, now)?;
        }
        self.write(lane, block, now)
    }

    /// Its number is past the serial of every earlier record.
    fn start_file(&mut self, lane: &Lane, now: Timestamp) -> io::Result<()> {
        let tip = self.end(lane).tip;
        let kept = self.lanes.entry(lane.clone()).or_default();
        let last = kept.files.keys().next_back().copied();
        let earlier = last.max(tip.map(|it| it.serial)).unwrap_or_default();
        let (bytes, written) = (0, now);
        let number = earlier.saturating_add(1).max(FIRST_SERIAL);
        kept.files.insert(number, Listed { bytes, written });
        let written = self.write(lane, &file_start(tip), now);
        let is_whole = written.is_ok();
        let kept = self.lanes.entry(lane.clone()).or_default();
        kept.end = Some(End { tip, is_whole });
        if !is_whole {
            kept.bytes -= kept.files.remove(&number).map_or(0, |file| file.bytes);
            self.shelf.remove(&lane.file_name(number)).ok();
        }
        written
    }

    /// Counts the bytes first, since a write that fails may have left any part of them.
    fn write(&mut self, lane: &Lane, bytes: &[u8], now: Timestamp) -> io::Result<()> {
        let kept = self.lanes.entry(lane.clone()).or_default();
        let (&number, file) = (kept.files.iter_mut().next_back()).ok_or(io::ErrorKind::NotFound)?;
        let offset = file.bytes;
        (file.bytes, file.written) = (offset + bytes.len() as u64, now);
        kept.bytes += bytes.len() as u64;
        (self.shelf).write(&lane.file_name(number), offset, bytes, now)
    }

    /// Drops what is too old, and what must go for a lane to take more bytes.
    fn prune(&mut self, wanted: Option<(&Lane, u64)>, now: Timestamp) {
        let share = self.share();
        let size = |(lane, kept): (&Lane, &Kept)| {
            kept.bytes + wanted.map_or(0, |(it, room)| if it == lane { room } else { 0 })
        };
        loop {
            let lanes = || self.lanes.iter().filter(|(_, kept)| !kept.files.is_empty());
            let borrows = |lane: &Lane| matches!(lane, Lane::Removals(_) | Lane::Retired(_));
            let is_past_a_limit = |&(lane, kept): &(&Lane, &Kept)| {
                let is_old = |file: &Listed| now.since(file.written) > self.retention.max_age;
                kept.files.values().next().is_some_and(is_old)
                    || !borrows(lane) && size((lane, kept)) > self.budget(lane, share)
            };
            // Removals may use the room that other lanes leave, for as long as they leave it.
            let borrower = || {
                let total: u64 = self.lanes.iter().map(size).sum();
                let borrowers = lanes().filter(|(lane, _)| borrows(lane));
                (borrowers.max_by_key(|&it| size(it))).filter(|_| total > self.retention.max_bytes)
            };
            match lanes().find(is_past_a_limit).or_else(borrower) {
                Some((lane, _)) => self.drop_oldest(&lane.clone(), now),
                None => return,
            }
        }
    }

    fn drop_oldest(&mut self, lane: &Lane, now: Timestamp) {
        let end = (self.lanes[lane].files.len() == 1).then(|| self.end(lane));
        let kept = self.lanes.entry(lane.clone()).or_default();
        if let Some((number, file)) = kept.files.pop_first() {
            kept.bytes -= file.bytes;
            self.shelf.remove(&lane.file_name(number)).ok();
        }
        if let Some(End { tip, .. }) = end {
            let is_whole = false;
            kept.end = Some(End { tip, is_whole });
            if *lane != Lane::Main && tip.is_none_or(|it| now.since(it.at) > self.retention.max_age)
            {
                self.lanes.remove(lane);
            }
        }
    }

    /// Drops the older half of each lane, and says whether there was anything to drop.
    pub fn free_space(&mut self, now: Timestamp) -> bool {
        let halves = (self.lanes.iter())
            .flat_map(|(lane, kept)| vec![lane.clone(); kept.files.len().div_ceil(2)]);
        let halves = Vec::from_iter(halves);
        halves.iter().for_each(|lane| self.drop_oldest(lane, now));
        !halves.is_empty()
    }

    /// Keeps the limits, and saves the head unless some gap is not on disk yet.
    pub fn settle(&mut self, now: Timestamp) {
        self.prune(None, now);
        let is_broken = |(_, kept): &(&Lane, &Kept)| kept.end.is_some_and(|end| !end.is_whole);
        let broken = Vec::from_iter(self.lanes.iter().filter(is_broken).map(|it| it.0.clone()));
        if broken.iter().all(|lane| self.start_file(lane, now).is_ok()) {
            let head = framed(&encode(&(self.head, self.ends())));
            self.shelf.write(HEAD_NAME, 0, &head, now).ok();
        }
    }

    /// As [`settle`](Self::settle), and writes nothing unless some file is too old.
    pub fn expire(&mut self, now: Timestamp) {
        let ends = self.ends();
        self.prune(None, now);
        if self.ends() != ends {
            self.settle(now);
        }
    }

    pub fn erase(&mut self) -> io::Result<()> {
        self.lanes.clear();
        erase(&self.shelf)
    }
}
