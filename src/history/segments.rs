//! The history on disk: numbered files of checksummed blocks. The oldest file goes first, which
//! frees its room without writing anything. Every call blocks.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use xxhash_rust::xxh3::xxh3_64;

use super::Retention;
use crate::{crdt::Timestamp, private_files};

const HEADER: &[u8] = b"dotset history 1\n";
/// A block's length and checksum.
const FRAMING: usize = 12;
/// A segment holds this fraction of the size or age that is kept, so that little goes at once.
const PARTS: u32 = 64;

/// A place between two blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    segment: u64,
    offset: u64,
}

struct Segment {
    bytes: u64,
    written: SystemTime,
}

pub(super) struct Segments {
    dir: PathBuf,
    retention: Retention,
    present: BTreeMap<u64, Segment>,
    /// It never goes back, so that no reader takes a new segment for one that it has read.
    end: Position,
    /// The last segment, once it is known to end in a whole block.
    open: Option<File>,
}

fn path_of(dir: &Path, segment: u64) -> PathBuf {
    dir.join(format!("{segment:08}"))
}

fn list(dir: &Path) -> io::Result<BTreeMap<u64, Segment>> {
    let segment = |file: io::Result<fs::DirEntry>| {
        let file = file.ok()?;
        let number: u32 = file.file_name().to_str()?.parse().ok()?;
        let metadata = file.metadata().ok()?;
        let (bytes, written) = (metadata.len(), metadata.modified().ok()?);
        (file.path() == path_of(dir, number.into()))
            .then_some((number.into(), Segment { bytes, written }))
    };
    Ok(fs::read_dir(dir)?.filter_map(segment).collect())
}

pub(super) fn erase(dir: &Path) -> io::Result<()> {
    if !dir.is_dir() {
        return Ok(());
    }
    let mut numbers = list(dir)?.into_keys();
    numbers.try_for_each(|number| fs::remove_file(path_of(dir, number)))?;
    File::open(dir)?.sync_all()
}

impl Segments {
    pub fn open(dir: PathBuf, retention: Retention) -> Self {
        let present = list(&dir).unwrap_or_default();
        let end = present.last_key_value().map(|(&segment, last)| Position {
            segment,
            offset: last.bytes,
        });
        Self {
            dir,
            retention,
            present,
            end: end.unwrap_or_default(),
            open: None,
        }
    }

    pub fn end(&self) -> Position {
        self.end
    }

    pub fn append(&mut self, block: &[u8]) -> io::Result<()> {
        let room = (HEADER.len() + FRAMING + block.len()) as u64;
        let length = u32::try_from(block.len())
            .ok()
            .filter(|_| room <= self.retention.max_bytes)
            .ok_or_else(|| io::Error::other("one commit changed more than the history may hold"))?;
        self.prune(room);
        let mut file = match self.open.take().or_else(|| self.reopen_last()) {
            Some(file) if self.last_takes_more() => file,
            _ => self.start_segment()?,
        };
        let framed = [
            &length.to_le_bytes()[..],
            &xxh3_64(block).to_le_bytes(),
            block,
        ]
        .concat();
        self.write(&mut file, &framed)?;
        self.open = Some(file);
        Ok(())
    }

    /// Drops what is too old, and what must go for `room` more bytes to fit.
    pub fn prune(&mut self, room: u64) {
        let mut total = room
            + self
                .present
                .values()
                .map(|segment| segment.bytes)
                .sum::<u64>();
        while let Some(oldest) = self.present.values().next() {
            let age = oldest.written.elapsed().unwrap_or_default();
            if total <= self.retention.max_bytes && age <= self.retention.max_age {
                break;
            }
            total -= oldest.bytes;
            self.drop_oldest();
        }
    }

    pub fn erase(&mut self) -> io::Result<()> {
        (self.present, self.open) = (BTreeMap::new(), None);
        erase(&self.dir)
    }

    /// Drops the older half, and says whether there was anything to drop.
    pub fn free_space(&mut self) -> bool {
        let count = self.present.len().div_ceil(2);
        (0..count).for_each(|_| self.drop_oldest());
        count > 0
    }

    fn drop_oldest(&mut self) {
        if let Some((number, _)) = self.present.pop_first() {
            fs::remove_file(path_of(&self.dir, number)).ok();
            self.open.take_if(|_| number == self.end.segment);
        }
    }

    /// A segment's writes all fall in one period, so none outlives the limit by more than that.
    fn last_takes_more(&self) -> bool {
        let length = (self.retention.max_age / PARTS).as_millis().max(1);
        let period = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_millis()
                / length
        };
        self.present.get(&self.end.segment).is_some_and(|last| {
            last.bytes < self.retention.max_bytes / u64::from(PARTS)
                && period(last.written) == period(SystemTime::now())
        })
    }

    /// Every one-shot command is a run, so a run does not start a segment unless it must.
    fn reopen_last(&self) -> Option<File> {
        if !self.last_takes_more() {
            return None;
        }
        let path = path_of(&self.dir, self.end.segment);
        let file = File::options().read(true).append(true).open(path).ok()?;
        let mut reader = BufReader::new(&file);
        let mut whole = read_header(&mut reader)?;
        while let Some(block) = read_block(&mut reader) {
            whole += (FRAMING + block.len()) as u64;
        }
        (whole == self.end.offset && whole == file.metadata().ok()?.len()).then_some(file)
    }

    fn start_segment(&mut self) -> io::Result<File> {
        self.end = Position {
            segment: self.end.segment + 1,
            offset: 0,
        };
        let path = path_of(&self.dir, self.end.segment);
        private_files::create_dir(&self.dir)?;
        let mut file = private_files::create(&path)?;
        self.write(&mut file, HEADER)?;
        Ok(file)
    }

    /// Counts the bytes first, since a write that fails may have left any part of them.
    fn write(&mut self, file: &mut File, bytes: &[u8]) -> io::Result<()> {
        self.end.offset += bytes.len() as u64;
        let segment = Segment {
            bytes: self.end.offset,
            written: SystemTime::now(),
        };
        self.present.insert(self.end.segment, segment);
        file.write_all(bytes)
    }
}

/// The header's length, if it is this version's.
fn read_header(file: &mut impl Read) -> Option<u64> {
    let mut header = [0; HEADER.len()];
    file.read_exact(&mut header).ok()?;
    (header == HEADER).then_some(HEADER.len() as u64)
}

/// `None` at the end, and at anything that is not a whole block.
fn read_block(file: &mut impl Read) -> Option<Vec<u8>> {
    let (mut length, mut checksum, mut block) = ([0; 4], [0; 8], Vec::new());
    file.read_exact(&mut length).ok()?;
    file.read_exact(&mut checksum).ok()?;
    file.take(u32::from_le_bytes(length).into())
        .read_to_end(&mut block)
        .ok()?;
    (xxh3_64(&block).to_le_bytes() == checksum).then_some(block)
}

/// The blocks between two positions. Damage costs the rest of its segment.
pub(super) struct Blocks {
    dir: PathBuf,
    segments: std::vec::IntoIter<u64>,
    from: Position,
    to: Position,
    reading: Option<io::Take<BufReader<File>>>,
}

impl Blocks {
    /// Of the first segments, which ended before `since`, it reads only the last. That shows
    /// whether a gap follows.
    pub fn between(dir: &Path, from: Position, to: Position, since: Timestamp) -> Self {
        let present = list(dir).unwrap_or_default();
        let is_old = |segment: &&Segment| Timestamp::from(segment.written) < since;
        let old = present.values().take_while(is_old).count();
        let numbers = present.into_keys().skip(old.saturating_sub(1));
        let wanted = numbers.filter(|number| (from.segment..=to.segment).contains(number));
        Self {
            dir: dir.into(),
            segments: Vec::from_iter(wanted).into_iter(),
            from,
            to,
            reading: None,
        }
    }

    fn open(&self, segment: u64) -> Option<io::Take<BufReader<File>>> {
        let mut file = BufReader::new(File::open(path_of(&self.dir, segment)).ok()?);
        let offset_of = |at: Position| (at.segment == segment).then_some(at.offset);
        let start = read_header(&mut file)?.max(offset_of(self.from).unwrap_or(0));
        file.seek(SeekFrom::Start(start)).ok()?;
        Some(file.take(offset_of(self.to).unwrap_or(u64::MAX).saturating_sub(start)))
    }
}

impl Iterator for Blocks {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        loop {
            if let Some(block) = self.reading.as_mut().and_then(read_block) {
                return Some(block);
            }
            self.reading = None;
            let segment = self.segments.next()?;
            self.reading = self.open(segment);
        }
    }
}
