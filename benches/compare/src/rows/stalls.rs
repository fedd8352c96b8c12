//! How long a read of a small set waits while a large one is worked on.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use dotset::{Peer, crdt::Write};

use super::{Bench, least_of};
use crate::{
    members::Members,
    peers::{self, Device, PATIENCE, until},
    sets::SET_NAME,
    table::{Row, Target, Unit, short},
};

const READ_EVERY: Duration = Duration::from_micros(500);
/// Long enough to write every member before they all expire.
const LIFETIME: Duration = Duration::from_secs(4);

pub fn stalls(bench: &Bench) -> Result<Vec<Row>> {
    let members = Members::new(bench.size(1_000_000));
    let longest = least_of(|| bench.runtime.block_on(longest_reads(&members)))?;
    let works = [
        "`list`",
        "scattered removes",
        "`clear`",
        "a first sync",
        "a mass expiry",
    ];
    let rows = works.into_iter().zip(longest).map(|(work, seconds)| {
        let work = format!("longest read during {work} at {}", short(members.count()));
        Row::new(work, Target::AtMost(0.01), Unit::Seconds, seconds)
    });
    Ok(rows.collect())
}

pub fn catch_up(bench: &Bench) -> Result<Vec<Row>> {
    let members = Members::new(bench.size(1_000_000));
    let added = Members::seeded(1, members.count() / 20);
    let [longest] = least_of(|| Ok([bench.runtime.block_on(returning(&members, &added))?]))?;
    let (changes, count) = (short(2 * added.count()), short(members.count()));
    let work = format!("longest read during a catch-up of {changes} changes into {count}");
    Ok(vec![Row::new(
        work,
        Target::AtMost(0.1),
        Unit::Seconds,
        longest,
    )])
}

/// At a device that has missed `added`, and as many scattered removes.
async fn returning(members: &Members, added: &Members) -> Result<f64> {
    let pair = peers::mesh(2, members).await?;
    let (source, returning) = (&pair[0].peer, &pair[1].peer);
    source.set_faults("block=all".parse()?);
    let set = source.strings(SET_NAME)?;
    set.add_all(added.iter()).await?;
    set.remove_all(members.iter().step_by(20)).await?;
    let reader = Reader::start(returning)?;
    source.set_faults("off".parse()?);
    source.wait_for(1, PATIENCE).await?;
    let longest = reader.longest()?;
    let kept = members.iter().enumerate().filter(|(at, _)| at % 20 != 0);
    peers::check(returning, kept.map(|(_, it)| it).chain(added.iter()))?;
    peers::stop(pair).await?;
    Ok(longest)
}

async fn longest_reads(members: &Members) -> Result<[f64; 5]> {
    let device = Device::found(members).await?;
    let set = device.peer.strings(SET_NAME)?;

    let reader = Reader::start(&device.peer)?;
    ensure!(set.members().len() == members.count(), "the list is short");
    let list = reader.longest()?;

    let reader = Reader::start(&device.peer)?;
    set.remove_all(members.iter().step_by(100)).await?;
    let scattered = reader.longest()?;

    let reader = Reader::start(&device.peer)?;
    set.clear().await?;
    let clear = reader.longest()?;
    device.stop_and_check(&Members::new(0)).await?;

    Ok([
        list,
        scattered,
        clear,
        first_sync(members).await?,
        expiry(members).await?,
    ])
}

/// The longer of the two ends.
async fn first_sync(members: &Members) -> Result<f64> {
    let source = Device::found(members).await?;
    let at_source = Reader::start(&source.peer)?;
    let newcomer = source.start_another(1).await?;
    let at_newcomer = Reader::start(&newcomer.peer)?;
    source.peer.wait_for(1, PATIENCE).await?;
    let longest = at_source.longest()?.max(at_newcomer.longest()?);
    peers::check(&newcomer.peer, members.iter())?;
    peers::stop([source, newcomer]).await?;
    Ok(longest)
}

/// From before the members expire, all at one moment, until their entries are retired.
async fn expiry(members: &Members) -> Result<f64> {
    let dir = peers::scratch()?;
    let peer = peers::builder(dir.path())
        .expiry_grace(Duration::ZERO)
        .start()
        .await?;
    let set = peer.strings(SET_NAME)?;
    let deadline = (std::time::SystemTime::now() + LIFETIME).into();
    let writes = members
        .iter()
        .map(|member| Write::add_until(set.id(), member, deadline));
    peer.write(Vec::from_iter(writes)).await?;
    let reader = Reader::start(&peer)?;
    ensure!(set.len() == members.count(), "they expired too early");
    until("the entries are retired", || peer.status().entries == 0).await?;
    let longest = reader.longest()?;
    peer.shutdown().await?;
    Ok(longest)
}

/// A thread that keeps reading another set.
struct Reader {
    stop: mpsc::Sender<()>,
    thread: thread::JoinHandle<Duration>,
}

impl Reader {
    fn start(peer: &Peer) -> Result<Self> {
        let (set, (stop, stopped)) = (peer.strings("another")?, mpsc::channel());
        let thread = thread::spawn(move || {
            let mut longest = Duration::ZERO;
            loop {
                let started = Instant::now();
                std::hint::black_box(set.contains("x"));
                longest = longest.max(started.elapsed());
                if stopped.recv_timeout(READ_EVERY) != Err(RecvTimeoutError::Timeout) {
                    return longest;
                }
            }
        });
        Ok(Self { stop, thread })
    }

    /// Ends it, and returns the seconds that its longest read took.
    fn longest(self) -> Result<f64> {
        drop(self.stop);
        let longest = self.thread.join().map_err(|_| anyhow!("a read panicked"))?;
        Ok(longest.as_secs_f64())
    }
}
