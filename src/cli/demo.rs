//! `dotset demo`: three real peers, a story that can be followed dot by dot, and then a storm.

use std::{collections::BTreeSet, io::Write, time::Duration};

use anyhow::{Context, Result};

use super::output::VerdictOutput;
use crate::{
    crdt::{LiveMark, Writer},
    faults::{FaultCounts, FaultSpec},
    peer::{Error, Peer, Set},
};

const NAMES: [&str; 3] = ["A", "B", "C"];
const BEACON: &str = "beacon";
const PATIENCE: Duration = Duration::from_secs(120);
/// Long enough for the story's first three steps.
const HOLD_BACK: &str = "delay=5s,duplicate=1,only=push";
const STORM: &str = "drop=0.3,duplicate=0.2,delay=0ms..200ms";
const ROUNDS: usize = 100;
const ADDS_A_ROUND: usize = 10;
const REMOVES_A_ROUND: usize = 3;
const REPORT_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Seeds the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// Returns whether every outcome was right.
pub fn run(args: Args) -> Result<bool> {
    let root = tempfile::tempdir().context("cannot make a temporary directory")?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut demo = Demo::start(root.path(), args.seed).await?;
        let outcome = demo.play().await;
        for peer in &demo.peers {
            peer.shutdown().await?;
        }
        match outcome {
            Err(error) if matches!(error.downcast_ref(), Some(Error::TimedOut { .. })) => {
                demo.check(false, &format!("the peers converge ({error})"))?;
            }
            other => other?,
        }
        say(if demo.all_held {
            "\nEvery check passed."
        } else {
            "\nSome checks FAILED."
        })?;
        Ok(demo.all_held)
    })
}

fn say(line: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(VerdictOutput, "{}", line.as_ref())?)
}

struct Demo {
    peers: Vec<Peer>,
    /// Writers are 64 random bits. The story calls each after the peer that drew it.
    writers: Vec<(Writer, &'static str)>,
    all_held: bool,
}

impl Demo {
    async fn start(root: &std::path::Path, seed: u64) -> Result<Self> {
        let mut peers: Vec<Peer> = Vec::new();
        for (name, offset) in NAMES.into_iter().zip(0..) {
            let builder = Peer::builder()
                .dir(root.join(name))
                .listen(([127, 0, 0, 1], 0).into())
                .seed(seed.wrapping_add(offset));
            let builder = match peers.first() {
                None => builder.name(name),
                Some(founder) => builder.join(founder.invite(name).await?),
            };
            peers.push(builder.start().await?);
        }
        Ok(Self {
            peers,
            writers: Vec::new(),
            all_held: true,
        })
    }

    async fn play(&mut self) -> Result<()> {
        self.settle().await?;
        say("Three peers, each with its own disk, connected over QUIC with mutual TLS.")?;
        say("Every add makes a dot, such as A:1, and a remove takes only the dots that it saw.")?;
        self.beacon_story().await?;
        self.storm().await
    }

    async fn beacon_story(&mut self) -> Result<()> {
        let beacons = self.sets("beacons")?;

        say("\n1. A adds a beacon. Its message is held back, so B and C get it by repair.")?;
        self.peers[0].set_faults(HOLD_BACK.parse()?);
        self.add_beacon(&beacons, 0).await?;
        self.settle().await?;
        self.peers[0].set_faults(FaultSpec::default());
        self.expect_dots(&beacons, ["A:1", "A:1", "A:1"], "everyone has it")?;

        say("\n2. B's links are cut. A removes the beacon, while B adds it again.")?;
        self.peers[1].set_faults("block=all".parse()?);
        beacons[0].remove(BEACON).await?;
        self.add_beacon(&beacons, 1).await?;
        self.peers[0].wait_for(1, PATIENCE).await?;
        self.expect_dots(&beacons, ["", "A:1 B:1", ""], "the two sides disagree")?;

        say("\n3. The links heal. A's remove had seen A:1, and had never seen B:1.")?;
        self.peers[1].set_faults(FaultSpec::default());
        self.settle().await?;
        self.expect_dots(
            &beacons,
            ["B:1", "B:1", "B:1"],
            "B's concurrent add survives",
        )?;

        say("\n4. A's first message (\"A:1 is live\") at last goes over the wire to C, twice.")?;
        let digest = self.peers[0].digest();
        let arrived = self.both_copies_arrive().await;
        self.check(arrived, "C received it twice, and merged both copies")?;
        self.expect_dots(&beacons, ["B:1", "B:1", "B:1"], "A:1 stays removed")?;
        let unchanged = self.peers.iter().all(|peer| peer.digest() == digest);
        self.check(unchanged, "no peer's state changed")
    }

    async fn both_copies_arrive(&self) -> bool {
        let stale_pushes = || self.peers[2].status().stale_pushes;
        let before = stale_pushes();
        let arrival = async {
            while stale_pushes() < before + 2 {
                tokio::time::sleep(REPORT_EVERY).await;
            }
        };
        tokio::time::timeout(PATIENCE, arrival).await.is_ok()
    }

    async fn storm(&mut self) -> Result<()> {
        let writes = NAMES.len() * ROUNDS * (ADDS_A_ROUND + REMOVES_A_ROUND);
        say(format!(
            "\n5. All three write at once, {writes} times, with {STORM}."
        ))?;
        for peer in &self.peers {
            peer.set_faults(STORM.parse()?);
        }
        let sets = self.sets("storm")?;
        let (a, b, c) = tokio::try_join!(
            add_and_remove(&sets[0], "a"),
            add_and_remove(&sets[1], "b"),
            add_and_remove(&sets[2], "c")
        )?;
        let expected: BTreeSet<_> = [a, b, c].into_iter().flatten().collect();

        say(format!(
            "\n     members that are wrong, of {} in the end\n     {:>6}{:>7}{:>7}{:>7}",
            expected.len(),
            "time",
            NAMES[0],
            NAMES[1],
            NAMES[2]
        ))?;
        let started = tokio::time::Instant::now();
        let wrong = |set: &Set<str>| {
            expected
                .symmetric_difference(&set.members().into_iter().collect())
                .count()
        };
        let mut shown = Vec::new();
        while shown != [0; 3] && started.elapsed() < PATIENCE {
            let counts: Vec<_> = sets.iter().map(wrong).collect();
            if counts != shown {
                say(format!(
                    "     {:>5.1}s{:>7}{:>7}{:>7}",
                    started.elapsed().as_secs_f32(),
                    counts[0],
                    counts[1],
                    counts[2]
                ))?;
                shown = counts;
            }
            tokio::time::sleep(REPORT_EVERY).await;
        }
        self.settle().await?;

        let mut faults = FaultCounts::default();
        say("")?;
        for status in self.peers.iter().map(Peer::status) {
            faults += status.faults;
            say(format!("     {}  digest {}", status.name, status.digest))?;
        }
        say(format!(
            "     messages: {} dropped, {} duplicated, {} delayed",
            faults.dropped, faults.duplicated, faults.delayed
        ))?;
        self.check(
            faults.dropped > 0 && faults.duplicated > 0 && faults.delayed > 0,
            "the faults were real",
        )?;
        self.check(
            sets.iter().all(|set| wrong(set) == 0),
            "each peer has exactly what was added and not removed",
        )?;
        self.check(
            self.peers
                .iter()
                .all(|peer| peer.digest() == self.peers[0].digest()),
            "the digests are equal",
        )
    }

    fn sets(&self, name: &str) -> Result<Vec<Set<str>>, Error> {
        self.peers.iter().map(|peer| peer.strings(name)).collect()
    }

    /// Returns once every peer has everything.
    async fn settle(&self) -> Result<(), Error> {
        let others = NAMES.len() - 1;
        let waits = self
            .peers
            .iter()
            .map(|peer| peer.wait_for(others, PATIENCE));
        futures_util::future::try_join_all(waits).await.map(drop)
    }

    async fn add_beacon(&mut self, beacons: &[Set<str>], at: usize) -> Result<(), Error> {
        beacons[at].add(BEACON).await?;
        let writers = beacons[at]
            .inspect(BEACON)
            .into_iter()
            .map(|live| live.dot.writer);
        let new: Vec<_> = writers
            .filter(|writer| self.writers.iter().all(|(known, _)| known != writer))
            .collect();
        self.writers
            .extend(new.into_iter().map(|writer| (writer, NAMES[at])));
        Ok(())
    }

    /// Shows each peer's live dots for the beacon, and checks them.
    fn expect_dots(
        &mut self,
        beacons: &[Set<str>],
        expected: [&str; 3],
        claim: &str,
    ) -> Result<()> {
        let mut holds = true;
        for ((name, set), expected) in NAMES.iter().zip(beacons).zip(expected) {
            let label = |live: LiveMark| {
                let author = self
                    .writers
                    .iter()
                    .find(|(writer, _)| *writer == live.dot.writer);
                author.map_or_else(
                    || live.dot.to_string(),
                    |(_, name)| format!("{name}:{}", live.dot.counter),
                )
            };
            let mut dots: Vec<_> = set.inspect(BEACON).into_iter().map(label).collect();
            dots.sort();
            let dots = dots.join(" ");
            say(format!(
                "     {name}  {:<8}  live dots: {}",
                format!("{{{}}}", set.members().join(", ")),
                if dots.is_empty() { "none" } else { &dots }
            ))?;
            holds &= dots == expected && set.contains(BEACON) != expected.is_empty();
        }
        self.check(holds, claim)
    }

    fn check(&mut self, holds: bool, claim: &str) -> Result<()> {
        self.all_held &= holds;
        say(format!(
            "   {} {claim}",
            if holds { "ok:" } else { "FAILED:" }
        ))
    }
}

/// Adds members of its own and removes some again, and returns those that should remain.
async fn add_and_remove(set: &Set<str>, prefix: &str) -> Result<Vec<String>, Error> {
    let mut remaining = Vec::new();
    for round in 0..ROUNDS {
        let added: Vec<_> = (0..ADDS_A_ROUND)
            .map(|number| format!("{prefix}-{round}-{number}"))
            .collect();
        set.add_all(added.clone()).await?;
        remaining.extend(added);
        // From the middle, so that the adds being removed are long gone out, or lost.
        let middle = remaining.len() / 2;
        set.remove_all(remaining.drain(middle..middle + REMOVES_A_ROUND))
            .await?;
    }
    Ok(remaining)
}
