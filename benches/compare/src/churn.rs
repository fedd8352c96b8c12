//! A set or a map of steady size, whose contents keep changing.

use anyhow::{Result, ensure};
use dotset::crdt::{MapId, Member, Replica, SetId, Stamp, Timestamp, Write};

use crate::{members::Members, sets::SET_NAME};

/// The size of the set or the map.
pub const LIVE: usize = 1000;
/// The cycles that share a commit.
pub const BATCH: usize = 500;

/// The members that come and go.
pub struct Churn<'a> {
    members: &'a Members,
    live: Vec<&'a str>,
    next: usize,
    random: fastrand::Rng,
}

/// One member comes, and takes the slot of a random one of those before it.
pub struct Cycle<'a> {
    pub added: &'a str,
    pub removed: &'a str,
    slot: usize,
}

impl<'a> Churn<'a> {
    /// Starts with the first [`LIVE`] of `members`, and has a cycle for each of the rest.
    pub fn new(members: &'a Members) -> Self {
        Self {
            members,
            live: members.iter().take(LIVE).collect(),
            next: LIVE,
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// What the set should hold now.
    pub fn live(&self) -> &[&'a str] {
        &self.live
    }
}

impl<'a> Iterator for Churn<'a> {
    type Item = Cycle<'a>;

    fn next(&mut self) -> Option<Cycle<'a>> {
        let added = (self.next < self.members.count()).then(|| self.members.get(self.next))?;
        self.next += 1;
        let slot = self.random.usize(..LIVE);
        let removed = std::mem::replace(&mut self.live[slot], added);
        Some(Cycle {
            added,
            removed,
            slot,
        })
    }
}

/// What a cycle writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Load {
    /// An add and a remove.
    Plain,
    /// The same, and each add has a stamp of its own, with a note.
    Stamped,
    /// A put, with the slot for its key.
    Overwrites,
}

/// A [`Churn`] as dotset's writes.
pub struct Writes<'a> {
    churn: Churn<'a>,
    load: Load,
    set: SetId,
    map: MapId,
}

impl<'a> Writes<'a> {
    pub fn new(load: Load, members: &'a Members) -> Result<Self> {
        Ok(Self {
            churn: Churn::new(members),
            load,
            set: SET_NAME.parse()?,
            map: SET_NAME.parse()?,
        })
    }

    /// The writes that make the contents that it starts with.
    pub fn first_batch(&self) -> Result<Vec<Write>> {
        let live = self.churn.live.iter().enumerate();
        live.map(|(slot, member)| self.fill(slot, member)).collect()
    }

    /// The writes of the next [`BATCH`] cycles.
    pub fn next_batch(&mut self) -> Result<Vec<Write>> {
        let mut writes = Vec::new();
        for cycle in Vec::from_iter(self.churn.by_ref().take(BATCH)) {
            writes.push(self.fill(cycle.slot, cycle.added)?);
            if self.load != Load::Overwrites {
                writes.push(Write::remove(&self.set, cycle.removed));
            }
        }
        Ok(writes)
    }

    /// Fails unless `replica` holds exactly what the writes so far should leave.
    pub fn check(&self, replica: &Replica) -> Result<()> {
        for (slot, &member) in self.churn.live.iter().enumerate() {
            let is_there = match self.load {
                Load::Plain => replica.contains(&self.set, member),
                Load::Stamped => replica.marks(&self.set, member).iter().any(|live| {
                    (replica.stamp_of(live.dot)).is_some_and(|stamp| stamp.note() == Some(member))
                }),
                Load::Overwrites => {
                    replica.get(&self.map, self.key(slot)) == Some(Member::new(member))
                }
            };
            ensure!(is_there, "{member} is missing");
        }
        let entries = replica.entry_count();
        ensure!(entries == LIVE, "{entries} entries instead of {LIVE}");
        Ok(())
    }

    fn fill(&self, slot: usize, member: &str) -> Result<Write> {
        Ok(match self.load {
            Load::Plain => Write::add(&self.set, member),
            Load::Stamped => {
                let now = Timestamp::from(std::time::SystemTime::now());
                Write::add(&self.set, member).stamped(&Stamp::new(now, Some(member))?)
            }
            Load::Overwrites => Write::put(&self.map, self.key(slot), member),
        })
    }

    fn key(&self, slot: usize) -> &str {
        self.churn.members.get(slot)
    }
}
