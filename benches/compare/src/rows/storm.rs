//! A group whose peers all add and remove under the demo's faults.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use dotset::{Event, Peer, Watch};
use futures_util::future::try_join_all;
use tokio::time::{interval, sleep, timeout};

use super::{Bench, adverse::DEMO_FAULTS};
use crate::{
    members::Members,
    peers::{self, Device, PATIENCE, percentile},
    sets::SET_NAME,
    table::{Row, Target, Unit, short},
};

const SIZE: usize = 12;
const WAITS: usize = 3;
const WRITE_EVERY: Duration = Duration::from_millis(200);
/// Each peer's adds that are timed. It goes on writing until all that is measured.
const TIMED_ADDS: usize = 100;
/// Its members are a peer's name, a number, and the microseconds from the start to their add.
const ADDED: &str = "added";

pub async fn storm(bench: &Bench) -> Result<Vec<Row>> {
    let members = Members::new(bench.size(20_000));
    let group = peers::mesh(SIZE, &members).await?;
    let mut watches = Vec::new();
    for device in &group {
        let mut watch = device.peer.strings(ADDED)?.watch();
        ensure!(watch.next().await == Some(Event::Snapshot(Vec::new())));
        watches.push((device.peer.clone(), watch));
        device.peer.set_faults(DEMO_FAULTS.parse()?);
    }
    let (started, scattered) = (Instant::now(), members.shuffled_with(&Members::new(0)));
    let scattered = Arc::new(scattered);
    let writers = group.iter().enumerate().map(|(number, device)| {
        keep_writing(device.peer.clone(), number, scattered.clone(), started)
    });
    let mut writers = tokio::task::JoinSet::from_iter(writers);
    let listeners = watches.into_iter();
    let listeners = listeners.map(|(peer, watch)| delays(peer, watch, started));
    let (delays, longest) = tokio::try_join!(try_join_all(listeners), longest_wait(&group))?;
    if let Some(ended) = writers.try_join_next() {
        ended??;
    }
    writers.shutdown().await;
    peers::stop(group).await?;

    let row = |what: &str, target, seconds| {
        let count = short(members.count());
        let work = format!("{SIZE} peers add, and remove from {count}, under faults: {what}");
        Row::new(work, target, Unit::Seconds, seconds)
    };
    let mut delays = delays.concat();
    let [median, tail] = [50, 99].map(|percent| percentile(&mut delays, percent));
    let waits = format!("longest of {WAITS} waits");
    Ok(vec![
        row(&waits, Target::AtMost(5.0), longest.as_secs_f64()),
        row("write to visible, median", Target::None, median),
        row("write to visible, 99th percentile", Target::None, tail),
    ])
}

/// Each tick has an add, and then a remove from this peer's share of `scattered`.
async fn keep_writing(
    peer: Peer,
    place: usize,
    scattered: Arc<Members>,
    started: Instant,
) -> Result<()> {
    let (added, listed) = (peer.strings(ADDED)?, peer.strings(SET_NAME)?);
    let mut ticks = interval(WRITE_EVERY);
    for number in 0.. {
        ticks.tick().await;
        let micros = started.elapsed().as_micros();
        added
            .add(&format!("{} {number} {micros}", peer.name()))
            .await?;
        let index = (number * SIZE + place) % scattered.count();
        listed.remove(scattered.get(index)).await?;
    }
    Ok(())
}

/// How long each timed add of the other peers took to show at `peer`.
async fn delays(peer: Peer, mut watch: Watch<str>, started: Instant) -> Result<Vec<Duration>> {
    let mut delays = Vec::new();
    while delays.len() < (SIZE - 1) * TIMED_ADDS {
        let Some(Event::Added(member)) = timeout(PATIENCE, watch.next()).await? else {
            bail!("a watcher heard of something other than an add");
        };
        let [writer, number, micros] = Vec::from_iter(member.split(' '))[..] else {
            bail!("nobody added {member}");
        };
        if writer != peer.name().as_str() && number.parse::<usize>()? < TIMED_ADDS {
            delays.push(started.elapsed() - Duration::from_micros(micros.parse()?));
        }
    }
    Ok(delays)
}

async fn longest_wait(group: &[Device]) -> Result<Duration> {
    let mut longest = Duration::ZERO;
    for device in &group[..WAITS] {
        sleep(Duration::from_secs(4)).await;
        let started = Instant::now();
        let waited = device.peer.wait_for(SIZE - 1, PATIENCE).await;
        waited.context("a wait under faults")?;
        longest = longest.max(started.elapsed());
    }
    Ok(longest)
}
