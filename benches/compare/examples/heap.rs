//! Counts heap bytes. It is a binary of its own so that counting slows nothing that is timed.

use std::{alloc::System, path::PathBuf};

use anyhow::Result;
use cap::Cap;
use clap::Parser;
use dotset::crdt::{Replica, Writer};
use dotset_compare::{
    churn::{BATCH, LIVE, Load, Writes},
    guest_heaps,
    members::Members,
    sets::{SET_NAME, Set, Subject},
    views::{Host, Layout, READABLE_SET},
    with_set,
};
use tokio::runtime::Runtime;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[derive(Parser)]
enum Measure {
    /// Bytes a member.
    Members(Subject),
    /// dotset's largest heap and largest encoded state in the first half of the cycles, and then in
    /// the second.
    Churn { cycles: usize, load: Load },
    /// Bytes of a view of the few members that guests may read, and of a view of all the rest.
    Views { count: usize, layout: Layout },
    /// Invites for guests, and then the bytes of a whole member for each line of input.
    Member { count: usize, guests: usize },
    /// The bytes of a whole guest, and of its store, after each of so many overwrites.
    Guest {
        dir: PathBuf,
        invite: String,
        counts: Vec<usize>,
    },
}

fn main() -> Result<()> {
    let heap = || HEAP.allocated();
    match Measure::parse() {
        Measure::Members(subject) => with_set!(subject, per_member(subject)),
        Measure::Churn { cycles, load } => churn(cycles, load),
        Measure::Views { count, layout } => views(count, layout),
        Measure::Member { count, guests } => {
            Runtime::new()?.block_on(guest_heaps::member(count, guests, heap))
        }
        Measure::Guest {
            dir,
            invite,
            counts,
        } => Runtime::new()?.block_on(guest_heaps::guest(&dir, &invite, &counts, heap)),
    }
}

fn per_member<S: Set>(subject: Subject) -> Result<()> {
    let members = subject.members(0);
    let before = HEAP.allocated();
    let set = S::of(&members)?;
    let bytes = HEAP.allocated() - before;
    set.check(members.iter())?;
    std::mem::forget(set);
    println!("{}", bytes as f64 / subject.count as f64);
    Ok(())
}

fn churn(cycles: usize, load: Load) -> Result<()> {
    let members = Members::new(LIVE + cycles);
    let mut writes = Writes::new(load, &members)?;
    let before = HEAP.allocated();
    let mut replica = Replica::new(Writer::new(1));
    for write in writes.first_batch()? {
        replica.write(&write)?;
    }
    let mut peaks = [(0, 0); 2];
    for (heap, state) in &mut peaks {
        for _ in 0..cycles / 2 / BATCH {
            for write in writes.next_batch()? {
                replica.write(&write)?;
            }
            *heap = (HEAP.allocated() - before).max(*heap);
            *state = replica.state().to_bytes().len().max(*state);
        }
    }
    writes.check(&replica)?;
    for (heap, state) in peaks {
        println!("{heap}\n{state}");
    }
    Ok(())
}

fn views(count: usize, layout: Layout) -> Result<()> {
    let mut host = Host::new(count, layout)?;
    for readable in [READABLE_SET, SET_NAME] {
        let before = HEAP.allocated();
        host.add_view(readable)?;
        println!("{}", HEAP.allocated() - before);
    }
    Ok(())
}
