//! The choices for starting a peer.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use crate::{
    faults::FaultSpec,
    history::{self, Retention},
    net::NetConfig,
    peer::{Peer, driver::host::random},
    sync::Settings,
    trust::{Invite, Pki},
};

/// How a new device gets its certificate.
#[derive(Clone)]
pub(super) enum Membership {
    Found,
    Join(Invite),
    Pki(Pki),
}

/// The choices for starting a [`Peer`].
///
/// With none made, the peer founds a new group, keeps it in memory only, listens on port 7380 of
/// every address, and looks for its group's devices by mDNS.
#[derive(Clone)]
#[must_use = "a builder does nothing until `start`"]
pub struct Builder {
    pub(super) dir: Option<PathBuf>,
    pub(super) name: Option<String>,
    pub(super) membership: Membership,
    pub(super) existing: bool,
    pub(super) roaming: bool,
    pub(super) lock_timeout: Duration,
    pub(super) history: history::Choice,
    listen: Option<SocketAddr>,
    peers: Vec<String>,
    discovery: bool,
    udp: bool,
    offline: bool,
    pub(super) faults: FaultSpec,
    pub(super) seed: Option<u64>,
    pub(super) settings: Settings,
}

impl Peer {
    /// The choices for starting a peer.
    pub fn builder() -> Builder {
        Builder {
            dir: None,
            name: None,
            membership: Membership::Found,
            existing: false,
            roaming: false,
            lock_timeout: Duration::from_secs(10),
            history: history::Choice::AsBefore,
            listen: None,
            peers: Vec::new(),
            discovery: true,
            udp: true,
            offline: false,
            faults: FaultSpec::default(),
            seed: None,
            settings: Settings::default(),
        }
    }
}

impl Builder {
    /// Keeps the device's identity and sets in `dir`, which is made if it is missing.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: Some(dir.into()),
            ..self
        }
    }

    /// Names the device that founds a group. The default is the host's name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Joins the invite's group, under the invite's name. The peer starts at once, and syncs once
    /// the admin that made the invite has redeemed it: until then, [`Peer::status`] has a
    /// [notice](crate::Notice::NotJoined).
    ///
    /// A directory that has joined ignores an invite that it has had before, or that gives it
    /// nothing new. So an app may pass the same one at every start.
    pub fn join(self, invite: Invite) -> Self {
        Self {
            membership: Membership::Join(invite),
            ..self
        }
    }

    /// Takes the device's identity from certificates that you issued yourself. A directory that
    /// is set up takes only what is better: a certificate that expires later, or the authority's key.
    pub fn pki(self, pki: Pki) -> Self {
        Self {
            membership: Membership::Pki(pki),
            ..self
        }
    }

    /// Refuses a directory that was never set up, instead of founding a group in it.
    pub fn existing(self) -> Self {
        Self {
            existing: true,
            ..self
        }
    }

    /// Tells the group that this device comes and goes, so that its absence needs no attention.
    pub fn roaming(self) -> Self {
        Self {
            roaming: true,
            ..self
        }
    }

    /// Listens on `address`; port 0 picks one. A peer on loopback sends no mDNS.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self {
            listen: Some(address),
            ..self
        }
    }

    /// Also tries `HOST` or `HOST:PORT`, resolved afresh each time. Repeatable.
    pub fn connect(mut self, host: impl Into<String>) -> Self {
        self.peers.push(host.into());
        self
    }

    /// Whether to announce this peer and look for others by mDNS. It is on by default.
    pub fn discovery(self, discovery: bool) -> Self {
        Self { discovery, ..self }
    }

    /// Opens no UDP socket and sends no mDNS. The peer syncs only over the streams that are given
    /// to [`Peer::connect_over`] and [`Peer::accept_over`].
    pub fn streams_only(self) -> Self {
        Self { udp: false, ..self }
    }

    /// Uses no network. Writes sync when the directory is next started with one. With
    /// [`existing`](Self::existing), it also opens a directory on a read-only mount.
    pub fn offline(self) -> Self {
        Self {
            offline: true,
            ..self
        }
    }

    /// Starts with these faults. [`Peer::set_faults`] changes them later.
    pub fn faults(self, faults: FaultSpec) -> Self {
        Self { faults, ..self }
    }

    /// Seeds the faults. Keys and writers are always drawn from the system.
    pub fn seed(self, seed: u64) -> Self {
        Self {
            seed: Some(seed),
            ..self
        }
    }

    /// How long an expired entry is kept before it is retired. The default is five minutes.
    pub fn expiry_grace(mut self, grace: Duration) -> Self {
        self.settings.expiry_grace = grace;
        self
    }

    /// Keeps a history of changes for [`Peer::log`] and [`Peer::undo`], in the
    /// [directory](Self::dir) or else in memory. Removed members stay readable there. Later starts
    /// in that directory go on with it, with the same limits, until one says otherwise.
    pub fn history(self, retention: Retention) -> Self {
        Self {
            history: history::Choice::Keep(retention),
            ..self
        }
    }

    /// Keeps no history, and deletes the one that the directory has.
    pub fn no_history(self) -> Self {
        Self {
            history: history::Choice::Delete,
            ..self
        }
    }

    /// How long to wait for another process to leave the directory. The default is ten seconds.
    pub fn lock_timeout(self, lock_timeout: Duration) -> Self {
        Self {
            lock_timeout,
            ..self
        }
    }

    pub(super) fn net_config(&self) -> Option<NetConfig> {
        (!self.offline).then(|| NetConfig {
            udp: self.udp,
            listen: self.listen,
            peers: self.peers.clone(),
            discovery: self.discovery,
            seed: random(),
            clock: std::sync::Arc::new(rustls::time_provider::DefaultTimeProvider),
        })
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder")
            .field("dir", &self.dir)
            .field("listen", &self.listen)
            .finish_non_exhaustive()
    }
}
