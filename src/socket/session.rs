//! Answering one client's requests, in order, on its thread.

use std::{
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

use data_encoding::BASE64;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    failure::{Code, Failure},
    lines::{Lines, PART_BYTES},
    parse_set,
    reads::holds,
    report,
    request::Request,
    server::Server,
};
use crate::{
    InviteOptions,
    crdt::{MapId, Policy, SetId},
    peer::{FailingHook, Peer},
};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Connection {
    pub stream: Arc<UnixStream>,
    /// Whether it runs as the peer's own account, or as root.
    pub is_owner: bool,
    /// Cancelled once the client has hung up, or the peer has stopped.
    pub gone: CancellationToken,
}

/// What goes in the `ok` or the `error` that ends a reply.
pub(super) type Outcome = Result<Value, Failure>;

pub(super) fn run(server: &Server, client: &Connection) {
    let Ok(lines) = Lines::new(&client.stream) else {
        return;
    };
    let mut session = Session {
        server,
        peer: &server.peer,
        client,
        lines,
        failing_hook: None,
    };
    while session.answer_next() {}
    session.lines.abandon();
}

pub(super) struct Session<'a> {
    pub server: &'a Server,
    pub peer: &'a Peer,
    client: &'a Connection,
    pub lines: Lines<'a>,
    /// The client's report, which ends with its connection.
    failing_hook: Option<FailingHook>,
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
            Request::Add(request) => self.add(request),
            Request::Remove(request) => self.remove(request),
            Request::Replace(request) => self.replace(request),
            Request::Import(request) => self.import(request),
            Request::Put(request) => self.put(request),
            Request::Clear { set } => self.clear(&set),
            Request::Drop { set } => self.drop_set(&set),
            Request::Entries { set, by, prefix } => self.entries(
                &self.set(&set)?,
                by.as_deref(),
                prefix.as_ref().map_or(&[], |prefix| &prefix.0),
            ),
            Request::Contains { set, member } => {
                let set = self.set(&set)?;
                Ok(json!({ "contains": self.peer.read(|replica| holds(replica, &set, &member.0)) }))
            }
            Request::Get { set, key } => self.get(&set.parse()?, &key.0),
            Request::Inspect { set, member } => {
                let set = self.set(&set)?;
                let (contains, entries) = self.peer.read(|replica| {
                    (
                        holds(replica, &set, &member.0),
                        replica.entries_of(&set, &member.0),
                    )
                });
                Ok(report::inspection(&set, member, contains, entries))
            }
            Request::List { set, prefix } => self.list(
                &self.set(&set)?,
                prefix.as_ref().map_or(&[], |prefix| &prefix.0),
            ),
            Request::Watch { set } => self.watch(&self.set(&set)?),
            Request::Log(request) => self.log(request),
            Request::Undo(request) => self.undo(request),
            Request::Sweep {} => Ok(json!({ "count": self.block_on(self.peer.sweep())? })),
            Request::Sets {} => self.sets(),
            Request::Export { sets } => self.export(sets),
            Request::Status {} => Ok(report::status(&self.peer.status())),
            Request::Hook { failure } => {
                self.failing_hook = failure.map(|reason| self.peer.report_failing_hook(&reason));
                Ok(json!({}))
            }
            Request::Backup {} => self.backup(),
            Request::Wait { peers, timeout_ms } => self.wait(
                peers,
                timeout_ms.map_or(DEFAULT_WAIT, Duration::from_millis),
            ),
            Request::Faults { spec } => self.faults(&spec),
            Request::Invite {
                name,
                admin,
                replace,
                member,
                grant,
            } => {
                let options = InviteOptions::default().admin(admin).replace(replace);
                match (grant, member) {
                    (None, false) => self.invite(&name, options),
                    (None, true) => self.invite(&name, options.member()),
                    (Some(grant), false) => self.invite(&name, options.guest(grant)),
                    (Some(_), true) => Err(Failure::new(Code::Invalid, "a member has no grant")),
                }
            }
            Request::Revoke { name, unseen } => {
                self.check_owner()?;
                match unseen {
                    true => self.block_on(self.peer.revoke_unseen(&name))?,
                    false => self.block_on(self.peer.revoke(&name))?,
                }
                Ok(json!({}))
            }
            Request::Forget { name } => {
                self.check_owner()?;
                self.block_on(self.peer.forget(&name))?;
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
        let twins: Vec<_> = self.twins_of(&set).iter().map(SetId::to_string).collect();
        if twins.is_empty() {
            return Ok(set);
        }
        let twins = twins.join(" or ");
        let message = format!(
            "{spelling} exists under another policy: say {twins}, or {spelling}:add-wins for a separate set"
        );
        Err(Failure::new(Code::OtherPolicy, message))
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

    pub fn warn(&mut self, code: &str, message: impl ToString) -> io::Result<()> {
        self.lines.queue(
            "warning",
            json!({ "code": code, "message": message.to_string() }),
        )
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

    fn invite(&self, name: &str, options: InviteOptions) -> Outcome {
        self.check_owner()?;
        let known = self
            .peer
            .status()
            .peers
            .iter()
            .any(|device| device.name.as_str() == name);
        let invite = self.block_on(self.peer.invite_with(name, options))?;
        Ok(json!({ "invite": invite.to_string(), "known": known, "grant": invite.grant() }))
    }

    fn backup(&mut self) -> Outcome {
        self.check_owner()?;
        let backup = self.block_on(self.peer.backup())?;
        for part in backup.as_bytes().chunks(PART_BYTES) {
            self.lines.queue("backup", BASE64.encode(part))?;
        }
        Ok(json!({ "bytes": backup.as_bytes().len() }))
    }

    /// An invite and a backup hold keys, which the socket's group is not trusted with.
    fn check_owner(&self) -> Result<(), Failure> {
        let refusal =
            "only the peer's own account and root may invite, revoke, forget and back up: use sudo";
        self.client
            .is_owner
            .then_some(())
            .ok_or_else(|| Failure::new(Code::Forbidden, refusal))
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.server.runtime.block_on(work)
    }

    pub fn while_connected<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        self.block_on(self.client.gone.run_until_cancelled(work))
            .ok_or(ErrorKind::BrokenPipe.into())
    }
}
