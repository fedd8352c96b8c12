//! Starting a peer on a simulated host, and what the simulation then does to it.

use std::sync::Arc;

use tokio::sync::Notify;

use crate::{
    crdt::Replica,
    device::{DeviceName, Grant},
    faults::FaultSpec,
    history::{History, Recorder},
    peer::{
        Error, IdentityChange, Peer,
        driver::{
            host::Host,
            shared::{Parts, Shared},
            tasks,
        },
    },
    store,
    sync::{Engine, Guest, LinkId, Now, Settings},
    trust::{Identity, Roster},
};

impl Peer {
    /// Starts on the current runtime, from what a simulated disk holds.
    pub(crate) fn simulated(
        host: Arc<dyn Host>,
        identity: Identity,
        replica: Replica,
        starts_behind: bool,
        history: Option<(Recorder, History)>,
        settings: Settings,
        faults: FaultSpec,
    ) -> Result<Self, Error> {
        let parts = Parts {
            host,
            roster: Roster::open(identity.clone(), None)?,
            identity,
            replica,
            starts_behind,
            jobs: Default::default(),
            is_roaming: false,
            dir: None,
            history,
            diskless: None,
        };
        let shared = Shared::new(parts, settings, faults);
        tasks::start(&shared, None);
        Ok(Self::new(shared, IdentityChange::Unchanged))
    }

    pub(crate) fn with_engine<T>(&self, act: impl FnOnce(&mut Engine, Now) -> T) -> T {
        self.shared.with(|core, now| act(&mut core.engine, now))
    }

    /// A simulated roster hears of no other device.
    pub(crate) fn set_guests(&self, grants: &[(DeviceName, Grant)]) {
        self.shared.with(|core, _| core.follow_guests(grants));
    }

    /// Looks at the engine with no effect, so that a run with a trace is the same as one without.
    pub(crate) fn peek<T>(&self, look: impl FnOnce(&Engine) -> T) -> T {
        self.shared.peek(look)
    }

    /// `wake` is notified whenever the link has a frame.
    pub(crate) fn open_link(
        &self,
        name: DeviceName,
        guest: Option<Guest>,
        wake: Arc<Notify>,
    ) -> LinkId {
        self.shared
            .with(|core, now| core.open_link(name, guest, wake, now))
    }

    pub(crate) fn close_link(&self, link: &LinkId) {
        self.shared.with(|core, now| core.close_link(link, now));
    }

    pub(crate) fn handle_commit(&self, result: Result<(), store::Error>) {
        self.shared
            .with(|core, now| core.handle_commit(result, now));
    }

    /// Stops as after a panic: nothing more is saved, sent or acknowledged.
    pub(crate) fn crash(&self) {
        if !self.has_stopped() {
            self.shared.with(|core, _| core.handle_panic());
            self.shared.stopping.cancel();
        }
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.shared.stopped.is_cancelled()
    }
}
