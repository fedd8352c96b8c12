//! What disks hold, and the two promises that rest on them: an acknowledgement, and a wait.

use super::{Judge, Knowledge, Receipt};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId},
    crdt::{Replica, Span, Timestamp},
};

/// What every peer held when a wait began.
pub struct Call(Vec<Holdings>);

struct Holdings {
    memory: Knowledge,
    disk: Knowledge,
    crashes: u32,
    disks_replaced: u32,
}

impl Judge {
    pub fn commit_began(&mut self, peer: PeerId) {
        let account = &mut self.accounts[peer.0];
        account.saving.clone_from(&account.memory);
    }

    pub fn commit_landed(&mut self, peer: PeerId) {
        let account = &mut self.accounts[peer.0];
        account.disk.clone_from(&account.saving);
    }

    pub fn acknowledged(&mut self, peer: PeerId, receipt: Receipt) {
        for (id, state) in receipt.0 {
            self.accounts[peer.0].acknowledged.learn(id, state);
        }
    }

    /// `peer` stopped, and `stored` is what its disk really holds.
    pub fn crashed(&mut self, peer: PeerId, stored: &Replica) -> Verdict {
        let account = &mut self.accounts[peer.0];
        account.memory.clone_from(&account.disk);
        account.forget_held();
        account.crashes += 1;
        self.restart_progress(peer);
        self.check_disk(peer, stored)?;
        self.audit(peer, stored)
    }

    /// Whether each write that `peer` acknowledged is in `stored`.
    pub fn check_disk(&self, peer: PeerId, stored: &Replica) -> Verdict {
        let found = self.record.knowledge_in(stored);
        let acknowledged = &self.accounts[peer.0].acknowledged;
        let rest = "on its disk, though it acknowledged the write";
        self.check_covers(&found, acknowledged, peer, Invariant::Durability, rest)
    }

    /// `peer` started with `replica`, and a watcher took a snapshot of it.
    pub fn started(&mut self, peer: PeerId, replica: &Replica, now: Timestamp) -> Verdict {
        let snapshot = self.visible(peer, now);
        let before = std::mem::replace(&mut self.accounts[peer.0].watched, snapshot);
        self.count_rolled_back(peer, &before);
        // A guest with a fresh replica removes again what it had removed, as that comes.
        let recorded = replica.own_removals().within(Span::ALL);
        let recorded: Vec<_> = recorded.flat_map(|run| self.record.ids_in(run)).collect();
        let allowed: Vec<_> = recorded
            .into_iter()
            .filter(|&id| self.may_retire(peer, id))
            .collect();
        // And what it had seen removed, as opposed to hidden.
        let account = &mut self.accounts[peer.0];
        for view in &replica.former_views {
            let removed = (view.removed.runs().iter()).flat_map(|&run| self.record.ids_in(run));
            account.progress.shown_before.extend(removed.filter(|&id| {
                let fact = &self.record.facts[id];
                fact.retired && fact.sets().into_iter().any(|set| view.showed(set))
            }));
        }
        account.held_if_live.extend(allowed);
        account.held_if_live.extend(&account.progress.shown_before);
        self.audit(peer, replica)
    }

    pub fn backed_up(&mut self, peer: PeerId) {
        let account = &mut self.accounts[peer.0];
        account.backup.clone_from(&account.disk);
    }

    pub fn restored(&mut self, peer: PeerId) {
        self.replace_disk(peer, self.accounts[peer.0].backup.clone());
    }

    pub fn cloned(&mut self, peer: PeerId, source: PeerId) {
        self.replace_disk(peer, self.accounts[source.0].disk.clone());
    }

    pub fn wiped(&mut self, peer: PeerId) {
        self.replace_disk(peer, Knowledge::default());
        if let Some(guest) = &mut self.accounts[peer.0].guest {
            guest.has_lied = false;
        }
    }

    /// The group will never again hear of what is on the disk of `peer`.
    pub fn lost_disk(&mut self, peer: PeerId) {
        if !self.is_guest(peer) {
            self.lost.join(&self.accounts[peer.0].disk);
        }
    }

    /// What was promised of the old disk goes with it.
    pub(super) fn replace_disk(&mut self, peer: PeerId, disk: Knowledge) {
        self.lost_disk(peer);
        let account = &mut self.accounts[peer.0];
        account.memory.clone_from(&disk);
        account.disk = disk;
        account.acknowledged = Knowledge::default();
        account.disks_replaced += 1;
        self.restart_progress(peer);
    }

    pub fn wait_began(&self) -> Call {
        let held = self.accounts.iter().map(|account| Holdings {
            memory: account.memory.clone(),
            disk: account.disk.clone(),
            crashes: account.crashes,
            disks_replaced: account.disks_replaced,
        });
        Call(held.collect())
    }

    /// A wait at `peer` ended, and named `other` as synced.
    pub fn check_wait(&self, peer: PeerId, other: PeerId, call: &Call) -> Verdict {
        let (then, now) = (&call.0[other.0], &self.accounts[other.0]);
        // The disk that the wait spoke of may be gone.
        if now.disks_replaced != then.disks_replaced {
            return Ok(());
        }
        if self.is_guest(peer) {
            return self.check_guests_wait(peer, other, &call.0[peer.0].memory, &then.disk);
        }
        if self.is_guest(other) {
            let what = format!("counted the guest {other} in its wait");
            return Err(Violation::by(peer, Invariant::TruthfulWait, what));
        }
        let rest = format!("on its disk, though {peer}'s wait has ended");
        self.check_covers(
            &now.disk,
            &call.0[peer.0].memory,
            other,
            Invariant::TruthfulWait,
            &rest,
        )?;
        let theirs = if now.crashes == then.crashes {
            &then.memory
        } else {
            &then.disk
        };
        let rest = format!("which {other} held, though its wait has ended");
        self.check_covers(
            &self.accounts[peer.0].memory,
            theirs,
            peer,
            Invariant::TruthfulWait,
            &rest,
        )
    }
}
