//! What a peer's handles and tasks share, and the lock by which they reach its state.

use std::{
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    core::Core,
    disk::Save,
    host::{Host, blocking},
    jobs::Jobs,
};
use crate::{
    crdt::Replica,
    device::Grant,
    faults::FaultSpec,
    history::{Archive, History, Recorder},
    peer::Error,
    sync::{Engine, Now, Settings},
    trust::{Identity, Roster},
};

/// Whoever spent this long on the lock, waiting or holding, hands it to the next in line. Left to
/// itself the lock goes to whoever is running, so work in slices would keep it until the last.
const FAIR_AFTER: Duration = Duration::from_micros(500);

pub(in crate::peer) struct Shared {
    core: Mutex<Core>,
    /// Where the engine's monotonic time starts.
    pub(super) epoch: Instant,
    /// The engine's next timeout has moved closer.
    pub(super) timer: Notify,
    pub host: Arc<dyn Host>,
    pub warned_of_revocation: AtomicBool,
    pub jobs: Jobs,
    pub is_roaming: bool,
    pub roster: Roster,
    pub dir: Option<PathBuf>,
    pub history: Option<History>,
    /// Held by an undo, so that the next one finds its writes.
    pub undoing: tokio::sync::Mutex<()>,
    /// Whatever is spawned here must end once `stopping` is cancelled.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
    /// Cancelled once the tasks have ended, and the port and the directory are free.
    pub stopped: CancellationToken,
}

/// All that a peer starts from.
pub(in crate::peer) struct Parts {
    pub host: Arc<dyn Host>,
    /// As the replica knows it. The roster may have heard of another grant since.
    pub identity: Identity,
    pub roster: Roster,
    pub replica: Replica,
    /// Whether it has yet to catch up with a neighbour for the first time.
    pub starts_behind: bool,
    pub jobs: Jobs,
    pub is_roaming: bool,
    pub dir: Option<PathBuf>,
    pub history: Option<(Recorder, History)>,
    /// That history's archive, if the host has no disk.
    pub diskless: Option<Archive>,
}

impl Shared {
    pub fn new(parts: Parts, settings: Settings, faults: FaultSpec) -> Arc<Self> {
        let Parts { host, identity, .. } = parts;
        let (recorder, history) = parts.history.unzip();
        let settings = Settings {
            durable: host.has_disk(),
            grant: identity.grant().cloned(),
            ..settings
        };
        let epoch = Instant::now();
        let now = Now {
            monotonic: Duration::ZERO,
            wall: host.wall_clock(),
        };
        let entropy = Box::new({
            let host = host.clone();
            move || host.random()
        });
        let mut engine = Engine::with_replica(parts.replica, settings, entropy, now);
        engine.set_earlier_keys(identity.earlier_key_ids());
        engine.set_author(identity.author());
        engine.set_faults(faults, now);
        if parts.starts_behind {
            engine.set_newcomer();
        }
        let mut core = Core::new(engine, recorder, parts.starts_behind);
        core.diskless = parts.diskless;
        core.follow_guests(&parts.roster.grants());
        Arc::new(Self {
            core: Mutex::new(core),
            epoch,
            timer: Notify::new(),
            host,
            warned_of_revocation: AtomicBool::new(false),
            jobs: parts.jobs,
            is_roaming: parts.is_roaming,
            roster: parts.roster,
            dir: parts.dir,
            history,
            undoing: Default::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        })
    }

    /// Runs `task` until it ends or the peer stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed, or tokio's task would be compiled anew for each kind.
        let task = self
            .stopping
            .clone()
            .run_until_cancelled_owned(task.boxed());
        self.tasks.spawn(task);
    }

    /// On a guest, the grant that the engine runs under. It takes the lock.
    pub fn grant(&self) -> Option<Grant> {
        self.core.lock().engine.grant().cloned()
    }

    pub fn now(&self) -> Now {
        Now {
            monotonic: self.epoch.elapsed(),
            wall: self.host.wall_clock(),
        }
    }

    /// Runs long `work` on another thread, if the host has any.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        match self.host.has_threads() {
            false => work(),
            true => blocking(work).await,
        }
    }

    /// Returns once every lasting change to the jobs is on disk.
    pub async fn save_jobs(self: &Arc<Self>) -> Result<(), Error> {
        // A stopped peer no longer owns its directory.
        if self.stopping.is_cancelled() {
            return Err(Error::ShutDown);
        }
        let shared = self.clone();
        self.compute(move || Ok(shared.jobs.save()?)).await
    }

    /// The only way to change the state: locks it, brings it up to the present, runs `act`, and then
    /// sets going whatever that made due.
    pub fn with<T>(self: &Arc<Self>, act: impl FnOnce(&mut Core, Now) -> T) -> T {
        let asked = Instant::now();
        let mut core = self.core.lock();
        let now = self.now();
        if core.panicked {
            return act(&mut core, now);
        }
        let work = AssertUnwindSafe(|| {
            core.handle_time(now);
            let outcome = act(&mut core, now);
            self.follow_up(&mut core);
            outcome
        });
        let outcome = panic::catch_unwind(work).unwrap_or_else(|panic| {
            tracing::error!("the peer stops, since a panic may have damaged its state in memory");
            core.handle_panic();
            self.stopping.cancel();
            panic::resume_unwind(panic)
        });
        let spent = std::mem::take(&mut core.spent);
        match asked.elapsed() > FAIR_AFTER {
            true => MutexGuard::unlock_fair(core),
            false => drop(core),
        }
        drop(spent);
        outcome
    }

    #[cfg(feature = "sim")]
    pub fn peek<T>(&self, look: impl FnOnce(&Engine) -> T) -> T {
        look(&self.core.lock().engine)
    }

    fn follow_up(self: &Arc<Self>, core: &mut Core) {
        core.dispatch();
        if let Some((commit, cut)) = core.poll_commit() {
            let shared = Arc::downgrade(self);
            let report = Box::new(move |result| {
                if let Some(shared) = shared.upgrade() {
                    shared.with(|core, now| core.handle_commit(result, now));
                }
            });
            self.host.save(Save {
                commit,
                cut,
                report,
            });
        }
        if core.bring_timer_forward() {
            self.timer.notify_one();
        }
    }
}
