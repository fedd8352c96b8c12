//! dotset's peers: on disk, on loopback, and otherwise as they come.

use std::{
    net::Ipv4Addr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use dotset::{Builder, Event, Peer, Status};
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

/// The middle one of `samples`.
pub fn median(mut samples: Vec<Duration>) -> f64 {
    samples.sort_unstable();
    samples[samples.len() / 2].as_secs_f64()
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
}

/// What a burst of writes cost.
pub struct Sustained {
    pub writes_per_second: f64,
    /// The share of the traffic, both ways, that was not pushes.
    pub repair_share: f64,
}

impl Device {
    /// Founds a group that holds `members`.
    pub async fn found(members: &Members) -> Result<Self> {
        let dir = scratch()?;
        let peer = builder(dir.path()).name("founder").start().await?;
        peer.strings(SET_NAME)?.add_all(members.iter()).await?;
        Ok(Self { peer, dir })
    }

    /// Starts another device of the group, and waits until this one has so many neighbours in sync.
    pub async fn admit(&self, number: usize) -> Result<Self> {
        let device = self.start_another(number).await?;
        self.peer.wait_for(number, PATIENCE).await?;
        Ok(device)
    }

    /// Starts another device of the group.
    pub async fn start_another(&self, number: usize) -> Result<Self> {
        let (dir, invite) = (
            scratch()?,
            self.peer.invite(&format!("device-{number}")).await?,
        );
        let peer = builder(dir.path()).join(invite).start().await?;
        Ok(Self { peer, dir })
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
    let mut group = vec![Device::found(members).await?];
    for number in 1..size {
        group.push(group[0].admit(number).await?);
    }
    until("the mesh forms", || is_in_sync(&group)).await?;
    group
        .iter()
        .try_for_each(|device| check(&device.peer, members.iter()))?;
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
pub async fn first_sync(members: &Members) -> Result<f64> {
    let source = Device::found(members).await?;
    let started = Instant::now();
    let newcomer = source.admit(1).await?;
    let elapsed = started.elapsed();
    source.peer.shutdown().await?;
    newcomer.stop_and_check(members).await?;
    Ok(elapsed.as_secs_f64())
}

/// The median seconds from starting a write until a watcher at the neighbour hears of it.
pub async fn latency(members: &Members) -> Result<f64> {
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
    neighbour.stop_and_check(members).await?;
    Ok(median(samples))
}

/// Has [`CALLERS`] tasks write `members`, until the neighbour has them all on disk.
pub async fn sustained(members: &Arc<Members>) -> Result<Sustained> {
    let source = Device::found(&Members::new(0)).await?;
    let neighbour = source.admit(1).await?;
    let total =
        |bytes: fn(Status) -> u64| bytes(source.peer.status()) + bytes(neighbour.peer.status());
    let traffic = || {
        [
            total(|status| status.repair_bytes),
            total(|status| status.bytes_sent),
        ]
    };
    let (set, before) = (source.peer.strings(SET_NAME)?, traffic());
    let started = Instant::now();
    let mut callers = JoinSet::new();
    for caller in 0..CALLERS {
        let (set, members) = (set.clone(), members.clone());
        callers.spawn(async move {
            for index in (caller..members.count()).step_by(CALLERS) {
                set.add(members.get(index)).await?;
            }
            anyhow::Ok(())
        });
    }
    callers
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    source.peer.wait_for(1, PATIENCE).await?;
    let (elapsed, after) = (started.elapsed(), traffic());
    source.stop_and_check(members).await?;
    neighbour.stop_and_check(members).await?;
    Ok(Sustained {
        writes_per_second: members.count() as f64 / elapsed.as_secs_f64(),
        repair_share: (after[0] - before[0]) as f64 / (after[1] - before[1]) as f64,
    })
}
