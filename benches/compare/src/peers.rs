//! dotset's peers: on disk, on loopback, and otherwise as they come.

use std::{
    iter::StepBy,
    net::Ipv4Addr,
    ops::Range,
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use dotset::{Builder, Event, Filter, Peer, Retention, Status};
use tempfile::TempDir;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{members::Members, sets::SET_NAME};

/// How long anything may take before the run fails.
pub const PATIENCE: Duration = Duration::from_secs(180);
/// How many tasks write at once, each waiting for its write before it makes the next.
pub const CALLERS: usize = 1024;

/// A directory beside the binary, since the system's temporary one may be in memory.
pub fn scratch() -> Result<TempDir> {
    let binary = std::env::current_exe()?;
    Ok(tempfile::tempdir_in(
        binary.parent().context("the binary is in no directory")?,
    )?)
}

pub fn builder(dir: &Path) -> Builder {
    Peer::builder()
        .dir(dir)
        .listen((Ipv4Addr::LOCALHOST, 0).into())
        .discovery(false)
}

/// Fails unless the peer holds exactly `expected`.
pub fn check<'a>(peer: &Peer, expected: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let (set, mut count) = (peer.strings(SET_NAME)?, 0);
    for member in expected {
        ensure!(set.contains(member), "{member} is missing");
        count += 1;
    }
    ensure!(
        set.len() == count,
        "{} members instead of {count}",
        set.len()
    );
    Ok(())
}

/// The seconds that `percent` in a hundred of `samples` stay within.
pub fn percentile(samples: &mut [Duration], percent: usize) -> f64 {
    samples.sort_unstable();
    samples[samples.len() * percent / 100].as_secs_f64()
}

/// Runs [`CALLERS`] tasks, each with every so many of the numbers below `count`.
pub async fn concurrently<F: Future<Output = Result<()>> + Send + 'static>(
    count: usize,
    caller: impl Fn(usize, StepBy<Range<usize>>) -> F,
) -> Result<()> {
    let callers = (0..CALLERS).map(|number| caller(number, (number..count).step_by(CALLERS)));
    let outcomes = JoinSet::from_iter(callers).join_all().await;
    outcomes.into_iter().collect()
}

/// Returns once `holds` does.
pub async fn until(claim: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let started = Instant::now();
    while !holds() {
        ensure!(
            started.elapsed() < PATIENCE,
            "it never came true that {claim}"
        );
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// A peer, and the directory that goes with it.
pub struct Device {
    pub peer: Peer,
    pub dir: TempDir,
    /// The devices that it admits get the same.
    history: Option<Retention>,
}

/// What a burst of writes cost.
pub struct Sustained {
    pub seconds_per_write: f64,
    /// The share of the traffic, both ways, that was not pushes.
    pub repair_share: f64,
}

impl Device {
    /// Founds a group that holds `members`, and keeps no history.
    pub async fn found(members: &Members) -> Result<Self> {
        Self::found_with(None, members).await
    }

    pub async fn found_with(history: Option<Retention>, members: &Members) -> Result<Self> {
        let device = Self::start(history, |builder| builder.name("founder")).await?;
        let set = device.peer.strings(SET_NAME)?;
        set.add_all(members.iter()).await?;
        Ok(device)
    }

    pub async fn start(
        history: Option<Retention>,
        choose: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self> {
        let dir = scratch()?;
        let builder = history
            .into_iter()
            .fold(builder(dir.path()), Builder::history);
        let peer = choose(builder).start().await?;
        Ok(Self { peer, dir, history })
    }

    /// Returns once its history, if it keeps one, is written.
    async fn history_written(&self) -> Result<()> {
        if self.history.is_some() {
            let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
            drop(self.peer.log(Filter::since(tomorrow)).await?);
        }
        Ok(())
    }

    /// Starts another device of the group, and waits until this one has so many neighbours in sync.
    pub async fn admit(&self, number: usize) -> Result<Self> {
        let device = self.start_another(number).await?;
        self.peer.wait_for(number, PATIENCE).await?;
        Ok(device)
    }

    /// Starts another device of the group.
    pub async fn start_another(&self, number: usize) -> Result<Self> {
        let invite = self.peer.invite(&format!("device-{number}")).await?;
        Self::start(self.history, |builder| builder.join(invite)).await
    }

    /// Stops the peer, and fails unless its directory holds exactly `members`.
    pub async fn stop_and_check(self, members: &Members) -> Result<()> {
        self.peer.shutdown().await?;
        let reopened = builder(self.dir.path())
            .existing()
            .offline()
            .start()
            .await?;
        check(&reopened, members.iter())?;
        Ok(reopened.shutdown().await?)
    }
}

pub async fn stop(devices: impl IntoIterator<Item = Device>) -> Result<()> {
    for device in devices {
        device.peer.shutdown().await?;
    }
    Ok(())
}

/// A group in which each device is connected to each other, and in sync.
pub async fn mesh(size: usize, members: &Members) -> Result<Vec<Device>> {
    let group = mesh_around(Device::found(members).await?, size).await?;
    group
        .iter()
        .try_for_each(|device| check(&device.peer, members.iter()))?;
    Ok(group)
}

pub async fn mesh_around(founder: Device, size: usize) -> Result<Vec<Device>> {
    let mut group = vec![founder];
    for number in 1..size {
        group.push(group[0].admit(number).await?);
    }
    until("the mesh forms", || is_in_sync(&group)).await?;
    Ok(group)
}

pub fn is_in_sync(group: &[Device]) -> bool {
    let neighbours = |device: &Device| {
        device
            .peer
            .status()
            .peers
            .iter()
            .filter(|other| other.in_sync)
            .count()
    };
    group
        .iter()
        .all(|device| neighbours(device) == group.len() - 1)
}

/// The bytes that a new device receives from one neighbour that holds `members`.
pub async fn bytes_of_one_copy(members: &Members) -> Result<f64> {
    let pair = mesh(2, members).await?;
    let bytes = pair[1].peer.status().bytes_received;
    stop(pair).await?;
    Ok(bytes as f64)
}

/// Seconds from starting a new device until it has `members` on disk.
pub async fn first_sync(history: Option<Retention>, members: &Members) -> Result<f64> {
    let source = Device::found_with(history, members).await?;
    source.history_written().await?;
    let started = Instant::now();
    let newcomer = source.admit(1).await?;
    newcomer.history_written().await?;
    let elapsed = started.elapsed();
    source.peer.shutdown().await?;
    newcomer.stop_and_check(members).await?;
    Ok(elapsed.as_secs_f64())
}

/// For each member, the time from starting its write until a watcher at the neighbour hears of it.
pub async fn latency(members: Arc<Members>) -> Result<Vec<Duration>> {
    let source = Device::found(&Members::new(0)).await?;
    let neighbour = source.admit(1).await?;
    let (set, mut watch) = (
        source.peer.strings(SET_NAME)?,
        neighbour.peer.strings(SET_NAME)?.watch(),
    );
    ensure!(
        watch.next().await == Some(Event::Snapshot(Vec::new())),
        "the set is not empty"
    );
    let mut samples = Vec::new();
    for member in members.iter() {
        let started = Instant::now();
        let heard = async { (timeout(PATIENCE, watch.next()).await, started.elapsed()) };
        let (written, (event, elapsed)) = tokio::join!(set.add(member), heard);
        written?;
        ensure!(
            event? == Some(Event::Added(member.into())),
            "the neighbour heard something else"
        );
        samples.push(elapsed);
    }
    source.peer.shutdown().await?;
    neighbour.stop_and_check(&members).await?;
    Ok(samples)
}

/// Who takes part in a burst of writes.
#[derive(Clone, Copy)]
pub struct Burst {
    pub devices: usize,
    /// How many of them write.
    pub writers: usize,
    pub history: Option<Retention>,
}

/// Has [`CALLERS`] tasks write `members`, until every device has them all on disk.
pub async fn sustained(burst: Burst, members: &Arc<Members>) -> Result<Sustained> {
    let founder = Device::found_with(burst.history, &Members::new(0)).await?;
    let group = mesh_around(founder, burst.devices).await?;
    let total = |bytes: fn(Status) -> u64| -> u64 {
        group.iter().map(|device| bytes(device.peer.status())).sum()
    };
    let traffic = || {
        [
            total(|status| status.repair_bytes),
            total(|status| status.bytes_sent),
        ]
    };
    let writers = &group[..burst.writers];
    let sets = writers.iter().map(|device| device.peer.strings(SET_NAME));
    let (sets, before) = (sets.collect::<Result<Vec<_>, _>>()?, traffic());
    let started = Instant::now();
    concurrently(members.count(), |caller, indexes| {
        let (set, members) = (sets[caller % sets.len()].clone(), members.clone());
        async move {
            for index in indexes {
                set.add(members.get(index)).await?;
            }
            Ok(())
        }
    })
    .await?;
    group[0].peer.wait_for(group.len() - 1, PATIENCE).await?;
    if burst.writers > 1 {
        // The first wait brought it all to one device, and this one takes it to the rest.
        group[0].peer.wait_for(group.len() - 1, PATIENCE).await?;
    }
    for device in &group {
        device.history_written().await?;
    }
    let (elapsed, after) = (started.elapsed(), traffic());
    for device in group {
        device.stop_and_check(members).await?;
    }
    Ok(Sustained {
        seconds_per_write: elapsed.as_secs_f64() / members.count() as f64,
        repair_share: (after[0] - before[0]) as f64 / (after[1] - before[1]) as f64,
    })
}
