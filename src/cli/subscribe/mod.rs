//! `subscribe` and `unsubscribe`: sets that the peer keeps equal to lists on the web.

mod download;
mod keeper;
mod load;
mod saved;

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

pub use self::keeper::keep_all;
use self::{
    download::{Validators, check_url, download},
    load::job_name,
    saved::{Loaded, Locked, Subscription},
};
use super::{
    directory::Directory,
    jobs::subscriptions_to,
    kind::{self, SetKind},
    output::{note, span, with_notes},
    progress::Progress,
    set_name::SetName,
    values,
    write::{ReplaceFlags, describe_changes},
};
use crate::{
    device::DeviceName,
    lists::{self, ListOptions},
    socket::{Client, JobState, request},
};

/// How long a running peer gets to notice a change to its subscriptions.
const NOTICE_TIME: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Subscribe {
    #[command(flatten)]
    set: SetName,
    /// Where the list is, by HTTPS or HTTP
    #[arg(value_parser = check_url)]
    url: String,
    /// How often to load it
    #[arg(long, value_name = "TIME", default_value = "12h", value_parser = values::interval)]
    every: Duration,
    /// The longest that one download may take
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = values::interval)]
    timeout: Duration,
    #[command(flatten)]
    flags: ReplaceFlags,
}

#[derive(clap::Args)]
pub struct Unsubscribe {
    #[command(flatten)]
    set: SetName,
}

pub fn subscribe(dir: &Directory, args: Subscribe) -> Result<()> {
    ensure!(
        !args.set.is_map(),
        "a list goes into a set, and {} is a map",
        args.set
    );
    let (name, set) = (args.set.to_string(), args.set.with_policy().to_string());
    args.set.check_not_padded()?;
    let flags = args.flags;
    let mut client = dir.open()?;
    let (own, home) = introduce(dir, &mut client)?;
    drop(Locked::open(&home)?);
    if let Some(rival) = subscriptions_to(&mut client, &set)?
        .iter()
        .find(|job| job.device != own)
    {
        bail!(
            "nothing was written: {0} subscribes to {name} already; unsubscribe there, or if {0} has left, `dotset forget` it",
            rival.device
        );
    }
    let kind =
        SetKind::settle(&mut client, &args.set, flags.list.kind).context("nothing was written")?;
    // The directory is not held through the download.
    drop(client);

    let progress = Progress::new("downloading");
    let list = download(&args.url, &Validators::default(), args.timeout);
    drop(progress);
    let list = list
        .context("nothing was written")?
        .context("the server sent no list")?;
    let mut options = ListOptions {
        kind: kind.kind,
        ..flags.list.options()
    };
    options.kind = Some(lists::find_kind(&list.body, &options).context("nothing was written")?);
    let mut subscription = Subscription {
        url: args.url,
        every_ms: values::millis(args.every),
        timeout_ms: values::millis(args.timeout),
        list: options,
        guard: flags.guard,
        note: flags.note.note,
        loaded: Loaded::default(),
    };
    let members = with_notes(|notes| load::read(&mut subscription, &list.body, notes));
    let list = (list, members.context("nothing was written")?);

    let (mut client, mut locked) = (dir.open()?, Locked::open(&home)?);
    let replaced = load::replace(&mut client, &name, &mut subscription, list, flags.dry_run)?;
    let changes = describe_changes(replaced.added, replaced.removed, flags.dry_run);
    if flags.dry_run {
        note(changes);
        return Ok(());
    }
    // A guest may not declare, and its subscription has the kind all the same.
    kind::declare_if_none(&mut client, &name, subscription.list.kind).ok();
    locked.subscriptions.insert(set.clone(), subscription);
    locked.save()?;
    let is_kept = |client: &mut Client| {
        let jobs = subscriptions_to(client, &set)?;
        Ok(jobs
            .iter()
            .any(|job| job.device == own && job.state != JobState::Stopped))
    };
    ensure!(
        !client.found_running() || soon(&mut client, is_kept)?,
        "{} was loaded once, and the running peer does not keep it: that must be `dotset serve`, whose log says why",
        args.set
    );
    let keeper = match client.found_running() {
        true => "the peer loads",
        false => "once `dotset serve` runs here, it loads",
    };
    let every = span(args.every);
    note(format_args!("{changes}; {keeper} the list every {every}"));
    Ok(())
}

pub fn unsubscribe(dir: &Directory, Unsubscribe { set: name }: Unsubscribe) -> Result<()> {
    let (mut client, set) = (dir.open()?, name.with_policy().to_string());
    let (own, home) = introduce(dir, &mut client)?;
    let mut locked = Locked::open(&home)?;
    if locked.subscriptions.remove(&set).is_none() {
        match subscriptions_to(&mut client, &set)?
            .iter()
            .find(|job| job.device != own)
        {
            Some(job) => bail!(
                "the subscription to {name} is on {}: unsubscribe there",
                job.device
            ),
            None => bail!("this device has no subscription to {name}; `dotset jobs` lists them"),
        }
    }
    locked.save()?;
    // A peer that keeps it ends the job by itself, and refuses this meanwhile.
    soon(&mut client, |client| {
        client
            .call(request::EndJob {
                name: job_name(&set),
            })
            .ok();
        Ok(subscriptions_to(client, &set)?
            .iter()
            .all(|job| job.device != own))
    })?;
    note(format_args!(
        "{name} keeps its members, and no longer follows the list"
    ));
    Ok(())
}

/// The device's name, and its own directory, which `--dir` need not be.
fn introduce(dir: &Directory, client: &mut Client) -> Result<(DeviceName, PathBuf)> {
    let greeting = client.call(request::Hello {})?;
    let home = greeting
        .dir
        .map_or_else(|| dir.path(), |home| Ok(home.into()))?;
    Ok((greeting.name, home))
}

fn soon(client: &mut Client, mut holds: impl FnMut(&mut Client) -> Result<bool>) -> Result<bool> {
    let started = Instant::now();
    while !holds(client)? {
        if started.elapsed() > NOTICE_TIME {
            return Ok(false);
        }
        thread::sleep(POLL);
    }
    Ok(true)
}
