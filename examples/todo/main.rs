//! A shared to-do list in a map. `list.rs` has the data, and this file the terminal.
//!
//! ```text
//! cargo run --example todo -- one          # founds a group in the directory `one`
//! cargo run --example todo -- two INVITE   # joins it, in another terminal
//! ```
//!
//! Type `add TITLE`, `done ID`, `undone ID`, `rename ID TITLE`, `remove ID`, `undo`, `redo` or
//! `invite NAME`. The start of an id will do. It listens on loopback unless `LISTEN` says otherwise,
//! as in `LISTEN=0.0.0.0:7380`. With no directory it keeps nothing.

mod list;

use std::{env, error::Error};

use dotset::{Peer, Retention};
use list::{Item, List};
use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let listen = env::var("LISTEN").unwrap_or("127.0.0.1:0".into());
    let mut builder = Peer::builder()
        .listen(listen.parse()?)
        .history(Retention::default());
    if let Some(dir) = env::args().nth(1) {
        builder = builder.dir(dir);
    }
    if let Some(invite) = env::args().nth(2) {
        builder = builder.join(invite.parse()?);
    }
    let peer = builder.start().await?;
    let list = List::open(&peer)?;
    let view = tokio::spawn(list.clone().follow(show));

    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        if let Err(error) = obey(&peer, &list, line.trim()).await {
            eprintln!("{error}");
        }
    }
    peer.shutdown().await?;
    Ok(view.await?)
}

async fn obey(peer: &Peer, list: &List, line: &str) -> Result<(), Box<dyn Error>> {
    let (command, rest) = line.split_once(' ').unwrap_or((line, ""));
    match (command, rest.split_once(' ')) {
        ("add", _) if !rest.is_empty() => drop(list.add(rest, false).await?),
        ("done" | "undone", _) if !rest.is_empty() => {
            list.set_done(&find(list, rest)?, command == "done").await?
        }
        ("rename", Some((id, title))) => list.rename(&find(list, id)?, title).await?,
        ("remove", _) if !rest.is_empty() => list.remove(&find(list, rest)?).await?,
        ("undo", _) => list.undo().await?.then_some(()).ok_or("nothing to undo")?,
        ("redo", _) => list.redo().await?.then_some(()).ok_or("nothing to redo")?,
        ("invite", _) => println!("{}", peer.invite(rest).await?),
        _ => eprintln!(
            "type: add TITLE, done ID, undone ID, rename ID TITLE, remove ID, undo, redo, or invite NAME"
        ),
    }
    Ok(())
}

/// The one id that starts with `start`.
fn find(list: &List, start: &str) -> Result<String, String> {
    let ids = list.items().into_iter().map(|item| item.id);
    let mut ids: Vec<_> = ids.filter(|id| id.starts_with(start)).collect();
    match ids.len() {
        1 => Ok(ids.remove(0)),
        count => Err(format!(
            "{count} items have an id that starts with {start:?}"
        )),
    }
}

fn show(items: &[Item], is_synced: bool) {
    let open = items.iter().filter(|item| !item.done).count();
    let mark = if is_synced { "synced" } else { "not synced" };
    println!("to do: {open} ({mark})");
    for Item { id, titles, done } in items {
        // Another device may have written these, so they do not reach the terminal raw.
        let line = format!("{id}  {}", titles.join("  OR  "));
        println!(
            "  [{}] {}",
            if *done { 'x' } else { ' ' },
            line.escape_debug()
        );
    }
}
