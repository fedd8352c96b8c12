//! What a peer's handles and tasks share, and the life of those tasks.

use std::{
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, SystemTime},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Error,
    core::Core,
    health::{self, FailingHooks},
    link,
    setup::{IdentityChange, Opened, blocking, random},
    simulator::Simulator,
};
use crate::{
    faults::FaultSpec,
    history::History,
    net::{Link, Network},
    sync::{Engine, Now, Settings},
    trust::{Identity, Roster},
};

/// Whoever spent this long on the lock, waiting or holding, hands it to the next in line. Left to
/// itself the lock goes to whoever is running, so work in slices would keep it until the last.
const FAIR_AFTER: Duration = Duration::from_micros(500);

pub(crate) struct Shared {
    core: Mutex<Core>,
    epoch: Instant,
    /// The engine's next timeout has moved closer.
    timer: Notify,
    pub identity: Identity,
    pub identity_change: IdentityChange,
    pub warned_of_revocation: AtomicBool,
    pub starts_behind: bool,
    /// Cancelled once the writes of an earlier key are made again, if there are any.
    pub unsent_settled: CancellationToken,
    pub failing_hooks: FailingHooks,
    pub roster: Roster,
    pub network: Option<Network>,
    pub dir: Option<PathBuf>,
    pub history: Option<History>,
    pub simulator: Option<Arc<dyn Simulator>>,
    /// Whatever is spawned here must end once `stopping` is cancelled.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
    /// Cancelled once the tasks have ended, and the port and the directory are free.
    pub stopped: CancellationToken,
}

fn now_since(epoch: Instant, simulator: Option<&dyn Simulator>) -> Now {
    Now {
        monotonic: epoch.elapsed(),
        wall: simulator.map_or_else(|| SystemTime::now().into(), Simulator::wall_clock),
    }
}

impl Shared {
    pub fn start(
        opened: Opened,
        network: Option<Network>,
        links: Option<mpsc::Receiver<Link>>,
        settings: Settings,
        faults: FaultSpec,
    ) -> Arc<Self> {
        let Opened {
            identity,
            identity_change,
            roster,
            replica,
            starts_behind,
            dir,
            disk,
            history,
            simulator,
        } = opened;
        let (mut recorder, history) = history.unzip();
        if let Some(recorder) = &mut recorder {
            recorder.is_catching_up = starts_behind;
        }
        let epoch = Instant::now();
        let settings = Settings {
            durable: disk.is_some() || simulator.is_some(),
            grant: identity.grant().cloned(),
            ..settings
        };
        let (source, now) = (simulator.clone(), now_since(epoch, simulator.as_deref()));
        let entropy = Box::new(move || source.as_deref().map_or_else(random, Simulator::random));
        let mut engine = Engine::with_replica(replica, settings, entropy, now);
        engine.set_author(identity.author());
        engine.set_faults(faults, now);
        let shared = Arc::new(Self {
            core: Mutex::new(Core::new(engine, disk, recorder)),
            epoch,
            timer: Notify::new(),
            identity,
            identity_change,
            warned_of_revocation: AtomicBool::new(false),
            unsent_settled: CancellationToken::new(),
            failing_hooks: FailingHooks::default(),
            starts_behind,
            roster,
            network,
            dir,
            history,
            simulator,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        shared.spawn(shared.clone().keep_time());
        if let Some(links) = links {
            shared.spawn(health::keep_sharing(shared.clone()));
            shared.spawn(shared.clone().accept(links));
            shared.spawn(shared.clone().follow_members());
        }
        if let Some(dir) = shared.dir.clone().filter(|_| starts_behind) {
            shared
                .tasks
                .spawn(super::catch_up::unmark_when_caught_up(shared.clone(), dir));
        }
        tokio::spawn(shared.clone().stop_when_told());
        shared
    }

    /// Runs `task` until it ends or the peer stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    pub fn now(&self) -> Now {
        now_since(self.epoch, self.simulator.as_deref())
    }

    /// Runs long `work` on another thread. In a simulation that would be a race, so it runs here.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        match self.simulator {
            Some(_) => work(),
            None => blocking(work).await,
        }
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
            self.follow_up(&mut core, now);
            outcome
        });
        let outcome = panic::catch_unwind(work).unwrap_or_else(|panic| {
            tracing::error!("the peer stops, since a panic may have damaged its state in memory");
            core.handle_panic();
            self.stopping.cancel();
            panic::resume_unwind(panic)
        });
        if asked.elapsed() > FAIR_AFTER {
            MutexGuard::unlock_fair(core);
        }
        outcome
    }

    #[cfg(feature = "sim")]
    pub fn peek<T>(&self, look: impl FnOnce(&Engine) -> T) -> T {
        look(&self.core.lock().engine)
    }

    fn follow_up(self: &Arc<Self>, core: &mut Core, now: Now) {
        core.dispatch(now);
        if let Some((disk, commit, cut)) = core.poll_commit(now) {
            let shared = Arc::downgrade(self);
            disk.commit(commit, cut, move |result| {
                if let Some(shared) = shared.upgrade() {
                    shared.with(|core, now| core.handle_commit(result, now));
                }
            });
        }
        if let Some(simulator) = &self.simulator
            && core.open_batches == 0
            && let Some(commit) = core.engine.poll_commit()
        {
            simulator.save(commit);
        }
        if core.bring_timer_forward() {
            self.timer.notify_one();
        }
    }

    async fn keep_time(self: Arc<Self>) {
        loop {
            let next = self.with(Core::handle_timeout);
            tokio::time::timeout_at(self.epoch + next, self.timer.notified())
                .await
                .ok();
        }
    }

    /// Tells the engine whether a guest's clock is the only other one that it can have.
    async fn follow_members(self: Arc<Self>) {
        let mut changes = self.roster.changes();
        loop {
            let only_member = self.roster.knows_only_guests();
            self.with(|core, _| core.engine.set_only_member(only_member));
            changes.next().await;
        }
    }

    async fn accept(self: Arc<Self>, mut links: mpsc::Receiver<Link>) {
        while let Some(link) = links.recv().await {
            link::start(&self, link);
        }
    }

    async fn stop_when_told(self: Arc<Self>) {
        self.stopping.cancelled().await;
        self.with(|core, _| core.close());
        self.tasks.close();
        self.tasks.wait().await;
        if let Some(network) = &self.network {
            network.shutdown().await;
        }
        // A failure stays in the core, where `Peer::shutdown` finds it.
        self.with(|core, _| core.acknowledgement())
            .wait()
            .await
            .ok();
        if let Some(disk) = self.with(|core, _| core.take_disk()) {
            disk.close().await;
        }
        self.stopped.cancel();
    }
}
