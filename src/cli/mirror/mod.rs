//! `mirror`: a file that follows a set, and a command that follows the file.

mod file;
mod pace;

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use self::pace::Pace;
use super::{
    directory::Directory,
    job::{Description, Job},
    kind::SetKind,
    output::{note, span},
    set_name::SetName,
    standings::{Follower, News, Row, safeguards},
    values,
};
use crate::{
    blocking::{FileFormat, Layout, Remarks, Safeguards, Sets},
    crdt::{Kind, SetPattern},
    socket::{JobKind, JsonMember, request},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    set: SetName,
    /// The file to keep equal to the set
    file: PathBuf,
    /// Run this with sh at the start and when the file changes, until it succeeds
    ///
    /// It finds the file's path in $DOTSET_FILE and the set's name in $DOTSET_SET.
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// Write a file that this program loads as it is
    #[arg(long, default_value = "plain")]
    format: FileFormat,
    /// Write only the members that parse, spelled one way
    #[arg(long = "as", value_name = "KIND")]
    kind: Option<Kind>,
    /// Keep private, loopback and link-local ranges in an nftables or nginx file
    #[arg(long)]
    allow_private: bool,
    /// Leave out this set's members, and cut them out of ranges; repeatable
    #[arg(long, value_name = "SET", value_parser = values::pattern)]
    except: Vec<SetPattern>,
    /// Also write the file and run the command this often, which mends a deleted file
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    every: Option<Duration>,
    /// Write into the file instead of replacing it, for one that is mounted into a container
    #[arg(long)]
    in_place: bool,
    /// Go ahead even if the first run empties a file that has content
    #[arg(long)]
    allow_empty: bool,
    /// Do not wait for a device that has joined, or lost its store, to catch up with another
    #[arg(long)]
    at_once: bool,
}

pub fn run(dir: &Directory, args: Args) -> Result<()> {
    let layout = Layout {
        format: args.format,
        kind: args.kind,
        set: args.set.id(),
    };
    ensure!(
        !layout.contradicts_itself(),
        "nftables and nginx files hold addresses, and hosts and dnsmasq files hold domains: leave --as out"
    );
    ensure!(
        !args.set.to_string().ends_with('*'),
        "a file follows one set, so run a mirror for each; if * is part of the name, add its policy"
    );
    let mut client = dir.running("mirror")?;
    let declared = SetKind::settle(&mut client, &args.set, None)?.kind;
    if let Some(declared) = declared.filter(|&kind| !layout.can_hold(kind)) {
        bail!(
            "{} has the kind {declared}, so such a file would hold none of it",
            args.set
        );
    }
    // This refuses a bare name that exists only under another policy.
    client.call(request::Contains {
        set: args.set.to_string(),
        member: JsonMember::default(),
    })?;
    let set = args.set.with_policy().to_string();
    let follower = Follower {
        dir: dir.clone(),
        patterns: [set.parse()?]
            .into_iter()
            .chain(args.except.clone())
            .collect(),
        waits_for_catch_up: !args.at_once,
    };
    let description = Description {
        kind: JobKind::Mirror,
        name: std::path::absolute(&args.file)?.display().to_string(),
        sets: vec![set],
        except: args.except.iter().map(SetPattern::to_string).collect(),
    };
    let mut mirror = Mirror {
        args: &args,
        layout,
        job: Job::start(dir, description)?,
        news: follower.start(client),
        sets: None,
        safeguards: Safeguards::default(),
        is_catching_up: false,
        remarks: Remarks::default(),
        applied: None,
        pace: Pace::new(args.every, args.exec.is_some()),
    };
    mirror
        .job
        .end_on_interrupt(format!("{} stays as it is", args.file.display()))?;
    if let Err(error) = mirror.begin() {
        // A mistyped command leaves no job that needs attention.
        if !mirror.job.has_succeeded() {
            mirror.job.end();
        }
        return Err(error);
    }
    loop {
        mirror.wait_until_due()?;
        let text = mirror.render();
        if mirror.pace.is_forced(Instant::now()) || mirror.applied.as_ref() != Some(&text) {
            let written = mirror.write_file(&text);
            mirror.finish(text, written);
        } else {
            mirror.pace.note_unchanged();
            mirror.job.report(&Ok(()));
        }
    }
}

struct Mirror<'a> {
    args: &'a Args,
    layout: Layout,
    job: Job,
    news: Receiver<News>,
    /// `None` until the first snapshot.
    sets: Option<Sets>,
    safeguards: Safeguards,
    is_catching_up: bool,
    remarks: Remarks,
    /// The text for which the command last ran, unless that failed.
    applied: Option<String>,
    pace: Pace,
}

impl Mirror<'_> {
    /// A file that cannot be written even once is probably a wrong path, so it is not tried again.
    fn begin(&mut self) -> Result<()> {
        while self.sets.is_none() {
            self.take(self.news.recv()?)?;
        }
        let (Args { set, file, .. }, text) = (self.args, self.render());
        let is_empty = text == self.layout.render(&Sets::new(), &self.safeguards).0;
        let has_content =
            || fs::read(file).is_ok_and(|old| !old.is_empty() && old != text.as_bytes());
        ensure!(
            !is_empty || self.args.allow_empty || self.job.has_succeeded() || !has_content(),
            "nothing was written: {set} has no members for {}, which has content; `dotset sets` names the sets, and --allow-empty empties the file",
            file.display()
        );
        self.write_file(&text)?;
        self.finish(text, Ok(()));
        Ok(())
    }

    /// Takes in news until it is time to write.
    fn wait_until_due(&mut self) -> Result<()> {
        loop {
            let patience = self.pace.patience(Instant::now());
            let news = match self.news.recv_timeout(patience) {
                Ok(news) => news,
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => bail!("the set is no longer being followed"),
            };
            if self.take(news)? {
                self.pace.note_change(Instant::now());
            }
            if patience.is_zero() {
                return Ok(());
            }
        }
    }

    /// Returns whether the file may have to change.
    fn take(&mut self, news: News) -> Result<bool> {
        match news {
            News::Snapshot(rows) => {
                if std::mem::take(&mut self.is_catching_up) {
                    note("caught up");
                }
                self.sets = None;
                self.update(rows);
            }
            News::Changes(rows) => self.update(rows),
            News::Spared(spared) => {
                self.safeguards = safeguards(&spared, self.args.allow_private);
                return Ok(self.layout.is_firewall());
            }
            News::CatchingUp => {
                if !std::mem::replace(&mut self.is_catching_up, true) {
                    note(
                        "this device has joined or lost its store, so nothing is written until it has caught up with another that has the group's sets; if there is none, use --at-once, or run `dotset assume-caught-up`",
                    );
                }
                self.job.report_behind();
                return Ok(false);
            }
            News::Refused(error) => return Err(error.into()),
            News::Ended(error) => return Err(error),
        }
        Ok(true)
    }

    fn update(&mut self, rows: Vec<Row>) {
        let sets = self.sets.get_or_insert_default();
        let except = &self.args.except;
        // A set's own name may end in *, and then the peer sends others too.
        let is_wanted =
            |row: &Row| row.set == self.layout.set || except.iter().any(|it| it.covers(&row.set));
        for row in rows.into_iter().filter(is_wanted) {
            let members = sets.entry(row.set).or_default();
            match row.listing {
                Some(listing) => members.insert(row.member, listing),
                None => members.remove(&row.member),
            };
        }
    }

    fn render(&mut self) -> String {
        let sets = self.sets.get_or_insert_default();
        let (text, remarks) = self.layout.render(sets, &self.safeguards);
        self.remarks.update(remarks).iter().for_each(note);
        text
    }

    fn write_file(&self, text: &str) -> Result<()> {
        let write = if self.args.in_place {
            file::overwrite
        } else {
            file::replace
        };
        write(&self.args.file, text)
            .with_context(|| format!("cannot write {}", self.args.file.display()))
    }

    /// Runs the command if `text` was `written`, and reports how that went.
    fn finish(&mut self, text: String, written: Result<()>) {
        // A command that hangs leaves the job behind. One that has been failing stays so.
        if self.applied.take().is_some() {
            self.job.report_behind();
        }
        let outcome = written.and_then(|()| self.run_command());
        self.job.report(&outcome);
        self.pace.note_run(Instant::now(), outcome.is_ok());
        match outcome {
            Ok(()) => self.applied = Some(text),
            Err(error) => {
                let pause = span(self.pace.retry_pause());
                note(format_args!("{error:#}; trying again in {pause}"));
            }
        }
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
