//! Connections: opened by the topology or by each peer's `Mesh`, and broken by mishaps.

use std::time::Duration;

use super::{ConnectionId, Pair, Planned, SendBuffer, World};
use crate::{
    chaos::{Invariant, Topology, Violation, outcome::Verdict, step::PeerId},
    device::DeviceName,
    sync::{MAX_NEIGHBOURS, Mesh, MeshAction},
};

/// How long a dial to a peer that cannot answer takes to fail.
pub(super) const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

impl World {
    pub(super) fn update_links(&mut self) -> Verdict {
        let pairs: Vec<_> = self.setup.pairs().collect();
        pairs
            .into_iter()
            .try_for_each(|(a, b)| self.update_link(a, b))
    }

    /// Breaks the connection if it cannot go on, and in a fixed topology opens it if it can.
    pub(super) fn update_link(&mut self, a: PeerId, b: PeerId) -> Verdict {
        if self.can_connect(a, b) {
            if self.setup.topology != Topology::Mesh || self.setup.is_guest(a.max(b)) {
                self.connect(a, b)?;
            }
        } else if self.disconnect(a, b) {
            for (peer, other) in [(a, b), (b, a)] {
                self.plan(self.setup.notice, Planned::Notice { peer, other });
            }
        }
        Ok(())
    }

    /// To a peer that has not noticed the old connection's death, the new one takes its place.
    fn connect(&mut self, a: PeerId, b: PeerId) -> Verdict {
        if self.subject.connections.contains_key(&Pair::of(a, b)) {
            return Ok(());
        }
        self.subject.connections_made += 1;
        let id = ConnectionId(self.subject.connections_made);
        self.subject.connections.insert(Pair::of(a, b), id);
        for (peer, other) in [(a, b), (b, a)] {
            if let Some(bandwidth) = self.setup.bandwidth {
                self.subject
                    .buffers
                    .insert((peer, other), SendBuffer::new(bandwidth));
            }
            self.learn_roster(peer);
            let (now, guest) = (self.clocks(peer), self.as_guest(other));
            if let Some(process) = &mut self.machines[peer.0].process {
                let link = match guest {
                    Some(guest) => process.engine.open_guest_link(guest, now),
                    None => process.engine.open_link(self.names[other.0].clone(), now),
                };
                process.links.insert(other, link);
            }
            self.tell_mesh(peer, &self.names[other.0].clone(), |mesh, name, now| {
                mesh.handle_connected(name, (), now)
            });
        }
        [a, b].into_iter().try_for_each(|peer| {
            self.steer(peer)?;
            self.count_connections(peer)?;
            self.pump(peer)
        })
    }

    /// Ends the connection, with what its buffers hold, and says whether there was one.
    fn disconnect(&mut self, a: PeerId, b: PeerId) -> bool {
        self.subject.buffers.remove(&(a, b));
        self.subject.buffers.remove(&(b, a));
        self.subject.connections.remove(&Pair::of(a, b)).is_some()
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
        let process = self.machines[peer.0].process.as_ref();
        let members = ..PeerId(self.setup.members());
        let process = process.filter(|_| !self.setup.is_guest(peer));
        let count = process.map_or(0, |process| process.links.range(members).count());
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

    pub(super) fn notice(&mut self, peer: PeerId, other: PeerId) -> Verdict {
        if !self
            .subject
            .connections
            .contains_key(&Pair::of(peer, other))
            && self.close(peer, other)
        {
            self.tell_mesh(
                peer,
                &self.names[other.0].clone(),
                Mesh::handle_disconnected,
            );
        }
        self.pump(peer)
    }

    /// Closes one end of a link, and says whether it was open.
    fn close(&mut self, peer: PeerId, other: PeerId) -> bool {
        let now = self.clocks(peer);
        self.machines[peer.0]
            .process
            .as_mut()
            .is_some_and(|process| {
                let link = process.links.remove(&other);
                link.map(|link| process.engine.close_link(&link, now))
                    .is_some()
            })
    }

    /// Does what the peer's mesh asks for.
    pub(super) fn steer(&mut self, peer: PeerId) -> Verdict {
        let life = self.machines[peer.0].life;
        while let Some(process) = &mut self.machines[peer.0].process
            && let Some(mesh) = &mut process.mesh
        {
            match mesh.poll_action(self.now) {
                Some(MeshAction::Dial(name)) => {
                    let takes = if self.answering(peer, &name).is_some() {
                        3 * self.setup.latency
                    } else {
                        DIAL_TIMEOUT
                    };
                    self.plan(takes, Planned::Dialled { peer, life, name });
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
    fn answering(&self, peer: PeerId, name: &DeviceName) -> Option<PeerId> {
        PeerId::named(name.as_str(), self.setup.peers)
            .filter(|&other| self.can_connect(peer, other))
    }

    pub(super) fn dialled(&mut self, peer: PeerId, name: &DeviceName) -> Verdict {
        if let Some(other) = self.answering(peer, name) {
            return self.connect(peer, other);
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
