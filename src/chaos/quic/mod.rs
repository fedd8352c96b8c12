//! A schedule on real peers: real stores, and QUIC over loopback, in real time.
//!
//! The judge cannot see their messages, so it looks at a peer's whole state instead, just before
//! and after each write. The runtime has one thread, so nothing arrives between those two looks.

mod device;

use std::{collections::BTreeSet, io, panic, pin::pin, thread, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, sleep_until};

use self::device::{Device, wall_clock};
use super::{
    Flaw, Invariant, Outcome, Schedule, Stats, Violation,
    judge::{Judge, Shown, WriteClock},
    plan::LARGEST_FIXED,
    schedule::Setup,
    step::{Act, Batch, PeerId, Step, Timed},
};
use crate::{
    crdt::{Member, SetId},
    faults::FaultSpec,
    peer::Peer,
};

/// How long convergence may take, and a wait. The machine may be busy.
const BUDGET: Duration = Duration::from_secs(120);
const CHECK_EVERY: Duration = Duration::from_millis(50);

/// A run on real peers could not be carried out. It says nothing of whether they sync.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QuicError {
    /// A peer could not start, write or stop.
    #[error(transparent)]
    Peer(#[from] crate::Error),
    /// The temporary directory or the runtime could not be made.
    #[error("cannot set up real peers in a temporary directory")]
    Io(#[from] io::Error),
    /// The group has this many peers.
    #[error("a run over QUIC has at most {LARGEST_FIXED} peers, not {0}: simulate larger groups")]
    TooManyPeers(usize),
    /// The schedule has a flaw other than [`Flaw::NoDisk`].
    #[error("the flaw {0} can be planted only in the simulator")]
    Flaw(Flaw),
}

/// Why a run ends early.
enum Stop {
    Found(Violation),
    Failed(QuicError),
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Found(violation)
    }
}

impl<E: Into<QuicError>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Schedule {
    /// Takes the steps on real peers, in a temporary directory and on loopback, and makes the
    /// final check. It blocks for as long as the schedule lasts, and timing differs between runs.
    ///
    /// A crash is a shutdown here. Wrong clocks, failed commits, lost rosters, narrow wires,
    /// departed devices, guests and waits before the last are left out.
    pub fn run_over_quic(&self) -> Result<Outcome, QuicError> {
        if let Some(flaw) = self.setup.flaw.filter(|&flaw| flaw != Flaw::NoDisk) {
            return Err(QuicError::Flaw(flaw));
        }
        let members = self.without_guests();
        if members.setup.peers > LARGEST_FIXED {
            return Err(QuicError::TooManyPeers(members.setup.peers));
        }
        let run = || {
            let root = tempfile::tempdir()?;
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(async {
                let devices = Device::group(members.setup.peers, root.path()).await?;
                Rig::new(&members.setup, devices).run(&members.steps).await
            })
        };
        // On a thread of its own, since the caller's may belong to another runtime.
        thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

struct Rig<'a> {
    setup: &'a Setup,
    devices: Vec<Device>,
    /// Each pair is here in both orders. `muted` has only the order from sender to receiver.
    partitioned: BTreeSet<(PeerId, PeerId)>,
    muted: BTreeSet<(PeerId, PeerId)>,
    sets: BTreeSet<SetId>,
    judge: Judge,
    stats: Stats,
}

impl<'a> Rig<'a> {
    fn new(setup: &'a Setup, devices: Vec<Device>) -> Self {
        Self {
            setup,
            devices,
            partitioned: BTreeSet::new(),
            muted: BTreeSet::new(),
            sets: BTreeSet::new(),
            judge: Judge::new(setup.peers),
            stats: Stats::default(),
        }
    }

    async fn run(mut self, steps: &[Timed]) -> Result<Outcome, QuicError> {
        let began = Instant::now();
        let result = self.play(steps).await;
        for device in &mut self.devices {
            device.stop(&mut self.stats).await?;
        }
        let violation = match result {
            Ok(()) => None,
            Err(Stop::Found(violation)) => Some(violation.at(began.elapsed())),
            Err(Stop::Failed(error)) => return Err(error),
        };
        let stats = self.stats;
        Ok(Outcome { violation, stats })
    }

    async fn play(&mut self, steps: &[Timed]) -> Result<(), Stop> {
        self.start_all().await?;
        let began = Instant::now();
        for Timed { at, step } in steps {
            sleep_until(began + *at).await;
            self.take(step).await?;
        }
        self.finish().await
    }

    async fn take(&mut self, step: &Step) -> Result<(), Stop> {
        match step {
            Step::Faults(spec) => self
                .devices
                .iter_mut()
                .for_each(|device| device.faults = spec.clone()),
            Step::Partition(side) => {
                for other in self.peers().filter(|peer| !side.contains(peer)) {
                    self.partitioned
                        .extend(side.iter().flat_map(|&peer| [(peer, other), (other, peer)]));
                }
            }
            Step::Heal => {
                self.partitioned.clear();
                self.muted.clear();
            }
            Step::At(peer, _) if self.devices[peer.0].killed => return Ok(()),
            Step::At(_, act) if act.is_only_simulated() => return Ok(()),
            Step::At(peer, Act::Write(batch)) => return self.write(*peer, batch).await,
            Step::At(peer, act) => self.act(*peer, act).await?,
        }
        if let Some(mishap) = step.mishap() {
            *self.stats.mishaps.entry(mishap).or_default() += 1;
        }
        for (id, peer) in self.running() {
            peer.set_faults(self.faults_of(id));
        }
        Ok(())
    }

    async fn act(&mut self, id: PeerId, act: &Act) -> Result<(), Stop> {
        match act {
            Act::Faults(spec) => self.devices[id.0].faults = spec.clone(),
            Act::Mute(other) => drop(self.muted.insert((id, *other))),
            Act::Start => self.start(id).await?,
            Act::Crash | Act::Kill => {
                self.devices[id.0].killed = *act == Act::Kill;
                self.stop(id).await?;
            }
            // A copy of a store that is being written to would be torn.
            Act::Backup => {
                let was_running = self.stop(id).await?;
                self.devices[id.0].back_up()?;
                self.judge.backed_up(id);
                if was_running {
                    self.start(id).await?;
                }
            }
            Act::Restore => {
                self.stop(id).await?;
                self.devices[id.0].restore()?;
                self.judge.restored(id);
                self.start(id).await?;
            }
            Act::Wipe => self.wipe(id).await?,
            // A directory holds its device's identity too, so only the sets are copied.
            Act::Clone(source) => {
                let state = self.devices[source.0].peer.as_ref().map(Peer::state);
                self.wipe(id).await?;
                if let Some((peer, state)) = self.devices[id.0].peer.as_ref().zip(state) {
                    peer.merge(&state).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn write(&mut self, id: PeerId, batch: &Batch) -> Result<(), Stop> {
        let Some(peer) = self.devices[id.0].peer.clone() else {
            return Ok(());
        };
        self.stats.operations += 1;
        self.sets.insert(batch.set.clone());
        self.look_at(id, &peer)?;
        let began = wall_clock();
        let writes = batch.writes(began);
        // The first poll makes the write, and the rest wait for the disk.
        let mut write = pin!(peer.write(&writes));
        let early = write.as_mut().now_or_never();
        let refused = matches!(early, Some(Err(crate::Error::Refused(_))));
        let clock = WriteClock {
            reading: began..=wall_clock(),
            lead: Duration::ZERO,
        };
        let receipt = self
            .judge
            .wrote(id, &writes, refused, &clock, &device::replica_of(&peer))?;
        match early {
            _ if refused => {}
            Some(result) => result?,
            None => write.await?,
        }
        self.judge.acknowledged(id, receipt);
        Ok(())
    }

    async fn start_all(&mut self) -> Result<(), Stop> {
        for id in self.peers() {
            self.start(id).await?;
        }
        Ok(())
    }

    async fn start(&mut self, id: PeerId) -> Result<(), Stop> {
        if self.devices[id.0].peer.is_some() || self.devices[id.0].killed {
            return Ok(());
        }
        let addresses = self
            .running()
            .into_iter()
            .filter_map(|(_, peer)| peer.local_addr());
        let builder = addresses.fold(Peer::builder(), |builder, at| {
            builder.connect(at.to_string())
        });
        let builder = builder
            .faults(self.faults_of(id))
            .seed(self.setup.seed.wrapping_add(id.0 as u64))
            .expiry_grace(self.setup.grace);
        let stored = device::replica_of(
            self.devices[id.0]
                .start(builder, !self.setup.lacks_disk(id))
                .await?,
        );
        self.judge.check_disk(id, &stored)?;
        Ok(self.judge.audit(id, &stored)?)
    }

    /// Says whether it was running.
    async fn stop(&mut self, id: PeerId) -> Result<bool, Stop> {
        let Some(stopped) = self.devices[id.0].stop(&mut self.stats).await? else {
            return Ok(false);
        };
        self.look_at(id, &stopped)?;
        self.look_at_disk(id, &stopped)?;
        Ok(true)
    }

    async fn wipe(&mut self, id: PeerId) -> Result<(), Stop> {
        self.stop(id).await?;
        self.devices[id.0].wipe()?;
        self.judge.wiped(id);
        self.start(id).await
    }

    /// Convergence, the members, and at last a restart of each peer, to see what its disk holds.
    async fn finish(&mut self) -> Result<(), Stop> {
        let calm_at = Instant::now();
        self.take(&Step::Faults(FaultSpec::default())).await?;
        self.take(&Step::Heal).await?;
        self.start_all().await?;
        self.wait().await?;
        while let Err(disagreement) = self.agreement()? {
            if calm_at.elapsed() > BUDGET {
                return Err(disagreement.into());
            }
            sleep(CHECK_EVERY).await;
        }
        let pieces = self.setup.pieces(|id| self.is_up(id));
        self.stats.count_agreement(&pieces, calm_at.elapsed());
        let running = self.running();
        for (id, peer) in &running {
            self.check_members(*id, peer)?;
        }
        for (id, _) in &running {
            self.stop(*id).await?;
        }
        self.start_all().await
    }

    /// One peer waits while the group still differs, which is when a wait could end too early.
    async fn wait(&mut self) -> Result<(), Stop> {
        let Some((id, _)) = self.partners().next() else {
            return Ok(());
        };
        let Some(peer) = self.devices[id.0].peer.clone() else {
            return Ok(());
        };
        self.look_at_all()?;
        let call = self.judge.wait_began();
        let synced = peer.wait_for_all(BUDGET).await.map_err(|error| {
            Violation::by(
                id,
                Invariant::TruthfulWait,
                format!("could not finish its wait: {error}"),
            )
        })?;
        self.look_at_all()?;
        for other in self.peers().filter(|other| synced.contains(&other.name())) {
            self.look_at_disk(other, &peer)?;
            self.judge.check_wait(id, other, &call)?;
        }
        self.stats.waits += 1;
        Ok(())
    }

    /// The inner error may pass with time, and the outer one never does.
    fn agreement(&mut self) -> Result<Result<(), Violation>, Violation> {
        self.look_at_all()?;
        Ok(self
            .partners()
            .try_for_each(|(a, b)| self.judge.check_agreement(a, b)))
    }

    fn check_members(&mut self, id: PeerId, peer: &Peer) -> Result<(), Stop> {
        self.look_at(id, peer)?;
        self.judge.check_provenance(id, &device::replica_of(peer))?;
        loop {
            let (before, mut listed) = (wall_clock(), Shown::new());
            for set in &self.sets {
                let of = |member| (set.clone(), Member::new(member));
                if set.is_map() {
                    let pairs = peer.byte_map(set.name())?.pairs().into_iter();
                    listed.extend(pairs.map(|(key, value)| (of(key), Some(Member::new(value)))));
                } else {
                    let members = peer.bytes_by_id(set).members().into_iter();
                    listed.extend(members.map(|member| (of(member), None)));
                }
            }
            // If a member expired during the read, either answer was right.
            if self.judge.visible(id, before) == self.judge.visible(id, wall_clock()) {
                return Ok(self.judge.check_shown(id, &listed, "lists", before)?);
            }
        }
    }

    fn look_at_all(&mut self) -> Result<(), Violation> {
        self.running()
            .iter()
            .try_for_each(|(id, peer)| self.look_at(*id, peer))
    }

    fn look_at(&mut self, id: PeerId, peer: &Peer) -> Result<(), Violation> {
        self.judge
            .looked_at(id, &device::replica_of(peer), wall_clock())
    }

    fn look_at_disk(&mut self, id: PeerId, of_group: &Peer) -> Result<(), Stop> {
        let stored = self.devices[id.0].stored(of_group.group())?;
        self.judge.looked_at_disk(id, &stored);
        Ok(())
    }

    /// Real peers all connect, so blocks make the topology as well as the partitions.
    fn faults_of(&self, id: PeerId) -> FaultSpec {
        let mut spec = self.devices[id.0].faults.clone();
        for other in self.peers().filter(|&other| other != id) {
            if !self.setup.joins(id, other) || self.partitioned.contains(&(id, other)) {
                spec.add_block(other.name());
            } else if self.muted.contains(&(id, other)) {
                spec.add_block_out(other.name());
            }
        }
        spec
    }

    fn peers(&self) -> impl Iterator<Item = PeerId> + use<> {
        PeerId::all(self.setup.peers)
    }

    fn running(&self) -> Vec<(PeerId, Peer)> {
        self.peers()
            .filter_map(|id| Some((id, self.devices[id.0].peer.clone()?)))
            .collect()
    }

    fn partners(&self) -> impl Iterator<Item = (PeerId, PeerId)> {
        self.setup.partners(|id| self.is_up(id)).into_iter()
    }

    fn is_up(&self, id: PeerId) -> bool {
        self.devices[id.0].peer.is_some()
    }
}
