//! The seam at which a simulator takes the place of a peer's clock, randomness, disk and network.

use crate::{crdt::Timestamp, net::DeviceReport};

/// What a simulated peer asks instead of the system. Such a peer has no disk's thread and no
/// links' tasks: the simulator takes commits and frames from its engine.
pub(crate) trait Simulator: Send + Sync {
    fn wall_clock(&self) -> Timestamp;

    fn random(&self) -> u64;

    /// The other devices, for the status.
    fn devices(&self) -> Vec<DeviceReport>;

    /// The engine has had input, so it may have a frame or a commit.
    fn handle_activity(&self);
}

#[cfg(feature = "sim")]
mod handle {
    use std::sync::Arc;

    use super::Simulator;
    use crate::{
        crdt::Replica,
        faults::FaultSpec,
        peer::{Error, IdentityChange, Peer, setup::Opened, shared::Shared},
        store,
        sync::{Engine, Now, Settings},
        trust::{Identity, Roster},
    };

    impl Peer {
        /// Starts on the current runtime, from what a simulated disk holds.
        pub(crate) fn simulated(
            simulator: Arc<dyn Simulator>,
            identity: Identity,
            replica: Replica,
            starts_behind: bool,
            settings: Settings,
            faults: FaultSpec,
        ) -> Result<Self, Error> {
            let opened = Opened {
                roster: Roster::open(identity.clone(), None)?,
                identity,
                identity_change: IdentityChange::Unchanged,
                replica,
                starts_behind,
                dir: None,
                disk: None,
                history: None,
                simulator: Some(simulator),
            };
            Ok(Self::new(Shared::start(
                opened, None, None, settings, faults,
            )))
        }

        pub(crate) fn with_engine<T>(&self, act: impl FnOnce(&mut Engine, Now) -> T) -> T {
            self.shared.with(|core, now| act(&mut core.engine, now))
        }

        pub(crate) fn handle_commit(&self, result: Result<(), store::Error>) {
            self.shared
                .with(|core, now| core.handle_commit(result, now));
        }

        /// Stops at once: nothing more is saved, sent or acknowledged.
        pub(crate) fn crash(&self) {
            self.shared.with(|core, _| core.handle_panic());
            self.shared.stopping.cancel();
        }

        pub(crate) fn has_panicked(&self) -> bool {
            self.shared.with(|core, _| core.panicked)
        }

        pub(crate) fn has_stopped(&self) -> bool {
            self.shared.stopped.is_cancelled()
        }
    }
}
