//! The memory that `log` and `undo` take over a full history.

use std::path::Path;

use anyhow::{Result, ensure};
use dotset::{Filter, LogItem, Retention, crdt::Timestamp};

use super::{Bench, memory::bytes_in};
use crate::{
    machine,
    members::Members,
    peers::{self, Device},
    probe::Running,
    sets::SET_NAME,
    table::{Row, Target, Unit, short},
};

const BATCH: usize = 10_000;

pub fn full(bench: &Bench) -> Result<Vec<Row>> {
    let (count, limit) = (bench.size(100_000), bench.size(256_000_000) as u64);
    let device = bench.runtime.block_on(incident(count, limit))?;
    let mut probe = Running::probe("history", count, &[&device.dir.path().to_string_lossy()])?;
    let (open, log, undo) = (probe.read()?, probe.read()?, probe.figure()?);
    let row = |what: &str, bytes| {
        let work = format!("{} MB of history: peak resident, {what}", limit / 1_000_000);
        Row::new(work, Target::AtMost(200e6), Unit::Bytes, bytes)
    };
    Ok(vec![
        row("once open", open),
        row("then `log` of all", log),
        row(
            &format!("then `undo` of all, restoring {}", short(count)),
            undo,
        ),
    ])
}

/// A stopped device on which members came and went until its history was full, and which then
/// cleared a list from before that.
async fn incident(count: usize, limit: u64) -> Result<Device> {
    let retention = Retention::default().max_bytes(limit);
    let device = Device::found_with(Some(retention), &Members::new(count)).await?;
    let (list, churn) = (
        device.peer.strings(SET_NAME)?,
        device.peer.strings("churn")?,
    );
    // A member takes at least its own bytes twice, so this writes more than the limit.
    for round in 1.. {
        let members = Members::seeded(round, BATCH.min(count));
        let bytes: usize = members.iter().map(str::len).sum();
        churn.add_all(members.iter()).await?;
        churn.clear().await?;
        if round * 2 * bytes as u64 > limit {
            break;
        }
    }
    let held = bytes_in(&device.dir.path().join("history"))?;
    ensure!(held > limit / 10 * 9, "the history has only {held} bytes");
    list.clear().await?;
    device.peer.shutdown().await?;
    Ok(device)
}

pub async fn probe(count: usize, dir: &Path) -> Result<f64> {
    let peer = peers::builder(dir).existing().start().await?;
    println!("{}", machine::peak_resident()?);
    let all = Filter::since(Timestamp::default());
    let (mut log, mut changes) = (peer.log(all.clone()).await?, 0);
    while let Some(item) = log.next().await {
        changes += usize::from(matches!(item, LogItem::Change(_)));
    }
    ensure!(changes > 10 * count, "the log has only {changes} changes");
    println!("{}", machine::peak_resident()?);
    peer.undo(all).await?;
    let peak = machine::peak_resident()?;
    peers::check(&peer, Members::new(count).iter())?;
    peer.shutdown().await?;
    Ok(peak)
}
