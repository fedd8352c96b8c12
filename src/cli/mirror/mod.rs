//! `mirror`: a file that follows a set, and a command that follows the file.

mod file;

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    directory::Directory,
    follow::{Follower, SetUpdate, Start},
    output::{note, span},
    set_name::SetName,
    values,
};
use crate::{
    blocking::{Contents, FileFormat, Layout, Rendered, Rows},
    lists::Spelling,
    socket::{Client, request},
};

/// Changes that come within this time of the first share one run of the command.
const GATHER_TIME: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const QUEUED_UPDATES: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    set: SetName,
    /// The file to keep equal to the set
    file: PathBuf,
    /// Run this with sh at the start and after changes, until it succeeds
    ///
    /// It finds the file's path in $DOTSET_FILE and the set's name in $DOTSET_SET.
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// Write a file that this program loads as it is
    #[arg(long, default_value = "plain")]
    format: FileFormat,
    /// Write only the members that parse, spelled one way
    #[arg(long = "as", value_name = "KIND")]
    spelling: Option<Spelling>,
    /// Keep private, loopback and link-local ranges in an nftables or nginx file
    #[arg(long)]
    allow_private: bool,
    /// Leave out this set's members, and cut them out of ranges; repeatable
    #[arg(long, value_name = "SET")]
    except: Vec<SetName>,
    /// Also write the file and run the command this often, which mends a flushed firewall
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    every: Option<Duration>,
    /// Write into the file instead of replacing it, for one that is mounted into a container
    #[arg(long)]
    in_place: bool,
    /// Do not wait for a device that has joined, or lost its store, to catch up with another
    #[arg(long)]
    at_once: bool,
}

/// News of each of [`Mirror::sets`].
struct Followed {
    updates: Vec<SetUpdate>,
    port: Option<u16>,
}

pub fn run(dir: &Directory, args: Args) -> Result<()> {
    let layout = Layout {
        format: args.format,
        spelling: args.spelling,
        allow_private: args.allow_private,
    };
    ensure!(
        !layout.contradicts_itself(),
        "nftables and nginx files hold addresses, and hosts and dnsmasq files hold domains: leave --as out"
    );
    let start = if args.at_once {
        Start::AtOnce
    } else {
        Start::OnceCaughtUp
    };
    let (sender, updates) = mpsc::sync_channel(QUEUED_UPDATES);
    let mut mirror = Mirror {
        sets: vec![Rows::new(); 1 + args.except.len()],
        args: &args,
        layout,
        dir,
        failure_report: None,
        port: None,
        remarks: Vec::new(),
        retry: None,
    };
    let sets = [&args.set]
        .into_iter()
        .chain(&args.except)
        .cloned()
        .collect();
    let mut follower = Follower::new(dir, sets, "mirror", start)?;
    let mut next = move || {
        Ok(Followed {
            updates: follower.next()?,
            port: follower.port(),
        })
    };
    mirror.apply(next()?);
    thread::spawn(move || while sender.send(next()).is_ok() {});
    mirror.warn_of_empty_sets();
    // A file that cannot be written even once is probably a wrong path, so it is not retried.
    mirror.write_file()?;
    mirror.plan_retry(mirror.run_command());
    loop {
        mirror.wait_until_due(&updates)?;
        let outcome = mirror.write_file().and_then(|()| mirror.run_command());
        mirror.plan_retry(outcome);
    }
}

struct Mirror<'a> {
    args: &'a Args,
    layout: Layout,
    dir: &'a Directory,
    /// While writing or the command fails, the connection that keeps that in the peer's status.
    failure_report: Option<Client>,
    /// The set, and then those of `--except`.
    sets: Vec<Rows>,
    port: Option<u16>,
    /// What was last said about members that are left out, so that it is not repeated.
    remarks: Vec<String>,
    /// The pause before the next try, if the last one failed.
    retry: Option<Duration>,
}

impl Mirror<'_> {
    /// Returns whether the file may have changed.
    fn apply(&mut self, Followed { updates, port }: Followed) -> bool {
        let mut has_changed =
            std::mem::replace(&mut self.port, port) != port && self.layout.uses_port();
        for (update, rows) in updates.into_iter().zip(&mut self.sets) {
            has_changed |= !update.apply(rows).is_empty();
        }
        has_changed
    }

    fn warn_of_empty_sets(&self) {
        let Args {
            set, file, except, ..
        } = self.args;
        let is_filled = || {
            fs::read(file).is_ok_and(|old| !old.is_empty() && old != self.render().text.as_bytes())
        };
        if self.sets[0].is_empty() {
            let outcome = match is_filled() {
                true => "loses its lines",
                false => "lists nothing yet",
            };
            note(format_args!(
                "warning: {set} has no members, so {} {outcome}; `dotset sets` names the sets",
                file.display()
            ));
        }
        for (set, _) in except
            .iter()
            .zip(&self.sets[1..])
            .filter(|(_, members)| members.is_empty())
        {
            note(format_args!(
                "note: {set} has no members, so --except leaves nothing out yet"
            ));
        }
    }

    /// Takes in updates until shortly after the first change, or until it is time to write again anyway.
    fn wait_until_due(&mut self, updates: &Receiver<Result<Followed>>) -> Result<()> {
        let pause = self.retry.into_iter().chain(self.args.every).min();
        let mut due = pause.and_then(|pause| Instant::now().checked_add(pause));
        loop {
            let patience = due.map_or(Duration::MAX, |due| {
                due.saturating_duration_since(Instant::now())
            });
            let has_changed = match updates.recv_timeout(patience) {
                Ok(followed) => self.apply(followed?),
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => bail!("the set is no longer being followed"),
            };
            if patience.is_zero() {
                return Ok(());
            }
            if has_changed {
                due = due.into_iter().chain([Instant::now() + GATHER_TIME]).min();
            }
        }
    }

    fn plan_retry(&mut self, outcome: Result<()>) {
        self.failure_report = outcome
            .as_ref()
            .err()
            .and_then(|error| self.report_failure(error));
        self.retry = outcome.err().map(|error| {
            let pause = self
                .retry
                .map_or(FIRST_RETRY, |pause| LONGEST_RETRY.min(pause * 2));
            note(format_args!("{error:#}; trying again in {}", span(pause)));
            pause
        });
    }

    /// On a new connection each time, since the peer may have restarted.
    fn report_failure(&self, error: &anyhow::Error) -> Option<Client> {
        let Args { set, file, .. } = self.args;
        let failure = format!("the mirror of {set} to {}: {error:#}", file.display());
        let mut client = self.dir.find_running().ok()??;
        let failure = Some(failure);
        client.call(request::Hook { failure }).ok().map(|_| client)
    }

    fn render(&self) -> Rendered {
        self.layout.render(&Contents {
            set: self.args.set.id().to_string(),
            rows: &self.sets[0],
            exceptions: self.sets[1..].iter().flat_map(Rows::keys).collect(),
            port: self.port,
        })
    }

    fn write_file(&mut self) -> Result<()> {
        let Rendered { text, remarks } = self.render();
        remarks
            .iter()
            .filter(|remark| !self.remarks.contains(remark))
            .for_each(note);
        self.remarks = remarks;
        let write = if self.args.in_place {
            file::overwrite
        } else {
            file::replace
        };
        write(&self.args.file, &text)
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
