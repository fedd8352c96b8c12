//! Guests' keys, and the flaws that break the rules for guests.

use super::{World, machine::draw_key};
use crate::{
    chaos::{Flaw, outcome::Verdict, step::PeerId, world::MemoryDisk},
    crdt::{Author, Delta, DotSet, Right, Role},
    device::Grant,
    sync::Guest,
};

impl World {
    pub(super) fn author(&self, peer: PeerId) -> Author {
        let (machine, device) = (&self.machines[peer.0], &self.subject.devices[peer.0]);
        let borrows = self.setup.flaw == Some(Flaw::BorrowName) && machine.life > 0;
        let name = &self.names[if borrows { 0 } else { peer.0 }];
        let role = device.grant.as_ref().map_or(Role::Member, |_| Role::Guest);
        Author::new(name.as_str(), role, device.key_id)
    }

    /// What a member learns from the certificate of `peer`.
    pub(super) fn as_guest(&self, peer: PeerId) -> Option<Guest> {
        let device = &self.subject.devices[peer.0];
        let grant = match self.setup.flaw {
            Some(Flaw::NoQuota) => device.grant.clone()?.with_quota(u64::MAX),
            _ => device.grant.clone()?,
        };
        Some(Guest::new(self.names[peer.0].clone(), device.key_id, grant))
    }

    /// The grant that `peer` holds its own writes to.
    pub(super) fn own_grant(&self, peer: PeerId) -> Option<Grant> {
        let grant = self.subject.devices[peer.0].grant.clone()?;
        if self.setup.flaw != Some(Flaw::GuestRetiresOthers) {
            return Some(grant);
        }
        let mut adds = grant.patterns().filter(|&(_, right)| right == Right::Add);
        adds.try_fold(grant.clone(), |wider, (name, _)| {
            wider.with(Right::Write, name)
        })
        .ok()
    }

    pub(super) fn give_grant(&mut self, peer: PeerId, grant: &Grant) {
        self.subject.devices[peer.0].grant = Some(grant.clone());
        self.judge.granted(peer, self.author(peer), grant.clone());
    }

    /// The old key is void at once, at every member.
    pub(super) fn regrant(&mut self, peer: PeerId, grant: &Grant) -> Verdict {
        self.crash(peer)?;
        PeerId::all(self.setup.members())
            .try_for_each(|member| self.notice_dead_link(member, peer))?;
        let (machine, device) = (
            &mut self.machines[peer.0],
            &mut self.subject.devices[peer.0],
        );
        device.generation += 1;
        machine.backup = MemoryDisk::default();
        if self.setup.flaw != Some(Flaw::DotsByName) {
            device.key_id = draw_key(&mut machine.rng);
        }
        if self.setup.flaw != Some(Flaw::KeepStore) {
            machine.disk = MemoryDisk::default();
            self.judge.wiped(peer);
        }
        self.give_grant(peer, grant);
        self.start(peer)
    }

    pub(super) fn withholds_writes(&self, peer: PeerId) -> bool {
        self.setup.flaw == Some(Flaw::WithholdWrites) && self.setup.is_guest(peer)
    }

    /// What the planted flaw, if there is one, makes of a delta on its way into a member.
    pub(super) fn plant_gate_flaw(&mut self, from: PeerId, to: PeerId, delta: &mut Delta) {
        let now = self.clocks(to);
        let Some(process) = &mut self.machines[to.0].process else {
            return;
        };
        let replica = process.engine.replica();
        match self.setup.flaw {
            Some(Flaw::TakeUnseenRemovals) if self.setup.is_guest(from) => {
                let seen: DotSet = replica.seen().collect();
                let runs = delta.removed().runs().iter();
                let unseen = runs.flat_map(|&run| seen.missing(run)).collect();
                process.engine.merge(&Delta::new([], unseen), now);
            }
            Some(Flaw::KeepFirstEntry) => {
                let first = |(dot, entry)| (dot, replica.live_entry(dot).unwrap_or(entry).clone());
                *delta = Delta::new(delta.live().map(first), delta.removed().clone());
            }
            _ => {}
        }
    }
}
