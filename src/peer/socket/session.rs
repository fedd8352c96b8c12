//! Answering one client's requests, in order, on its thread.

use std::{
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    JsonMember, Record,
    budget::{Claim, MEMBER_OVERHEAD},
    failure::{Code, Failure},
    lines::{Lines, STALL},
    report,
    request::{Item, MemberPart, Members, Part, Request},
    server::Server,
};
use crate::{
    crdt::{Action, Member, Policy, SetId, Write},
    peer::{Event, Peer, Set, set::for_a_while},
};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const WRITES_PER_PROGRESS: usize = 200_000;
const SETS_PER_LINE: usize = 500;

pub(super) struct Connection {
    pub stream: Arc<UnixStream>,
    /// Whether it runs as the peer's own account, or as root.
    pub is_owner: bool,
    /// Cancelled once the client has hung up, or the peer has stopped.
    pub gone: CancellationToken,
}

/// What goes in the `ok` or the `error` that ends a reply.
type Outcome = Result<Value, Failure>;

pub(super) fn run(server: &Server, client: &Connection) {
    let Ok(lines) = Lines::new(&client.stream) else {
        return;
    };
    let mut session = Session {
        server,
        peer: &server.peer,
        client,
        lines,
    };
    while session.answer_next() {}
    session.lines.abandon();
}

struct Session<'a> {
    server: &'a Server,
    peer: &'a Peer,
    client: &'a Connection,
    lines: Lines<'a>,
}

impl Session<'_> {
    /// Returns whether the connection goes on.
    fn answer_next(&mut self) -> bool {
        let request = self.lines.read(|| match self.server.is_full() {
            true => Err(Failure::new(
                Code::Busy,
                "this connection was idle while the peer was full: connect again",
            )),
            false => Ok(()),
        });
        match request.and_then(|request| self.answer(request)) {
            Ok(result) => self.lines.send("ok", result).is_ok(),
            Err(failure) if failure.code == Code::Disconnected => false,
            Err(failure) => {
                self.lines.send("error", &failure).is_ok() && !failure.ends_connection()
            }
        }
    }

    fn answer(&mut self, request: Request) -> Outcome {
        match request {
            Request::Hello {} => Ok(report::hello(self.peer)),
            Request::Add {
                set,
                members,
                ttl_ms,
                more,
            } => self.change(Members { set, members, more }, || {
                ttl_ms.map_or(Action::Add, |ttl| {
                    for_a_while(Duration::from_millis(ttl.get()))
                })
            }),
            Request::Remove(members) => self.change(members, || Action::Remove),
            Request::Replace(members) => self.replace(members),
            Request::Import(first) => {
                let (records, _claim) = self.read_parts(first)?;
                self.write(records.into_iter().map(|record| record.0).collect())
            }
            Request::Clear { set } => self.replace(Members {
                set,
                members: Vec::new(),
                more: false,
            }),
            Request::Contains { set, member } => {
                Ok(json!({ "contains": self.set(&set)?.contains(&member.0) }))
            }
            Request::Inspect { set, member } => Ok(report::inspection(&self.set(&set)?, member)),
            Request::List { set } => self.list(&self.set(&set)?),
            Request::Watch { set } => self.watch(&self.set(&set)?),
            Request::Sweep {} => Ok(json!({ "count": self.block_on(self.peer.sweep())? })),
            Request::Sets {} => self.sets(),
            Request::Export {} => self.export(),
            Request::Status {} => Ok(report::status(&self.peer.status())),
            Request::Wait { peers, timeout_ms } => self.wait(
                peers,
                timeout_ms.map_or(DEFAULT_WAIT, Duration::from_millis),
            ),
            Request::Faults { spec } => self.faults(&spec),
            Request::Invite { name, admin } => self.invite(&name, admin),
            Request::Revoke { name } => {
                self.check_owner()?;
                self.block_on(self.peer.revoke(&name))?;
                Ok(json!({}))
            }
            Request::Unknown => Err(Failure::new(
                Code::UnknownOp,
                concat!(
                    "dotset ",
                    env!("CARGO_PKG_VERSION"),
                    " has no such op: check its spelling, or upgrade the peer"
                ),
            )),
        }
    }

    /// A bare name means add-wins, unless that would quietly start a twin of the set that was meant.
    fn set(&self, spelling: &str) -> Result<Set<[u8]>, Failure> {
        let set = self.peer.bytes(spelling)?;
        let exists = |id: &SetId| self.peer.read(|replica| replica.has_set(id));
        if spelling.contains(':') || exists(set.id()) {
            return Ok(set);
        }
        let twins = Policy::ALL
            .iter()
            .filter_map(|&policy| SetId::new(spelling, policy).ok());
        let twins: Vec<_> = twins
            .filter(|id| id != set.id() && exists(id))
            .map(|id| id.to_string())
            .collect();
        if twins.is_empty() {
            return Ok(set);
        }
        let twins = twins.join(" or ");
        let message = format!(
            "{spelling} exists under another policy: say {twins}, or {spelling}:add-wins for a separate set"
        );
        Err(Failure::new(Code::OtherPolicy, message))
    }

    /// Reads the rest of a write. Nothing is written until all of it is here.
    fn read_parts<P: Part>(&mut self, mut part: P) -> Result<(Vec<P::Item>, Claim), Failure> {
        let (mut items, mut claim) = (Vec::new(), self.server.budget.claim());
        loop {
            let (new, more) = part.open();
            claim.grow(
                new.iter()
                    .map(|item| item.member().len() + MEMBER_OVERHEAD)
                    .sum(),
            )?;
            items.extend(new);
            if !more {
                return Ok((items, claim));
            }
            let asked = Instant::now();
            part = self.lines.read(|| match asked.elapsed() < STALL {
                true => Ok(()),
                false => Err(Failure::new(
                    Code::BadRequest,
                    "the rest of the request did not come within 30 seconds",
                )),
            })?;
        }
    }

    fn change(
        &mut self,
        Members { set, members, more }: Members,
        action: impl FnOnce() -> Action,
    ) -> Outcome {
        let (members, _claim) = self.read_parts(MemberPart { members, more })?;
        let (set, action) = (self.set(&set)?, action());
        self.write(
            members
                .into_iter()
                .map(|member| Write::planned(set.id(), member.0, action))
                .collect(),
        )
    }

    fn write(&mut self, writes: Vec<Write>) -> Outcome {
        self.warn_if_revoked()?;
        let total = writes.len();
        if total > WRITES_PER_PROGRESS {
            self.peer.check_all(&writes)?;
        }
        for (index, chunk) in writes.chunks(WRITES_PER_PROGRESS).enumerate() {
            if total > WRITES_PER_PROGRESS {
                // A write that has begun is finished, even if its client has left.
                self.lines
                    .send(
                        "progress",
                        json!({ "done": index * WRITES_PER_PROGRESS, "total": total }),
                    )
                    .ok();
            }
            self.block_on(self.peer.write(chunk))?;
        }
        Ok(json!({ "count": total }))
    }

    fn replace(&mut self, Members { set, members, more }: Members) -> Outcome {
        let (members, claim) = self.read_parts(MemberPart { members, more })?;
        let set = self.set(&set)?;
        self.warn_if_revoked()?;
        let _claim = claim.with_copy(self.copy_size(set.id()))?;
        let replaced = self.block_on(set.replace(members.into_iter().map(|member| member.0)))?;
        Ok(json!({ "added": replaced.added, "removed": replaced.removed }))
    }

    fn warn_if_revoked(&mut self) -> io::Result<()> {
        if !self.peer.is_revoked() {
            return Ok(());
        }
        let message = "this device was revoked, so its writes reach no other device";
        self.lines
            .queue("warning", json!({ "code": "revoked", "message": message }))
    }

    fn list(&mut self, set: &Set<[u8]>) -> Outcome {
        let _claim = self.claim_copy(set.id())?;
        let count = self
            .lines
            .queue_all("members", set.stored_members().into_iter().map(JsonMember))?;
        Ok(json!({ "count": count }))
    }

    fn sets(&mut self) -> Outcome {
        let sets = self.peer.sets();
        for part in sets.chunks(SETS_PER_LINE) {
            self.lines
                .queue("sets", part.iter().map(report::set).collect::<Vec<_>>())?;
        }
        Ok(json!({ "count": sets.len() }))
    }

    fn export(&mut self) -> Outcome {
        let mut count = 0;
        for set in self.peer.sets() {
            let _claim = self.claim_copy(&set.id)?;
            count += self
                .lines
                .queue_all("records", self.peer.export(&set.id).into_iter().map(Record))?;
        }
        Ok(json!({ "count": count }))
    }

    fn copy_size(&self, set: &SetId) -> usize {
        self.peer
            .read(|replica| replica.copy_size(set, MEMBER_OVERHEAD))
    }

    fn claim_copy(&self, set: &SetId) -> Result<Claim, Failure> {
        self.server.budget.claim().with_copy(self.copy_size(set))
    }

    fn watch(&mut self, set: &Set<[u8]>) -> Outcome {
        loop {
            self.peer.running()?;
            self.watch_until_behind(set)?;
        }
    }

    /// Sends one snapshot, and then changes until the client falls too far behind.
    fn watch_until_behind(&mut self, set: &Set<[u8]>) -> Result<(), Failure> {
        let json = |member| JsonMember(Member::new(member));
        let mut claim = Some(self.claim_copy(set.id())?);
        let mut watch = set.watch().until_behind();
        loop {
            let event = match watch.next().now_or_never() {
                Some(event) => event,
                None => {
                    self.lines.flush()?;
                    self.while_connected(watch.next())?
                }
            };
            let Some(event) = event else { return Ok(()) };
            match event {
                Event::Snapshot(members) => {
                    let _claim = claim.take();
                    let count = self
                        .lines
                        .queue_all("members", members.into_iter().map(json))?;
                    self.lines.queue("snapshot", json!({ "count": count }))?;
                }
                Event::Added(member) => self.lines.queue("added", json(member))?,
                Event::Removed(member) => self.lines.queue("removed", json(member))?,
                Event::Undecodable(_) => {}
            }
        }
    }

    fn wait(&self, peers: Option<usize>, timeout: Duration) -> Outcome {
        let synced = match peers {
            Some(peers) => self.while_connected(self.peer.wait_for(peers, timeout))??,
            None => self.while_connected(self.peer.wait_for_all(timeout))??,
        };
        Ok(json!({ "synced": synced, "disk_error": self.peer.status().disk_error }))
    }

    fn faults(&self, spec: &str) -> Outcome {
        let spec: crate::FaultSpec = spec
            .parse()
            .map_err(|error| Failure::new(Code::Invalid, error))?;
        let known = self.peer.status().peers;
        let unknown = spec
            .named_devices()
            .filter(|name| known.iter().all(|device| device.name != **name));
        let result = json!({ "spec": spec, "unknown_devices": unknown.collect::<Vec<_>>() });
        self.peer.set_faults(spec);
        Ok(result)
    }

    fn invite(&self, name: &str, admin: bool) -> Outcome {
        self.check_owner()?;
        let known = self
            .peer
            .status()
            .peers
            .iter()
            .any(|device| device.name.as_str() == name);
        let invite = match admin {
            true => self.block_on(self.peer.invite_admin(name))?,
            false => self.block_on(self.peer.invite(name))?,
        };
        Ok(json!({ "invite": invite.to_string(), "known": known }))
    }

    /// An invite holds keys, which the socket's group is not trusted with.
    fn check_owner(&self) -> Result<(), Failure> {
        let refusal = "only the peer's own account and root may invite and revoke: use sudo";
        self.client
            .is_owner
            .then_some(())
            .ok_or_else(|| Failure::new(Code::Forbidden, refusal))
    }

    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.server.runtime.block_on(work)
    }

    fn while_connected<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        self.block_on(self.client.gone.run_until_cancelled(work))
            .ok_or(ErrorKind::BrokenPipe.into())
    }
}
