//! The local socket, by which the command line and programs in other languages reach a peer.
//!
//! It speaks JSON Lines, as `docs/building/socket.md` sets out. A peer opens it with
//! [`Peer::open_socket`](crate::Peer::open_socket), and a program reaches it with [`connect`].

// The protocol, which both ends share.
mod failure;
mod json;
pub(crate) mod reply;
pub(crate) mod request;
mod status;

// The server.
mod account;
mod address;
mod budget;
mod devices;
mod dispatch;
mod history;
mod import;
mod jobs;
mod kinds;
mod lines;
mod matches;
mod membership;
mod reads;
mod server;
mod session;
mod standings;
mod writes;

// The client.
#[cfg(feature = "cli")]
mod client;
#[cfg(feature = "cli")]
mod upload;

pub use address::connect;
#[doc(hidden)]
pub use request::recode_request;

#[cfg(feature = "cli")]
pub(crate) use self::{
    client::{Client, ClientError},
    failure::{Cause, Code, Failure},
    json::{JsonMember, JsonPair, Record, parse_set},
    status::{DeviceReply, Explained, InviteReply, JobReply, SparedReply, StatusReply},
    upload::Upload,
};
#[cfg(feature = "cli")]
pub(crate) use crate::sync::{JobDescription, JobKind, JobState, plain_failure};
