//! Whole peers, with their disks and QUIC.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use dotset::Retention;
use redb::{ReadableDatabase, ReadableTableMetadata};
use tokio::time::sleep;

use super::{Bench, Contender, best_of, build_time};
#[cfg(feature = "alternatives")]
use crate::iroh_nodes;
use crate::{
    members::Members,
    peers::{self, Device},
    probe::Running,
    sets::Library,
    table::{Row, Target, Unit, short},
};

pub fn first_sync(bench: &Bench) -> Result<Vec<Row>> {
    let members = Arc::new(Members::new(bench.size(100_000)));
    #[cfg(feature = "alternatives")]
    let source = bench.runtime.block_on(iroh_nodes::Node::found(&members))?;
    let figures = best_of([
        Contender::new("dotset", || {
            bench.runtime.block_on(peers::first_sync(None, &members))
        }),
        #[cfg(feature = "alternatives")]
        Contender::new("iroh-docs", || {
            bench.runtime.block_on(source.first_sync(&members))
        }),
    ])?;
    #[cfg(feature = "alternatives")]
    bench.runtime.block_on(source.stop())?;
    let work = format!(
        "first sync of {} over QUIC, to disk",
        short(members.count())
    );
    Ok(vec![Row::of(
        work,
        Target::TimesBetter(50.0),
        Unit::Seconds,
        &figures,
    )])
}

pub fn first_sync_large(bench: &Bench) -> Result<Vec<Row>> {
    let members = Members::new(bench.size(1_000_000));
    let figures = best_of([
        Contender::new("dotset", || {
            bench.runtime.block_on(peers::first_sync(None, &members))
        }),
        Contender::new("`HashSet` and redb", || {
            Ok(build_time(Library::Std, members.count())? + redb_load(&members)?)
        }),
        Contender::new("with history", || {
            let history = Some(Retention::default());
            bench.runtime.block_on(peers::first_sync(history, &members))
        }),
    ])?;
    let work = format!(
        "first sync of {} over QUIC, to disk",
        short(members.count())
    );
    Ok(vec![
        Row::of(
            &work,
            Target::AtMostTimes(2.0),
            Unit::Seconds,
            &figures[..2],
        ),
        super::with_history(&work, Unit::Seconds, &figures[2], &figures[0]),
    ])
}

/// Seconds to store `members` in redb's fastest way: ascending keys, and one durable commit.
fn redb_load(members: &Members) -> Result<f64> {
    const TABLE: redb::TableDefinition<u64, &str> = redb::TableDefinition::new("members");
    let dir = peers::scratch()?;
    let started = Instant::now();
    let database = redb::Database::create(dir.path().join("redb"))?;
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(TABLE)?;
    for (key, member) in (0..).zip(members.iter()) {
        table.insert(key, member)?;
    }
    drop(table);
    transaction.commit()?;
    let elapsed = started.elapsed();
    let rows = database.begin_read()?.open_table(TABLE)?.len()?;
    ensure!(rows == members.count() as u64, "redb has {rows} rows");
    Ok(elapsed.as_secs_f64())
}

pub fn restart(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.size(1_000_000);
    let Device { peer, dir, .. } = bench
        .runtime
        .block_on(Device::found(&Members::new(count)))?;
    bench.runtime.block_on(peer.shutdown())?;
    let figures = best_of([
        Contender::new("dotset", || {
            Running::probe("restart", count, &[&dir.path().to_string_lossy()])?.figure()
        }),
        Contender::new("`HashSet`", || build_time(Library::Std, count)),
        Contender::new("fast `HashSet`", || build_time(Library::Foldhash, count)),
    ])?;
    let work = format!("restart with {}, to a first durable write", short(count));
    let row = Row::of(work, Target::AtMostTimes(2.0), Unit::Seconds, &figures[..2]);
    Ok(vec![row.beside(&figures[2..])])
}

pub async fn idle(bench: &Bench) -> Result<Vec<Row>> {
    let (settling, window) = (
        Duration::from_secs(3),
        Duration::from_secs(if bench.quick { 4 } else { 20 }),
    );
    let group = peers::mesh(5, &Members::new(bench.size(10_000))).await?;
    sleep(settling).await;
    let sent = || {
        group
            .iter()
            .map(|device| device.peer.status().udp_bytes_sent)
    };
    let (sent_before, files_before): (Vec<_>, _) = (sent().collect(), files(&group)?);
    sleep(window).await;
    let most_sent = sent()
        .zip(sent_before)
        .map(|(after, before)| after - before)
        .max()
        .unwrap_or(0);
    let files_after = files(&group)?;
    let written: BTreeSet<_> = files_after
        .symmetric_difference(&files_before)
        .map(|(path, _)| path)
        .collect();
    ensure!(peers::is_in_sync(&group), "the group came apart");
    peers::stop(group).await?;
    let rate = most_sent as f64 / window.as_secs_f64();
    Ok(vec![
        Row::new(
            "an idle group of five: sent by the busiest peer",
            Target::Under(1e3),
            Unit::BytesPerSecond,
            rate,
        ),
        Row::new(
            "an idle group of five: files written",
            Target::AtMost(0.0),
            Unit::Count,
            written.len() as f64,
        ),
    ])
}

/// Every file of the group, and when it was last written.
fn files(group: &[Device]) -> Result<BTreeSet<(PathBuf, SystemTime)>> {
    let mut files = BTreeSet::new();
    let mut unvisited: Vec<_> = group
        .iter()
        .map(|device| device.dir.path().to_owned())
        .collect();
    while let Some(path) = unvisited.pop() {
        if path.is_dir() {
            for entry in path.read_dir()? {
                unvisited.push(entry?.path());
            }
        } else {
            files.insert((path.clone(), path.metadata()?.modified()?));
        }
    }
    Ok(files)
}
