//! Peers on slow links, among departed devices, and under faults.

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use dotset::{FaultSpec, Peer};
use futures_util::future::try_join_all;
use tokio::{task::JoinSet, time::sleep};

use super::Bench;
use crate::{
    members::{MEMBER_LEN, Members},
    peers::{self, Device, PATIENCE, until},
    probe::Running,
    table::{Figure, Row, Target, Unit, short},
};

const KBIT_RATES: [usize; 4] = [32, 128, 512, 1000];
/// Longer than the 30 s by which clocks may differ, so that a queue could pass for a wrong clock.
const SECONDS_ON_A_SLOW_LINK: usize = 45;
pub const DEMO_FAULTS: &str = "drop=0.3,duplicate=0.2,delay=0ms..200ms";
/// An injected duplicate would count as a download that the newcomer never asked for.
const DEMO_FAULTS_BUT_DUPLICATES: &str = "drop=0.3,delay=0ms..200ms";

pub fn slow_link(bench: &Bench) -> Result<Vec<Row>> {
    let probes = KBIT_RATES.map(|kbit| {
        let count = bench.size(kbit * 125 * SECONDS_ON_A_SLOW_LINK / MEMBER_LEN);
        Running::probe_in_own_network("slow-link", count, &[&kbit.to_string()])
            .map(|probe| (kbit, count, probe))
    });
    let (mut rows, mut warnings) = (Vec::new(), 0.0);
    for probe in probes {
        let (kbit, count, mut probe) = probe?;
        let (fast_bytes, bytes, seconds): (f64, _, _) =
            (probe.read()?, probe.read()?, probe.read()?);
        warnings += probe.figure()?;
        let work = format!("first sync of {} at {kbit} kbit/s", short(count));
        let needed = fast_bytes / (kbit * 125) as f64;
        rows.extend([
            Row::new(
                format!("{work}: received"),
                Target::AtMostTimes(1.2),
                Unit::Bytes,
                bytes,
            )
            .against(Figure::new("a fast link", fast_bytes)),
            Row::new(
                format!("{work}: time"),
                Target::AtMostTimes(1.3),
                Unit::Seconds,
                seconds,
            )
            .against(Figure::new("the link's least", needed)),
        ]);
    }
    let work = "of those, syncs that gave a clock warning";
    rows.push(Row::new(work, Target::AtMost(0.0), Unit::Count, warnings));
    Ok(rows)
}

/// Prints the bytes of a first sync. Then slows loopback, and prints those of another, its seconds,
/// and 1 if it gave a clock warning.
pub async fn slow_link_probe(count: usize, kbit: usize) -> Result<()> {
    run("ip link set lo up mtu 1500")?;
    let members = Members::new(count);
    println!("{}", peers::bytes_of_one_copy(&members).await?);

    run(&format!(
        "tc qdisc add dev lo root tbf rate {kbit}kbit burst 4kb latency 400ms"
    ))?;
    let source = Device::found(&members).await?;
    let (started, mut warned) = (Instant::now(), false);
    let newcomer = source.start_another(1).await?;
    let listen_for_warnings = until("the sync ends", || {
        let mut others = [&source, &newcomer]
            .into_iter()
            .flat_map(|device| device.peer.status().peers);
        warned |= others.any(|other| other.differing_clock.is_some());
        false
    });
    tokio::select! {
        synced = source.peer.wait_for(1, PATIENCE) => drop(synced?),
        never = listen_for_warnings => never?,
    }
    let seconds = started.elapsed().as_secs_f64();
    peers::check(&newcomer.peer, members.iter())?;
    let bytes = newcomer.peer.status().bytes_received;
    println!("{bytes}\n{seconds}\n{}", u8::from(warned));
    peers::stop([source, newcomer]).await
}

fn run(line: &str) -> Result<()> {
    let mut words = line.split(' ');
    let status = Command::new(words.next().unwrap_or_default())
        .args(words)
        .status()
        .with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed");
    Ok(())
}

pub async fn departed(bench: &Bench) -> Result<Vec<Row>> {
    const RESTARTS: usize = 5;
    const VISITORS_AT_ONCE: usize = 5;
    let count = bench.size(200);
    let founder = Device::found(&Members::new(0)).await?;
    let other = founder.admit(1).await?;
    for numbers in Vec::from_iter(0..count).chunks(VISITORS_AT_ONCE) {
        try_join_all(numbers.iter().map(|&number| visit(&founder.peer, number))).await?;
    }
    let mut live = [founder, other];
    until("both have an address for every device", || {
        live.iter().all(|device| {
            let known = device.peer.status().peers;
            known.iter().filter(|known| known.address.is_some()).count() == count + 1
        })
    })
    .await?;

    let mut longest = Duration::ZERO;
    for _ in 0..RESTARTS {
        try_join_all(live.iter().map(|device| device.peer.shutdown())).await?;
        let started = Instant::now();
        for device in &mut live {
            let address = device.peer.local_addr().context("it was offline")?;
            device.peer = peers::builder(device.dir.path())
                .existing()
                .listen(address)
                .start()
                .await?;
        }
        live[0].peer.wait_for(1, PATIENCE).await?;
        longest = longest.max(started.elapsed());
    }
    peers::stop(live).await?;
    let work = format!("two devices meet among {count} departed, worst of {RESTARTS} restarts");
    Ok(vec![Row::new(
        work,
        Target::AtMost(2.0),
        Unit::Seconds,
        longest.as_secs_f64(),
    )])
}

/// A device joins from an address of its own, syncs, and leaves for good.
async fn visit(founder: &Peer, number: usize) -> Result<()> {
    let address = SocketAddr::from((Ipv4Addr::new(127, 0, 1, number.try_into()?), 0));
    let invite = founder.invite(&format!("departed-{number}")).await?;
    let visitor = Peer::builder().join(invite).listen(address).start().await?;
    until("the founder meets a new device", || {
        let known = founder.status().peers;
        known
            .iter()
            .any(|known| known.name == *visitor.name() && known.connected)
    })
    .await?;
    Ok(visitor.shutdown().await?)
}

pub async fn busy_group(bench: &Bench) -> Result<Vec<Row>> {
    const SIZE: usize = 12;
    const WAITS: usize = 3;
    let members = Members::new(bench.size(200_000));
    let one_copy = peers::bytes_of_one_copy(&members).await?;
    let group = peers::mesh(SIZE, &members).await?;
    let set_faults = |spec: &str| {
        let spec: FaultSpec = spec.parse()?;
        group
            .iter()
            .for_each(|device| device.peer.set_faults(spec.clone()));
        anyhow::Ok(())
    };
    set_faults(DEMO_FAULTS)?;
    let mut writers = JoinSet::new();
    for device in &group {
        writers.spawn(keep_writing(device.peer.clone()));
    }
    sleep(Duration::from_secs(3)).await;

    let mut longest = Duration::ZERO;
    for device in &group[..WAITS] {
        let started = Instant::now();
        device.peer.wait_for(SIZE - 1, PATIENCE).await?;
        longest = longest.max(started.elapsed());
    }
    set_faults(DEMO_FAULTS_BUT_DUPLICATES)?;
    let (newcomer, downloaded) = download_amid_writes(&group[0], SIZE, &members).await?;
    if let Some(ended) = writers.try_join_next() {
        ended??;
    }
    writers.shutdown().await;
    peers::stop(group.into_iter().chain([newcomer])).await?;

    let work = format!("{SIZE} writers under faults");
    Ok(vec![
        Row::new(
            format!("{work}: longest of {WAITS} waits"),
            Target::AtMost(10.0),
            Unit::Seconds,
            longest.as_secs_f64(),
        ),
        Row::new(
            format!(
                "{work}: a newcomer's download of {}",
                short(members.count())
            ),
            Target::AtMostTimes(1.1),
            Unit::Bytes,
            downloaded,
        )
        .against(Figure::new("one copy", one_copy)),
    ])
}

/// Adds five members a second, until a write fails.
async fn keep_writing(peer: Peer) -> Result<()> {
    let set = peer.strings("busy")?;
    let mut ticks = tokio::time::interval(Duration::from_millis(200));
    for number in 0_u64.. {
        ticks.tick().await;
        set.add(&format!("{}-{number}", peer.name())).await?;
    }
    Ok(())
}

/// A newcomer, and the bytes that it received for `members`. What the group's new writes cost it
/// is measured afterwards, over an equal time, and taken off.
async fn download_amid_writes(
    founder: &Device,
    number: usize,
    members: &Members,
) -> Result<(Device, f64)> {
    let started = Instant::now();
    let newcomer = founder.start_another(number).await?;
    newcomer.peer.wait_for(number, PATIENCE).await?;
    let (elapsed, received) = (started.elapsed(), newcomer.peer.status().bytes_received);
    peers::check(&newcomer.peer, members.iter())?;
    sleep(elapsed).await;
    let for_new_writes = newcomer.peer.status().bytes_received - received;
    Ok((newcomer, received as f64 - for_new_writes as f64))
}
