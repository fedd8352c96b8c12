//! The things that a schedule makes happen.

use std::{fmt, time::Duration};

use super::{Mishap, operation::Operation};
use crate::{
    crdt::{Action, Member, SetId, Stamp, Timestamp, Write},
    device::{DeviceName, Grant},
    faults::FaultSpec,
};

/// A peer's place in its group. It is spelled as a spreadsheet's column is: A to Z, then AA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PeerId(pub usize);

impl PeerId {
    pub fn all(peers: usize) -> impl DoubleEndedIterator<Item = Self> + Clone {
        (0..peers).map(Self)
    }

    /// For a number that a test gives.
    #[track_caller]
    pub fn among(peer: usize, peers: usize) -> Self {
        assert!(
            peer < peers,
            "there is no peer {peer} in a group of {peers}"
        );
        Self(peer)
    }

    pub fn named(name: &str, peers: usize) -> Option<Self> {
        let number = name.bytes().try_fold(0usize, |number, byte| {
            let digit = byte.is_ascii_uppercase().then(|| byte - b'A' + 1)?;
            number.checked_mul(26)?.checked_add(digit.into())
        });
        let index = number?.checked_sub(1)?;
        (index < peers).then_some(Self(index))
    }

    pub fn name(self) -> DeviceName {
        self.to_string().parse().expect("letters make a name")
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = |index: usize| char::from(b'A' + (index % 26) as u8);
        if self.0 >= 26 {
            Self(self.0 / 26 - 1).fmt(f)?;
        }
        write!(f, "{}", letter(self.0))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Timed {
    /// In whole milliseconds, as files have it.
    pub at: Duration,
    pub step: Step,
}

/// An operation that a protocol is given once the faults have stopped and its reads agree.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Healed {
    pub peer: PeerId,
    pub operation: Operation,
}

/// A step that cannot be taken, such as a write at a peer that is down, does nothing. So any
/// part of a schedule is a schedule too, which is what shrinking needs.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    /// Replaces every peer's faults.
    Faults(FaultSpec),
    /// Cuts these peers off from the rest.
    Partition(Vec<PeerId>),
    /// Ends every partition, one-way ones too.
    Heal,
    At(PeerId, Act),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Act {
    Write(Batch),
    /// An operation of a user's own protocol or app.
    Do(Operation),
    Wait,
    Faults(FaultSpec),
    /// What it sends to that peer is lost.
    Mute(PeerId),
    Crash,
    Start,
    Kill,
    Backup,
    Restore,
    /// Takes a copy of that peer's disk for its own.
    Clone(PeerId),
    Wipe,
    /// Starts again, knowing of no other device.
    LoseRoster,
    FailCommit,
    Clock(Skew),
    /// A guest starts again with a new key and this grant.
    Regrant(Grant),
    /// A guest takes this grant with the key that it has, while it runs or at its next start.
    Grant(Grant),
    /// A guest sends the forged message that this seed draws.
    Lie(u64),
    /// A guest gives one new dot, which this seed draws, another entry at each of its members.
    LieTwice(u64),
}

/// One operation on some members or keys, all different, that share a commit.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Batch {
    pub op: Op,
    pub set: SetId,
    pub members: Vec<Member>,
    /// What an add to a map gives each key.
    pub value: Option<Member>,
    /// If there is one, the batch is stamped.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Op {
    Add,
    AddFor(Duration),
    Remove,
    RemoveMine,
}

/// How wrong a wall clock is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Skew {
    Ahead(Duration),
    Behind(Duration),
}

impl Skew {
    pub const NONE: Self = Self::Ahead(Duration::ZERO);

    pub fn reading(self, truth: Timestamp) -> Timestamp {
        match self {
            Self::Ahead(by) => truth.saturating_add(by),
            Self::Behind(by) => truth.saturating_sub(by),
        }
    }
}

impl Batch {
    pub fn new(op: Op, set: SetId, members: Vec<Member>) -> Self {
        Self {
            op,
            set,
            members,
            value: None,
            note: None,
        }
    }

    /// The writes, as a peer whose clock shows `now` makes them.
    pub fn writes(&self, now: Timestamp) -> Vec<Write> {
        let action = match self.op {
            Op::Add => Action::Add,
            Op::AddFor(life) => Action::AddUntil(now.saturating_add(life)),
            Op::Remove => Action::Remove,
            Op::RemoveMine => Action::RemoveMine,
        };
        let stamp = |note| Stamp::new(now, Some(note)).expect("a schedule's notes are short");
        let stamp = self.note.as_deref().map(stamp);
        let write = |member| {
            let write = Write::new(&self.set, member, action);
            let write = self.value.iter().cloned().fold(write, Write::with_value);
            stamp.iter().fold(write, Write::stamped)
        };
        self.members.iter().map(write).collect()
    }
}

impl Act {
    pub fn loses_disk(&self) -> bool {
        matches!(
            self,
            Self::Kill | Self::Restore | Self::Clone(_) | Self::Wipe
        )
    }

    /// Whether a run on real peers leaves it out.
    pub fn is_only_simulated(&self) -> bool {
        matches!(
            self,
            Self::Wait | Self::LoseRoster | Self::FailCommit | Self::Clock(_)
        )
    }
}

impl Step {
    pub fn mishap(&self) -> Option<Mishap> {
        match self {
            Self::Partition(_) => Some(Mishap::Partition),
            Self::Faults(_) | Self::Heal => None,
            Self::At(_, act) => match act {
                Act::Faults(spec) if spec.is_slow() => Some(Mishap::SlowLink),
                Act::Faults(spec) if spec.named_devices().next().is_some() => {
                    Some(Mishap::Partition)
                }
                Act::Mute(_) => Some(Mishap::OneWay),
                Act::Crash => Some(Mishap::Crash),
                Act::Kill => Some(Mishap::Kill),
                Act::Restore => Some(Mishap::Restore),
                Act::Clone(_) => Some(Mishap::Clone),
                Act::Wipe => Some(Mishap::Wipe),
                Act::LoseRoster => Some(Mishap::LostRoster),
                Act::Regrant(_) | Act::Grant(_) => Some(Mishap::Regrant),
                Act::Lie(_) | Act::LieTwice(_) => Some(Mishap::Lie),
                Act::FailCommit => Some(Mishap::DiskError),
                Act::Clock(skew) if *skew != Skew::NONE => Some(Mishap::Clock),
                _ => None,
            },
        }
    }

    /// The peers that the step names.
    pub fn peers_mut(&mut self) -> Vec<&mut PeerId> {
        match self {
            Self::Faults(_) | Self::Heal => Vec::new(),
            Self::Partition(side) => side.iter_mut().collect(),
            Self::At(peer, Act::Mute(other) | Act::Clone(other)) => vec![peer, other],
            Self::At(peer, _) => vec![peer],
        }
    }
}
