//! The simulator's vocabulary, spelled as flags, files and reports spell it.

use super::{schedule::Setup, step::PeerId};
use crate::named::{UnknownName, named};

named! {
    /// Which peers connect to which.
    Topology, "topology", UnknownName {
        /// Each to every other.
        Full = "full",
        /// Each to the one before it.
        Chain = "chain",
        /// A chain whose ends meet.
        Ring = "ring",
        /// Each to the first.
        Star = "star",
        /// As real peers choose: everyone in a small group, and a changing few in a large one.
        Mesh = "mesh",
    }
}

named! {
    /// What the peers write. In a map, each add is a put.
    Workload, "workload", UnknownName {
        /// Adds and removes of a few members, so that writes collide.
        Churn = "churn",
        /// Adds alone, many of them repeats.
        Grow = "grow",
        /// Batches of many members, so that repair takes many frames.
        Bulk = "bulk",
        /// Churn in which most adds have deadlines.
        Expiry = "expiry",
    }
}

named! {
    /// How many of the writes go to a map.
    Maps, "share of maps", UnknownName {
        /// All go to sets.
        None = "none",
        /// A map is written to beside the sets.
        Some = "some",
        /// All go to a map.
        Only = "only",
    }
}

named! {
    /// What can happen to a peer or a link, beyond the faults that act on single messages.
    Mishap, "mishap", UnknownName {
        /// Some peers are cut off from the rest.
        Partition = "partition",
        /// A link stays open, and loses everything in one direction.
        OneWay = "one-way",
        /// A peer's links carry a few kilobytes a second.
        SlowLink = "slow-link",
        /// A peer loses what was not yet on disk, and starts again later.
        Crash = "crash",
        /// A third of the peers crash, and never return.
        Kill = "kill",
        /// A peer's disk is put back to an old backup.
        Restore = "restore",
        /// A peer starts again from a copy of another's disk, without what that one had not saved.
        Clone = "clone",
        /// A peer starts again with an empty disk.
        Wipe = "wipe",
        /// A commit fails.
        DiskError = "disk-error",
        /// A wall clock jumps, by seconds or by years.
        Clock = "clock",
        /// A peer starts again knowing of no other device, often with a wrong clock.
        LostRoster = "lost-roster",
        /// A guest gets another grant: in place, or with a new key and only its unsent writes.
        Regrant = "regrant",
        /// A guest sends a forged message, which a number draws.
        Lie = "lie",
    }
}

named! {
    /// A mistake that the simulator plants around the shipped code, to show that it would be caught.
    Flaw, "flaw", UnknownName {
        /// A peer takes up its old writer when it starts again.
        ReuseWriter = "reuse-writer",
        /// A starting peer loads its live entries, and not which dots were removed.
        ForgetRemoved = "forget-removed",
        /// Requests for repair are never sent.
        NoRepair = "no-repair",
        /// A write is acknowledged before the disk has it.
        EarlyAck = "early-ack",
        /// What a push retires is applied before its new entries.
        RemovalsFirst = "removals-first",
        /// A peer that starts again writes under the first peer's name.
        BorrowName = "borrow-name",
        /// A guest with the right to add retires the entries of others, in its own copy.
        GuestRetiresOthers = "guest-retires-others",
        /// Members take the dots of a guest's earlier keys with no proof that it had them.
        DotsByName = "dots-by-name",
        /// A member takes a guest's word that a dot which it has not seen is removed.
        TakeUnseenRemovals = "take-unseen-removals",
        /// A guest keeps all its disk when its grant changes.
        KeepStore = "keep-store",
        /// Of two entries under one guest's dot, a member keeps the first.
        KeepFirstEntry = "keep-first-entry",
        /// Members take any number of entries from a guest.
        NoQuota = "no-quota",
        /// A guest leaves its own entries out of its Answers, so a lost push is never made good.
        WithholdWrites = "withhold-writes",
        /// The last member keeps nothing on disk, and says that it does.
        NoDisk = "no-disk",
        /// The first peer writes every few seconds, unasked and for ever.
        WriteWhenIdle = "write-when-idle",
        /// Pushes have no names, so each is applied as it comes.
        UnnamedPushes = "unnamed-pushes",
        /// A name that a digest tells of is taken as seen.
        NamesFromDigests = "names-from-digests",
        /// A peer that starts again has lost its heads.
        ForgetHeads = "forget-heads",
        /// A push waits only for its own writer's earlier ones.
        NoParking = "no-parking",
        /// Each Ask is answered from the latest state.
        NoSnapshot = "no-snapshot",
        /// Each Answer is applied as it comes.
        NoStaging = "no-staging",
        /// What a broken pass staged is kept for the next, whatever that one's snapshot has seen.
        KeepAnyStaging = "keep-any-staging",
        /// A member takes a guest's writes without waiting for what the guest had seen.
        SkipGuestsHeads = "skip-guests-heads",
        /// A member takes a guest's batch though an earlier one was lost.
        SkipGuestsBatches = "skip-guests-batches",
    }
}

named! {
    /// A promise that every run is held to.
    Invariant, "invariant", UnknownName {
        /// No dot names two writes.
        UniqueDots = "unique-dots",
        /// A dot is removed only by an operation that had observed it.
        ObservedRemoves = "observed-removes",
        /// A dot that a peer has received, and that nothing known to it retired, is live there.
        AddsSurvive = "adds-survive",
        /// A dot that a peer knows to be retired is never live there again.
        RemovedStayRemoved = "removed-stay-removed",
        /// Each write makes and retires what its set's policy says.
        Policy = "policy",
        /// An entry is retired for its age only once it has truly expired, and then it is.
        Expiry = "expiry",
        /// Each write that a peer acknowledged is on its own disk.
        Durability = "durability",
        /// Once the faults stop, the peers come to hold the same.
        Convergence = "convergence",
        /// Reads and watchers show the members that the live dots imply.
        Members = "members",
        /// A wait ends, and only when each side has what the other held.
        TruthfulWait = "truthful-wait",
        /// Peers that agree exchange nothing but digests, at their idle pace.
        Silence = "silence",
        /// No peer panics, spins, breaks the protocol or keeps too many connections.
        Conduct = "conduct",
        /// A slow link is sent no second copy of what it still carries, and is not taken for a wrong clock.
        SlowLinks = "slow-links",
        /// A key or member that nobody removed never goes missing, and a key never shows an older value again.
        KeysStay = "keys-stay",
        /// Each entry has the author, time and note of its write, and no stamp outlives its entries.
        Provenance = "provenance",
        /// No guest makes or removes a dot without the right to.
        Rights = "rights",
        /// No entry is sent to a guest that may not read it.
        Secrecy = "secrecy",
        /// Once the faults stop, each guest holds what the members do, less what it may not read.
        Views = "views",
        /// A check of your own, in a [`Trial`](super::Trial).
        Check = "check",
        /// No member takes entries from a guest beyond its quota.
        Quota = "quota",
        /// A peer shows a batch whole or not at all, and never before what its writer had seen.
        WholeBatches = "whole-batches",
        /// Once the faults stop, a [`Protocol`](super::Protocol) acknowledges new operations, and
        /// comes to pass what it must [`eventually`](super::Trial::eventually).
        Progress = "progress",
    }
}

/// Whose code a schedule is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tested {
    /// dotset's own sync.
    Sync,
    Protocol,
    App,
}

impl Tested {
    pub fn can_suffer(self, mishap: Mishap) -> bool {
        self == Self::Sync || !(mishap.needs_guests() || mishap == Mishap::LostRoster)
    }
}

impl std::fmt::Display for Tested {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Sync => "sync",
            Self::Protocol => "protocol",
            Self::App => "app",
        })
    }
}

impl Mishap {
    /// Whether even correct code may lose to it what it had saved.
    pub(super) fn loses_disks(self) -> bool {
        matches!(self, Self::Kill | Self::Restore | Self::Clone | Self::Wipe)
    }

    pub(super) fn needs_guests(self) -> bool {
        matches!(self, Self::Regrant | Self::Lie)
    }
}

impl Setup {
    /// Whether the flaw `no-disk` is planted in `peer`.
    pub fn lacks_disk(&self, peer: PeerId) -> bool {
        self.flaw == Some(Flaw::NoDisk) && peer.0 + 1 == self.members()
    }
}

impl Flaw {
    pub(super) fn needs_guests(self) -> bool {
        matches!(
            self,
            Self::GuestRetiresOthers
                | Self::DotsByName
                | Self::TakeUnseenRemovals
                | Self::KeepStore
                | Self::KeepFirstEntry
                | Self::SkipGuestsHeads
                | Self::SkipGuestsBatches
                | Self::NoQuota
                | Self::WithholdWrites
        )
    }
}
