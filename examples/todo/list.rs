//! The to-do list's data, with no terminal in it.
//!
//! Each field of an item has a key of its own, such as `4f1c09aa/title`. So one device can tick an
//! item while another renames it, and both edits stay.
//!
//! Only `add` puts `ID/first-title` and `ID/first-done`, and an item exists while it has them. So a
//! removal holds against a concurrent edit, which leaves a field behind and no item. And a field
//! that concurrent undos leave with no value shows its first one.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use dotset::{Batch, Committed, Error, Map, Peer, Status};
use tokio::sync::Mutex;

#[derive(Debug, PartialEq)]
pub struct Item {
    pub id: String,
    /// More than one if devices renamed it at the same time.
    pub titles: Vec<String>,
    pub done: bool,
}

#[derive(Clone)]
pub struct List {
    peer: Peer,
    fields: Map<str, str>,
    /// What this run can undo, and what it can redo, the latest last.
    steps: Arc<Mutex<[Vec<Committed>; 2]>>,
}

impl List {
    /// To undo, the peer must keep a history.
    pub fn open(peer: &Peer) -> Result<Self, Error> {
        Ok(Self {
            peer: peer.clone(),
            fields: peer.string_map("todo")?,
            steps: Arc::default(),
        })
    }

    /// Returns the new item's id. It is random, so devices need not agree on who takes which.
    pub async fn add(&self, title: &str, done: bool) -> Result<String, Error> {
        let id = format!("{:012x}", RandomState::new().hash_one(title) >> 16);
        let done = done.to_string();
        let fields = [("first-title", title), ("first-done", &done)];
        self.put(&id, &fields).await.map(|()| id)
    }

    /// This also settles a conflict, since a put replaces every title that it saw.
    pub async fn rename(&self, id: &str, title: &str) -> Result<(), Error> {
        self.put(id, &[("title", title)]).await
    }

    pub async fn set_done(&self, id: &str, done: bool) -> Result<(), Error> {
        self.put(id, &[("done", &done.to_string())]).await
    }

    /// Removes every field, with those that only a later version of this app knows.
    pub async fn remove(&self, id: &str) -> Result<(), Error> {
        let fields = self.fields.with_prefix(&format!("{id}/"));
        let remove = |batch: Batch, (key, _): &(String, _)| batch.remove_key(&self.fields, key);
        self.commit(fields.iter().fold(self.peer.batch(), remove))
            .await
    }

    async fn put(&self, id: &str, fields: &[(&str, &str)]) -> Result<(), Error> {
        let put = |batch: Batch, &(field, value)| {
            batch.put(&self.fields, &format!("{id}/{field}"), value)
        };
        self.commit(fields.iter().fold(self.peer.batch(), put))
            .await
    }

    /// Each action of the user's is one batch, which every device shows whole or not at all.
    async fn commit(&self, batch: Batch) -> Result<(), Error> {
        let [done, undone] = &mut *self.steps.lock().await;
        done.push(batch.commit().await?);
        undone.clear();
        Ok(())
    }

    /// Undoes this user's latest action, and says whether there was one.
    pub async fn undo(&self) -> Result<bool, Error> {
        let [done, undone] = &mut *self.steps.lock().await;
        self.undo_last(done, undone).await
    }

    /// A redo is the undo of an undo.
    pub async fn redo(&self) -> Result<bool, Error> {
        let [done, undone] = &mut *self.steps.lock().await;
        self.undo_last(undone, done).await
    }

    async fn undo_last(
        &self,
        from: &mut Vec<Committed>,
        to: &mut Vec<Committed>,
    ) -> Result<bool, Error> {
        let Some(step) = from.last() else {
            return Ok(false);
        };
        to.push(self.peer.undo(step.clone()).await?.committed);
        from.pop();
        Ok(true)
    }

    /// It takes one read of the map, since a batch could arrive between two.
    pub fn items(&self) -> Vec<Item> {
        let mut all = BTreeMap::<String, BTreeSet<String>>::new();
        for (key, value) in self.fields.entries().into_iter().map(|entry| entry.item) {
            all.entry(key).or_default().insert(value);
        }
        let item = |key: &String| {
            let id = key.strip_suffix("/first-title")?;
            let values = |field| {
                let edited = all.get(&format!("{id}/{field}"));
                edited.or(all.get(&format!("{id}/first-{field}")))
            };
            Some(Item {
                id: id.into(),
                titles: values("title")?.iter().cloned().collect(),
                // A tick beats a concurrent untick.
                done: values("done").is_some_and(|values| values.contains("true")),
            })
        };
        all.keys().filter_map(item).collect()
    }

    /// Calls `show` with the items and whether they are [synced](is_synced): now, and after each
    /// change to either, until the peer shuts down.
    pub async fn follow(self, show: impl Fn(&[Item], bool)) {
        let (mut batches, mut statuses) = (self.peer.changes(), self.peer.watch_status());
        let mut shown = None;
        loop {
            tokio::select! {
                biased;
                Some(_) = batches.next() => {}
                Some(_) = statuses.next() => {}
                else => return,
            }
            let view = (self.items(), is_synced(&self.peer.status()));
            if shown.as_ref() != Some(&view) {
                show(&view.0, view.1);
                shown = Some(view);
            }
        }
    }
}

/// Whether another device has all that was written here, and this one is up to date with one.
pub fn is_synced(status: &Status) -> bool {
    !status.unsent && !status.catching_up && status.peers.iter().any(|device| device.in_sync)
}
