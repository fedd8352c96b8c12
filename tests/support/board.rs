//! A map in which half a batch, or a write without its past, can be told from one look.
//!
//! An item is three keys with one value, put in one batch. That value comments on the other
//! writer's latest item.

use std::collections::BTreeMap;

use dotset::{Map, Peer};

const PARTS: [&str; 3] = ["body", "date", "title"];
/// About the length of a value, so that a few hundred items fill many frames.
pub const VALUE_BYTES: usize = 300;

pub fn board(peer: &Peer) -> Map<str, str> {
    peer.string_map("board").unwrap()
}

/// Each of the two writes one item a round, and every fourth time rewrites an old one.
pub async fn write_rounds(writers: [&Peer; 2], rounds: std::ops::Range<usize>) {
    let [a, b] = writers;
    let item_of = |writer: &Peer, round: usize| {
        let number = if round % 4 == 3 { round / 2 } else { round };
        format!("{}-{number}", writer.name())
    };
    for round in rounds {
        for (writer, other) in [(a, b), (b, a)] {
            let (map, item) = (board(writer), item_of(writer, round));
            let mut subjects = (0..=round).rev().map(|round| item_of(other, round));
            let subject = subjects.find(|it| map.contains_key(&format!("{it}/title")));
            let value = format!("{} {round:VALUE_BYTES$}", subject.as_ref().unwrap_or(&item));
            let put =
                |batch: dotset::Batch, part| batch.put(&map, &format!("{item}/{part}"), &value);
            let batch = PARTS.iter().fold(writer.batch(), put);
            batch.commit().await.unwrap();
        }
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
}

/// Asserts that `pairs` are whole items, each with its subject. Returns how many comment on another.
#[track_caller]
pub fn assert_whole(place: &str, pairs: impl IntoIterator<Item = (String, String)>) -> usize {
    let mut items: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (key, value) in pairs {
        let (item, _) = key.split_once('/').unwrap();
        items.entry(item.into()).or_default().push(value);
    }
    let mut comments = 0;
    for (item, values) in &items {
        assert!(
            values.len() == PARTS.len() && values.iter().all(|it| *it == values[0]),
            "{place} shows half a batch of {item}"
        );
        let (subject, _) = values[0].split_once(' ').unwrap();
        assert!(
            items.contains_key(subject),
            "{place} shows {item} without {subject}, on which it comments"
        );
        comments += usize::from(subject != item);
    }
    comments
}
