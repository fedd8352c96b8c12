//! Counts heap bytes. It is a binary of its own so that counting slows nothing that is timed.

use std::{alloc::System, collections::HashSet};

use anyhow::Result;
use cap::Cap;
use clap::Parser;
use dotset_compare::{
    members::{Churn, Members},
    sets::{Kernel, Library, Set},
    with_library,
};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[derive(Parser)]
enum Measure {
    /// Bytes a member, of a library or else of `HashSet<String>`.
    Members {
        count: usize,
        library: Option<Library>,
    },
    /// dotset's largest size in the first half of the cycles, and then in the second.
    Churn { cycles: usize },
}

fn main() -> Result<()> {
    match Measure::parse() {
        Measure::Members {
            count,
            library: None,
        } => per_member::<HashSet<String>>(count),
        Measure::Members {
            count,
            library: Some(library),
        } => with_library!(library, per_member(count)),
        Measure::Churn { cycles } => churn(cycles),
    }
}

fn per_member<S: Set>(count: usize) -> Result<()> {
    let members = Members::new(count);
    let before = HEAP.allocated();
    let set = S::of(&members)?;
    let bytes = HEAP.allocated() - before;
    set.check(members.iter())?;
    std::mem::forget(set);
    println!("{}", bytes as f64 / count as f64);
    Ok(())
}

fn churn(cycles: usize) -> Result<()> {
    let members = Members::new(Churn::LIVE + cycles);
    let mut churn = Churn::new(&members);
    let before = HEAP.allocated();
    let mut set = Kernel::of(&Members::new(Churn::LIVE))?;
    let mut peaks = [0; 2];
    for peak in &mut peaks {
        for cycle in churn.by_ref().take(cycles / 2) {
            set.add(cycle.added)?;
            set.remove(cycle.removed)?;
            *peak = (HEAP.allocated() - before).max(*peak);
        }
    }
    set.check(churn.live().iter().copied())?;
    println!("{}\n{}", peaks[0], peaks[1]);
    Ok(())
}
