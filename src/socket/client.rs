//! The client's end of the protocol.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use serde_json::json;
use tokio::runtime::Runtime;

use super::{
    account::Account,
    failure::{Code, Failure},
    reply::{Greeting, Reply, Warning},
    request::{Call, Hello, Item},
    server::{Server, has_hung_up},
    upload::Upload,
};
use crate::{
    os::unless_hung_up,
    peer::{Peer, VERSION},
};

/// Why a request has no answer.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The reply ended in an error.
    #[error("{}", .0.message)]
    Failed(Failure),
    #[error(
        "the peer stopped before it had answered; a write may or may not have been made, and is safe to repeat"
    )]
    Lost,
    #[error("the peer does not answer; see whether its process is suspended")]
    Silent,
    #[error(
        "the running peer is dotset {0}, and this command is dotset {VERSION}: restart the peer with this release, or use the command of the peer's release"
    )]
    OtherRelease(String),
    #[error("cannot read the peer's reply, so it may be of another release: restart the peer")]
    Unreadable(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ClientError {
    /// Whether the peer has stopped, or is stopping.
    pub fn is_peer_gone(&self) -> bool {
        matches!(
            self,
            Self::Lost
                | Self::Failed(Failure {
                    code: Code::ShutDown,
                    ..
                })
        )
    }

    /// Whether a new connection may do better, as when the peer is restarting.
    pub fn is_temporary(&self) -> bool {
        self.is_peer_gone()
            || matches!(
                self,
                Self::Failed(Failure {
                    code: Code::Busy,
                    ..
                })
            )
    }
}

/// A connection to a peer of this release.
pub struct Client {
    stream: BufReader<UnixStream>,
    line: Vec<u8>,
    on_warning: fn(Warning),
    /// The peer, if this process had to start it. It holds the directory until this is dropped.
    own_peer: Option<(Runtime, Peer)>,
}

impl Client {
    /// Makes sure that the peer on `stream` answers within `patience`, and is of this release.
    /// Another one could lack a field, or mean something else by it.
    pub fn greet(
        stream: UnixStream,
        patience: Duration,
        on_warning: fn(Warning),
    ) -> Result<(Self, Greeting), ClientError> {
        unless_hung_up(stream.set_read_timeout(Some(patience)))?;
        let mut client = Self::new(stream, on_warning);
        let greeting = client.call(Hello {})?;
        if greeting.version != VERSION {
            return Err(ClientError::OtherRelease(greeting.version));
        }
        unless_hung_up(client.stream.get_ref().set_read_timeout(None))?;
        Ok((client, greeting))
    }

    /// A connection to `peer` that needs no socket file. Dropping it shuts the peer down.
    pub fn of_own_peer(runtime: Runtime, peer: Peer, on_warning: fn(Warning)) -> io::Result<Self> {
        let (stream, served) = UnixStream::pair()?;
        runtime.block_on(async { Server::new(&peer).serve(served, Account::Owner, None) })?;
        let mut client = Self::new(stream, on_warning);
        client.own_peer = Some((runtime, peer));
        Ok(client)
    }

    fn new(stream: UnixStream, on_warning: fn(Warning)) -> Self {
        Self {
            stream: BufReader::with_capacity(1 << 16, stream),
            line: Vec::new(),
            on_warning,
            own_peer: None,
        }
    }

    /// Whether a peer was running already.
    pub fn found_running(&self) -> bool {
        self.own_peer.is_none()
    }

    /// Whether the peer has closed the connection. It sends nothing, and does not wait.
    pub fn is_closed(&self) -> bool {
        has_hung_up(self.stream.get_ref())
    }

    /// Sends `request`, and returns its answer.
    pub fn call<R: Call>(&mut self, request: R) -> Result<R::Answer, ClientError> {
        self.stream(request, |_| Ok(()))
    }

    /// As [`call`](Self::call), and hands each line before the answer to `each`.
    pub fn stream<R: Call, E: From<ClientError>>(
        &mut self,
        request: R,
        each: impl FnMut(Reply) -> Result<(), E>,
    ) -> Result<R::Answer, E> {
        self.send(request);
        self.finish::<R, E>(each)
    }

    /// As [`call`](Self::call), for a write of `items`. A large one reports how many of them are done.
    pub fn write<R: Call>(
        &mut self,
        request: R,
        items: Upload<impl Item>,
        on_progress: impl Fn(usize, usize),
    ) -> Result<R::Answer, ClientError> {
        // As in `send`, the reply tells what went wrong.
        items.send(request.into(), self.stream.get_mut()).ok();
        self.finish::<R, _>(|reply| {
            if let Reply::Progress { done, total } = reply {
                on_progress(done, total);
            }
            Ok(())
        })
    }

    /// Sends `request`. A peer that hung up may have said why first, so a failure shows in the reply.
    pub fn send(&mut self, request: impl Call) {
        let line = format!("{}\n", json!(request.into()));
        self.stream.get_mut().write_all(line.as_bytes()).ok();
    }

    fn finish<R: Call, E: From<ClientError>>(
        &mut self,
        mut each: impl FnMut(Reply) -> Result<(), E>,
    ) -> Result<R::Answer, E> {
        loop {
            match self.next()? {
                Reply::Ok(answer) => {
                    return Ok(serde_json::from_value(answer).map_err(ClientError::from)?);
                }
                reply => each(reply)?,
            }
        }
    }

    /// The next line of the reply that is neither a warning nor an error.
    pub fn next(&mut self) -> Result<Reply, ClientError> {
        loop {
            self.line.clear();
            match self.stream.read_until(b'\n', &mut self.line) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Err(ClientError::Silent);
                }
                _ if !self.line.ends_with(b"\n") => return Err(ClientError::Lost),
                _ => {}
            }
            match serde_json::from_slice(&self.line)? {
                Reply::Warning(warning) => (self.on_warning)(warning),
                Reply::Error(failure) => return Err(ClientError::Failed(failure)),
                reply => return Ok(reply),
            }
        }
    }

    /// Whether another line has already arrived.
    pub fn has_next(&self) -> bool {
        self.stream.buffer().contains(&b'\n')
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some((runtime, peer)) = self.own_peer.take() {
            // A failed commit was already reported to the write that needed it.
            runtime.block_on(peer.shutdown()).ok();
        }
    }
}
