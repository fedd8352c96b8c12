//! `firewall`: an nftables table that follows some sets.

mod nft;

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::nft::Kernel;
use super::{
    advice,
    directory::Directory,
    job::{Description, Job},
    kind::declare_if_none,
    output::note,
    standings::{Follower, News, Row, safeguards},
    values,
};
use crate::{
    blocking::{Blocklist, Purpose, Remarks, Safeguards, Table, TableName},
    crdt::{Kind, SetPattern},
    socket::{JobKind, JobState, request},
};

/// How often to see whether the table was flushed, and to try again after a failure.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// Among very many other rules a check is slow, and is made less often.
const PAUSE_PER_CHECK_TIME: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// So many checks in a row that each find the table changed are a failure.
const CONTESTED_AFTER: u32 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The sets of addresses to block; a name may end in *
    #[arg(value_name = "SET", required_unless_present = "remove", value_parser = values::pattern)]
    sets: Vec<SetPattern>,
    /// Never block this set's addresses; repeatable
    #[arg(long, value_name = "SET", value_parser = values::pattern)]
    except: Vec<SetPattern>,
    /// Also block private, loopback and link-local ranges that are listed
    #[arg(long)]
    allow_private: bool,
    /// Go ahead even if the first run for these sets lifts every ban that the table has
    #[arg(long)]
    allow_empty: bool,
    /// The table to keep; a second firewall on one host needs another
    #[arg(long, value_name = "NAME", default_value = "dotset")]
    table: TableName,
    /// Delete the table, and end its job
    #[arg(long, conflicts_with_all = ["sets", "except", "allow_private"])]
    remove: bool,
}

impl Args {
    fn patterns(&self) -> impl Iterator<Item = &SetPattern> {
        self.sets.iter().chain(&self.except)
    }
}

pub fn run(dir: &Directory, args: Args) -> Result<()> {
    if args.remove {
        return remove(dir, &args.table);
    }
    for set in &args.sets {
        ensure!(
            !args.except.iter().any(|it| it.covers(set.as_set())),
            "{set} is also an exception, so none of it would be blocked"
        );
    }
    let mut client = dir.running("firewall")?;
    for set in args.patterns() {
        // A set that may not be read is not refused here, since the grant may yet change.
        let kind = declare_if_none(&mut client, set, None).ok().flatten();
        ensure!(
            kind != Some(Kind::Domain),
            "{set} holds domain names, and a firewall blocks addresses: `dotset mirror` feeds names to a resolver"
        );
    }
    let spell = |patterns: &[SetPattern]| patterns.iter().map(SetPattern::to_string).collect();
    let description = Description {
        kind: JobKind::Firewall,
        name: args.table.to_string(),
        sets: spell(&args.sets),
        except: spell(&args.except),
    };
    let job = Job::start(dir, description)?;
    job.end_on_interrupt(format!(
        "the table inet {} stays, with its bans; `dotset firewall --remove` deletes it",
        args.table
    ))?;
    let follower = Follower {
        dir: dir.clone(),
        patterns: args.patterns().cloned().collect(),
        waits_for_catch_up: true,
    };
    let mut firewall = Firewall {
        dir,
        args: &args,
        job,
        list: None,
        safeguards: Safeguards::default(),
        kernel: Kernel::default(),
        hindrance: None,
        failure: None,
        remarks: Remarks::default(),
    };
    firewall.keep(&follower.start(client))
}

fn remove(dir: &Directory, table: &TableName) -> Result<()> {
    let (mut client, name) = (dir.open()?, table.to_string());
    let own = client.call(request::Hello {})?.name;
    let mut jobs = client.call(request::Jobs {})?.jobs.into_iter();
    let job = jobs.find(|it| (&it.device, it.kind, &it.name) == (&own, JobKind::Firewall, &name));
    if job.is_some_and(|job| job.state != JobState::Stopped) {
        bail!("a firewall keeps the table {table}, and would load it again: stop that first");
    }
    nft::run(&table.removal())?;
    client.call(request::EndJob { name }).ok();
    note(format_args!("the table inet {table} is gone"));
    Ok(())
}

struct Firewall<'a> {
    dir: &'a Directory,
    args: &'a Args,
    job: Job,
    /// `None` until the first snapshot. An earlier run's table stays as it is until then.
    list: Option<Blocklist>,
    safeguards: Safeguards,
    kernel: Kernel,
    /// Why the peer does not give the sets.
    hindrance: Option<String>,
    /// The failure that was last printed.
    failure: Option<String>,
    remarks: Remarks,
}

impl Firewall<'_> {
    fn keep(&mut self, news: &Receiver<News>) -> Result<()> {
        let mut check_at = Instant::now() + CHECK_EVERY;
        let (mut loaded, mut losses_in_a_row) = (Ok(()), 0);
        loop {
            let first = match news.recv_timeout(check_at.saturating_duration_since(Instant::now()))
            {
                Err(RecvTimeoutError::Disconnected) => bail!("the sets are no longer followed"),
                received => received.ok(),
            };
            let mut is_due = false;
            for news in first.into_iter().chain(news.try_iter().take(1000)) {
                is_due |= self.take(news)?;
            }
            if check_at <= Instant::now() {
                let began = Instant::now();
                let (was_loaded, is_intact) = (self.kernel.is_loaded(), self.kernel.is_intact());
                losses_in_a_row = if is_intact {
                    0
                } else {
                    losses_in_a_row + u32::from(was_loaded)
                };
                is_due |= !is_intact;
                let pause = began.elapsed() * PAUSE_PER_CHECK_TIME;
                check_at = Instant::now() + pause.clamp(CHECK_EVERY, LONGEST_PAUSE);
            }
            if is_due && let Some(list) = &self.list {
                self.job.report_behind();
                self.remarks
                    .update(list.remarks(&self.safeguards))
                    .iter()
                    .for_each(note);
                let (name, bans) = (self.args.table.clone(), list.blocked(&self.safeguards));
                loaded = (self
                    .kernel
                    .apply(Table::new(name, &bans, self.safeguards.port)))
                .context("cannot load the table");
            }
            let unloaded = loaded.as_ref().err().map(|error| format!("{error:#}"));
            let contested = (losses_in_a_row >= CONTESTED_AFTER).then(|| {
                "another program keeps changing the table; a second firewall needs its own --table".into()
            });
            match self.hindrance.clone().or(unloaded).or(contested) {
                None if self.list.is_none() => {}
                failure => self.report(failure),
            }
        }
    }

    /// Returns whether the table may have to change.
    fn take(&mut self, news: News) -> Result<bool> {
        match news {
            News::Snapshot(rows) => {
                if self.list.replace(Blocklist::default()).is_none() {
                    self.check_empty_sets(&rows)?;
                    self.declare_kinds();
                }
                self.hindrance = None;
                self.update(rows);
            }
            News::Changes(rows) => self.update(rows),
            News::Spared(spared) => self.safeguards = safeguards(&spared, self.args.allow_private),
            News::CatchingUp => {
                self.hindrance = Some("the table stays as it is until this device has caught up with another that has the group's sets".into());
                return Ok(false);
            }
            News::Refused(error) => {
                let cause = advice::error(&error.into());
                self.hindrance = Some(format!("the table stays as it is: {cause}"));
                return Ok(false);
            }
            News::Ended(error) => return Err(error),
        }
        Ok(true)
    }

    fn update(&mut self, rows: Vec<Row>) {
        let list = self.list.get_or_insert_default();
        for row in rows {
            if let Some(purpose) = Purpose::of(&row.set, &self.args.sets, &self.args.except) {
                list.update(purpose, &row.set, &row.member, row.listing.as_ref());
            }
        }
    }

    /// An empty set is usual at first, and is also how a mistyped name shows.
    fn check_empty_sets(&self, rows: &[Row]) -> Result<()> {
        let runs = rows.chunk_by(|a, b| a.set == b.set);
        let sets = Vec::from_iter(runs.map(|rows| &rows[0].set));
        let is_empty = |pattern: &&SetPattern| !sets.iter().any(|set| pattern.covers(set));
        for pattern in self.args.patterns().filter(is_empty) {
            note(format_args!(
                "note: {pattern} has no members yet; `dotset sets` names the sets"
            ));
        }
        let is_first = !self.job.has_succeeded() && !self.args.allow_empty;
        let table = Table::new(self.args.table.clone(), &[], None);
        ensure!(
            !(is_first
                && self.args.sets.iter().all(|it| is_empty(&it))
                && nft::has_bans_in(&table)),
            "nothing was changed: these sets are empty, so every ban in the table would be lifted; if that is meant, use --allow-empty"
        );
        Ok(())
    }

    /// So that the commands check what is added to these sets. A guest or a reader may not.
    fn declare_kinds(&self) {
        let Ok(Some(mut client)) = self.dir.find_running() else {
            return;
        };
        let patterns = self.args.patterns();
        for pattern in patterns.filter(|it| !it.as_set().name().ends_with('*')) {
            declare_if_none(&mut client, pattern, Some(Kind::Ip)).ok();
        }
    }

    fn report(&mut self, failure: Option<String>) {
        let outcome = failure.clone().map_or(Ok(()), |cause| Err(anyhow!(cause)));
        self.job.report(&outcome);
        if failure != self.failure {
            note(failure.as_deref().unwrap_or("the table is current"));
            self.failure = failure;
        }
    }
}
