//! Answering one client's requests, in order, on its thread.

use serde_json::{Value, json};

use super::{
    failure::{Code, Failure},
    lines::Lines,
    reply::Reply,
    request::{Call, Request},
    session::{Connection, Host, Outcome, Session},
};
use crate::{peer::VERSION, sync::JobKind};

/// Returns when the connection is over. While `is_full`, an idle client with no job gives up its place.
pub(super) fn run(host: &Host, client: &Connection, is_full: impl Fn() -> bool) {
    let Ok(lines) = Lines::new(&client.stream) else {
        return;
    };
    let mut session = Session {
        host,
        peer: &host.peer,
        client,
        lines,
        held_jobs: Default::default(),
    };
    loop {
        let has_job = !session.held_jobs.is_empty();
        let request = session.lines.read(|| match is_full() && !has_job {
            true => Err(Failure::new(
                Code::Busy,
                "this connection was idle while the peer was full: connect again",
            )),
            false => Ok(()),
        });
        let (is_last, reply) = match request.and_then(|request| session.answer(request)) {
            Ok(answer) => (false, Reply::Ok(answer)),
            Err(failure) if failure.code == Code::Disconnected => break,
            Err(failure) => (failure.ends_connection(), Reply::Error(failure)),
        };
        if session.lines.send(reply).is_err() || is_last {
            break;
        }
    }
    session.lines.abandon();
}

/// An op that is not named here is closed to them.
fn is_open_to_readers(request: &Request) -> bool {
    use Request::*;
    match request {
        Kind(request) => request.kind.is_none(),
        Hello(_) | Status(_) | Wait(_) | Spared(_) | Unknown => true,
        Contains(_) | Get(_) | Inspect(_) | List(_) | Entries(_) | Sets(_) | Export(_) => true,
        Matches(_) | Watch(_) | Standings(_) | Log(_) => true,
        Job(request) => request.kind != JobKind::Subscription,
        EndJob(_) | Jobs(_) => true,
        _ => false,
    }
}

impl Session<'_> {
    fn answer(&mut self, request: Request) -> Result<Value, Failure> {
        if self.client.account.reader().is_some() && !is_open_to_readers(&request) {
            let refusal = "this account may only read, and report its own jobs: use sudo, or an account in the peer's --socket-group";
            return Err(Failure::new(Code::Forbidden, refusal));
        }
        match request {
            Request::Hello(request) => self.call(request, Self::hello),
            Request::Add(request) => self.call(request, Self::add),
            Request::Put(request) => self.call(request, Self::put),
            Request::Remove(request) => self.call(request, Self::remove),
            Request::RemoveBy(request) => self.call(request, Self::remove_by),
            Request::Replace(request) => self.call(request, Self::replace),
            Request::Import(request) => self.call(request, Self::import),
            Request::Clear(request) => self.call(request, Self::clear),
            Request::Drop(request) => self.call(request, Self::drop_set),
            Request::Sweep(request) => self.call(request, Self::sweep),
            Request::Kind(request) => self.call(request, Self::kind),
            Request::Contains(request) => self.call(request, Self::contains),
            Request::Matches(request) => self.call(request, Self::matches),
            Request::Get(request) => self.call(request, Self::get),
            Request::Inspect(request) => self.call(request, Self::inspect),
            Request::List(request) => self.call(request, Self::list),
            Request::Entries(request) => self.call(request, Self::entries),
            Request::Watch(request) => self.call(request, Self::watch),
            Request::Standings(request) => self.call(request, Self::standings),
            Request::Sets(request) => self.call(request, Self::sets),
            Request::Export(request) => self.call(request, Self::export),
            Request::Log(request) => self.call(request, Self::log),
            Request::Undo(request) => self.call(request, Self::undo),
            Request::Status(request) => self.call(request, Self::status),
            Request::Job(request) => self.call(request, Self::job),
            Request::EndJob(request) => self.call(request, Self::end_job),
            Request::Jobs(request) => self.call(request, Self::jobs),
            Request::Spared(request) => self.call(request, Self::spared),
            Request::Backup(request) => self.call(request, Self::backup),
            Request::BackupSaved(request) => self.call(request, Self::backup_saved),
            Request::Wait(request) => self.call(request, Self::wait),
            Request::AssumeCaughtUp(request) => self.call(request, Self::assume_caught_up),
            Request::Faults(request) => self.call(request, Self::faults),
            Request::Invite(request) => self.call(request, Self::invite),
            Request::CancelInvites(request) => self.call(request, Self::cancel_invites),
            Request::CheckInvite(request) => self.call(request, Self::check_invite),
            Request::Grant(request) => self.call(request, Self::grant),
            Request::Rotate(request) => self.call(request, Self::rotate),
            Request::Revoke(request) => self.call(request, Self::revoke),
            Request::Forget(request) => self.call(request, Self::forget),
            Request::Unknown => Err(Failure::new(
                Code::UnknownOp,
                format!("dotset {VERSION} has no such op: check its spelling, or upgrade the peer"),
            )),
        }
    }

    /// Holds each handler to the type of answer that its client expects.
    fn call<R: Call>(
        &mut self,
        request: R,
        handler: fn(&mut Self, R) -> Outcome<R>,
    ) -> Result<Value, Failure> {
        Ok(json!(handler(self, request)?))
    }
}
