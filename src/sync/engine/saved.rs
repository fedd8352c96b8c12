//! Commits as bytes, for a caller with a disk of its own.
//!
//! A commit is like a push: the dots that moved, and the heads that they came after. So commits can
//! be loaded in any order and more than once, and a missing one shows. `docs/formats.md` has the bytes.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Engine;
use crate::{
    crdt::{
        self, DecodeError, Delta, DotSet, FormerView, Heads, Ledger, Order, Replica, WireDots,
        Writer,
    },
    device::Grant,
    sync::{Commit, Now, Settings},
};

/// The first two have no order and no checksum, and are only read.
const OF_MEMBER: u8 = 1;
const OF_GUEST: u8 = 2;
/// No flip of one bit makes it one of those.
const CHECKED: u8 = 4;

#[derive(Serialize, Deserialize)]
struct Saved {
    serial: u64,
    order: Order,
    unsent: bool,
    guest: Option<OfGuest>,
    delta: Delta,
}

#[derive(Serialize, Deserialize)]
struct OfGuest {
    grant: Grant,
    own_removals: WireDots,
    former_views: Option<Vec<FormerView>>,
    carried_after: Option<Heads>,
}

impl Commit {
    /// What to store. Keep the bytes of every commit, each whole, for [`Engine::open`].
    pub fn to_bytes(&self) -> Vec<u8> {
        let guest = self.grant.clone().map(|grant| OfGuest {
            grant,
            own_removals: WireDots::from(&self.own_removals.iter().copied().collect::<DotSet>()),
            former_views: self.former_views.clone(),
            carried_after: self.ledger.carried_after.clone(),
        });
        let saved = Saved {
            serial: self.serial,
            order: self.order(),
            unsent: self.ledger.unsent,
            guest,
            delta: self.to_delta(),
        };
        let mut bytes = crdt::encode(&(CHECKED, saved));
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    /// The grant under which the commit with these bytes was made.
    #[cfg(feature = "peer-base")]
    pub(crate) fn grant_in(bytes: &[u8]) -> Result<Option<Grant>, DecodeError> {
        Ok(Saved::decode(bytes)?.guest.map(|guest| guest.grant))
    }
}

impl Saved {
    fn decode(commit: &[u8]) -> Result<Self, DecodeError> {
        let unordered = |guest, delta| Self {
            serial: 0,
            order: Order::default(),
            unsent: true,
            guest,
            delta,
        };
        match commit {
            [OF_MEMBER, delta @ ..] => Ok(unordered(None, Delta::from_bytes(delta)?)),
            [OF_GUEST, rest @ ..] => {
                let (grant, own_removals, delta) = crdt::decode_whole(rest)?;
                let guest = OfGuest {
                    grant,
                    own_removals,
                    former_views: None,
                    carried_after: None,
                };
                Ok(unordered(Some(guest), delta))
            }
            [CHECKED, ..] => match commit.split_last_chunk() {
                Some((bytes @ [_, saved @ ..], sum)) if xxh3_64(bytes).to_le_bytes() == *sum => {
                    crdt::decode_whole(saved)
                }
                _ => Err(DecodeError::Invalid(
                    "a commit that is damaged or cut short",
                )),
            },
            _ => Err(DecodeError::Invalid("a commit of an unknown version")),
        }
    }

    /// Says whether `replica` had all that the commit came after.
    fn load(self, replica: &mut Replica, own_grant: Option<&Grant>) -> Result<bool, DecodeError> {
        if self.guest.as_ref().map(|guest| &guest.grant) != own_grant {
            return Err(DecodeError::Invalid(
                "a commit that was made under another grant",
            ));
        }
        replica.merge(&self.delta.without_names());
        let follows = self.order.needs().all(|name| replica.has_seen(name));
        if follows {
            replica.follow(&self.order);
        }
        let heads = std::mem::take(&mut replica.ledger.heads);
        replica.ledger = Ledger {
            heads,
            unsent: self.unsent,
            ..Ledger::default()
        };
        if let Some(guest) = self.guest {
            replica.ledger.carried_after = guest.carried_after;
            if let Some(views) = guest.former_views {
                replica.former_views = views;
                replica
                    .forget_own_removals(&replica.own_removals().within(crdt::Span::ALL).collect());
            }
            for &run in DotSet::try_from(guest.own_removals)?.runs() {
                replica.note_own_removal(run);
            }
        }
        Ok(follows)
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
    /// Damaged commits, and those that were made under another [grant](Settings::grant), are refused.
    pub fn open(
        commits: impl IntoIterator<Item = impl AsRef<[u8]>>,
        settings: Settings,
        mut entropy: impl FnMut() -> u64 + Send + 'static,
        now: Now,
    ) -> Result<Self, DecodeError> {
        let commits = commits
            .into_iter()
            .map(|commit| Saved::decode(commit.as_ref()));
        let mut commits = commits.collect::<Result<Vec<_>, _>>()?;
        commits.sort_by_key(|commit| commit.serial);
        let serial = commits.last().map_or(0, |commit| commit.serial);
        let mut replica = Replica::with_seed(Writer::new(entropy()), entropy());
        let mut is_whole = true;
        for commit in commits {
            is_whole &= commit.load(&mut replica, settings.grant.as_ref())?;
        }
        let mut engine = Self::with_replica(replica, settings, Box::new(entropy), now);
        engine.has_unnamed |= !is_whole;
        engine.journal.continue_after(serial);
        Ok(engine)
    }

    /// One commit with all that the engine holds. Once it is stored, the earlier ones can go.
    pub fn snapshot(&self) -> Commit {
        let commit = Commit::of_all(&self.replica).after(&Heads::default(), self.journal.serial());
        commit.by(self.settings.grant.as_ref())
    }
}
