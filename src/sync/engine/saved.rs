//! Commits as bytes, for a caller with a disk of its own.
//!
//! The bytes are a version, then a delta with the state of the commit's dots. So they can be loaded
//! in any order, and more than once. A guest's also have its grant, and the removals that it made.

use super::Engine;
use crate::{
    crdt::{self, DecodeError, Delta, DotSet, Replica, WireDots, Writer},
    device::Grant,
    sync::{Commit, Now, Settings},
};

const OF_MEMBER: u8 = 1;
const OF_GUEST: u8 = 2;

impl Commit {
    /// What to store. Keep the bytes of every commit, each whole, for [`Engine::open`].
    pub fn to_bytes(&self) -> Vec<u8> {
        let own_removals = WireDots::from(&self.own_removals.iter().copied().collect::<DotSet>());
        match &self.grant {
            None => crdt::encode(&(OF_MEMBER, self.to_delta())),
            Some(grant) => crdt::encode(&(OF_GUEST, grant, own_removals, self.to_delta())),
        }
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
    /// Commits that were made under another [grant](Settings::grant) are refused.
    pub fn open(
        commits: impl IntoIterator<Item = impl AsRef<[u8]>>,
        settings: Settings,
        mut entropy: impl FnMut() -> u64 + Send + 'static,
        now: Now,
    ) -> Result<Self, DecodeError> {
        let mut replica = Replica::with_seed(Writer::new(entropy()), entropy());
        for commit in commits {
            load(&mut replica, commit.as_ref(), settings.grant.as_ref())?;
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
        Commit::of(&self.replica, &self.replica.seen().collect()).by(self.settings.grant.as_ref())
    }
}

fn load(
    replica: &mut Replica,
    commit: &[u8],
    own_grant: Option<&Grant>,
) -> Result<(), DecodeError> {
    let (grant, delta) = match commit {
        [OF_MEMBER, delta @ ..] => (None, Delta::from_bytes(delta)?),
        [OF_GUEST, rest @ ..] => {
            let (grant, own_removals, delta): (Grant, WireDots, Delta) = crdt::decode_whole(rest)?;
            let own_removals = DotSet::try_from(own_removals)?;
            own_removals
                .runs()
                .iter()
                .for_each(|&run| replica.note_own_removal(run));
            (Some(grant), delta)
        }
        _ => return Err(DecodeError::Invalid("a commit of an unknown version")),
    };
    if grant.as_ref() != own_grant {
        return Err(DecodeError::Invalid(
            "a commit that was made under another grant",
        ));
    }
    replica.merge(&delta);
    Ok(())
}
