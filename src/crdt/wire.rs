//! The serde forms of deltas and dot sets, and their validation. `docs/formats.md` has the bytes.
//!
//! Counters travel as gaps and lengths, so an inverted range cannot be spelled at all.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::{
    DecodeError, Delta, Dot, DotSet, Entry, Run, SetId, Writer, delta::LiveEntries, entry::Body,
};

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a vector has room, and every length here is known")
}

/// Decodes a postcard value that fills `bytes`. postcard itself lets trailing bytes pass.
pub(crate) fn decode_whole<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        Ok((_, rest)) => Err(DecodeError::TrailingBytes(rest.len())),
        Err(_) => Err(DecodeError::Malformed),
    }
}

fn advance(counter: u64, by: u64) -> Result<u64, DecodeError> {
    counter
        .checked_add(by)
        .ok_or(DecodeError::Invalid("a counter past the maximum"))
}

#[derive(Serialize, Deserialize)]
struct Bytes<'a>(#[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>);

#[derive(Serialize, Deserialize)]
pub(crate) struct WireDelta<'a> {
    #[serde(borrow)]
    sets: Vec<WireSet<'a>>,
    #[serde(borrow)]
    live: Vec<WriterEntries<'a>>,
    removed: WireDots,
}

#[derive(Serialize, Deserialize)]
struct WireSet<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    policy: u8,
}

#[derive(Serialize, Deserialize)]
struct WriterEntries<'a> {
    writer: Writer,
    #[serde(borrow)]
    runs: Vec<EntryRun<'a>>,
}

/// Entries of one set with consecutive counters, from `gap` after the previous run's end.
#[derive(Serialize, Deserialize)]
struct EntryRun<'a> {
    gap: u64,
    set: usize,
    #[serde(borrow)]
    bodies: Vec<Bytes<'a>>,
}

impl<'a> From<&'a Delta> for WireDelta<'a> {
    fn from(delta: &'a Delta) -> Self {
        Self::new(&delta.live, &delta.removed)
    }
}

/// The encoding of a delta with these entries, which are in order, and nothing removed.
pub(crate) fn encode_live(live: &[(Dot, &Entry)]) -> Vec<u8> {
    encode(&WireDelta::new(live, &DotSet::default()))
}

impl<'a> WireDelta<'a> {
    fn new<E: Borrow<Entry>>(entries: &'a [(Dot, E)], removed: &DotSet) -> Self {
        let mut sets = Vec::new();
        let mut numbers = BTreeMap::new();
        let mut number_of = |set: &'a SetId| {
            *numbers.entry(set).or_insert_with(|| {
                sets.push(WireSet {
                    name: set.name().into(),
                    policy: set.policy_code(),
                });
                sets.len() - 1
            })
        };
        let mut live = Vec::new();
        for entries in entries.chunk_by(|a, b| a.0.writer == b.0.writer) {
            let mut end = 0;
            let runs = entries
                .chunk_by(|a, b| a.0.next() == b.0 && a.1.borrow().set == b.1.borrow().set)
                .map(|run| {
                    let (first, entry) = &run[0];
                    let gap = first.counter - end;
                    end = first.counter + run.len() as u64;
                    let bodies = run
                        .iter()
                        .map(|(_, entry)| Bytes(entry.borrow().body.bytes().into()))
                        .collect();
                    EntryRun {
                        gap,
                        set: number_of(&entry.borrow().set),
                        bodies,
                    }
                });
            live.push(WriterEntries {
                writer: entries[0].0.writer,
                runs: runs.collect(),
            });
        }
        Self {
            sets,
            live,
            removed: removed.into(),
        }
    }
}

impl TryFrom<WireDelta<'_>> for Delta {
    type Error = DecodeError;

    fn try_from(wire: WireDelta<'_>) -> Result<Self, DecodeError> {
        let sets = wire
            .sets
            .iter()
            .map(|set| SetId::with_code(&set.name, set.policy));
        let sets: Vec<_> = sets
            .collect::<Result<_, _>>()
            .map_err(|_| DecodeError::Invalid("a bad set name"))?;
        let removed = DotSet::try_from(wire.removed)?;
        if !wire.live.is_sorted_by(|a, b| a.writer < b.writer) {
            return Err(DecodeError::Invalid("writers out of order"));
        }
        let count = wire
            .live
            .iter()
            .flat_map(|of| &of.runs)
            .map(|run| run.bodies.len())
            .sum();
        let mut live = LiveEntries::with_capacity(count);
        for WriterEntries { writer, runs } in wire.live {
            let mut counter = 0;
            for run in runs {
                let set = sets
                    .get(run.set)
                    .ok_or(DecodeError::Invalid("an unnamed set"))?;
                counter = advance(counter, run.gap)?;
                for Bytes(body) in run.bodies {
                    let dot = Dot::new(writer, counter);
                    counter = advance(counter, 1)?;
                    if !(1..=Body::MAX_LEN).contains(&body.len()) {
                        return Err(DecodeError::Invalid("an empty or oversize entry"));
                    }
                    if removed.contains(dot) {
                        return Err(DecodeError::Invalid("a dot that is both live and removed"));
                    }
                    live.push((
                        dot,
                        Entry {
                            set: set.clone(),
                            body: Body::from_bytes(&body),
                        },
                    ));
                }
            }
        }
        Ok(Self { live, removed })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WireDots(Vec<(Writer, Counters)>);

#[derive(Serialize, Deserialize)]
enum Counters {
    /// Each run as its gap after the previous one's end, and its length less one.
    Runs(Vec<(u64, u64)>),
    /// Bit `i`, least significant first, stands for the counter `start + i`.
    Bitmap {
        start: u64,
        #[serde(with = "serde_bytes")]
        bits: Vec<u8>,
    },
}

impl Counters {
    /// The smaller form of one writer's runs, of which there is at least one.
    fn new(runs: &[Run]) -> Self {
        let start = runs[0].start;
        let bitmap_len = (runs[runs.len() - 1].end - start).div_ceil(8);
        // A run takes two bytes or more.
        if bitmap_len < 2 * (runs.len() as u64 - 1) {
            let mut bits = vec![0; bitmap_len as usize];
            for offset in runs
                .iter()
                .flat_map(|run| run.start - start..run.end - start)
            {
                bits[(offset / 8) as usize] |= 1 << (offset % 8);
            }
            return Self::Bitmap { start, bits };
        }
        let mut end = 0;
        let relative = |run: &Run| {
            (
                run.start - std::mem::replace(&mut end, run.end),
                run.len() - 1,
            )
        };
        Self::Runs(runs.iter().map(relative).collect())
    }

    fn append_to(self, runs: &mut Vec<Run>, writer: Writer) -> Result<(), DecodeError> {
        match self {
            Self::Runs(relative) => {
                let mut end = 0;
                for (gap, extra) in relative {
                    let start = advance(end, gap)?;
                    end = advance(advance(start, extra)?, 1)?;
                    runs.push(Run { writer, start, end });
                }
            }
            Self::Bitmap { start, bits } => {
                let is_set = |offset: &u64| bits[(offset / 8) as usize] >> (offset % 8) & 1 == 1;
                for offset in (0..8 * bits.len() as u64).filter(is_set) {
                    let end = advance(start, offset + 1)?;
                    match runs.last_mut() {
                        Some(last) if last.writer == writer && last.end == end - 1 => {
                            last.end = end
                        }
                        _ => runs.push(Run {
                            writer,
                            start: end - 1,
                            end,
                        }),
                    }
                }
            }
        }
        Ok(())
    }
}

impl From<&DotSet> for WireDots {
    fn from(dots: &DotSet) -> Self {
        let by_writer = dots.runs().chunk_by(|a, b| a.writer == b.writer);
        Self(
            by_writer
                .map(|runs| (runs[0].writer, Counters::new(runs)))
                .collect(),
        )
    }
}

impl TryFrom<WireDots> for DotSet {
    type Error = DecodeError;

    fn try_from(wire: WireDots) -> Result<Self, DecodeError> {
        let mut runs = Vec::new();
        for (writer, counters) in wire.0 {
            counters.append_to(&mut runs, writer)?;
        }
        Ok(runs.into_iter().collect())
    }
}

impl Serialize for Delta {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        WireDelta::from(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Delta {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        WireDelta::deserialize(deserializer)?
            .try_into()
            .map_err(D::Error::custom)
    }
}

/// A [`DotSet`] in its compact form.
pub(crate) mod compact_dots {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    use super::{DotSet, WireDots};

    pub fn serialize<S: Serializer>(dots: &DotSet, serializer: S) -> Result<S::Ok, S::Error> {
        WireDots::from(dots).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DotSet, D::Error> {
        WireDots::deserialize(deserializer)?
            .try_into()
            .map_err(Error::custom)
    }
}
