//! The to-do list's data, with no terminal in it.
//!
//! Each field of an item has a key of its own, such as `4f1c09aa/title`. So one device can tick an
//! item while another renames it, and both edits stay.

use std::collections::BTreeMap;

use dotset::{Error, Map, Peer};

#[derive(Debug, Default, PartialEq)]
pub struct Item {
    pub id: String,
    /// More than one if devices renamed it at the same time. Every device has the same first.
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
    pub async fn add(&self, title: &str) -> Result<String, Error> {
        use std::hash::{BuildHasher, RandomState};
        let id = format!("{:012x}", RandomState::new().hash_one(title) >> 16);
        self.rename(&id, title).await.map(|()| id)
    }

    /// This also settles a conflict, since a put replaces every title that it saw.
    pub async fn rename(&self, id: &str, title: &str) -> Result<(), Error> {
        self.fields.put(&format!("{id}/title"), title).await
    }

    pub async fn set_done(&self, id: &str, done: bool) -> Result<(), Error> {
        let key = format!("{id}/done");
        self.fields.put(&key, &done.to_string()).await
    }

    /// Removes every field, with those that only a later version of this app knows.
    pub async fn remove(&self, id: &str) -> Result<(), Error> {
        let fields = self.fields.with_prefix(&format!("{id}/"));
        let remove =
            |batch: dotset::Batch, (key, _): &(String, _)| batch.remove_key(&self.fields, key);
        fields.iter().fold(self.peer.batch(), remove).commit().await
    }

    /// An item exists while it has a title. So a concurrent rename brings a removed item back,
    /// and a concurrent tick does not.
    pub fn items(&self) -> Vec<Item> {
        let mut items = BTreeMap::<String, Item>::new();
        for (key, value) in self.fields.pairs() {
            let Some((id, field)) = key.split_once('/') else {
                continue;
            };
            let item = items.entry(id.into()).or_default();
            item.id = id.into();
            match field {
                "title" => item.titles = self.fields.get_all(&key),
                "done" => item.done = value == "true",
                _ => {}
            }
        }
        let items = items.into_values();
        items.filter(|item| !item.titles.is_empty()).collect()
    }

    /// Calls `show` now and after each change, here or elsewhere, until the peer shuts down.
    pub async fn follow(self, show: impl Fn(&[Item])) {
        let mut watch = self.fields.watch();
        while watch.next().await.is_some() {
            show(&self.items());
        }
    }
}
