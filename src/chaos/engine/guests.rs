//! Guests' keys, and the flaws that break the rules for guests.

use super::{World, machine::draw_key};
use crate::{
    chaos::{Flaw, outcome::Verdict, step::PeerId, world::MemoryDisk},
    crdt::{Author, Replica, Right, Role},
    device::Grant,
    sync::{Before, Commit, Guest, Heir, carry_over},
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
        let heir = Heir {
            name: &self.names[peer.0],
            key_ids: device.proven_keys(),
            grant,
            before: Before::OtherKey,
        };
        let kept = carry_over(&old, heir, 0).replica;
        if !kept.ledger.unsent {
            device.first_proven = device.earlier_keys.len();
        }
        machine.backup = MemoryDisk::default();
        self.give_grant(peer, grant);
        if self.setup.flaw != Some(Flaw::KeepStore) {
            self.replace_store(peer, &old, &kept)?;
        }
        self.start(peer)
    }

    /// Every member hears of the grant at once, and no link outlasts it.
    pub(super) fn change_grant(&mut self, peer: PeerId, grant: &Grant) -> Verdict {
        if self.subject.devices[peer.0].grant.as_ref() == Some(grant) {
            return Ok(());
        }
        self.read_clock(peer)?;
        for member in PeerId::all(self.setup.members()) {
            self.disconnect(member, peer);
            self.notice_dead_link(member, peer)?;
        }
        self.machines[peer.0].links.clear();
        self.subject.devices[peer.0].grant = Some(grant.clone());
        self.judge.changed_grant(peer, grant.clone());
        let (now, grant) = (self.clocks(peer), self.own_grant(peer));
        let Some((process, grant)) = self.machines[peer.0].process.as_mut().zip(grant) else {
            return Ok(());
        };
        let old = process.engine.replica().clone();
        if process.engine.change_grant(grant, now).is_some() {
            // Its watchers start again from a snapshot.
            while process.engine.poll_event().is_some() {}
            let receipts = process.unacknowledged.iter_mut().map(|(_, it)| it);
            let kept = process.engine.replica();
            (self.judge).went_on(peer, &old, kept, receipts, now.wall)?;
        }
        self.pump(peer)?;
        self.update_links_of(peer)
    }

    /// What a start does with a store that the same key wrote under another grant.
    pub(super) fn settle_store(&mut self, peer: PeerId) -> Verdict {
        let (device, stored) = (&self.subject.devices[peer.0], &self.machines[peer.0].disk);
        let Some(grant) = self.own_grant(peer).filter(|grant| {
            stored.grant.as_ref().is_some_and(|it| it != grant)
                && self.setup.flaw != Some(Flaw::KeepStore)
        }) else {
            return Ok(());
        };
        let heir = Heir {
            name: &self.names[peer.0],
            key_ids: &[device.proven_keys(), &[device.key_id]].concat(),
            grant: &grant,
            before: Before::SameKey(None),
        };
        let old = self.stored(peer)?;
        let kept = carry_over(&old, heir, 0).replica;
        self.judge.check_still_shown(peer, &old, &kept)?;
        self.replace_store(peer, &old, &kept)
    }

    fn replace_store(&mut self, peer: PeerId, old: &Replica, kept: &Replica) -> Verdict {
        let mut commit = Commit::of_all(kept);
        (commit.grant, commit.succession) = (self.own_grant(peer), Some(Box::default()));
        self.machines[peer.0].disk.apply(commit);
        self.judge.carried_over(peer, old, kept)
    }
}
