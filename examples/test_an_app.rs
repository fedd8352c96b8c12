//! Chaos-test the to-do example's data layer: `cargo run --example test_an_app [SEEDS]`.
//!
//! One of the app's operations writes a record in two batches, which is caught. With one batch,
//! every seed passes.

#[expect(
    dead_code,
    reason = "the test shows nothing, so it does not follow the list"
)]
#[path = "todo/list.rs"]
pub(crate) mod list;

use std::{env, error::Error, time::Instant};

use dotset::{
    Peer,
    chaos::Trial,
    sim::{App, Rules},
};
use list::{Item, List};
use serde::{Deserialize, Serialize};

/// A number chooses among the items that the device has at that moment.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Op {
    Add(String),
    /// Adds an item that is done already.
    Log(String),
    Tick(u8),
    /// Logged items are never renamed. A rename can reach another device ahead of the batch that
    /// it edits, and if a crash then loses that batch, the title is left alone.
    Rename(u8),
    /// Only drafts are removed, so all else must survive.
    RemoveDraft(u8),
}

pub(crate) struct Todo<const MENDED: bool> {
    peer: Peer,
    list: List,
}

impl<const MENDED: bool> App for Todo<MENDED> {
    type Op = Op;
    /// Each item's title, and whether it is done.
    type Read = Vec<(String, bool)>;

    async fn start(peer: Peer) -> Result<Self, Box<dyn Error>> {
        let list = List::open(&peer)?;
        Ok(Self { peer, list })
    }

    async fn operate(&self, op: Op) -> Result<(), Box<dyn Error>> {
        match op {
            Op::Add(title) => drop(self.list.add(&title).await?),
            Op::Log(title) if MENDED => {
                let (fields, batch) = (self.peer.string_map("todo")?, self.peer.batch());
                let batch = batch.put(&fields, &format!("{title}/title"), &title);
                let batch = batch.put(&fields, &format!("{title}/done"), "true");
                batch.commit().await?;
            }
            Op::Log(title) => {
                let id = self.list.add(&title).await?;
                self.list.set_done(&id, true).await?;
            }
            Op::Tick(n) => {
                let item = self.choose(n, &["task", "draft", "did"])?;
                self.list.set_done(&item.id, true).await?;
            }
            Op::Rename(n) => {
                let Item { id, titles, .. } = self.choose(n, &["task", "draft"])?;
                self.list.rename(&id, &format!("{}!", titles[0])).await?;
            }
            Op::RemoveDraft(n) => self.list.remove(&self.choose(n, &["draft"])?.id).await?,
        }
        Ok(())
    }

    fn read(&self) -> Self::Read {
        let shown = |mut item: Item| (item.titles.remove(0), item.done);
        self.items().into_iter().map(shown).collect()
    }
}

impl<const MENDED: bool> Todo<MENDED> {
    /// By title. The list draws its ids from the system, so their order would not repeat.
    fn items(&self) -> Vec<Item> {
        let mut items = self.list.items();
        items.sort_by(|a, b| a.titles.cmp(&b.titles));
        items
    }

    fn choose(&self, n: u8, kinds: &[&str]) -> Result<Item, &str> {
        let mut items = self.items();
        items.retain(|item| kinds.iter().any(|kind| item.titles[0].starts_with(kind)));
        let index = usize::from(n).checked_rem(items.len());
        Ok(items.remove(index.ok_or("there is no such item")?))
    }
}

pub(crate) fn trial<const MENDED: bool>() -> Trial<Rules<Todo<MENDED>>> {
    Todo::trial(|rng| match rng.u8(..6) {
        0 => Op::Add(format!("task {}", rng.u32(..))),
        1 => Op::Add(format!("draft {}", rng.u32(..))),
        2 => Op::Log(format!("did {}", rng.u32(..))),
        3 => Op::Tick(rng.u8(..)),
        4 => Op::Rename(rng.u8(..)),
        _ => Op::RemoveDraft(rng.u8(..)),
    })
    .check(|items, _| {
        for (title, done) in items {
            assert!(*done || !title.starts_with("did"), "half a record");
        }
    })
    .check(|items, history| {
        for op in history.acknowledged() {
            if let Op::Add(added) | Op::Log(added) = op {
                let is_listed = (items.iter()).any(|(it, _)| it.trim_end_matches('!') == added);
                assert!(is_listed || added.starts_with("draft"), "{added} is lost");
            }
        }
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    // In a test, `.assert()` prints this, saves the steps and a report, and fails the test.
    let caught = trial::<false>().run();
    assert!(caught.violation().is_some());
    println!("{caught}\n");

    let seeds = env::args().nth(1).map_or(Ok(20), |seeds| seeds.parse())?;
    let began = Instant::now();
    let mended = trial::<true>().seeds(0..seeds).run();
    let pace = seeds as f64 / began.elapsed().as_secs_f64();
    println!("{mended}\n\n{pace:.1} seeds a second");
    assert_eq!(mended.violation(), None);
    Ok(())
}
