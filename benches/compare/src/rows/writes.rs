//! Durable writes by many callers at once.

use std::{sync::Arc, time::Instant};

use anyhow::{Result, ensure};
use dotset::Retention;

use super::{Bench, Contender, REPEATS, best_of, with_history};
use crate::{
    members::Members,
    peers::{self, Burst, CALLERS, Device},
    sets::SET_NAME,
    table::{Figure, Row, Target, Unit, short},
};

const ONE_TO_ONE: Burst = Burst {
    devices: 2,
    writers: 1,
    history: None,
};

pub fn sustained(bench: &Bench) -> Result<Vec<Row>> {
    let members = Arc::new(Members::new(bench.size(500_000)));
    #[cfg(feature = "alternatives")]
    let fewer = Arc::new(Members::new(bench.size(10_000)));
    let recorded = Burst {
        history: Some(Retention::default()),
        ..ONE_TO_ONE
    };
    let (mut share, mut recorded_share) = (0.0, 0.0);
    let figures = rates([
        burst(bench, recorded, &members, &mut recorded_share),
        burst(bench, ONE_TO_ONE, &members, &mut share),
        #[cfg(feature = "alternatives")]
        Contender::new(
            super::label("iroh-docs", fewer.count(), members.count()),
            || bench.runtime.block_on(crate::iroh_nodes::sustained(&fewer)),
        ),
    ])?;
    let (count, unit) = (short(members.count()), Unit::WritesPerSecond);
    let work = format!("{count} durable, replicated writes");
    Ok(vec![
        Row::of(&work, Target::TimesBetter(50.0), unit, &figures[1..]),
        with_history(&work, unit, &figures[0], &figures[1]),
        repair_share(share.max(recorded_share)),
    ])
}

pub fn five_writers(bench: &Bench) -> Result<Vec<Row>> {
    let (members, mut share) = (Arc::new(Members::new(bench.size(250_000))), 0.0);
    let everyone = Burst {
        devices: 5,
        writers: 5,
        history: None,
    };
    let figures = rates([burst(bench, everyone, &members, &mut share)])?;
    let work = format!("{} writes on all of five peers", short(members.count()));
    Ok(vec![
        Row::of(work, Target::None, Unit::WritesPerSecond, &figures),
        repair_share(share),
    ])
}

fn burst<'a>(
    bench: &'a Bench,
    burst: Burst,
    members: &'a Arc<Members>,
    worst_repair_share: &'a mut f64,
) -> Contender<'a> {
    Contender::new("dotset", move || {
        let run = bench.runtime.block_on(peers::sustained(burst, members))?;
        *worst_repair_share = run.repair_share.max(*worst_repair_share);
        Ok(run.seconds_per_write)
    })
}

fn repair_share(share: f64) -> Row {
    let work = "repair's share of their traffic, worst run";
    Row::new(work, Target::Under(10.0), Unit::Percent, 100.0 * share)
}

/// The best writes a second, of contenders that give the time for a write.
fn rates<'a>(contenders: impl IntoIterator<Item = Contender<'a>>) -> Result<Vec<Figure>> {
    let rate = |time: Figure| Figure::new(time.name, time.value.recip());
    Ok(best_of(contenders)?.into_iter().map(rate).collect())
}

const TABLE: redb::TableDefinition<&str, ()> = redb::TableDefinition::new("members");

/// Each run takes every fiftieth member, from a start of its own.
pub fn removes(bench: &Bench) -> Result<Vec<Row>> {
    const STRIDE: usize = 50;
    let members = Members::new(bench.size(1_000_000));
    let runs: Vec<_> = (0..REPEATS)
        .map(|run| {
            let taken = members.iter().skip(run).step_by(STRIDE);
            let mut taken: Vec<_> = taken.map(str::to_owned).collect();
            fastrand::Rng::with_seed(0).shuffle(&mut taken);
            Arc::new(taken)
        })
        .collect();
    let device = bench.runtime.block_on(Device::found(&members))?;
    let dir = peers::scratch()?;
    let database = redb::Database::create(dir.path().join("redb"))?;
    let mut sorted: Vec<_> = members.iter().collect();
    sorted.sort_unstable();
    commit(&database, |table| {
        sorted
            .iter()
            .try_for_each(|member| Ok(table.insert(member, ()).map(drop)?))
    })?;

    let (mut ours, mut theirs) = (runs.iter().cycle(), runs.iter().cycle());
    let figures = rates([
        Contender::new("dotset", || {
            let taken = ours.next().expect("it cycles");
            bench.runtime.block_on(remove_from_peer(&device, taken))
        }),
        Contender::new("redb", || {
            remove_from_redb(&database, theirs.next().expect("it cycles"))
        }),
    ])?;
    bench.runtime.block_on(peers::stop([device]))?;
    let (taken, count) = (short(runs[0].len()), short(members.count()));
    let work = format!("{taken} scattered durable removes at {count}");
    Ok(vec![Row::of(
        work,
        Target::AtMostTimes(1.0),
        Unit::WritesPerSecond,
        &figures,
    )])
}

async fn remove_from_peer(device: &Device, taken: &Arc<Vec<String>>) -> Result<f64> {
    let set = device.peer.strings(SET_NAME)?;
    let (before, started) = (set.len(), Instant::now());
    peers::concurrently(taken.len(), |_, indexes| {
        let (set, taken) = (set.clone(), taken.clone());
        async move {
            for index in indexes {
                set.remove(&taken[index]).await?;
            }
            Ok(())
        }
    })
    .await?;
    let elapsed = started.elapsed();
    ensure!(set.len() == before - taken.len(), "some members stayed");
    Ok(elapsed.as_secs_f64() / taken.len() as f64)
}

/// Each commit has one remove of every caller, which is the most that they could share.
fn remove_from_redb(database: &redb::Database, taken: &[String]) -> Result<f64> {
    let started = Instant::now();
    for batch in taken.chunks(CALLERS) {
        commit(database, |table| {
            for member in batch {
                ensure!(table.remove(member.as_str())?.is_some(), "it was missing");
            }
            Ok(())
        })?;
    }
    Ok(started.elapsed().as_secs_f64() / taken.len() as f64)
}

fn commit(
    database: &redb::Database,
    change: impl FnOnce(&mut redb::Table<'_, &'static str, ()>) -> Result<()>,
) -> Result<()> {
    let transaction = database.begin_write()?;
    change(&mut transaction.open_table(TABLE)?)?;
    Ok(transaction.commit()?)
}
