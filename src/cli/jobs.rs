//! `jobs`: each device's mirrors, firewalls and subscriptions, and how they are doing.

use anyhow::{Result, ensure};

use super::{
    directory::Directory,
    output::{moment, note, print_json, print_lines},
};
use crate::{
    crdt::Right,
    device::DeviceName,
    socket::{Client, JobKind, JobReply, JobState, parse_set, request},
    words::{count, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Drop this device's stopped job of this name, so that nobody misses it
    #[arg(long, value_name = "NAME", conflicts_with = "json")]
    forget: Option<String>,
}

pub fn run(dir: &Directory, Args { json, forget }: Args) -> Result<()> {
    let mut client = dir.open()?;
    let own_name = client.call(request::Hello {})?.name;
    let jobs = client.call(request::Jobs {})?.jobs;
    if let Some(name) = forget {
        let name = own_job_named(&name, &jobs, &own_name)?;
        client.call(request::EndJob { name })?;
        return Ok(());
    } else if json {
        return print_json(&jobs);
    } else if jobs.is_empty() {
        note("no job is known: `dotset firewall`, `mirror` and `subscribe` each start one");
    }
    let jobs: Vec<_> = jobs.iter().collect();
    print_lines(lines(&jobs))?;
    if !client.found_running() {
        note("no peer runs here, so their states are not known");
        return Ok(());
    }
    let troubles = troubles(&jobs, &own_name).into_iter();
    troubles.for_each(|trouble| note(format_args!("! {trouble}")));
    Ok(())
}

/// A mirror's file may be given by a relative path.
fn own_job_named(name: &str, jobs: &[JobReply], own_name: &DeviceName) -> Result<String> {
    let path = std::path::absolute(name).ok();
    let (own, others): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.device == *own_name);
    let is_file = |job: &&&JobReply| path.as_deref() == Some(job.name.as_ref());
    let exact = own.iter().find(|job| job.name == name);
    if let Some(job) = exact.or_else(|| own.iter().find(is_file)) {
        return Ok(job.name.clone());
    }
    ensure!(
        others.iter().all(|job| job.name != name),
        "{name} is a job of another device: run this there, or `dotset forget` a device that has left"
    );
    anyhow::bail!("this device has no job called {name}; `dotset jobs` names them")
}

/// A table, or nothing if there are no jobs.
pub fn lines(jobs: &[&JobReply]) -> Vec<String> {
    let heading = ["DEVICE", "JOB", "NAME", "SETS", "STATE", "LAST SUCCESS"].map(String::from);
    let rows = (!jobs.is_empty()).then_some(heading).into_iter();
    table(
        &rows
            .chain(jobs.iter().copied().map(row))
            .collect::<Vec<_>>(),
    )
}

fn row(job: &JobReply) -> [String; 6] {
    let mut sets = job.sets.join(", ");
    if !job.except.is_empty() {
        sets += &format!(" except {}", job.except.join(", "));
    }
    [
        job.device.to_string(),
        job.kind.to_string(),
        job.name.clone(),
        sets,
        match job.away {
            true => "device away".into(),
            false => job.state.to_string(),
        },
        job.at_ms.map(moment).unwrap_or_default(),
    ]
}

/// A sentence for each job that needs attention, and one for all those of a device that is away.
pub fn troubles(jobs: &[&JobReply], own_name: &DeviceName) -> Vec<String> {
    let troubled: Vec<_> = jobs.iter().filter(|job| job.needs_attention).collect();
    let groups = troubled.chunk_by(|a, b| a.away && a.device == b.device);
    let sentence = |group: &[&&JobReply]| match group[0] {
        job if job.away => format!(
            "{}: it has {}, and there is no current news of it: start it, with --roaming if it comes and goes; if it has left for good, `dotset forget` it",
            job.device,
            count(group.len() as u64, "job")
        ),
        job if job.device == *own_name => trouble(job, ""),
        job => format!("{}: {}", job.device, trouble(job, " there")),
    };
    groups.map(sentence).collect()
}

fn trouble(job: &JobReply, place: &str) -> String {
    let subject = format!("the {} {}", job.kind, job.name);
    match (job.state, &job.failure) {
        (JobState::Failing, Some(failure)) => format!("{subject} is failing: {failure}"),
        (JobState::Failing, None) => format!("{subject} is failing"),
        (JobState::Behind | JobState::Current, _) => {
            format!("{subject} is behind: if that lasts, see its log")
        }
        (JobState::Stopped, failure) => {
            let failure = failure.as_ref();
            let failure = failure.map_or(String::new(), |it| format!(" while failing ({it})"));
            let way_out = match job.kind {
                JobKind::Subscription => "`dotset serve` runs it, and `dotset unsubscribe` ends it",
                _ => "start it again, or drop it with `dotset jobs --forget`",
            };
            format!("{subject} has stopped{failure}: {way_out}{place}")
        }
    }
}

/// The subscriptions to `set` that this device knows of, its own included. `set` has its policy.
pub fn subscriptions_to(client: &mut Client, set: &str) -> Result<Vec<JobReply>> {
    let mut jobs = client.call(request::Jobs {})?.jobs;
    jobs.retain(|job| job.kind == JobKind::Subscription && job.sets == [set]);
    if jobs.is_empty() {
        return Ok(jobs);
    }
    let (id, devices) = (parse_set(set)?, client.call(request::Status {})?.peers);
    // Any device can report any job, and one that may not write to the set is no rival.
    let lacks_right = |job: &JobReply| {
        let device = devices.iter().find(|device| device.name == job.device);
        let grant = device.and_then(|device| device.grant.as_ref());
        grant.is_some_and(|grant| grant.right(id.name()) != Some(Right::Write))
    };
    jobs.retain(|job| !lacks_right(job));
    Ok(jobs)
}
