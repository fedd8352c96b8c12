//! The findings as text, and as a file to keep.

use crate::{
    chaos::{Ending, Findings, Stats, kinds::Tested, schedule::Setup, shrink::Shrunk},
    words::{HumanCount, count, table},
};

/// A shrunk schedule with more steps than this is for `--save`, not for the terminal.
const MAX_STEPS_PRINTED: usize = 40;
const MAX_RENAMED: usize = 8;

pub fn verdict(findings: &Findings) -> String {
    match (findings.violations, findings.runs) {
        (0, runs) => format!("{} passed", count(runs, "run")),
        (_, 1) => "1 run failed".into(),
        (failed, runs) => format!("{} of {} failed", HumanCount(failed), count(runs, "run")),
    }
}

pub fn lines(findings: &Findings, command: &str) -> Vec<String> {
    let mut lines = vec![verdict(findings)];
    lines.extend(indented(&coverage(findings)));
    let Some(violation) = &findings.violation else {
        return lines;
    };
    let facts = [
        ("invariant", Some(violation.invariant.to_string())),
        ("dot", violation.dot.clone()),
        ("found", Some(violation.detail.clone())),
        ("repeat", Some(command.into())),
    ];
    let facts = facts
        .into_iter()
        .filter_map(|(name, fact)| Some([name.into(), fact?]));
    let (seed, seconds) = (findings.shown.seed(), violation.at.as_secs_f64());
    lines.extend([String::new(), format!("seed {seed} fails at {seconds:.3}s")]);
    lines.extend(indented(&facts.collect::<Vec<_>>()));
    if let Some(shrunk) = &findings.shrunk {
        lines.extend([String::new(), shrinkage(findings, shrunk)]);
        let text = shrunk.schedule.to_string();
        let steps = text.lines().skip_while(|line| !line.is_empty()).skip(1);
        if shrunk.schedule.step_count() <= MAX_STEPS_PRINTED {
            lines.extend(steps.map(|step| format!("  {step}")));
        }
        lines.push(format!("  {}", shrunk.violation));
    }
    lines
}

pub fn shrinkage(findings: &Findings, shrunk: &Shrunk) -> String {
    let steps = count(shrunk.schedule.step_count() as u64, "step");
    let (from, peers) = (findings.shown.step_count(), shrunk.schedule.peers());
    let renamed = peers
        .iter()
        .zip(&shrunk.former_names)
        .filter(|(name, former)| name != former);
    let mut renamed = renamed.map(|(name, former)| format!("{name} was {former}"));
    let mut names: Vec<_> = renamed.by_ref().take(MAX_RENAMED).collect();
    names.extend(renamed.next().map(|_| "and so on".into()));
    let names = Some(format!(" ({})", names.join(", "))).filter(|_| !names.is_empty());
    format!(
        "shrunk from {} to {steps}, on {}{}",
        HumanCount(from as u64),
        group(&shrunk.schedule.setup),
        names.unwrap_or_default()
    )
}

/// As in `4 peers`, or `4 members and 1 guest`.
pub(super) fn group(setup: &Setup) -> String {
    let (members, guests) = (setup.members() as u64, setup.grants.len() as u64);
    match guests {
        0 => count(members, "peer"),
        _ => format!(
            "{} and {}",
            count(members, "member"),
            count(guests, "guest")
        ),
    }
}

/// A row that says so, if a flaw was planted and every run passed.
pub(super) fn uncaught_flaw(findings: &Findings) -> Option<(&'static str, String)> {
    let flaw = findings
        .shown
        .setup
        .flaw
        .filter(|_| findings.violations == 0)?;
    Some((
        "not caught",
        format!("the planted flaw {flaw}; other seeds may catch it"),
    ))
}

/// How many messages met each fault.
pub(super) fn fates(stats: &Stats) -> [(u64, &'static str); 5] {
    [
        (stats.faults.dropped, "dropped"),
        (stats.faults.duplicated, "duplicated"),
        (stats.faults.delayed, "delayed"),
        (stats.faults.replayed, "replayed"),
        (stats.faults.blocked, "blocked"),
    ]
}

fn indented(rows: &[[String; 2]]) -> impl Iterator<Item = String> + use<> {
    table(rows).into_iter().map(|row| format!("  {row}"))
}

/// What the runs went through. Real peers do not show their single messages.
pub fn coverage(findings: &Findings) -> Vec<[String; 2]> {
    let stats = &findings.stats;
    let mishaps = stats
        .mishaps
        .iter()
        .map(|(mishap, &times)| (times, mishap.name()));
    let (tested, operations) = (
        findings.shown.setup.tested,
        count(stats.operations, "operation"),
    );
    let checked = match tested {
        Tested::Sync => format!("{operations}, {}", count(stats.waits, "wait")),
        Tested::Protocol | Tested::App => format!(
            "{operations}, {} acknowledged",
            HumanCount(stats.acknowledged)
        ),
    };
    let mut rows = vec![
        ("checked", checked),
        ("mishaps", tally(mishaps)),
        ("faults", tally(fates(stats))),
    ];
    if tested != Tested::Sync {
        rows.push(("messages", tally([(stats.messages, "sent")])));
    } else if !findings.over_quic {
        let (hops, copies) = spread(stats);
        let pushes = stats.bytes - stats.control_bytes - stats.repair_bytes;
        let [pushes, control, repair] = [pushes, stats.control_bytes, stats.repair_bytes]
            .map(|bytes| bytes as f64 / stats.arrivals.max(1) as f64);
        let (most_hops, links) = (stats.most_hops, count(stats.most_connections, "connection"));
        let merges = [
            (stats.merged, "merged"),
            (stats.merged_to_no_effect, "of those to no effect"),
        ];
        let guests = [
            (stats.equal_views, "ended equal to the members' view"),
            (stats.guests_ahead, "ended with more"),
            (stats.refused, "of their writes refused"),
            (stats.out_of_order, "of their batches taken out of order"),
        ];
        let guests = match guests.iter().any(|&(times, _)| times > 0) {
            true => tally(guests),
            false => "no view compared, no write refused".into(),
        };
        rows.extend([
            ("messages", tally([(stats.messages, "sent")].into_iter().chain(merges))),
            ("a write", format!("{copies:.2} copies a peer, {hops:.2} hops (at most {most_hops}), over at most {links} a peer")),
            ("its traffic", format!("{pushes:.0} bytes of pushes a peer, {control:.0} of control, {repair:.0} of repair")),
            ("tree", tally([(stats.announced, "pushes announced by name"), (stats.asked_for, "asked for")])),
            ("expired", format!("{} retired", count(stats.expired, "entry"))),
            ("keys", format!("{} lost with a peer's own disk", HumanCount(stats.keys_rolled_back))),
            ("guests", guests),
            ("stranded stamps", HumanCount(stats.stranded_stamps).to_string()),
        ]);
    }
    rows.extend(endings(findings).chain(uncaught_flaw(findings)));
    rows.into_iter()
        .map(|(name, text)| [name.into(), text])
        .collect()
}

/// How far the check of convergence got in each run.
pub(super) fn endings(findings: &Findings) -> impl Iterator<Item = (&'static str, String)> {
    findings.endings.iter().map(|(&ending, ended)| {
        // Rounded up, so that it stays a bound.
        let millis = ended.slowest.as_nanos().div_ceil(1_000_000);
        let within = format!("within {} ms of the last fault", HumanCount(millis as u64));
        let (name, how) = match ending {
            Ending::Converged => ("converged", within),
            Ending::Split => (
                "split",
                format!("cut in pieces by kills; each piece agreed {within}"),
            ),
            Ending::Uncompared => (
                "not compared",
                "since kills left no two peers connected".into(),
            ),
        };
        let (some, all) = (HumanCount(ended.runs), count(findings.runs, "run"));
        let mut text = format!("{some} of {all}, {how}");
        if ending != Ending::Converged && findings.runs > 1 {
            let mut seeds: Vec<_> = ended.seeds.iter().map(u64::to_string).collect();
            seeds.extend((ended.runs > seeds.len() as u64).then(|| "and others".into()));
            let noun = if ended.runs == 1 { "seed" } else { "seeds" };
            text += &format!(" ({noun} {})", seeds.join(", "));
        }
        (name, text)
    })
}

fn tally<'a>(counts: impl IntoIterator<Item = (u64, &'a str)>) -> String {
    let some = counts.into_iter().filter(|&(times, _)| times > 0);
    let parts: Vec<_> = some
        .map(|(times, what)| format!("{} {what}", HumanCount(times)))
        .collect();
    if parts.is_empty() {
        "none".into()
    } else {
        parts.join(", ")
    }
}

/// The mean hops and copies with which an entry reaches a peer.
pub fn spread(stats: &Stats) -> (f64, f64) {
    let arrivals = stats.arrivals.max(1) as f64;
    (stats.hops as f64 / arrivals, stats.copies as f64 / arrivals)
}

/// The smallest schedule that shows the finding, with the finding as a comment.
pub fn saved_schedule(findings: &Findings) -> String {
    let (schedule, Some(violation)) = findings.smallest() else {
        return findings.shown.to_string();
    };
    let comment: String = violation
        .to_string()
        .lines()
        .map(|line| format!("# {line}\n"))
        .collect();
    format!("{schedule}\n{comment}")
}
