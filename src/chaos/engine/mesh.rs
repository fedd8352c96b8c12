//! Opening and closing the engines' links, and what each peer's `Mesh` hears of them and asks for.

use std::time::Duration;

use super::{Planned, World};
use crate::{
    chaos::{Invariant, Violation, outcome::Verdict, step::PeerId},
    device::DeviceName,
    sync::{LinkId, MAX_NEIGHBOURS, Mesh, MeshAction},
};

/// How long a dial to a peer that cannot answer takes to fail.
pub(super) const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

impl World {
    pub(super) fn link(&mut self, a: PeerId, b: PeerId) -> Verdict {
        if !self.connect(a, b, Self::open_link) {
            return Ok(());
        }
        [a, b].into_iter().try_for_each(|peer| {
            self.follow_mesh(peer)?;
            self.count_connections(peer)?;
            self.pump(peer)
        })
    }

    /// If the peer has not noticed the death of an old link, the new one takes its place.
    fn open_link(&mut self, peer: PeerId, other: PeerId) -> Option<LinkId> {
        self.learn_roster(peer);
        let name = self.names[other.0].clone();
        self.tell_mesh(peer, &name, |mesh, name, now| {
            mesh.handle_connected(name, (), now)
        });
        let (now, guest) = (self.clocks(peer), self.as_guest(other));
        let engine = &mut self.machines[peer.0].process.as_mut()?.engine;
        Some(match guest {
            Some(guest) => engine.open_guest_link(guest, now),
            None => engine.open_link(name, now),
        })
    }

    /// A peer that had lost its roster hears of the group again.
    pub(super) fn learn_roster(&mut self, peer: PeerId) {
        if std::mem::take(&mut self.subject.devices[peer.0].roster_lost) {
            self.fill_mesh(peer);
        }
    }

    /// Tells the peer's mesh of every other member.
    pub(super) fn fill_mesh(&mut self, peer: PeerId) {
        for other in self.peers().filter(|&other| other != peer) {
            self.tell_mesh(peer, &self.names[other.0].clone(), Mesh::handle_hint);
        }
        for number in 0..self.setup.departed {
            let name = format!("departed-{number}").parse().expect("it is a name");
            self.tell_mesh(peer, &name, Mesh::handle_hint);
        }
        if let Some(mesh) = self.machines[peer.0]
            .process
            .as_mut()
            .and_then(|process| process.mesh.as_mut())
        {
            mesh.recall(&self.subject.devices[peer.0].latest_neighbours);
        }
    }

    fn count_connections(&mut self, peer: PeerId) -> Verdict {
        if self.setup.is_guest(peer) {
            return Ok(());
        }
        let members = ..PeerId(self.setup.members());
        let count = self.machines[peer.0].links.range(members).count();
        self.stats.most_connections = self.stats.most_connections.max(count as u64);
        if count > MAX_NEIGHBOURS {
            return Err(Violation::by(
                peer,
                Invariant::Conduct,
                format!("keeps {count} connections"),
            ));
        }
        Ok(())
    }

    pub(super) fn notice_dead_link(&mut self, peer: PeerId, other: PeerId) -> Verdict {
        if self.notice(peer, other) {
            self.tell_mesh(
                peer,
                &self.names[other.0].clone(),
                Mesh::handle_disconnected,
            );
        }
        self.pump(peer)
    }

    /// Does what the peer's mesh asks for.
    pub(super) fn follow_mesh(&mut self, peer: PeerId) -> Verdict {
        while let Some(process) = &mut self.machines[peer.0].process
            && let Some(mesh) = &mut process.mesh
        {
            match mesh.poll_action(self.now) {
                Some(MeshAction::Dial(name)) => {
                    let takes = if self.reached_by_dial(peer, &name).is_some() {
                        3 * self.setup.latency
                    } else {
                        DIAL_TIMEOUT
                    };
                    self.plan_for(peer, takes, Planned::Dialled(peer, name));
                }
                Some(MeshAction::Evict(name, ())) => self.evict(peer, self.id_of(&name))?,
                None => {
                    process.mesh_due = mesh.next_deadline();
                    break;
                }
            }
        }
        Ok(())
    }

    /// The peer that a dial to `name` would reach.
    fn reached_by_dial(&self, peer: PeerId, name: &DeviceName) -> Option<PeerId> {
        PeerId::named(name.as_str(), self.setup.peers)
            .filter(|&other| self.can_connect(peer, other))
    }

    pub(super) fn dialled(&mut self, peer: PeerId, name: &DeviceName) -> Verdict {
        if let Some(other) = self.reached_by_dial(peer, name) {
            return self.link(peer, other);
        }
        self.tell_mesh(peer, name, Mesh::handle_dial_failed);
        self.pump(peer)
    }

    fn evict(&mut self, peer: PeerId, other: PeerId) -> Verdict {
        self.close(peer, other);
        if self.disconnect(peer, other) {
            self.close(other, peer);
            self.tell_mesh(other, &self.names[peer.0].clone(), Mesh::handle_rejected);
        }
        self.pump(other)
    }

    fn tell_mesh<T>(
        &mut self,
        peer: PeerId,
        name: &DeviceName,
        news: fn(&mut Mesh, &DeviceName, Duration) -> T,
    ) {
        let other = PeerId::named(name.as_str(), self.setup.peers);
        if let Some(process) = &mut self.machines[peer.0].process
            && let Some(mesh) = &mut process.mesh
            && other.is_none_or(|other| !self.setup.is_guest(other))
        {
            news(mesh, name, self.now);
            process.mesh_due = Some(self.now);
        }
    }
}
