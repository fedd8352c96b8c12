//! The table's rows: what is measured, against what, and the target.

pub(crate) mod adverse;
mod firewall;
pub(crate) mod growth;
pub(crate) mod guests;
pub(crate) mod history;
mod kernel;
mod latency;
mod memory;
mod network;
mod stalls;
mod storm;
mod traffic;
mod writes;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::Runtime;

use crate::{
    churn::Load,
    probe::Running,
    sets::{Library, Shape, Subject},
    table::{Figure, Row, Target, Unit, short},
};

/// How often each timed contender runs.
pub const REPEATS: usize = 3;
/// A contender whose runs have taken this long, with their setting up, gets no further one.
pub const ENOUGH: Duration = Duration::from_secs(10);

/// Rows that are measured together, in the table's order.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Topic {
    Add,
    AddLong,
    Merge,
    Contains,
    Heap,
    Put,
    MergePut,
    MapHeap,
    Resident,
    History,
    Delta,
    Churn,
    Overwrites,
    Stamped,
    Repair,
    RepairLarge,
    FirstSync,
    FirstSyncLarge,
    Latency,
    Sustained,
    FiveWriters,
    Removes,
    Restart,
    Scale,
    Idle,
    Guests,
    GuestDownload,
    Views,
    Grants,
    GuestOverwrites,
    SlowLink,
    Departed,
    BusyGroup,
    Storm,
    Entries,
    OneShots,
    Stalls,
    CatchUp,
    Clear,
    IdleWait,
    Socket,
    Firewall,
}

impl Topic {
    /// Whether a user would choose a library by its rows. The others guard against regressions.
    pub fn is_for_choosing(self) -> bool {
        use Topic::*;
        matches!(
            self,
            Add | Contains
                | Heap
                | Put
                | Resident
                | Delta
                | Repair
                | FirstSync
                | Latency
                | Sustained
                | Removes
                | Restart
                | Idle
                | Firewall
        )
    }

    pub fn measure(self, bench: &Bench) -> Result<Vec<Row>> {
        match self {
            Self::Add => kernel::write(bench, Shape::Set, "add", "kernel add", 10),
            Self::AddLong => kernel::add_long(bench),
            Self::Merge => kernel::write(bench, Shape::Set, "merge", "merge of a remote add", 200),
            Self::Put => kernel::write(bench, Shape::Map, "add", "kernel put", 10),
            Self::MergePut => {
                kernel::write(bench, Shape::Map, "merge", "merge of a remote put", 200)
            }
            Self::MapHeap => memory::heap(bench, Shape::Map),
            Self::Contains => kernel::contains(bench),
            Self::Heap => memory::heap(bench, Shape::Set),
            Self::Resident => memory::resident(bench),
            Self::History => history::full(bench),
            Self::Delta => traffic::delta(bench),
            Self::Churn => memory::churn(bench, Load::Plain),
            Self::Overwrites => memory::churn(bench, Load::Overwrites),
            Self::Stamped => memory::churn(bench, Load::Stamped),
            Self::Repair => traffic::repair(bench),
            Self::RepairLarge => traffic::repair_large(bench),
            Self::FirstSync => network::first_sync(bench),
            Self::FirstSyncLarge => network::first_sync_large(bench),
            Self::Latency => latency::latency(bench),
            Self::Sustained => writes::sustained(bench),
            Self::FiveWriters => writes::five_writers(bench),
            Self::Removes => writes::removes(bench),
            Self::Restart => network::restart(bench),
            Self::Scale => kernel::scale(bench),
            Self::Idle => bench.runtime.block_on(network::idle(bench)),
            Self::Guests => bench.runtime.block_on(guests::many(bench)),
            Self::GuestDownload => guests::download(bench),
            Self::Views => guests::views(bench),
            Self::Grants => guests::grants(bench),
            Self::GuestOverwrites => guests::overwrites(bench),
            Self::SlowLink => adverse::slow_link(bench),
            Self::Departed => bench.runtime.block_on(adverse::departed(bench)),
            Self::BusyGroup => bench.runtime.block_on(adverse::busy_group(bench)),
            Self::Storm => bench.runtime.block_on(storm::storm(bench)),
            Self::Entries => growth::entries(bench),
            Self::OneShots => growth::one_shots(bench),
            Self::Stalls => stalls::stalls(bench),
            Self::CatchUp => stalls::catch_up(bench),
            Self::Clear => bench.runtime.block_on(growth::clear(bench)),
            Self::IdleWait => growth::idle_wait(bench),
            Self::Socket => growth::socket(bench),
            Self::Firewall => bench.runtime.block_on(firewall::firewall(bench)),
        }
    }
}

/// What all rows share.
pub struct Bench {
    quick: bool,
    runtime: Runtime,
}

impl Bench {
    pub fn new(quick: bool) -> Result<Self> {
        Ok(Self {
            quick,
            runtime: Runtime::new()?,
        })
    }

    /// What stands for the `full` size in this run.
    fn size(&self, full: usize) -> usize {
        if self.quick { full / 50 } else { full }
    }
}

/// Something to time. Each run checks its own result.
struct Contender<'a> {
    name: String,
    run: Box<dyn FnMut() -> Result<f64> + 'a>,
}

impl<'a> Contender<'a> {
    fn new(name: impl Into<String>, run: impl FnMut() -> Result<f64> + 'a) -> Self {
        Self {
            name: name.into(),
            run: Box::new(run),
        }
    }
}

/// Each contender's least figure. They take turns, so that a slow spell falls on them all.
fn best_of<'a>(contenders: impl IntoIterator<Item = Contender<'a>>) -> Result<Vec<Figure>> {
    let start = |contender: Contender<'a>| {
        let best = Figure::new(contender.name, f64::INFINITY);
        (contender.run, best, Duration::ZERO)
    };
    let mut turns: Vec<_> = contenders.into_iter().map(start).collect();
    for _ in 0..REPEATS {
        for (run, best, spent) in turns.iter_mut().filter(|(.., spent)| *spent < ENOUGH) {
            let started = Instant::now();
            best.value = run().with_context(|| best.name.clone())?.min(best.value);
            *spent += started.elapsed();
        }
    }
    Ok(turns.into_iter().map(|(_, best, _)| best).collect())
}

/// The least of each figure, for a run that gives several.
fn least_of<const N: usize>(mut run: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
    (0..REPEATS).try_fold([f64::INFINITY; N], |least, _| {
        let figures = run()?;
        Ok(std::array::from_fn(|index| {
            least[index].min(figures[index])
        }))
    })
}

/// The contender's name, with its size if that is not the row's.
fn label(name: &str, count: usize, row_count: usize) -> String {
    if count == row_count {
        name.into()
    } else {
        format!("{name} (at {})", short(count))
    }
}

/// What keeping a history adds to `work`.
fn with_history(work: &str, unit: Unit, with: &Figure, without: &Figure) -> Row {
    let work = format!("{work}, with history");
    Row::new(work, Target::AtMostTimes(1.15), unit, with.value)
        .against(Figure::new("no history", without.value))
}

/// The figure of the probe `name`.
fn probe(name: &str, subject: Subject) -> Result<f64> {
    Running::measuring("compare", &["probe", name], subject)?.figure()
}

/// Heap bytes a member.
fn heap_per_member(subject: Subject) -> Result<f64> {
    Running::measuring("heap", &["members"], subject)?.figure()
}

/// Seconds for `library` to build a set of `count` members.
fn build_time(library: Library, count: usize) -> Result<f64> {
    Ok(probe("add", Subject::new(Shape::Set, count).of(library))? * count as f64)
}
