//! What guests cost themselves, and what they cost a member.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use dotset::{Event, Grant, Invite, Peer, Right, Watch, crdt::Write};
use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::{Bench, least_of, memory::LEVELS_OFF};
use crate::{
    guest_heaps::OVERWRITTEN,
    machine,
    members::Members,
    peers::{self, Device, PATIENCE, percentile, until},
    probe::Running,
    sets::SET_NAME,
    table::{Figure, Row, Target, Unit, short},
    views::{Host, Layout, READABLE, READABLE_SET},
};

const REPORTS: &str = "reports";

fn grant() -> Result<Grant> {
    let grant = Grant::default().with(Right::Read, READABLE_SET)?;
    Ok(grant.with(Right::Add, REPORTS)?)
}

async fn founder(count: usize, layout: Layout) -> Result<Device> {
    let founder = Device::found(&Members::new(0)).await?;
    founder.peer.write(layout.writes(count)?).await?;
    Ok(founder)
}

/// Fails unless the guest holds the readable members and no other entry.
fn check(guest: &Peer, count: usize) -> Result<()> {
    let (set, entries) = (guest.strings(READABLE_SET)?, guest.status().entries);
    let has_all = Members::new(count).iter().all(|it| set.contains(it));
    ensure!(
        has_all && entries == count,
        "a guest holds the wrong {entries} entries"
    );
    Ok(())
}

pub async fn many(bench: &Bench) -> Result<Vec<Row>> {
    const MEMBERS: usize = 3;
    let count = bench.size(100);
    let founder = founder(bench.size(100_000), Layout::Together).await?;
    let members = peers::mesh_around(founder, MEMBERS).await?;
    let mut invites = Vec::new();
    for number in 0..count {
        let name = format!("guest-{number}");
        invites.push(members[0].peer.invite_guest(&name, grant()?).await?);
    }

    let started = Instant::now();
    let join = |invite| Device::start(None, |builder| builder.join(invite));
    let guests = try_join_all(invites.into_iter().map(join)).await?;
    try_join_all(guests.iter().map(|guest| guest.peer.wait_for(1, PATIENCE))).await?;
    let joining = started.elapsed().as_secs_f64();
    guests.iter().try_for_each(|it| check(&it.peer, READABLE))?;

    let mut fan_outs = fan_outs(&members, &guests).await?;

    let reports = guests.iter().map(|guest| guest.peer.strings(REPORTS));
    let (reports, started) = (reports.collect::<Result<Vec<_>, _>>()?, Instant::now());
    let names = Members::new(count);
    try_join_all(
        reports
            .iter()
            .zip(names.iter())
            .map(|(set, name)| set.add(name)),
    )
    .await?;
    until("each guest has every report", || {
        reports.iter().all(|set| set.len() == count)
    })
    .await?;
    let reporting = started.elapsed().as_secs_f64();
    try_join_all(guests.iter().map(|guest| guest.peer.shutdown())).await?;
    peers::stop(members).await?;

    let row = |what, seconds| {
        let work = format!("{MEMBERS} members and {count} guests: {what}");
        Row::new(work, Target::None, Unit::Seconds, seconds)
    };
    Ok(vec![
        row("all join at once", joining),
        row("a write reaches all, median", percentile(&mut fan_outs, 50)),
        row("each guest adds, and all have all", reporting),
    ])
}

/// The members write in turn. Each sample lasts until the last guest has heard of the write.
async fn fan_outs(members: &[Device], guests: &[Device]) -> Result<Vec<Duration>> {
    let mut watches = Vec::new();
    for guest in guests {
        let mut watch = guest.peer.strings(READABLE_SET)?.watch();
        ensure!(matches!(watch.next().await, Some(Event::Snapshot(_))));
        watches.push(watch);
    }
    let mut samples = Vec::new();
    for (member, writer) in Members::seeded(2, 21).iter().zip(members.iter().cycle()) {
        let (set, started) = (writer.peer.strings(READABLE_SET)?, Instant::now());
        set.add(member).await?;
        try_join_all(watches.iter_mut().map(|watch| hear(watch, member))).await?;
        samples.push(started.elapsed());
    }
    Ok(samples)
}

async fn hear(watch: &mut Watch<str>, member: &str) -> Result<()> {
    let event = timeout(PATIENCE, watch.next()).await?;
    ensure!(
        event == Some(Event::Added(member.into())),
        "a guest heard {event:?}"
    );
    Ok(())
}

pub fn download(bench: &Bench) -> Result<Vec<Row>> {
    let (count, mut rows) = (bench.size(1_000_000), Vec::new());
    for (layout, targets) in [
        (Layout::Together, [200e3, 20e6].map(Target::AtMost)),
        (Layout::Scattered, [Target::None; 2]),
    ] {
        let (founder, dir) = (
            bench.runtime.block_on(founder(count, layout))?,
            peers::scratch()?,
        );
        let invite = bench
            .runtime
            .block_on(founder.peer.invite_guest("guest", grant()?))?;
        let arguments = [&*dir.path().to_string_lossy(), &invite.to_string()];
        let mut guest = Running::probe("guest", READABLE, &arguments)?;
        let (received, resident) = (guest.read()?, guest.figure()?);
        bench.runtime.block_on(peers::stop([founder]))?;
        let work = format!(
            "a guest of {} in {}, {}",
            short(READABLE),
            short(count),
            layout.name()
        );
        rows.extend([
            Row::new(
                format!("{work}: download"),
                targets[0],
                Unit::Bytes,
                received,
            ),
            Row::new(
                format!("{work}: peak resident"),
                targets[1],
                Unit::Bytes,
                resident,
            ),
        ]);
    }
    Ok(rows)
}

/// Prints the bytes that a new guest receives, and returns the most that it had resident.
pub async fn guest_probe(count: usize, dir: &Path, invite: &str) -> Result<f64> {
    let guest = peers::builder(dir).join(invite.parse()?).start().await?;
    guest.wait_for(1, PATIENCE).await?;
    check(&guest, count)?;
    println!("{}", guest.status().bytes_received);
    guest.shutdown().await?;
    machine::peak_resident()
}

pub fn grants(bench: &Bench) -> Result<Vec<Row>> {
    const GUESTS: usize = 16;
    let members = Members::new(bench.size(200_000));
    let arguments = [members.count(), GUESTS].map(|number| number.to_string());
    let mut member = Running::start("heap", &["member", &arguments[0], &arguments[1]])?;
    let invites = (0..GUESTS).map(|_| member.read::<Invite>());
    let (mut guests, mut heaps) = (Vec::new(), Vec::<f64>::new());
    for invite in invites.collect::<Result<Vec<_>>>()? {
        guests.push(bench.runtime.block_on(async {
            let guest = Device::start(None, |builder| builder.join(invite)).await?;
            guest.peer.wait_for(1, PATIENCE).await?;
            peers::check(&guest.peer, members.iter())?;
            anyhow::Ok(guest)
        })?);
        heaps.push(member.ask()?);
    }
    bench.runtime.block_on(peers::stop(guests))?;
    member.finish()?;
    let count = short(members.count());
    let work =
        format!("a member's heap, with {GUESTS} guests of distinct grants that read {count}");
    let row = Row::new(
        work,
        Target::AtMostTimes(1.2),
        Unit::Bytes,
        heaps[GUESTS - 1],
    );
    Ok(vec![row.against(Figure::new("one guest", heaps[0]))])
}

pub fn overwrites(bench: &Bench) -> Result<Vec<Row>> {
    let (runtime, dir) = (&bench.runtime, peers::scratch()?);
    let [few, many] = [3_000, 30_000].map(|count| bench.size(count));
    let member = runtime.block_on(Device::found(&Members::new(0)))?;
    let grant = Grant::default().with(Right::Write, OVERWRITTEN)?;
    let invite = runtime.block_on(member.peer.invite_guest("guest", grant))?;
    let (path, invite) = (dir.path().to_string_lossy(), invite.to_string());
    let arguments = ["guest", &path, &invite, &few.to_string(), &many.to_string()];
    let mut guest = Running::start("heap", &arguments)?;
    let (heap, store) = (guest.read()?, guest.read()?);
    let (later_heap, later_store) = (guest.read()?, guest.figure()?);
    let last = member.peer.string_map(OVERWRITTEN)?.get_all("key");
    ensure!(
        last == [format!("{:024}", many - 1)],
        "the member has {last:?}"
    );
    runtime.block_on(peers::stop([member]))?;
    let row = |what, earlier, later| {
        let work = format!(
            "a guest's {what} after {} overwrites of one key",
            short(many)
        );
        Row::new(work, LEVELS_OFF, Unit::Bytes, later)
            .against(Figure::new(format!("after {}", short(few)), earlier))
    };
    Ok(vec![
        row("heap", heap, later_heap),
        row("store file", store, later_store),
    ])
}

pub fn views(bench: &Bench) -> Result<Vec<Row>> {
    let (count, mut rows) = (bench.size(1_000_000), Vec::new());
    let work = |what: &str| format!("a view of {} in {}{what}", short(READABLE), short(count));
    let bytes = |work, bytes| Row::new(work, Target::None, Unit::Bytes, bytes);
    for layout in [Layout::Together, Layout::Scattered] {
        let mut heap = Running::start("heap", &["views", &count.to_string(), &layout.name()])?;
        let (few, rest) = (heap.read()?, heap.figure()?);
        rows.push(bytes(work(&format!(", {}: heap", layout.name())), few));
        if layout == Layout::Scattered {
            rows.push(bytes("a view of all the rest: heap".into(), rest));
        }
    }
    let [making, plain_write, per_view] = least_of(|| view_times(count))?;
    rows.extend([
        Row::new(work(": time to make"), Target::None, Unit::Seconds, making),
        Row::new(
            work(": added to each write"),
            Target::None,
            Unit::Seconds,
            per_view,
        )
        .beside(&[Figure::new("a write with no view", plain_write)]),
    ]);
    Ok(rows)
}

/// Seconds to make a view, for a write with no view, and that each view adds to a write.
fn view_times(count: usize) -> Result<[f64; 3]> {
    const VIEWS: u32 = 10;
    let (mut host, set) = (Host::new(count, Layout::Scattered)?, SET_NAME.parse()?);
    let time_writes = |host: &mut Host, seed| {
        let members = Members::seeded(seed, count / 20);
        let writes = Vec::from_iter(members.iter().map(|member| Write::add(&set, member)));
        let started = Instant::now();
        host.write(&writes)?;
        anyhow::Ok(started.elapsed().as_secs_f64() / writes.len() as f64)
    };
    let (without, started) = (time_writes(&mut host, 2)?, Instant::now());
    (0..VIEWS).try_for_each(|_| host.add_view(READABLE_SET))?;
    let making = (started.elapsed() / VIEWS).as_secs_f64();
    let added = time_writes(&mut host, 3)? - without;
    Ok([making, without, added / f64::from(VIEWS)])
}
