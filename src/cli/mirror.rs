//! `mirror`: a file that follows a set, and a command that follows the file.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use dotset::crdt::Member;

use super::{
    directory::Directory,
    follow::{Follower, SetUpdate, Start},
    output::{note, span},
    quote::Line,
    read::SetName,
};

/// Changes that come within this time of the first share one run of the command.
const BATCH_TIME: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const QUEUED_UPDATES: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    set: SetName,
    /// The file to keep equal to `list`
    file: PathBuf,
    /// Run this with sh at the start and after each batch of changes, until it succeeds
    ///
    /// It finds the file's path in $DOTSET_FILE and the set's name in $DOTSET_SET.
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// Do not wait for a device that has joined, or lost its store, to catch up with another
    #[arg(long)]
    at_once: bool,
}

pub fn run(dir: &Directory, args: Args) -> Result<()> {
    let start = if args.at_once {
        Start::AtOnce
    } else {
        Start::OnceCaughtUp
    };
    let mut follower = Follower::new(dir, &args.set, "mirror", start)?;
    let mut mirror = Mirror {
        args,
        members: BTreeSet::new(),
        retry: None,
    };
    follower.next()?.apply(&mut mirror.members);
    // A file that cannot be written even once is probably a wrong path, so it is not retried.
    mirror.write_file()?;
    mirror.plan_retry(mirror.run_command());

    let (sender, updates) = mpsc::sync_channel(QUEUED_UPDATES);
    thread::spawn(move || while sender.send(follower.next()).is_ok() {});
    loop {
        mirror.wait_until_due(&updates)?;
        mirror.plan_retry(mirror.write_file().and_then(|()| mirror.run_command()));
    }
}

struct Mirror {
    args: Args,
    members: BTreeSet<Member>,
    /// The pause before the next try, if the last one failed.
    retry: Option<Duration>,
}

impl Mirror {
    /// Takes in updates until a batch of changes is complete, or it is time to try again.
    fn wait_until_due(&mut self, updates: &Receiver<Result<SetUpdate>>) -> Result<()> {
        let mut due = self.retry.map(|pause| Instant::now() + pause);
        loop {
            let patience = due.map_or(Duration::MAX, |due| {
                due.saturating_duration_since(Instant::now())
            });
            let changes = match updates.recv_timeout(patience) {
                Ok(update) => update?.apply(&mut self.members),
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => bail!("the set is no longer being followed"),
            };
            if patience.is_zero() {
                return Ok(());
            }
            if !changes.is_empty() {
                due = due.into_iter().chain([Instant::now() + BATCH_TIME]).min();
            }
        }
    }

    fn plan_retry(&mut self, outcome: Result<()>) {
        self.retry = outcome.err().map(|error| {
            let pause = self
                .retry
                .map_or(FIRST_RETRY, |pause| LONGEST_RETRY.min(pause * 2));
            note(format_args!("{error:#}; trying again in {}", span(pause)));
            pause
        });
    }

    fn write_file(&self) -> Result<()> {
        let mut lines = String::new();
        self.members
            .iter()
            .for_each(|member| Line(member).push_to(&mut lines));
        replace_file(&self.args.file, &lines)
            .with_context(|| format!("cannot write {}", self.args.file.display()))
    }

    fn run_command(&self) -> Result<()> {
        let Some(command) = &self.args.exec else {
            return Ok(());
        };
        let status = Command::new("sh")
            .args(["-c", command])
            .env("DOTSET_FILE", std::path::absolute(&self.args.file)?)
            .env("DOTSET_SET", self.args.set.to_string())
            .stdin(Stdio::null())
            .status()
            .context("cannot start sh")?;
        ensure!(status.success(), "the command failed ({status})");
        Ok(())
    }
}

/// A reader sees the old text or the new, even after a crash. A link, the mode and the owner stay.
fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let path = follow_links(&std::path::absolute(path)?)?;
    let old = fs::metadata(&path).ok();
    let Some(dir) = path
        .parent()
        .filter(|_| old.as_ref().is_none_or(fs::Metadata::is_file))
    else {
        return Err(io::Error::other("it is not a regular file"));
    };
    let mode = old
        .as_ref()
        .map_or(Permissions::from_mode(0o666), fs::Metadata::permissions);
    let mut new = tempfile::Builder::new()
        .prefix(".dotset-")
        .permissions(mode)
        .tempfile_in(dir)?;
    if let Some(old) = old {
        // Only root can give a file away, but anyone can keep it in a group of theirs.
        fchown(&new, None, Some(old.gid())).ok();
        fchown(&new, Some(old.uid()), None).ok();
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    Ok(())
}

/// Where a write to `path` would go, even through a link to a file that is yet to be made.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            Ok(target) => follow_links(&path.with_file_name("").join(target)),
            Err(_) => Ok(path.into()),
        },
        outcome => outcome,
    }
}
