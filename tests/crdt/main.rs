//! The kernel, through its public API.

mod authors;
mod crowds;
mod engine;
mod expiry;
mod laws;
mod maps;
mod model;
mod sizes;
mod stories;

use dotset::crdt::{Replica, SetId, Writer};

fn replica(writer: u64) -> Replica {
    Replica::new(Writer::new(writer))
}

fn set(id: &str) -> SetId {
    id.parse().unwrap()
}

fn members(replica: &Replica, set: &SetId) -> Vec<String> {
    replica
        .members(set)
        .iter()
        .map(|member| member.as_str().unwrap().into())
        .collect()
}
