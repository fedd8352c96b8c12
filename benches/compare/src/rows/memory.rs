//! The room that a set takes: on the heap, resident, encoded and on disk.

use std::path::Path;

use anyhow::Result;
use dotset::{
    Retention,
    crdt::{Replica, Writer},
};

use super::{Bench, heap_per_member, label, probe};
use crate::{
    churn::{BATCH, LIVE, Load, Writes},
    members::Members,
    peers::{self, Device},
    probe::Running,
    sets::{Library, Shape, Subject},
    table::{Figure, Row, Target, Unit, short},
};

/// Steady growth would make the second half's peak twice the first's.
pub const LEVELS_OFF: Target = Target::AtMostTimes(1.1);

pub fn heap(bench: &Bench, shape: Shape) -> Result<Vec<Row>> {
    let subject = Subject::new(shape, bench.size(1_000_000));
    let (each, factor) = match shape {
        Shape::Set => ("member", 1.2),
        Shape::Map => ("key", 1.5),
    };
    let (figures, std) = (
        each_library(subject, heap_per_member)?,
        subject.of(Library::Std),
    );
    let work = format!("heap per {each} at {}", short(subject.count));
    let row = Row::new(
        work,
        Target::AtMostTimes(factor),
        Unit::Bytes,
        figures[0].value,
    );
    let std = Figure::new(std.name(), heap_per_member(std)?);
    Ok(vec![row.against(std).beside(&figures[1..])])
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

pub fn churn(bench: &Bench, load: Load) -> Result<Vec<Row>> {
    let cycles = bench.size(1_000_000);
    let name = format!("{load:?}").to_lowercase();
    let mut kernel = Running::start("heap", &["churn", &cycles.to_string(), &name])?;
    let first_half: (f64, f64) = (kernel.read()?, kernel.read()?);
    let second_half = (kernel.read()?, kernel.figure()?);
    // Low enough that the cycles fill it several times.
    let history_limit = bench.size(32_000_000) as u64;
    let history = (load == Load::Stamped).then(|| Retention::default().max_bytes(history_limit));
    let disk = bench.runtime.block_on(disk_peaks(cycles, load, history))?;

    let (count, live) = (short(cycles), short(LIVE));
    let work = match load {
        Load::Plain => format!("{count} cycles over {live} live"),
        Load::Stamped => format!("{count} stamped cycles over {live} live"),
        Load::Overwrites => format!("{count} overwrites of {live} keys"),
    };
    let levelling = |what, [first, second]: [f64; 2]| {
        let work = format!("{work}: {what}, second half");
        Row::new(work, LEVELS_OFF, Unit::Bytes, second)
            .against(Figure::new("the first half", first))
    };
    let state = if load == Load::Plain {
        let states = each_library(Subject::new(Shape::Set, cycles), |it| probe("churn", it))?;
        let work = format!("{work}: encoded state");
        Row::of(work, Target::AtMost(38e3), Unit::Bytes, &states)
    } else {
        levelling("encoded state", [first_half.1, second_half.1])
    };
    let mut rows = vec![
        state,
        levelling("heap", [first_half.0, second_half.0]),
        levelling("store file", disk.store.map(|bytes| bytes as f64)),
    ];
    rows.extend(history.map(|history| {
        let (work, limit) = (format!("{work}: history"), history.max_bytes as f64);
        Row::new(
            work,
            Target::AtMost(limit),
            Unit::Bytes,
            disk.history as f64,
        )
    }));
    Ok(rows)
}

/// The largest that a peer's files get.
#[derive(Default)]
struct DiskPeaks {
    /// In each half of the cycles.
    store: [u64; 2],
    history: u64,
}

async fn disk_peaks(cycles: usize, load: Load, history: Option<Retention>) -> Result<DiskPeaks> {
    let members = Members::new(LIVE + cycles);
    let mut writes = Writes::new(load, &members)?;
    let Device { peer, dir, .. } = Device::found_with(history, &Members::new(0)).await?;
    peer.write(writes.first_batch()?).await?;
    let mut peaks = DiskPeaks::default();
    for store in &mut peaks.store {
        for _ in 0..cycles / 2 / BATCH {
            peer.write(writes.next_batch()?).await?;
            *store = dir.path().join("store").metadata()?.len().max(*store);
            if history.is_some() {
                peaks.history = bytes_in(&dir.path().join("history"))?.max(peaks.history);
            }
        }
    }
    let mut copy = Replica::new(Writer::new(0));
    copy.merge(&peer.state());
    writes.check(&copy)?;
    peer.shutdown().await?;
    Ok(peaks)
}

/// A file that is deleted meanwhile counts for nothing.
pub(super) fn bytes_in(dir: &Path) -> Result<u64> {
    let files = dir
        .read_dir()?
        .filter_map(|file| file.ok()?.metadata().ok());
    Ok(files.map(|file| file.len()).sum())
}

fn each_library(row: Subject, measure: impl Fn(Subject) -> Result<f64>) -> Result<Vec<Figure>> {
    let figure = |library| {
        let subject = row.of(library).affordable(10);
        let name = label(&subject.name(), subject.count, row.count);
        Ok(Figure::new(name, measure(subject)?))
    };
    Library::replicated().map(figure).collect()
}
