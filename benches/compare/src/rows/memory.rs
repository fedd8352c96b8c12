//! The room that a set takes: on the heap, resident, encoded and on disk.

use anyhow::Result;

use super::{Bench, HASH_SET, heap_per_member, label, probe};
use crate::{
    members::{Churn, Members},
    peers::{self, Device},
    probe::Running,
    sets::{Library, SET_NAME},
    table::{Figure, Row, Target, Unit, short},
};

/// Steady growth would make the second half's peak twice the first's.
const LEVELS_OFF: Target = Target::AtMostTimes(1.1);

pub fn heap(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.size(1_000_000);
    let mut figures = each_library(count, |count, library| {
        heap_per_member(count, Some(library))
    })?;
    figures.insert(1, Figure::new(HASH_SET, heap_per_member(count, None)?));
    let work = format!("heap per member at {}", short(count));
    Ok(vec![Row::of(
        work,
        Target::AtMostTimes(1.2),
        Unit::Bytes,
        &figures,
    )])
}

pub fn resident(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.size(1_000_000);
    let (source_dir, newcomer_dir) = (peers::scratch()?, peers::scratch()?);
    let mut source = Running::probe("source", count, &[&source_dir.path().to_string_lossy()])?;
    let (written, invite): (f64, String) = (source.read()?, source.read()?);
    let mut newcomer = Running::probe(
        "newcomer",
        count,
        &[&newcomer_dir.path().to_string_lossy(), &invite],
    )?;
    let (received, served) = (newcomer.read()?, source.read()?);
    newcomer.finish()?;
    source.finish()?;
    let row = |what, bytes| {
        Row::new(
            format!("peak resident, {what} {}", short(count)),
            Target::AtMost(200e6),
            Unit::Bytes,
            bytes,
        )
    };
    Ok(vec![
        row("writing", written),
        row("then serving a first sync of", served),
        row("receiving a first sync of", received),
    ])
}

pub fn churn(bench: &Bench) -> Result<Vec<Row>> {
    let cycles = bench.size(1_000_000);
    let states = each_library(cycles, |cycles, library| {
        probe("churn", cycles, Some(library))
    })?;
    let mut heap = Running::start("heap", &["churn", &cycles.to_string()])?;
    let heap = [heap.read()?, heap.figure()?];
    let store = bench.runtime.block_on(store_peaks(cycles))?;
    let work = format!("{} cycles over {} live", short(cycles), short(Churn::LIVE));
    let levelling = |what, [first, second]: [f64; 2]| {
        let halves = [
            Figure::new("second half", second),
            Figure::new("the first half", first),
        ];
        Row::of(
            format!("{work}: {what}, second half"),
            LEVELS_OFF,
            Unit::Bytes,
            &halves,
        )
    };
    Ok(vec![
        Row::of(
            format!("{work}: encoded state"),
            Target::AtMost(38e3),
            Unit::Bytes,
            &states,
        ),
        levelling("heap", heap),
        levelling("store file", store),
    ])
}

/// The largest that a peer's store gets in each half of the cycles.
async fn store_peaks(cycles: usize) -> Result<[f64; 2]> {
    const BATCH: usize = 500;
    let members = Members::new(Churn::LIVE + cycles);
    let mut churn = Churn::new(&members);
    let device = Device::found(&Members::new(Churn::LIVE)).await?;
    let (set, store) = (
        device.peer.strings(SET_NAME)?,
        device.dir.path().join("store"),
    );
    let mut peaks = [0; 2];
    for peak in &mut peaks {
        for _ in 0..cycles / 2 / BATCH {
            let batch: Vec<_> = churn.by_ref().take(BATCH).collect();
            set.add_all(batch.iter().map(|cycle| cycle.added)).await?;
            set.remove_all(batch.iter().map(|cycle| cycle.removed))
                .await?;
            *peak = store.metadata()?.len().max(*peak);
        }
    }
    peers::check(&device.peer, churn.live().iter().copied())?;
    device.peer.shutdown().await?;
    Ok(peaks.map(|bytes| bytes as f64))
}

fn each_library(
    count: usize,
    measure: impl Fn(usize, Library) -> Result<f64>,
) -> Result<Vec<Figure>> {
    let figure = |library: Library| {
        let own_count = library.affordable(count, 10);
        Ok(Figure::new(
            label(&library.name(), own_count, count),
            measure(own_count, library)?,
        ))
    };
    Library::all().map(figure).collect()
}
