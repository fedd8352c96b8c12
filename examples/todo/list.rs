//! The to-do list's data, with no terminal in it.
//!
//! Each field of an item has a key of its own, such as `4f1c09aa/title`. So one device can tick an
//! item while another renames it, and both edits stay.
//!
//! An item exists while it has the key `ID/exists`, which only `add` puts. So a removal holds
//! against a concurrent edit: that leaves a field behind, and no item.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
};

use dotset::{Batch, Error, Map, Peer, Status};

#[derive(Debug, Default, PartialEq)]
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
}

impl List {
    pub fn open(peer: &Peer) -> Result<Self, Error> {
        Ok(Self {
            peer: peer.clone(),
            fields: peer.string_map("todo")?,
        })
    }

    /// Returns the new item's id. It is random, so devices need not agree on who takes which.
    pub async fn add(&self, title: &str, done: bool) -> Result<String, Error> {
        let id = format!("{:012x}", RandomState::new().hash_one(title) >> 16);
        let done = done.to_string();
        let fields = [("exists", ""), ("title", title), ("done", &done)];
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
        batch.commit().await.map(drop)
    }

    /// It takes one read of the map, since a batch could arrive between two.
    pub fn items(&self) -> Vec<Item> {
        let (mut items, mut existing) = (BTreeMap::<String, Item>::new(), Vec::new());
        for (key, value) in self.fields.entries().into_iter().map(|entry| entry.item) {
            let Some((id, field)) = key.split_once('/') else {
                continue;
            };
            let item = items.entry(id.into()).or_default();
            match field {
                "exists" => existing.push(id.to_owned()),
                "title" if !item.titles.contains(&value) => item.titles.push(value),
                // A tick beats a concurrent untick.
                "done" => item.done |= value == "true",
                _ => {}
            }
        }
        let take = |id| items.remove(&id).map(|item| Item { id, ..item });
        existing.into_iter().filter_map(take).collect()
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
