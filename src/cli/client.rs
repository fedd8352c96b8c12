//! The client's side of the local socket's protocol.

use std::{
    fmt,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use crate::{
    Peer,
    crdt::Member,
    socket::{JsonMember, JsonPair, Record},
};
use anyhow::{Context, Result, ensure};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{
    advice,
    history::{ChangeRow, GapReply},
    inspect::EntryReply,
    output::note,
    progress::Progress,
    upload::Upload,
};

const PROTOCOL: u32 = 1;

/// One line of a reply. It has one of these fields, or one from a later release.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    ok: Option<Value>,
    error: Option<Refusal>,
    warning: Option<Explained>,
    progress: Option<ProgressReply>,
    pub members: Vec<JsonMember>,
    pub pairs: Vec<JsonPair>,
    pub put: Option<JsonPair>,
    pub records: Vec<Record>,
    pub sets: Vec<Value>,
    /// A part of one, in base64.
    pub backup: String,
    pub change: Option<ChangeRow>,
    pub gap: Option<GapReply>,
    pub entries: Vec<EntryReply>,
    pub snapshot: Option<IgnoredAny>,
    pub added: Option<JsonMember>,
    pub removed: Option<JsonMember>,
}

impl Reply {
    /// Its members, or its keys with their values.
    pub fn into_rows(self) -> impl Iterator<Item = (Member, Option<Member>)> {
        let members = self.members.into_iter().map(|member| (member.0, None));
        members.chain(
            self.pairs
                .into_iter()
                .map(|pair| (pair.key.0, Some(pair.value.0))),
        )
    }
}

#[derive(Deserialize)]
struct ProgressReply {
    done: u64,
    total: u64,
}

/// An error, a warning, a problem or a notice. It displays with the command line's advice.
#[derive(Debug, Deserialize)]
pub struct Explained {
    pub code: String,
    message: String,
    /// A more exact code, where `code` is a general one.
    cause: Option<String>,
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = advice::for_code(self.cause.as_ref().unwrap_or(&self.code));
        f.write_str(&advice::join(&self.message, advice))
    }
}

/// The peer's answer is an error.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{explained}")]
pub struct Refusal {
    #[serde(flatten)]
    explained: Explained,
    #[serde(flatten)]
    pub details: Value,
}

impl Refusal {
    /// The refusal that `error` is, if it has this `code`.
    pub fn with_code<'a>(error: &'a anyhow::Error, code: &str) -> Option<&'a Self> {
        error
            .downcast_ref::<Self>()
            .filter(|refusal| refusal.explained.code == code)
    }
}

/// The connection ended before the reply did.
#[derive(Debug, thiserror::Error)]
#[error(
    "the peer stopped before it had answered; a write may or may not have been made, and is safe to repeat"
)]
pub struct Lost;

/// The peer takes connections and answers nothing.
#[derive(Debug, thiserror::Error)]
#[error("the peer does not answer; see whether its process is suspended")]
pub struct Silent;

#[derive(Deserialize)]
pub struct Hello {
    protocol: u32,
    version: String,
    pub dir: Option<String>,
}

/// A connection to a peer.
pub struct Client {
    stream: BufReader<UnixStream>,
    line: Vec<u8>,
    /// The peer, if this process had to start it. It holds the directory until this is dropped.
    own_peer: Option<(Runtime, Peer)>,
}

impl Client {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream: BufReader::with_capacity(1 << 16, stream),
            line: Vec::new(),
            own_peer: None,
        }
    }

    pub fn of_own_peer(runtime: Runtime, peer: Peer) -> Result<Self> {
        let mut client = Self::new(runtime.block_on(peer.socket_client())?);
        client.own_peer = Some((runtime, peer));
        Ok(client)
    }

    /// Whether a peer was running already.
    pub fn found_running(&self) -> bool {
        self.own_peer.is_none()
    }

    /// Makes sure that the peer answers, and in this protocol.
    pub fn greet(&mut self, patience: Duration) -> Result<Hello> {
        self.stream.get_ref().set_read_timeout(Some(patience))?;
        let hello: Hello = self.call(json!({ "op": "hello" }))?;
        ensure!(
            hello.protocol == PROTOCOL,
            "the peer runs dotset {}: use that release's command",
            hello.version
        );
        self.stream.get_ref().set_read_timeout(None)?;
        Ok(hello)
    }

    /// Sends `request`, and returns its result.
    pub fn call<T: DeserializeOwned>(&mut self, request: Value) -> Result<T> {
        self.send(request);
        self.finish(|_| Ok(()))
    }

    /// Sends `request` with all of `upload`, and returns its result.
    pub fn call_with<T: DeserializeOwned>(&mut self, request: Value, upload: Upload) -> Result<T> {
        let progress = Progress::new("writing");
        // As in `send`, the reply tells what went wrong.
        upload
            .send(&without_nulls(request), self.stream.get_mut())
            .ok();
        self.finish(|reply| {
            reply
                .progress
                .inspect(|news| progress.set(news.done, news.total));
            Ok(())
        })
    }

    /// Sends `request`. A peer that hung up may have said why first, so a failure shows in the reply.
    pub fn send(&mut self, request: Value) {
        self.stream
            .get_mut()
            .write_all(format!("{}\n", without_nulls(request)).as_bytes())
            .ok();
    }

    /// Hands each line of the reply to `each`, and returns the result that ends it.
    pub fn finish<T: DeserializeOwned>(
        &mut self,
        mut each: impl FnMut(Reply) -> Result<()>,
    ) -> Result<T> {
        loop {
            match self.next()? {
                Reply {
                    ok: Some(result), ..
                } => return serde_json::from_value(result).context(UNREADABLE),
                reply => each(reply)?,
            }
        }
    }

    /// The next line of the reply.
    pub fn next(&mut self) -> Result<Reply> {
        self.line.clear();
        let read = self.stream.read_until(b'\n', &mut self.line);
        ensure!(
            !read.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
            Silent
        );
        ensure!(self.line.ends_with(b"\n"), Lost);
        let mut reply: Reply = serde_json::from_slice(&self.line).context(UNREADABLE)?;
        if let Some(warning) = &reply.warning {
            note(format_args!("warning: {warning}"));
        }
        reply
            .error
            .take()
            .map_or(Ok(reply), |refusal| Err(refusal.into()))
    }

    /// Whether another line has already arrived.
    pub fn has_next(&self) -> bool {
        self.stream.buffer().contains(&b'\n')
    }
}

/// An older peer refuses a field that it does not know, so one that is not in use is left out.
fn without_nulls(mut request: Value) -> Value {
    if let Some(fields) = request.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    request
}

/// A flag for a request, which is left out when it is off.
pub fn flag(is_on: bool) -> Option<bool> {
    is_on.then_some(true)
}

const UNREADABLE: &str = "cannot read the peer's reply: use the command of the same release";

/// Whether `error` may end by itself, as when the peer is restarting.
pub fn is_temporary(error: &anyhow::Error) -> bool {
    error.is::<Lost>()
        || ["shut_down", "busy"]
            .iter()
            .any(|code| Refusal::with_code(error, code).is_some())
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some((runtime, peer)) = self.own_peer.take() {
            // A failed commit was already reported to the write that needed it.
            runtime.block_on(peer.shutdown()).ok();
        }
    }
}
