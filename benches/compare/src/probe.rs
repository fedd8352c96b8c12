//! Measurements that each get a fresh process, so that none inherits another's heap.

use std::{
    hint::black_box,
    io::{BufRead, BufReader, Lines, Write},
    path::PathBuf,
    process::{Child, ChildStdout, Command, Stdio},
    str::FromStr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::runtime::Runtime;

use crate::{
    churn::{self, Churn},
    machine,
    members::Members,
    peers::{self, PATIENCE},
    rows::{adverse, growth, guests, history},
    sets::{Repairable, Replicated, SET_NAME, Set, Subject},
    with_repairable, with_replicated, with_set,
};

/// Each prints its figures, one a line.
#[derive(clap::Subcommand)]
pub enum Probe {
    /// Seconds an add.
    Add(Subject),
    /// Seconds a merge of one remote add.
    Merge(Subject),
    /// Seconds a lookup.
    Contains(Subject),
    /// Bytes of encoded state after so many cycles.
    Churn(Subject),
    /// Seconds to start the peer in `dir`, and make one durable write.
    Restart { count: usize, dir: PathBuf },
    /// Peak resident bytes after writing, an invite, and the peak after serving a first sync.
    Source { count: usize, dir: PathBuf },
    /// Peak resident bytes after a first sync. It then stays until its input closes.
    Newcomer {
        count: usize,
        dir: PathBuf,
        invite: String,
    },
    /// Bytes received and peak resident bytes, for a guest that may read `count` members.
    Guest {
        count: usize,
        dir: PathBuf,
        invite: String,
    },
    /// Peak resident bytes after opening `dir`, after a `log`, and after an `undo` that restores `count`.
    History { count: usize, dir: PathBuf },
    /// A first sync at full speed, and then one at `kbit` a second. It needs a network of its own.
    SlowLink { count: usize, kbit: usize },
    /// Resident bytes that the socket's stalled clients tie up.
    SlowClients { count: usize },
}

impl Probe {
    pub fn run(self) -> Result<()> {
        let figure = match self {
            Self::Add(subject) => with_set!(subject, add(subject)),
            Self::Merge(subject) => with_replicated!(subject, merge(subject)),
            Self::Contains(subject) => with_set!(subject, contains(subject)),
            Self::Churn(subject) => with_repairable!(subject.library, churn(subject.count)),
            Self::Guest { count, dir, invite } => {
                Runtime::new()?.block_on(guests::guest_probe(count, &dir, &invite))
            }
            Self::History { count, dir } => Runtime::new()?.block_on(history::probe(count, &dir)),
            Self::Restart { count, dir } => Runtime::new()?.block_on(restart(count, dir)),
            Self::Source { count, dir } => return Runtime::new()?.block_on(source(count, dir)),
            Self::Newcomer { count, dir, invite } => {
                return Runtime::new()?.block_on(newcomer(count, dir, &invite));
            }
            Self::SlowLink { count, kbit } => {
                return Runtime::new()?.block_on(adverse::slow_link_probe(count, kbit));
            }
            Self::SlowClients { count } => {
                Runtime::new()?.block_on(growth::slow_clients_probe(count))
            }
        };
        println!("{}", figure?);
        Ok(())
    }
}

fn add<S: Set>(subject: Subject) -> Result<f64> {
    let (members, count) = (subject.members(0), subject.count);
    let started = Instant::now();
    let set = S::of(&members)?;
    let elapsed = started.elapsed();
    set.check(members.iter())?;
    // Freeing a million allocations takes a while, and the process is about to end.
    std::mem::forget(set);
    Ok(elapsed.as_secs_f64() / count as f64)
}

fn merge<S: Replicated>(subject: Subject) -> Result<f64> {
    let (members, count) = (subject.members(0), subject.count);
    let (mut source, mut sink) = (S::new(0), S::new(1));
    let encoded = members
        .iter()
        .map(|member| source.add_encoded(member))
        .collect::<Result<Vec<_>>>()?;
    let mut elapsed = Duration::ZERO;
    // A few at a time, so that a delta is still in the cache, as one that has just arrived is.
    for chunk in encoded.chunks(256) {
        let deltas = chunk
            .iter()
            .map(|bytes| S::decode(bytes))
            .collect::<Result<Vec<_>>>()?;
        let started = Instant::now();
        deltas.into_iter().try_for_each(|delta| sink.merge(delta))?;
        elapsed += started.elapsed();
    }
    sink.check(members.iter())?;
    std::mem::forget((source, sink));
    Ok(elapsed.as_secs_f64() / count as f64)
}

/// Looks up each member and as many strangers, in an order that is not that of the adds.
fn contains<S: Set>(subject: Subject) -> Result<f64> {
    let (members, count) = (subject.members(0), subject.count);
    let (set, wanted) = (S::of(&members)?, members.shuffled_with(&subject.members(1)));
    let started = Instant::now();
    let found = wanted
        .iter()
        .filter(|member| set.contains(black_box(member)))
        .count();
    let elapsed = started.elapsed();
    ensure!(found == count, "found {found} of {count}");
    Ok(elapsed.as_secs_f64() / wanted.count() as f64)
}

fn churn<S: Repairable>(cycles: usize) -> Result<f64> {
    let members = Members::new(churn::LIVE + cycles);
    let mut churn = Churn::new(&members);
    let mut set = S::of(&Members::new(churn::LIVE))?;
    for cycle in &mut churn {
        set.add(cycle.added)?;
        set.remove(cycle.removed)?;
    }
    let saved = set.save()?;
    let mut loaded = S::new(1);
    loaded.merge_saved(&saved)?;
    loaded.check(churn.live().iter().copied())?;
    std::mem::forget((set, loaded));
    Ok(saved.len() as f64)
}

async fn restart(count: usize, dir: PathBuf) -> Result<f64> {
    let started = Instant::now();
    let peer = peers::builder(&dir).existing().start().await?;
    let set = peer.strings(SET_NAME)?;
    set.add("first write").await?;
    let elapsed = started.elapsed();
    set.remove("first write").await?;
    peers::check(&peer, Members::new(count).iter())?;
    peer.shutdown().await?;
    Ok(elapsed.as_secs_f64())
}

/// Its members are made a batch at a time, so that the peak is the peer's and not the caller's.
async fn source(count: usize, dir: PathBuf) -> Result<()> {
    const BATCH: usize = 10_000;
    let peer = peers::builder(&dir).start().await?;
    let set = peer.strings(SET_NAME)?;
    for written in (0..count).step_by(BATCH) {
        set.add_all(Members::seeded(written as u64, BATCH.min(count - written)).iter())
            .await?;
    }
    ensure!(set.len() == count, "wrote {} of {count}", set.len());
    println!("{}", machine::peak_resident()?);
    println!("{}", peer.invite("newcomer").await?);
    peer.wait_for(1, PATIENCE).await?;
    println!("{}", machine::peak_resident()?);
    stay(peer).await
}

async fn newcomer(count: usize, dir: PathBuf, invite: &str) -> Result<()> {
    let peer = peers::builder(&dir).join(invite.parse()?).start().await?;
    peer.wait_for(1, PATIENCE).await?;
    let received = peer.strings(SET_NAME)?.len();
    ensure!(received == count, "received {received} of {count}");
    println!("{}", machine::peak_resident()?);
    stay(peer).await
}

/// Keeps the peer up for its neighbour, until the parent closes this process's input.
async fn stay(peer: dotset::Peer) -> Result<()> {
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    Ok(peer.shutdown().await?)
}

/// A child process that prints figures.
pub struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    /// Starts the [`Probe`] called `name`.
    pub fn probe(name: &str, count: usize, rest: &[&str]) -> Result<Self> {
        Self::start(
            "compare",
            &[&["probe", name, &count.to_string()], rest].concat(),
        )
    }

    /// Starts `command` of one of this package's programs, for `subject`.
    pub fn measuring(binary: &str, command: &[&str], subject: Subject) -> Result<Self> {
        let arguments = subject.arguments();
        let arguments = arguments.each_ref().map(String::as_str);
        Self::start(binary, &[command, &arguments].concat())
    }

    /// As [`Self::probe`], in a new network namespace.
    pub fn probe_in_own_network(name: &str, count: usize, rest: &[&str]) -> Result<Self> {
        let mut command = Command::new("unshare");
        command.arg("--net").arg(std::env::current_exe()?);
        Self::spawn(command.args(["probe", name, &count.to_string()]).args(rest))
    }

    /// Starts one of this package's programs.
    pub fn start(binary: &str, arguments: &[&str]) -> Result<Self> {
        let path = std::env::current_exe()?.with_file_name(binary);
        Self::spawn(Command::new(path).args(arguments))
    }

    fn spawn(command: &mut Command) -> Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Ok(Self { child, lines })
    }

    /// The next line that it prints.
    pub fn read<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(
        &mut self,
    ) -> Result<T> {
        Ok(self
            .lines
            .next()
            .context("a child process ended without its figure")??
            .parse()?)
    }

    /// Sends it an empty line, and returns the figure that it prints in answer.
    pub fn ask(&mut self) -> Result<f64> {
        writeln!(self.child.stdin.as_mut().expect("it is piped"))?;
        self.read()
    }

    /// Its last figure, once it has ended well.
    pub fn figure(mut self) -> Result<f64> {
        let figure = self.read()?;
        self.finish()?;
        Ok(figure)
    }

    /// Closes its input, and waits for it to end well.
    pub fn finish(mut self) -> Result<()> {
        let status = self.child.wait()?;
        ensure!(status.success(), "a child process failed: {status}");
        Ok(())
    }
}
