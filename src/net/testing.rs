//! A member that a test controls, over real QUIC on loopback.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use rustls::time_provider::DefaultTimeProvider;

use super::{
    Closed, FrameReceiver, FrameSender, LinkControl,
    control::{ControlMessage, Farewell, Hello},
    link::{Ending, FrameStream},
    tls,
};
use crate::trust::{Certificate, Identity, Roster};

pub(crate) const LOOPBACK: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// A connection that is past the greeting, and then does only what the test does.
pub(crate) struct MockMember {
    /// The sync stream.
    pub sender: FrameSender,
    pub receiver: FrameReceiver,
    pub(super) control_stream: FrameStream,
    control: LinkControl,
}

impl MockMember {
    /// Dials as `identity`, as a new run each time.
    pub(crate) async fn connect(identity: &Identity, address: SocketAddr) -> Result<Self, Closed> {
        let connection = handshake(member_tls(identity), address).await;
        let keys = identity.grant().map(|_| Vec::new());
        Self::greet_showing(connection.map_err(|_| Closed)?, keys).await
    }

    pub(super) async fn greet(connection: quinn::Connection) -> Result<Self, Closed> {
        Self::greet_showing(connection, None).await
    }

    /// `keys` are the earlier ones of a guest, and `None` for a member.
    pub(super) async fn greet_showing(
        connection: quinn::Connection,
        keys: Option<Vec<Certificate>>,
    ) -> Result<Self, Closed> {
        let control = LinkControl::new(connection);
        let ((sender, receiver), mut control_stream) = control.open_streams().await?;
        let hello = Hello {
            run: getrandom::u64().unwrap().to_be_bytes(),
            serial: 0,
            addresses: Vec::new(),
            successors: Vec::new(),
            admission: None,
        };
        let end = ControlMessage::EndOfRecords(Vec::new());
        let is_guest = keys.is_some();
        let keys = keys.into_iter().flatten().map(ControlMessage::EarlierKey);
        let greeting = [ControlMessage::Hello(hello)]
            .into_iter()
            .chain(keys)
            .chain([end.clone()]);
        control_stream.0.send_control(greeting).await?;
        while control_stream.1.recv_control().await? != end {}
        if is_guest {
            let grant = control_stream.1.recv_control().await?;
            control_stream.0.send_control([grant]).await?;
        }
        Ok(Self {
            sender,
            receiver,
            control_stream,
            control,
        })
    }

    pub(crate) fn connection(&self) -> &quinn::Connection {
        &self.control.connection
    }

    /// The sync stream without framing, for bytes that are no frame.
    pub(crate) fn raw_stream(&mut self) -> &mut quinn::SendStream {
        &mut self.sender.stream
    }

    /// Waits for the connection to close. Yields the reason, if that was misbehaviour.
    pub(crate) async fn accusation(&self) -> Option<String> {
        match self.control.ending().await {
            Ending::Heard(Farewell::Misbehaved(reason)) => Some(reason),
            _ => None,
        }
    }
}

pub(super) fn member_tls(identity: &Identity) -> rustls::ClientConfig {
    let roster = Roster::open(identity.clone(), None).unwrap();
    tls::client_tls(&[tls::ALPN], &roster, Arc::new(DefaultTimeProvider)).unwrap()
}

pub(super) fn dial(tls: rustls::ClientConfig, address: SocketAddr) -> quinn::Connecting {
    let endpoint = quinn::Endpoint::client(LOOPBACK).unwrap();
    endpoint
        .connect_with(tls::client_config(tls).unwrap(), address, tls::SERVER_NAME)
        .unwrap()
}

pub(super) async fn handshake(
    tls: rustls::ClientConfig,
    address: SocketAddr,
) -> Result<quinn::Connection, quinn::ConnectionError> {
    dial(tls, address).await
}
