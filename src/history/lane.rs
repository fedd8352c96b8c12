//! A lane is a series of numbered files of checksummed blocks. Each lane loses its oldest file
//! first, and each guest has its own, so that a guest can push out only its own past.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, BufReader, Read},
};

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    filter::Scope,
    first_format::Decoder,
    record::{Fact, Record, Serial, decode_block, serial_at},
    shelf::{FileReader, Listed, Shelf},
};
use crate::{
    crdt::{Timestamp, decode_whole, encode},
    device::DeviceName,
};

const HEADER: &[u8; 17] = b"dotset history 2\n";
const FIRST_HEADER: &[u8; 17] = b"dotset history 1\n";
/// A block's length and checksum.
const FRAMING: usize = 12;
/// The files of format version 1 have numbers below this, and no serial is.
pub(super) const FIRST_SERIAL: Serial = 1 << 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Main,
    /// A guest's entries, as they come and go.
    Own(DeviceName),
    /// The entries of members that a guest removed, which its own writes must not push out.
    Removals(DeviceName),
    /// A guest's entries that other devices removed, which cleaning up after it may fill.
    Retired(DeviceName),
}

/// A lane's latest record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Tip {
    pub serial: Serial,
    pub at: Timestamp,
}

pub(super) type Files = BTreeMap<u64, Listed>;

impl Lane {
    pub fn guest(&self) -> Option<&DeviceName> {
        match self {
            Self::Main => None,
            Self::Own(name) | Self::Removals(name) | Self::Retired(name) => Some(name),
        }
    }

    /// Whether it may hold a change that `scope` picks.
    pub fn concerns(&self, scope: &Scope) -> bool {
        match self {
            Self::Own(guest) => scope.has_device(Some(guest), scope.via.first()),
            Self::Removals(guest) => scope.has_device(Some(guest), None),
            Self::Main | Self::Retired(_) => true,
        }
    }

    pub fn file_name(&self, number: u64) -> String {
        let hex = |name: &DeviceName| HEXLOWER.encode(name.as_str().as_bytes());
        match self {
            Self::Main => format!("{number:08}"),
            Self::Own(name) => format!("{number}-own-{}", hex(name)),
            Self::Removals(name) => format!("{number}-removals-{}", hex(name)),
            Self::Retired(name) => format!("{number}-retired-{}", hex(name)),
        }
    }

    /// The lane and the number of a file, if it is one of the history's.
    pub fn of_file(name: &str) -> Option<(Self, u64)> {
        let guest = |hex: &str| {
            let bytes = HEXLOWER.decode(hex.as_bytes()).ok()?;
            String::from_utf8(bytes).ok()?.parse().ok()
        };
        let (lane, number) = match Vec::from_iter(name.split('-'))[..] {
            [number] => (Self::Main, number),
            [number, "own", hex] => (Self::Own(guest(hex)?), number),
            [number, "removals", hex] => (Self::Removals(guest(hex)?), number),
            [number, "retired", hex] => (Self::Retired(guest(hex)?), number),
            _ => return None,
        };
        let number = number.parse().ok()?;
        (lane.file_name(number) == name).then_some((lane, number))
    }
}

pub(super) fn framed(block: &[u8]) -> Vec<u8> {
    let length = u32::try_from(block.len()).unwrap_or(u32::MAX);
    let checksum = xxh3_64(block);
    [&length.to_le_bytes()[..], &checksum.to_le_bytes(), block].concat()
}

/// `None` at the end, and at anything that is not a whole block.
pub(super) fn read_block(file: &mut impl Read) -> Option<Vec<u8>> {
    let (mut length, mut checksum, mut block) = ([0; 4], [0; 8], Vec::new());
    file.read_exact(&mut length).ok()?;
    file.read_exact(&mut checksum).ok()?;
    let length = u32::from_le_bytes(length);
    let read = file.take(length.into()).read_to_end(&mut block).ok()?;
    (read == length as usize && xxh3_64(&block).to_le_bytes() == checksum).then_some(block)
}

/// A file starts by naming the record before it. A reader that did not get that far has a gap.
pub(super) fn file_start(previous: Option<Tip>) -> Vec<u8> {
    [&HEADER[..], &framed(&encode(&previous))].concat()
}

/// The blocks of one file. Damage costs the rest of it.
pub(super) struct Blocks {
    file: io::Take<BufReader<FileReader>>,
    /// The end of the last whole block.
    pub offset: u64,
}

impl Blocks {
    fn resume(shelf: &Shelf, name: String, offset: u64, end: u64) -> Self {
        let file = BufReader::with_capacity(32 << 10, shelf.reader(name, offset));
        Self {
            file: file.take(end.saturating_sub(offset)),
            offset,
        }
    }

    /// `None` if the file has not the header that its number calls for.
    pub fn open(shelf: &Shelf, lane: &Lane, number: u64, end: u64) -> Option<Self> {
        let mut blocks = Self::resume(shelf, lane.file_name(number), 0, end);
        let mut header = [0; HEADER.len()];
        blocks.file.read_exact(&mut header).ok()?;
        blocks.offset = HEADER.len() as u64;
        let expected = match number < FIRST_SERIAL {
            true => FIRST_HEADER,
            false => HEADER,
        };
        (header == *expected).then_some(blocks)
    }
}

impl Iterator for Blocks {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let block = read_block(&mut self.file)?;
        self.offset += (FRAMING + block.len()) as u64;
        Some(block)
    }
}

/// Reads one lane in order, with a gap for whatever is missing from it.
pub(super) struct Cursor {
    pub lane: Lane,
    shelf: Shelf,
    /// The files still to read, and the record that they should end in.
    files: Files,
    goal: Option<Tip>,
    /// The number of the latest file that was begun.
    reading: Option<(u64, Blocks)>,
    pub tip: Option<Tip>,
    pub first_format: Decoder,
    ready: VecDeque<Record>,
}

impl Cursor {
    /// It leaves out the files that have nothing from `from` on.
    pub fn new(
        shelf: &Shelf,
        lane: Lane,
        mut files: Files,
        goal: Option<Tip>,
        from: Serial,
    ) -> Self {
        let starts_before = |&(&number, file): &(&u64, &Listed)| match number < FIRST_SERIAL {
            true => serial_at(file.written) < from,
            false => number < from,
        };
        if let Some((&number, _)) = files.iter().take_while(starts_before).last() {
            files = files.split_off(&number);
        }
        let old = files.range(..FIRST_SERIAL);
        let old = old.filter_map(|(&number, file)| Blocks::open(shelf, &lane, number, file.bytes));
        Self {
            first_format: Decoder::for_blocks(old.flatten()),
            lane,
            shelf: shelf.clone(),
            files,
            goal,
            reading: None,
            tip: None,
            ready: VecDeque::new(),
        }
    }

    /// Goes on to what has been written since.
    pub fn extend(&mut self, mut files: Files, goal: Option<Tip>) {
        if let Some((number, blocks)) = &mut self.reading {
            files = files.split_off(number);
            let end = files.remove(number).map_or(0, |file| file.bytes);
            let name = self.lane.file_name(*number);
            *blocks = Blocks::resume(&self.shelf, name, blocks.offset, end);
        }
        (self.files, self.goal) = (files, goal);
    }

    /// How many bytes of the latest file were read whole.
    pub fn offset(&self) -> u64 {
        self.reading.as_ref().map_or(0, |(_, it)| it.offset)
    }

    fn reach(&mut self, tip: Option<Tip>) {
        let Some(Tip { serial, at }) =
            tip.filter(|tip| self.tip.is_none_or(|it| it.serial < tip.serial))
        else {
            return;
        };
        let fact = Fact::Gap(self.tip.map(|it| it.at));
        self.ready.push_back(Record { serial, at, fact });
        self.tip = tip;
    }

    /// Says whether the present file had another block.
    fn read_on(&mut self) -> Option<()> {
        let (number, blocks) = self.reading.as_mut()?;
        let block = blocks.next()?;
        if *number < FIRST_SERIAL {
            self.ready.extend(self.first_format.decode(&block)?);
            let at = self.first_format.reached?.at;
            let serial = serial_at(at);
            self.tip = Some(Tip { serial, at });
        } else {
            self.ready.extend(decode_block(&block)?);
            let &Record { serial, at, .. } = self.ready.back()?;
            self.tip = Some(Tip { serial, at });
        }
        Some(())
    }

    fn begin(&mut self, number: u64, file: Listed) -> Option<()> {
        let mut blocks = Blocks::open(&self.shelf, &self.lane, number, file.bytes)?;
        if number >= FIRST_SERIAL {
            self.reach(decode_whole(&blocks.next()?).ok()?);
        }
        self.reading = Some((number, blocks));
        Some(())
    }
}

impl Iterator for Cursor {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        while self.ready.is_empty() {
            if self.read_on().is_some() {
                continue;
            }
            if let Some((_, blocks)) = &mut self.reading {
                blocks.file.set_limit(0);
            }
            let Some((number, file)) = self.files.pop_first() else {
                self.reach(self.goal);
                break;
            };
            self.begin(number, file);
        }
        self.ready.pop_front()
    }
}
