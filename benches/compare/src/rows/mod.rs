//! The table's rows: what is measured, against what, and the target.

pub(crate) mod adverse;
pub(crate) mod growth;
mod kernel;
mod memory;
mod network;
mod stalls;
mod traffic;

use anyhow::{Context, Result};
use tokio::runtime::Runtime;

use crate::{
    probe::Running,
    sets::Library,
    table::{Figure, Row, short},
};

/// How often each timed contender runs.
pub const REPEATS: usize = 3;
const HASH_SET: &str = "`HashSet`";

/// Rows that are measured together, in the table's order.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Topic {
    Add,
    Merge,
    Contains,
    Heap,
    Resident,
    Delta,
    Churn,
    Repair,
    RepairLarge,
    FirstSync,
    FirstSyncLarge,
    Latency,
    Sustained,
    Restart,
    Scale,
    Idle,
    SlowLink,
    Departed,
    BusyGroup,
    Entries,
    OneShots,
    Stalls,
    Clear,
    IdleWait,
    Socket,
}

impl Topic {
    pub fn measure(self, bench: &Bench) -> Result<Vec<Row>> {
        match self {
            Self::Add => kernel::write(bench, "add", "kernel add", 10),
            Self::Merge => kernel::write(bench, "merge", "merge of a remote add", 200),
            Self::Contains => kernel::contains(bench),
            Self::Heap => memory::heap(bench),
            Self::Resident => memory::resident(bench),
            Self::Delta => traffic::delta(bench),
            Self::Churn => memory::churn(bench),
            Self::Repair => traffic::repair(bench),
            Self::RepairLarge => traffic::repair_large(bench),
            Self::FirstSync => network::first_sync(bench),
            Self::FirstSyncLarge => network::first_sync_large(bench),
            Self::Latency => network::latency(bench),
            Self::Sustained => network::sustained(bench),
            Self::Restart => network::restart(bench),
            Self::Scale => kernel::scale(bench),
            Self::Idle => bench.runtime.block_on(network::idle(bench)),
            Self::SlowLink => adverse::slow_link(bench),
            Self::Departed => bench.runtime.block_on(adverse::departed(bench)),
            Self::BusyGroup => bench.runtime.block_on(adverse::busy_group(bench)),
            Self::Entries => growth::entries(bench),
            Self::OneShots => growth::one_shots(bench),
            Self::Stalls => stalls::stalls(bench),
            Self::Clear => bench.runtime.block_on(growth::clear(bench)),
            Self::IdleWait => growth::idle_wait(bench),
            Self::Socket => growth::socket(bench),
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
    let mut contenders: Vec<_> = contenders.into_iter().collect();
    let mut best: Vec<_> = contenders
        .iter()
        .map(|contender| Figure::new(&contender.name, f64::INFINITY))
        .collect();
    for _ in 0..REPEATS {
        for (contender, best) in contenders.iter_mut().zip(&mut best) {
            best.value = (contender.run)()
                .with_context(|| contender.name.clone())?
                .min(best.value);
        }
    }
    Ok(best)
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

/// The figure of a probe, for a library or else for `HashSet`.
fn probe(name: &str, count: usize, library: Option<Library>) -> Result<f64> {
    Running::probe(
        name,
        count,
        library.map(Library::name).as_deref().as_slice(),
    )?
    .figure()
}

/// Heap bytes a member, for a library or else for `HashSet`.
fn heap_per_member(count: usize, library: Option<Library>) -> Result<f64> {
    let (count, library) = (count.to_string(), library.map(Library::name));
    Running::start(
        "heap",
        &[&["members", &count], library.as_deref().as_slice()].concat(),
    )?
    .figure()
}

/// Seconds to build a `HashSet` of `count` members.
fn hash_set_build(count: usize) -> Result<f64> {
    Ok(probe("add", count, None)? * count as f64)
}
