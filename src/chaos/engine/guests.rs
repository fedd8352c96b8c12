//! Guests' keys, and the flaws that break the rules for guests.

use super::{World, machine::draw_key};
use crate::{
    chaos::{Flaw, outcome::Verdict, step::PeerId, world::MemoryDisk},
    crdt::{Author, Right, Role},
    device::Grant,
    sync::{Commit, Guest, carry_over},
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
        let earlier_keys = match self.setup.flaw {
            Some(Flaw::DotsByName) => &device.earlier_keys,
            _ => device.proven_keys(),
        };
        let guest = Guest::new(self.names[peer.0].clone(), device.key_id, grant);
        Some(guest.with_earlier_keys(earlier_keys.iter().copied()))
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
        let earlier_keys = self.subject.devices[peer.0].proven_keys().len();
        self.judge
            .granted(peer, self.author(peer), grant.clone(), earlier_keys);
    }

    /// The old key is void at once, at every member.
    pub(super) fn regrant(&mut self, peer: PeerId, grant: &Grant) -> Verdict {
        self.crash(peer)?;
        PeerId::all(self.setup.members())
            .try_for_each(|member| self.notice_dead_link(member, peer))?;
        let old = self.stored(peer)?;
        let (machine, device) = (
            &mut self.machines[peer.0],
            &mut self.subject.devices[peer.0],
        );
        device.earlier_keys.push(std::mem::replace(
            &mut device.key_id,
            draw_key(&mut machine.rng),
        ));
        let kept = carry_over(&old, &self.names[peer.0], device.proven_keys(), grant, 0).replica;
        if !kept.ledger.unsent {
            device.first_proven = device.earlier_keys.len();
        }
        machine.backup = MemoryDisk::default();
        self.give_grant(peer, grant);
        if self.setup.flaw != Some(Flaw::KeepStore) {
            let disk = &mut self.machines[peer.0].disk;
            *disk = MemoryDisk::default();
            disk.apply(Commit::of_all(&kept));
            self.judge.carried_over(peer, &old, &kept)?;
        }
        self.start(peer)
    }
}
