//! Commits as bytes, for a caller with a disk of its own.
//!
//! The bytes are a version, then a delta with the state of the commit's dots. So they can be loaded
//! in any order, and more than once.

use super::Engine;
use crate::{
    crdt::{DecodeError, Delta, Replica, Writer},
    sync::{Commit, Now, Settings},
};

const VERSION: u8 = 1;

impl Commit {
    /// What to store. Keep the bytes of every commit, each whole, for [`Engine::open`].
    pub fn to_bytes(&self) -> Vec<u8> {
        [vec![VERSION], self.to_delta().to_bytes()].concat()
    }
}

impl Engine {
    /// An engine that holds nothing.
    ///
    /// `entropy` must give fresh random bits at each call. A seeded generator would repeat after a
    /// restart, or in a copy of the machine, and two writes would get one name.
    pub fn new(
        settings: Settings,
        mut entropy: impl FnMut() -> u64 + Send + 'static,
        now: Now,
    ) -> Self {
        Self::with_replica(
            Replica::with_seed(Writer::new(entropy()), entropy()),
            settings,
            Box::new(entropy),
            now,
        )
    }

    /// As [`new`](Self::new), with what an earlier engine saved: the [bytes](Commit::to_bytes) of
    /// its commits, in any order. If some are missing, neighbours bring their content again.
    pub fn open(
        commits: impl IntoIterator<Item = impl AsRef<[u8]>>,
        settings: Settings,
        mut entropy: impl FnMut() -> u64 + Send + 'static,
        now: Now,
    ) -> Result<Self, DecodeError> {
        let mut replica = Replica::with_seed(Writer::new(entropy()), entropy());
        for commit in commits {
            match commit.as_ref() {
                [VERSION, delta @ ..] => drop(replica.merge(&Delta::from_bytes(delta)?)),
                _ => return Err(DecodeError::Invalid("a commit of an unknown version")),
            }
        }
        Ok(Self::with_replica(
            replica,
            settings,
            Box::new(entropy),
            now,
        ))
    }

    /// One commit with all that the engine holds. Once it is stored, the earlier ones can go.
    pub fn snapshot(&self) -> Commit {
        Commit::of(&self.replica, &self.replica.seen().collect())
    }
}
