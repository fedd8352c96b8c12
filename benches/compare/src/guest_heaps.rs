//! A whole member or guest, alone in a process that counts its heap.

use std::path::Path;

use anyhow::{Result, ensure};
use dotset::{Grant, Right};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use crate::{
    members::Members,
    peers::{self, Device, PATIENCE},
    sets::SET_NAME,
};

/// The map in which a guest overwrites one key.
pub const OVERWRITTEN: &str = "state";

/// Holds `count` members, and prints an invite for each of `guests` that may read them, under
/// grants that differ. Then it prints its heap for each line of input.
pub async fn member(count: usize, guests: usize, heap: fn() -> usize) -> Result<()> {
    let member = Device::found(&Members::new(count)).await?;
    for number in 0..guests {
        let name = format!("guest-{number}");
        let grant = Grant::default().with(Right::Read, SET_NAME)?;
        let invite = (member.peer).invite_guest(&name, grant.with(Right::Read, &name)?);
        println!("{}", invite.await?);
    }
    let mut lines = BufReader::new(stdin()).lines();
    while lines.next_line().await?.is_some() {
        println!("{}", heap());
    }
    peers::stop([member]).await
}

/// Overwrites one key, a batch at a time. At each of `counts` it waits for its member, and prints
/// its heap and the length of its store.
pub async fn guest(dir: &Path, invite: &str, counts: &[usize], heap: fn() -> usize) -> Result<()> {
    let guest = peers::builder(dir).join(invite.parse()?).start().await?;
    let (map, mut written) = (guest.string_map(OVERWRITTEN)?, 0);
    guest.wait_for(1, PATIENCE).await?;
    for &count in counts {
        for number in written..count {
            map.put("key", &format!("{number:024}")).await?;
        }
        written = count;
        guest.wait_for(1, PATIENCE).await?;
        ensure!(map.get_all("key").len() == 1, "older values are left");
        println!("{}\n{}", heap(), dir.join("store").metadata()?.len());
    }
    Ok(guest.shutdown().await?)
}
