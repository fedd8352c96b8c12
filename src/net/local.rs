//! This device's side of all its connections: what their sessions share.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use super::{
    FleetFile, Link, Notice, control::RunId, diagnosis::Topic, join_budget::JoinBudget,
    neighbours::Neighbours,
};
use crate::{
    device::DeviceName,
    trust::{Error, Explain, Roster},
};

/// The least time between two writes of the roster, and between tries on a failing disk.
const SAVE_PAUSE: Duration = Duration::from_millis(250);
const SAVE_RETRY: Duration = Duration::from_secs(2);

pub(super) struct Local {
    pub roster: Roster,
    pub run: RunId,
    /// How many hellos this run has sent, which numbers them.
    pub hellos: AtomicU64,
    /// Where this device says that it listens.
    pub addresses: watch::Sender<Vec<SocketAddr>>,
    pub links: mpsc::Sender<Link>,
    /// Wakes the task that polls the mesh.
    pub mesh_changed: Notify,
    /// Wakes the task that saves the roster, and with it the fleet's file.
    pub fleet_changed: Notify,
    fleet_file: FleetFile,
    pub join_budget: JoinBudget,
    pub span: tracing::Span,
    runtime: tokio::runtime::Handle,
    pub tasks: TaskTracker,
    pub stop: CancellationToken,
    /// Locked before the roster when both are.
    neighbours: Mutex<Neighbours>,
}

impl Local {
    pub fn new(
        roster: Roster,
        mut fleet_file: FleetFile,
        seed: u64,
        links: mpsc::Sender<Link>,
    ) -> Result<Arc<Self>, Error> {
        let run = getrandom::u64().explain("the system has no randomness")?;
        // Neighbours tell a restart by the serial, and a low one only costs a second sighting.
        let fleet = fleet_file.take_fleet(&roster, run >> 40);
        Ok(Arc::new(Self {
            neighbours: Mutex::new(Neighbours::new(seed, &roster, fleet)),
            roster,
            run: run.to_be_bytes(),
            hellos: AtomicU64::new(0),
            addresses: watch::Sender::default(),
            links,
            mesh_changed: Notify::new(),
            fleet_changed: Notify::new(),
            fleet_file,
            join_budget: JoinBudget::new(),
            span: tracing::Span::current(),
            runtime: tokio::runtime::Handle::current(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        }))
    }

    /// Runs `task` until it ends or the network stops. It may be called from any thread.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task.boxed());
        self.tasks
            .spawn_on(task.instrument(self.span.clone()), &self.runtime);
    }

    pub fn neighbours(&self) -> MutexGuard<'_, Neighbours> {
        self.neighbours.lock()
    }

    pub fn hint(&self, name: &DeviceName) {
        self.neighbours().hint(name);
        self.mesh_changed.notify_one();
    }

    pub fn post(&self, topic: Topic, notice: Notice) {
        self.neighbours().diagnoses.post(topic, notice);
    }

    pub fn withdraw(&self, topic: &Topic) {
        self.neighbours().diagnoses.withdraw(topic);
    }

    pub fn is_guest(&self) -> bool {
        self.roster.is_guest(self.roster.name())
    }

    /// Whether a call could lead anywhere. A hand-over may make it so again.
    pub fn may_dial(&self) -> bool {
        let is_certified = self.roster.identity().has_certificate();
        self.roster.wants_to_join() || (is_certified && self.roster.own_exclusion().is_none())
    }

    pub async fn until_may_dial(&self) {
        self.roster.until(|_| self.may_dial()).await
    }

    pub async fn keep_roster_saved(self: Arc<Self>) {
        let mut changes = self.roster.changes();
        loop {
            if self.save_roster().await {
                sleep(SAVE_PAUSE).await;
                tokio::select! {
                    () = changes.next() => {}
                    () = self.fleet_changed.notified() => {}
                }
            } else {
                sleep(SAVE_RETRY).await;
            }
        }
    }

    /// Says whether the roster, and what is remembered of the fleet, are on disk now.
    pub async fn save_roster(self: &Arc<Self>) -> bool {
        let local = self.clone();
        let save = move || {
            local.roster.save()?;
            (local.fleet_file).save(|saved| local.neighbours().memory_newer_than(saved))
        };
        let saved = self.tasks.spawn_blocking(save).await;
        match &saved {
            Ok(Err(error)) => self.post(
                Topic::RosterFile,
                Notice::RosterNotSaved {
                    reason: error.to_string(),
                },
            ),
            _ => self.withdraw(&Topic::RosterFile),
        }
        matches!(saved, Ok(Ok(())))
    }
}
