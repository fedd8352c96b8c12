//! A shared list of favourite links, with a live view.
//!
//! ```text
//! cargo run --example favourites -- one          # founds a group in the directory `one`
//! cargo run --example favourites -- two INVITE   # joins it, in another terminal
//! ```
//!
//! Type `add URL TITLE`, `remove URL` or `invite NAME`. It listens on loopback unless `LISTEN`
//! says otherwise, as in `LISTEN=0.0.0.0:7380`. With no directory it keeps nothing.

use std::{collections::BTreeSet, env, error::Error};

use dotset::{Event, Peer, Set};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Favourite {
    title: String,
    url: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut builder = Peer::builder().listen(
        env::var("LISTEN")
            .as_deref()
            .unwrap_or("127.0.0.1:0")
            .parse()?,
    );
    if let Some(dir) = env::args().nth(1) {
        builder = builder.dir(dir);
    }
    if let Some(invite) = env::args().nth(2) {
        builder = builder.join(invite.parse()?);
    }
    let peer = builder.start().await?;
    let favourites = peer.typed::<Favourite>("favourites")?;
    let view = tokio::spawn(show(favourites.watch()));

    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        if let Err(error) = obey(&peer, &favourites, &line).await {
            eprintln!("{error}");
        }
    }
    peer.shutdown().await?;
    Ok(view.await?)
}

async fn obey(peer: &Peer, favourites: &Set<Favourite>, line: &str) -> Result<(), dotset::Error> {
    match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["add", url, title] => {
            favourites
                .add(&Favourite {
                    title: title.into(),
                    url: url.into(),
                })
                .await?
        }
        ["remove", url] => {
            favourites
                .remove_all(
                    favourites
                        .members()
                        .into_iter()
                        .filter(|kept| kept.url == url),
                )
                .await?
        }
        ["invite", name] => println!("{}", peer.invite(name).await?),
        _ => eprintln!("type: add URL TITLE, remove URL, or invite NAME"),
    }
    Ok(())
}

/// Prints the list whenever it changes, here or on another device.
async fn show(mut watch: dotset::Watch<Favourite>) {
    let mut list = BTreeSet::new();
    while let Some(event) = watch.next().await {
        match event {
            Event::Snapshot(all) => list = all.into_iter().collect(),
            Event::Added(favourite) => drop(list.insert(favourite)),
            Event::Removed(favourite) => drop(list.remove(&favourite)),
            other => eprintln!("skipped: {other:?}"),
        }
        println!("favourites: {}", list.len());
        for Favourite { title, url } in &list {
            // Another device wrote these, so they do not reach the terminal raw.
            println!("  {}  {}", title.escape_debug(), url.escape_debug());
        }
    }
}
