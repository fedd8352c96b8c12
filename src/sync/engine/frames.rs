//! Links, and the frames that go in and out on them, through the fault layer.

use std::{sync::Arc, time::Duration};

use super::Engine;
use crate::{
    crdt::DecodeError,
    device::DeviceName,
    faults::{FaultSpec, Faults, Traffic},
    sync::{
        FRAME_HEADER, Guest, Maker, Message, Now,
        guests::{GuestLink, ViewId},
        link::Link,
        message::{MAX_MESSAGE, into_frames},
    },
};

/// Names one connection to a neighbour. Once it is closed or replaced, calls with it do nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId {
    name: DeviceName,
    serial: u64,
}

impl LinkId {
    /// The neighbour at its other end.
    pub fn name(&self) -> &DeviceName {
        &self.name
    }
}

/// An open link. While the faults at either end block it, the protocol takes it for closed.
pub(super) struct Connection {
    serial: u64,
    guest: Option<(Arc<Guest>, ViewId)>,
    blocked_there: bool,
    /// What the other end was last told of the block here.
    told_blocked: bool,
}

impl Connection {
    pub fn view(&self) -> Option<ViewId> {
        self.guest.as_ref().map(|&(_, view)| view)
    }
}

/// An encoded message. Copies that faults make have the same number.
#[derive(Clone)]
pub(crate) struct Frame {
    pub bytes: Vec<u8>,
    pub number: u64,
}

/// A message as it was handed to the faults, for the simulator's record.
pub(crate) struct Made {
    pub message: Message,
    pub number: u64,
    /// Of its frames, with their headers.
    pub bytes: usize,
    pub lost: bool,
}

impl Engine {
    /// A connection to the engine of the device `name` has opened. It takes the place of any
    /// earlier link to that device.
    ///
    /// The engine believes whatever comes on a link, so authenticate the device first.
    pub fn open_link(&mut self, name: DeviceName, now: Now) -> LinkId {
        self.connect(name, None, now)
    }

    pub(super) fn connect(
        &mut self,
        name: DeviceName,
        guest: Option<(Arc<Guest>, ViewId)>,
        now: Now,
    ) -> LinkId {
        self.handle_time(now);
        // Not before, so that a store which is only read is not written to.
        if self.has_unnamed && self.settings.grant.is_none() {
            self.end_batch(Maker::Unknown, None, None);
        }
        self.serials += 1;
        let serial = self.serials;
        let connection = Connection {
            serial,
            guest,
            blocked_there: false,
            told_blocked: false,
        };
        self.connections.insert(name.clone(), connection);
        self.restart_link(&name, now);
        LinkId { name, serial }
    }

    /// The link's connection has ended.
    pub fn close_link(&mut self, link: &LinkId, now: Now) {
        if self.connection(link).is_some() {
            self.connections.remove(&link.name);
            self.restart_link(&link.name, now);
        }
    }

    pub(super) fn close_all_links(&mut self, now: Now) {
        for name in std::mem::take(&mut self.connections).into_keys() {
            self.restart_link(&name, now);
        }
    }

    /// Takes one whole frame from a link. Frames may be lost, repeated and reordered.
    ///
    /// An error means that the neighbour broke the protocol: close the link.
    pub fn handle_frame(
        &mut self,
        link: &LinkId,
        frame: &[u8],
        now: Now,
    ) -> Result<(), DecodeError> {
        self.handle_decoded(link, Message::decode(frame)?, frame.len(), now)
    }

    /// For a caller that would rather decode before it takes its lock.
    pub(crate) fn handle_decoded(
        &mut self,
        link: &LinkId,
        message: Message,
        bytes: usize,
        now: Now,
    ) -> Result<(), DecodeError> {
        if self.connection(link).is_none() {
            return Ok(());
        }
        self.counts.bytes_received += (FRAME_HEADER + bytes) as u64;
        let Some(message) = self.assemble(link, message, now)? else {
            return Ok(());
        };
        let Message::Blocked(blocked) = message else {
            return self.handle_message(&link.name, message, now);
        };
        if let Some(connection) = self.connections.get_mut(&link.name) {
            connection.blocked_there = blocked;
        }
        self.update_links(now);
        Ok(())
    }

    /// Gives `message` back, or if it is a part, the message that it completes.
    pub(crate) fn assemble(
        &mut self,
        link: &LinkId,
        message: Message,
        now: Now,
    ) -> Result<Option<Message>, DecodeError> {
        let Message::Part(part) = message else {
            return Ok(Some(message));
        };
        let Some(link) = self.links.get_mut(&link.name) else {
            return Ok(None);
        };
        link.clock.handle_data(now.monotonic);
        link.parts.take(part, now.monotonic)
    }

    /// Whether [`poll_frame`](Self::poll_frame) has anything to do for this link.
    pub fn has_frame(&self, link: &LinkId) -> bool {
        let (name, now) = (&link.name, self.now.monotonic);
        self.connection(link).is_some_and(|connection| {
            connection.told_blocked != self.faults.spec().blocks(name)
                || self.faults.next_due(name, now).is_some_and(|at| at <= now)
                || self.has_message(name) && self.faults.has_room(name, now)
        })
    }

    /// The next frame to send on a link, of at most [`frame_bytes`](crate::engine::Settings::frame_bytes). On a byte stream, put its length
    /// in front of it.
    ///
    /// Call it only when the link has room. Frames are made at the last moment, which is what lets
    /// writes share one, and keeps the queue for a slow neighbour bounded.
    pub fn poll_frame(&mut self, link: &LinkId, now: Now) -> Option<Vec<u8>> {
        self.poll_frame_with(link, now, drop)
            .map(|frame| frame.bytes)
    }

    /// It makes one message at most. Faults may hold that back, so `None` is not the end.
    pub(crate) fn poll_frame_with(
        &mut self,
        link: &LinkId,
        now: Now,
        observe: impl FnOnce(Made),
    ) -> Option<Frame> {
        self.handle_time(now);
        self.connection(link)?;
        let name = &link.name;
        let frame = (self.poll_block(name))
            .or_else(|| self.faults.poll(name, now.monotonic))
            .or_else(|| {
                observe(self.make_message(name)?);
                self.faults.poll(name, now.monotonic)
            })?;
        self.counts.bytes_sent += (FRAME_HEADER + frame.bytes.len()) as u64;
        Some(frame)
    }

    pub(crate) fn faults(&self) -> &Faults<Frame> {
        &self.faults
    }

    pub(crate) fn set_faults(&mut self, spec: FaultSpec, now: Now) {
        self.faults.set_spec(spec);
        self.update_links(now);
    }

    /// Whether a `block` fault, at either end, cuts the link to `name`.
    pub(crate) fn is_blocked(&self, name: &DeviceName) -> bool {
        let connection = self.connections.get(name);
        self.faults.spec().blocks(name) || connection.is_some_and(|open| open.blocked_there)
    }

    /// How many pushes wait for an earlier batch.
    pub(crate) fn parked_pushes(&self) -> usize {
        self.parked.pushes().count()
    }

    /// How much the pass from `name` has staged, if one is under way.
    pub(crate) fn staged_from(&self, name: &DeviceName) -> Option<usize> {
        Some(self.links.get(name)?.pass.as_ref()?.staging.dots.size())
    }

    /// When the faults next let a frame go, or make room for one.
    pub(crate) fn faults_due(&self) -> Option<Duration> {
        let now = self.now.monotonic;
        let due = self
            .links
            .keys()
            .filter_map(|name| self.faults.next_due(name, now));
        due.filter(|&at| at > now).min()
    }

    fn connection(&self, link: &LinkId) -> Option<&Connection> {
        self.connections
            .get(&link.name)
            .filter(|open| open.serial == link.serial)
    }

    fn poll_block(&mut self, to: &DeviceName) -> Option<Frame> {
        let blocked = self.faults.spec().blocks(to);
        let told = std::mem::replace(&mut self.connections.get_mut(to)?.told_blocked, blocked);
        let bytes = (told != blocked).then(|| Message::Blocked(blocked).encode())?;
        Some(Frame { bytes, number: 0 })
    }

    fn make_message(&mut self, to: &DeviceName) -> Option<Made> {
        let now = self.now.monotonic;
        let message = self
            .faults
            .has_room(to, now)
            .then(|| self.poll_message(to))??;
        self.serials += 1;
        let (number, encoded, before) = (self.serials, message.encode(), self.faults.counts());
        let mut bytes = 0;
        // Only a guest's record of millions of scattered removals could be longer.
        let encoded = Some(encoded)
            .filter(|it| it.len() <= MAX_MESSAGE)
            .unwrap_or_default();
        for frame in into_frames(encoded, self.settings.frame_bytes)
            .into_iter()
            .filter(|it| !it.is_empty())
        {
            let size = FRAME_HEADER + frame.len();
            let traffic = if message.is_push() {
                Traffic::push(size)
            } else {
                self.counts.repair_bytes += size as u64;
                Traffic::repair(size)
            };
            bytes += size;
            self.faults.send(
                to,
                Frame {
                    bytes: frame,
                    number,
                },
                traffic,
                now,
            );
        }
        let after = self.faults.counts();
        let lost = after.dropped + after.blocked > before.dropped + before.blocked;
        Some(Made {
            message,
            number,
            bytes,
            lost,
        })
    }

    /// The connection to `name`, unless it is blocked.
    fn usable(&self, name: &DeviceName) -> Option<&Connection> {
        self.connections
            .get(name)
            .filter(|_| !self.is_blocked(name))
    }

    pub(super) fn update_links(&mut self, now: Now) {
        let changed =
            |name: &&DeviceName| self.usable(name).is_some() != self.links.contains_key(*name);
        for name in self
            .connections
            .keys()
            .filter(changed)
            .cloned()
            .collect::<Vec<_>>()
        {
            self.restart_link(&name, now);
        }
    }

    /// Forgets all of the exchange with `name`, and begins anew if its connection is usable.
    fn restart_link(&mut self, name: &DeviceName, now: Now) {
        self.handle_time(now);
        self.faults.forget(name);
        let new = self.usable(name).map(|open| {
            let guest = open
                .guest
                .clone()
                .map(|(guest, view)| GuestLink::new(guest, view));
            Link::new(guest, &self.settings, now.monotonic)
        });
        let old = self.links.remove(name);
        if let Some(at) = old.as_ref().and_then(|link| link.in_sync_at) {
            self.were_in_sync.insert(name.clone(), at);
        }
        let is_member = old.iter().chain(&new).any(|link| link.guest.is_none());
        if let Some(pass) = old
            .filter(|link| link.guest.is_none())
            .and_then(|link| link.pass)
        {
            self.turns.keep(pass.staging, now.monotonic);
        }
        self.links.extend(new.map(|link| (name.clone(), link)));
        if is_member {
            self.links.values_mut().for_each(Link::announce);
            self.tree.handle_neighbours(&mut self.links, &self.settings);
        }
        self.replan();
    }
}
