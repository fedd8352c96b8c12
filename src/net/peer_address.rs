//! An address that the user gave, which may be a host name.

use std::{
    fmt, io,
    net::{SocketAddr, ToSocketAddrs},
    str::FromStr,
    thread,
};

use tokio::sync::oneshot;

use crate::trust::{
    Error,
    address::{DEFAULT_PORT, MAX_ADDRESSES, canonical},
};

/// `HOST` or `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum PeerAddress {
    Literal(SocketAddr),
    Named { host: String, port: u16 },
}

impl PeerAddress {
    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        match self {
            Self::Literal(address) => Ok(vec![*address]),
            Self::Named { host, port } => {
                // A lookup cannot be cancelled, and a runtime that ends waits for its own threads.
                let (name, (found, outcome)) = ((host.clone(), *port), oneshot::channel());
                thread::Builder::new().spawn(move || drop(found.send(name.to_socket_addrs())))?;
                let addresses = outcome.await.map_err(io::Error::other)??;
                Ok(addresses.map(canonical).take(MAX_ADDRESSES).collect())
            }
        }
    }
}

impl FromStr for PeerAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let literal = (text.parse())
            .or_else(|_| format!("{text}:{DEFAULT_PORT}").parse())
            .or_else(|_| format!("[{text}]:{DEFAULT_PORT}").parse());
        if let Ok(address) = literal {
            return Ok(Self::Literal(canonical(address)));
        }
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, port.parse().ok()),
            None => (text, Some(DEFAULT_PORT)),
        };
        let is_host = !host.is_empty()
            && host
                .chars()
                .all(|c| c.is_alphanumeric() || ".-_".contains(c));
        match port {
            Some(port @ 1..) if is_host => Ok(Self::Named {
                host: host.into(),
                port,
            }),
            _ => Err(Error::InvalidPeer(text.into())),
        }
    }
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(address) => address.fmt(f),
            Self::Named { host, port } => write!(f, "{host}:{port}"),
        }
    }
}
