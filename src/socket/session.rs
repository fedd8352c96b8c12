//! One client's connection, and what the answers to many requests need.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    sync::Arc,
};

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    account::Account,
    budget::{Budget, Claim, MEMBER_OVERHEAD},
    failure::{Code, Failure},
    json::parse_set,
    lines::Lines,
    reply::{Reply, Warning, WarningCode},
    request::Call,
};
use crate::{
    crdt::{MapId, Policy, Replica, Role, SetId},
    device::DeviceName,
    peer::{Error, Job, Peer},
};

/// What one socket's clients share.
#[derive(Clone)]
pub(super) struct Host {
    pub peer: Peer,
    pub budget: Budget,
    pub runtime: Handle,
}

pub(super) struct Connection {
    pub stream: Arc<UnixStream>,
    pub account: Account,
    /// Cancelled once the client has hung up, or the peer has stopped.
    pub gone: CancellationToken,
}

/// What goes in the `ok` or the `error` that ends the reply to an `R`.
pub(super) type Outcome<R> = Result<<R as Call>::Answer, Failure>;

pub(super) struct Session<'a> {
    pub host: &'a Host,
    pub peer: &'a Peer,
    pub client: &'a Connection,
    pub lines: Lines<'a>,
    /// The jobs that the client reports, by name. They stop with its connection.
    pub held_jobs: BTreeMap<String, Job>,
}

/// Whether a set has this member, or a map this key.
pub(super) fn holds(replica: &Replica, set: &SetId, member: &[u8]) -> bool {
    match set.as_map() {
        Some(map) => replica.get(&map, member).is_some(),
        None => replica.contains(set, member),
    }
}

impl Session<'_> {
    /// A set that this device may read. On a guest, any other would pass for an empty one.
    pub fn set(&self, spelling: &str) -> Result<SetId, Failure> {
        let set = self.set_to_write(spelling)?;
        self.peer.check_readable(&set)?;
        Ok(set)
    }

    /// A bare name means add-wins, unless that would quietly start a twin of the set that was meant.
    pub fn set_to_write(&self, spelling: &str) -> Result<SetId, Failure> {
        let set = parse_set(spelling)?;
        if spelling.contains(':') || self.peer.read(|replica| replica.has_set(&set)) {
            return Ok(set);
        }
        let twins = self.twins_of(&set).into_iter();
        let twins = twins.filter(|twin| twin.is_map() || !self.is_by_guests_alone(twin));
        let twins: Vec<_> = twins.map(|twin| twin.to_string()).collect();
        if twins.is_empty() {
            return Ok(set);
        }
        let twins = twins.join(" or ");
        let message = format!(
            "{spelling} exists under another policy: say {twins}, or {spelling}:add-wins for a separate set"
        );
        Err(Failure::new(Code::OtherPolicy, message))
    }

    /// No guest may make a bare name ambiguous for everyone.
    fn is_by_guests_alone(&self, set: &SetId) -> bool {
        let dots = self.peer.read(|replica| replica.snapshot(set)).dots();
        dots.chunk_by(|a, b| a.writer == b.writer).all(|dots| {
            let author = self.peer.read(|replica| replica.author_of(dots[0].writer));
            author.is_some_and(|author| author.role == Role::Guest)
        })
    }

    /// The sets of the same name under another policy, and the map of that name.
    pub fn twins_of(&self, set: &SetId) -> Vec<SetId> {
        let ids = Policy::ALL
            .iter()
            .filter_map(|&policy| SetId::new(set.name(), policy).ok());
        let map = MapId::new(set.name()).map(|map| map.as_ref().clone());
        ids.chain(map)
            .filter(|id| id != set && self.peer.read(|replica| replica.has_set(id)))
            .collect()
    }

    /// A device that was forgotten may still be in the history, so an unknown name only warns.
    pub fn device(&mut self, name: &str) -> Result<DeviceName, Failure> {
        let name: DeviceName = name.parse().map_err(Error::InvalidName)?;
        let devices = self.peer.status().peers;
        if name != *self.peer.name() && devices.iter().all(|device| device.name != name) {
            self.warn(
                WarningCode::NoSuchDevice,
                format_args!("no device called {name} is known here"),
            )?;
        }
        Ok(name)
    }

    pub fn warn(&mut self, code: WarningCode, message: impl ToString) -> io::Result<()> {
        let message = message.to_string();
        self.lines.queue(Reply::Warning(Warning { code, message }))
    }

    pub fn warn_if_revoked(&mut self) -> io::Result<()> {
        match self.peer.is_revoked() {
            true => self.warn(
                WarningCode::Revoked,
                "this device was revoked or its key replaced, so its writes reach no other device",
            ),
            false => Ok(()),
        }
    }

    pub fn copy_size(&self, set: &SetId) -> usize {
        self.peer
            .read(|replica| replica.copy_size(set, MEMBER_OVERHEAD))
    }

    pub fn claim_copy(&self, set: &SetId) -> Result<Claim, Failure> {
        self.host.budget.claim().with_copy(self.copy_size(set))
    }

    /// The next of `items`. Before any wait for it, the client gets the lines that are queued.
    pub fn next_of<S: Stream + Unpin>(&mut self, items: &mut S) -> io::Result<Option<S::Item>> {
        if let Some(item) = items.next().now_or_never() {
            return Ok(item);
        }
        self.lines.flush()?;
        self.while_connected(items.next())
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.host.runtime.block_on(work)
    }

    pub fn while_connected<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        self.block_on(self.client.gone.run_until_cancelled(work))
            .ok_or(ErrorKind::BrokenPipe.into())
    }
}
