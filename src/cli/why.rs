//! `why`: what lists an address or a name, what spares it, and which devices enforce that.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    directory::Directory,
    output::{even_if_unread, moment, note, print_lines, print_verdict, quoted},
    standings::{Row, Rows, safeguards},
};
use crate::{
    addresses::AddressRange,
    blocking::{Blocklist, Purpose, Safeguards, Skip, exception_in, is_too_wide, judge},
    crdt::{SetId, Timestamp},
    lists::{Line, domain},
    socket::{
        Client, JobKind, JobReply, JobState, JsonMember, SparedReply, parse_set,
        reply::{Mark, MarkKind, Reply},
        request,
    },
    words::table,
};

/// The most sets that one request may name.
const SETS_AT_ONCE: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// An address, a range or a domain name
    #[arg(value_name = "ADDRESS|NAME", value_parser = Subject::parse)]
    subject: Subject,
    /// Print nothing, and exit with 0 if it is a member's address, as fail2ban's ignorecommand needs
    #[arg(long, conflicts_with = "json")]
    is_member: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
enum Subject {
    Addresses(AddressRange),
    Name(String),
}

#[derive(Serialize)]
struct Answer {
    entries: Vec<Listed>,
    /// What spares it on every device.
    spared: Vec<String>,
    jobs: Vec<Enforcer>,
}

#[derive(Serialize)]
struct Listed {
    set: String,
    member: JsonMember,
    #[serde(flatten)]
    mark: Mark,
    /// Why no firewall goes by it.
    skipped: Option<&'static str>,
}

/// A job that follows a set which lists the subject.
#[derive(Serialize)]
struct Enforcer {
    #[serde(flatten)]
    job: JobReply,
    effect: Effect,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Effect {
    Blocks,
    BlocksPart,
    /// Only if it was told to block private addresses, which is not known here.
    BlocksIfPrivate,
    /// Only if it writes a file in which a name covers those below it.
    BlocksIfSubtrees,
    Spares,
}

impl Subject {
    fn parse(text: &str) -> Result<Self> {
        let range = AddressRange::parse(text.as_bytes()).map(Self::Addresses);
        range
            .or_else(|| domain(text.as_bytes()).map(Self::Name))
            .context("it is neither an address nor a domain name")
    }

    fn is_covered_by(&self, member: &[u8]) -> bool {
        match self {
            Self::Addresses(range) => {
                AddressRange::parse(member).is_some_and(|listed| listed.overlaps(*range))
            }
            Self::Name(name) => listed_name(member).is_some_and(|listed| {
                (name.strip_suffix(&listed))
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }),
        }
    }
}

fn listed_name(member: &[u8]) -> Option<String> {
    domain(exception_in(member).unwrap_or(member))
}

pub fn run(
    dir: &Directory,
    Args {
        subject,
        is_member,
        json,
    }: Args,
) -> Result<bool> {
    let mut client = dir.open()?;
    let spared = client.call(request::Spared {})?;
    if is_member {
        let mut addresses = spared.addresses.iter().map(|it| it.address.into());
        return Ok(
            matches!(subject, Subject::Addresses(range) if addresses.any(|it| range.contains(it))),
        );
    }
    let rows = covering(&mut client, &subject)?;
    let mut entries = Vec::new();
    for row in &rows {
        entries.extend(entries_of(&mut client, &subject, row)?);
    }
    let jobs = client.call(request::Jobs {})?.jobs.into_iter();
    let is_guest = client.call(request::Status {})?.grant.is_some();
    let knows_jobs = client.found_running() && !is_guest;
    drop(client);
    let enforcer = |job: JobReply| {
        let effect = effect_of(&job, &subject, &rows, &spared)?;
        Some(Enforcer { job, effect })
    };
    let answer = Answer {
        entries,
        spared: match subject {
            Subject::Addresses(range) => reasons_to_spare(range, &spared),
            Subject::Name(_) => Vec::new(),
        },
        jobs: jobs.filter_map(enforcer).collect(),
    };
    match json {
        true => print_verdict(&answer)?,
        false => even_if_unread(print_lines(describe(&answer, knows_jobs)))?,
    }
    Ok(!answer.entries.is_empty())
}

/// The members of every set and map that cover `subject`, however they are spelled.
fn covering(client: &mut Client, subject: &Subject) -> Result<Vec<Row>> {
    let mut sets = Vec::new();
    client.stream(request::Sets {}, |reply| {
        if let Reply::Sets(part) = reply {
            sets.extend(
                part.iter()
                    .map(|set| format!("{}:{}", set.name, set.policy)),
            );
        }
        Ok::<_, anyhow::Error>(())
    })?;
    let (mut rows, mut found) = (Rows::default(), Vec::new());
    for sets in sets.chunks(SETS_AT_ONCE).map(<[_]>::to_vec) {
        let follow = false;
        client.stream(request::Standings { sets, follow }, |reply| {
            rows.read(reply)?;
            found
                .extend((rows.take().into_iter()).filter(|row| subject.is_covered_by(&row.member)));
            Ok::<_, anyhow::Error>(())
        })?;
    }
    Ok(found)
}

fn entries_of(client: &mut Client, subject: &Subject, row: &Row) -> Result<Vec<Listed>> {
    let member = JsonMember(row.member.clone());
    let policy = row.set.policy().map_or("map", |policy| policy.name());
    let request = request::Inspect {
        set: format!("{}:{policy}", row.set.name()),
        member: member.clone(),
    };
    let skip = match (subject, &row.listing) {
        (Subject::Addresses(_), Some(listing)) => judge(&row.member, listing).err(),
        _ => None,
    };
    let now = Timestamp::from(std::time::SystemTime::now());
    let counts = |mark: &Mark| {
        !matches!(mark.kind, MarkKind::Remove { .. }) && mark.expires_ms.is_none_or(|at| at > now)
    };
    let listed = |mark| Listed {
        set: row.set.to_string(),
        member: member.clone(),
        mark,
        skipped: skip.map(|skip| skip.describe()),
    };
    let marks = client.call(request)?.marks.into_iter();
    Ok(marks.filter(counts).map(listed).collect())
}

fn reasons_to_spare(range: AddressRange, spared: &SparedReply) -> Vec<String> {
    let members = (spared.addresses.iter())
        .filter(|it| range.contains(it.address.into()))
        .map(|it| format!("{} is an address of the member {}", it.address, it.device));
    let private = Safeguards::private_ranges()
        .filter(|private| private.overlaps(range))
        .map(|private| format!("{private} is private, unless a job has --allow-private"));
    members.chain(private).collect()
}

/// What `job` uses `set` for, if anything.
fn purpose_in(job: &JobReply, set: &SetId) -> Option<Purpose> {
    let parse = |patterns: &[String]| Vec::from_iter(patterns.iter().flat_map(|it| it.parse()));
    Purpose::of(set, &parse(&job.sets), &parse(&job.except))
}

/// `None` unless `job` enforces a set that lists `subject`.
fn effect_of(
    job: &JobReply,
    subject: &Subject,
    rows: &[Row],
    spared: &SparedReply,
) -> Option<Effect> {
    let rows = rows
        .iter()
        .filter_map(|row| Some((purpose_in(job, &row.set)?, row)));
    let rows = Vec::from_iter(rows);
    if job.kind == JobKind::Subscription || rows.iter().all(|it| it.0 != Purpose::Bans) {
        return None;
    }
    match subject {
        Subject::Addresses(range) => Some(effect_on_addresses(*range, &rows, spared)),
        Subject::Name(_) if job.kind == JobKind::Firewall => None,
        Subject::Name(name) => Some(effect_on_name(name, &rows)),
    }
}

fn effect_on_addresses(
    range: AddressRange,
    rows: &[(Purpose, &Row)],
    spared: &SparedReply,
) -> Effect {
    let mut list = Blocklist::default();
    for (purpose, row) in rows {
        list.update(*purpose, &row.set, &row.member, row.listing.as_ref());
    }
    // Minus one, since the whole of IPv6 has one address too many to count.
    let last_blocked = |allow_private| {
        let bans = list.blocked(&safeguards(spared, allow_private)).into_iter();
        let parts = bans.map(|ban| ban.range).filter(|it| it.overlaps(range));
        let sizes = parts.map(|it| it.last.min(range.last) - it.first.max(range.first));
        sizes.reduce(|sum, size| sum + size + 1)
    };
    match last_blocked(false) {
        Some(size) if size == range.last - range.first => Effect::Blocks,
        Some(_) => Effect::BlocksPart,
        None if last_blocked(true).is_some() => Effect::BlocksIfPrivate,
        None => Effect::Spares,
    }
}

/// The nearest listed name decides, and an exception prevails over a ban of the same name.
fn effect_on_name(name: &str, rows: &[(Purpose, &Row)]) -> Effect {
    let verdicts = rows.iter().filter_map(|(purpose, row)| {
        let spares = *purpose == Purpose::Exceptions || exception_in(&row.member).is_some();
        Some((listed_name(&row.member)?.len(), spares))
    });
    match verdicts.max() {
        Some((length, false)) if length == name.len() => Effect::Blocks,
        Some((_, false)) => Effect::BlocksIfSubtrees,
        _ => Effect::Spares,
    }
}

fn describe(answer: &Answer, knows_jobs: bool) -> Vec<String> {
    if answer.entries.is_empty() {
        return vec!["no set that this device holds lists it".into()];
    }
    let entries = answer.entries.iter().map(|listed @ Listed { mark, .. }| {
        let author = mark.by.as_ref().map_or("an unknown device".into(), quoted);
        [
            Some(format!("  {}", listed.set)),
            Some(Line(&listed.member.0).to_string()),
            Some(format!("added by {author}")),
            mark.at_ms.map(|at| format!("at {}", moment(at))),
            mark.expires_ms.map(|at| format!("until {}", moment(at))),
            (mark.note.as_ref()).map(|note| format!("note: {}", quoted(note))),
            listed.skipped.map(|skip| format!("skipped: it is {skip}")),
        ]
        .map(Option::unwrap_or_default)
    });
    let jobs = answer.jobs.iter().map(|enforcer| {
        let job = &enforcer.job;
        let kind = match job.kind {
            JobKind::Firewall => "firewall",
            _ => "mirror",
        };
        [
            format!("  {}", job.device),
            format!("{kind} {}", quoted(&job.name)),
            describe_effect(enforcer, answer),
        ]
    });
    let mut lines = vec!["listed:".into()];
    lines.extend(table(&Vec::from_iter(entries)));
    lines.extend(answer.spared.iter().map(|why| format!("spared: {why}")));
    lines.push(match (answer.jobs.is_empty(), knows_jobs) {
        (true, true) => "no job enforces those sets".into(),
        (false, true) => "jobs:".into(),
        (_, false) => "jobs, of which only a running member knows all:".into(),
    });
    lines.extend(table(&Vec::from_iter(jobs)));
    lines
}

fn describe_effect(Enforcer { job, effect }: &Enforcer, answer: &Answer) -> String {
    let is_exception = |set: &&String| {
        parse_set(set).is_ok_and(|set| purpose_in(job, &set) == Some(Purpose::Exceptions))
    };
    let counting = answer.entries.iter().filter(|it| it.skipped.is_none());
    let exceptions = BTreeSet::from_iter(counting.map(|it| &it.set).filter(is_exception));
    let exceptions = Vec::from_iter(exceptions.into_iter().map(String::as_str)).join(", ");
    let (blocks, lists) = match job.kind {
        JobKind::Firewall => ("blocks", "block"),
        _ => ("lists", "list"),
    };
    let effect = match effect {
        Effect::Blocks => format!("{blocks} it"),
        Effect::BlocksPart => format!("{blocks} part of it"),
        Effect::BlocksIfPrivate => format!("{blocks} it only with --allow-private"),
        Effect::BlocksIfSubtrees => "covers it only with --format dnsmasq".into(),
        Effect::Spares if exceptions.is_empty() => format!("does not {lists} it"),
        Effect::Spares => format!("spares it, by {exceptions}"),
    };
    match job.state {
        _ if job.away => format!("away; once it is current it {effect}"),
        JobState::Current => effect,
        JobState::Behind => format!("behind; once it is current it {effect}"),
        JobState::Failing => format!("failing; once it is current it {effect}"),
        JobState::Stopped => format!("stopped; once it is current it {effect}"),
    }
}

/// Says which of the addresses that were just added to `set` no firewall will block.
pub fn note_spared(dir: &Directory, set: &str, added: &[AddressRange]) {
    let Ok(Some(mut client)) = dir.find_running() else {
        return;
    };
    let (Ok(spared), Ok(jobs), Ok(set)) = (
        client.call(request::Spared {}),
        client.call(request::Jobs {}),
        parse_set(set),
    ) else {
        return;
    };
    let is_for_exceptions = |job| purpose_in(job, &set) == Some(Purpose::Exceptions);
    let holds_exceptions = jobs.jobs.iter().any(is_for_exceptions);
    for &range in added {
        if is_too_wide(range) {
            let reason = Skip::TooWide.describe();
            note(format_args!(
                "note: a firewall skips all of {range}: it is {reason}"
            ));
        } else if !holds_exceptions {
            for reason in reasons_to_spare(range, &spared) {
                note(format_args!(
                    "note: a firewall spares some or all of {range}: {reason}"
                ));
            }
        }
    }
}
