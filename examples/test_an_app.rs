//! Chaos-test the to-do example's data layer: `cargo run --example test_an_app [SEEDS]`.
//!
//! One of the app's operations writes a record in two batches, which is caught. With one batch,
//! every seed passes.

#[allow(
    dead_code,
    reason = "a trial shows nothing, so it does not follow the list"
)]
#[path = "todo/list.rs"]
pub(crate) mod list;

use std::{cell::RefCell, collections::BTreeMap, env, error::Error, time::Instant};

use dotset::{
    Peer, Retention,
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
    Rename(u8),
    /// Tasks are never removed, so they must survive.
    Remove(u8),
    /// Only what was done to logged items, so the other rules still hold for the rest.
    Undo,
    Redo,
}

pub(crate) struct Todo<const MENDED: bool> {
    list: List,
    /// The same list with undo steps of its own, for the logged items.
    logged: List,
    /// The ids that this device has shown since it started, each with whether it has gone since.
    shown: RefCell<BTreeMap<String, bool>>,
}

/// What a user sees of an item.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Row {
    titles: Vec<String>,
    done: bool,
}

impl<const MENDED: bool> App for Todo<MENDED> {
    type Op = Op;
    type Read = Vec<Row>;

    async fn start(peer: Peer) -> Result<Self, Box<dyn Error>> {
        let list = List::open(&peer)?;
        Ok(Self {
            list,
            logged: List::open(&peer)?,
            shown: RefCell::default(),
        })
    }

    async fn operate(&self, op: Op) -> Result<(), Box<dyn Error>> {
        match op {
            Op::Add(title) => drop(self.list.add(&title, false).await?),
            Op::Log(title) if MENDED => drop(self.logged.add(&title, true).await?),
            Op::Log(title) => {
                let id = self.list.add(&title, false).await?;
                self.list.set_done(&id, true).await?;
            }
            Op::Tick(n) => {
                let item = self.choose(n, &["task", "draft", "did"])?;
                self.list_for(&item).set_done(&item.id, true).await?;
            }
            Op::Undo => _ = self.logged.undo().await?,
            Op::Redo => _ = self.logged.redo().await?,
            Op::Rename(n) => {
                let item = self.choose(n, &["task", "draft", "did"])?;
                let title = format!("{}!{n}", item.titles[0]);
                self.list_for(&item).rename(&item.id, &title).await?;
            }
            Op::Remove(n) => {
                let item = self.choose(n, &["draft", "did"])?;
                self.list_for(&item).remove(&item.id).await?;
            }
        }
        Ok(())
    }

    fn read(&self) -> Self::Read {
        let (items, mut shown) = (self.items(), self.shown.borrow_mut());
        for item in &items {
            let has_gone = *shown.entry(item.id.clone()).or_default();
            assert!(
                !has_gone || is_logged(&item.titles),
                "{:?} is back",
                item.titles
            );
        }
        for (id, has_gone) in shown.iter_mut() {
            *has_gone = items.iter().all(|item| item.id != *id);
        }
        let row = |Item { titles, done, .. }| Row { titles, done };
        items.into_iter().map(row).collect()
    }
}

impl<const MENDED: bool> Todo<MENDED> {
    /// By title. The list draws its ids from the system, so their order would not repeat.
    fn items(&self) -> Vec<Item> {
        let mut items = self.list.items();
        items.sort_by(|a, b| a.titles.cmp(&b.titles));
        items
    }

    fn list_for(&self, item: &Item) -> &List {
        if is_logged(&item.titles) {
            &self.logged
        } else {
            &self.list
        }
    }

    fn choose(&self, n: u8, kinds: &[&str]) -> Result<Item, &str> {
        let mut items = self.items();
        items.retain(|item| kinds.iter().any(|kind| item.titles[0].starts_with(kind)));
        let index = usize::from(n).checked_rem(items.len());
        Ok(items.remove(index.ok_or("there is no such item")?))
    }
}

fn is_logged(titles: &[String]) -> bool {
    titles.iter().any(|title| title.starts_with("did"))
}

pub(crate) fn trial<const MENDED: bool>() -> Trial<Rules<Todo<MENDED>>> {
    Todo::trial(|rng| match rng.u8(..9) {
        0 => Op::Add(format!("task {}", rng.u32(..))),
        1 => Op::Add(format!("draft {}", rng.u32(..))),
        2 => Op::Log(format!("did {}", rng.u32(..))),
        3 => Op::Tick(rng.u8(..)),
        4 => Op::Rename(rng.u8(..)),
        5 => Op::Remove(rng.u8(..)),
        6 => Op::Redo,
        _ => Op::Undo,
    })
    .history(Retention::default())
    .always(|rows, _| {
        for Row { titles, done } in rows {
            let is_whole = !titles.is_empty() && (*done || !is_logged(titles));
            assert!(is_whole, "half a record");
        }
    })
    .check(|rows, history| {
        for op in history.acknowledged() {
            if let Op::Add(added) = op
                && added.starts_with("task")
            {
                let is_it = |row: &Row| row.titles[0].split('!').next() == Some(added);
                assert!(rows.iter().any(is_it), "{added} is lost");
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
