//! `dotset chaos`: seeded runs of the real sync code, checked, shrunk and drawn.

mod files;
mod json;
mod runs;

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use crate::{
    chaos::{
        Flaw, Maps, Mishap, Plan, Schedule, Topology, Workload,
        report::{self, Repeat, summary},
    },
    crdt::Policy,
    faults::FaultSpec,
};
use anyhow::{Context, Result, ensure};
use clap::value_parser;

use self::{files::resolved, runs::Runs};
use super::{
    lab::{one_of, one_or_none},
    output,
};

const DEFAULT_RUNS: u64 = 100;
const MAX_RUNS: u64 = 100_000_000;

/// What the seed decides unless a flag pins it.
const PINS: &str = "Pinning what the seed would draw";

#[derive(clap::Args)]
pub struct Args {
    /// The first seed [default: 0]
    #[arg(long, value_name = "N", conflicts_with = "replay")]
    seed: Option<u64>,
    /// How many seeds to run [default: 100, or 1 with --seed or --quic]
    #[arg(long, value_name = "N", conflicts_with = "replay", value_parser = value_parser!(u64).range(1..=MAX_RUNS))]
    runs: Option<u64>,
    /// Use real peers, with real stores, over QUIC on loopback
    #[arg(long, conflicts_with = "flaw")]
    quic: bool,
    /// Save the first failure's shrunk schedule, or else the first run's
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Run a saved schedule
    #[arg(long, value_name = "FILE", conflicts_with = "Pins")]
    replay: Option<PathBuf>,
    /// Draw the first failure, or else the first run, as one HTML page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pins: Pins,
}

#[derive(clap::Args)]
struct Pins {
    /// Plant a mistake, to see it caught
    #[arg(long, value_name = "NAME", value_parser = one_of(Flaw::ALL, Flaw::name))]
    flaw: Option<Flaw>,
    /// The members of the group, from 2 to 1000
    #[arg(long, value_name = "N", help_heading = PINS)]
    peers: Option<usize>,
    /// Guests beside those members, up to 1000 [default with --peers: 0]
    #[arg(long, value_name = "N", help_heading = PINS, conflicts_with = "quic")]
    guests: Option<usize>,
    /// Adds, puts and removes in each run, up to 10000
    #[arg(long, value_name = "N", help_heading = PINS)]
    ops: Option<usize>,
    /// What happens to messages, such as drop=0.3,duplicate=0.2,delay=0ms..200ms, or off
    #[arg(long, value_name = "SPEC", help_heading = PINS)]
    faults: Option<FaultSpec>,
    /// What may happen to peers and links, with commas between
    #[arg(long, value_name = "LIST", help_heading = PINS, value_delimiter = ',', value_parser = one_or_none(Mishap::ALL, Mishap::name))]
    mishaps: Vec<Option<Mishap>>,
    /// Which peers connect; more than 17 need mesh
    #[arg(long, value_name = "NAME", help_heading = PINS, value_parser = one_of(Topology::ALL, Topology::name))]
    topology: Option<Topology>,
    /// The policies of the sets, with commas between
    #[arg(long, value_name = "LIST", help_heading = PINS, value_delimiter = ',', value_parser = one_of(Policy::ALL, Policy::name))]
    policies: Vec<Policy>,
    /// How many of the writes go to a map [default with --policies: none]
    #[arg(long, value_name = "SHARE", help_heading = PINS, value_parser = one_of(Maps::ALL, Maps::name))]
    maps: Option<Maps>,
    /// What the peers write
    #[arg(long, value_name = "NAME", help_heading = PINS, value_parser = one_of(Workload::ALL, Workload::name))]
    workload: Option<Workload>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.check_paths()?;
    let began = Instant::now();
    let findings = args.runs()?.run(args.quic)?;
    if findings.runs > 1 {
        let seconds = began.elapsed().as_secs_f64();
        let rate = findings.runs as f64 / seconds;
        output::note(format_args!("took {seconds:.1}s, {rate:.1} seeds a second"));
    }

    let command = args.command(findings.shown.seed(), None);
    let printed = if args.json {
        output::print_json(&json::json(&findings, &command))
    } else {
        output::print_lines(summary::lines(&findings, &command))
    };
    // The runs may have taken hours, so one file that fails does not cost the other.
    let saved =
        (args.save.as_ref()).map(|path| files::write(path, summary::saved_schedule(&findings)));
    let drawn = args.report.as_ref().map(|path| {
        let all = args.command(args.seed.unwrap_or(0), Some(findings.runs));
        let repeat = Repeat {
            shown: &command,
            all: Some(&all),
        };
        files::write(path, report::page(&findings, repeat, &Schedule::play))
    });
    saved.into_iter().chain(drawn).collect::<Result<()>>()?;
    match printed {
        // A reader that has had enough must not turn a violation into a pass.
        Err(error) if !output::is_closed_pipe(&error) => Err(error),
        _ => Ok(u8::from(findings.violation.is_some()).into()),
    }
}

impl Args {
    fn check_paths(&self) -> Result<()> {
        (self.save.iter().chain(&self.report)).try_for_each(|path| files::check_writable(path))?;
        let Some(report) = &self.report else {
            return Ok(());
        };
        for (flag, schedule) in [("--replay", &self.replay), ("--save", &self.save)] {
            ensure!(
                schedule.as_deref().map(resolved) != Some(resolved(report)),
                "--report would overwrite the schedule that {flag} names, {}: choose another file",
                report.display()
            );
        }
        Ok(())
    }

    fn runs(&self) -> Result<Runs> {
        if let Some(path) = &self.replay {
            let schedule =
                files::read(path).with_context(|| format!("cannot replay {}", path.display()))?;
            return Ok(Runs::Saved(schedule));
        }
        let first = self.seed.unwrap_or(0);
        let runs = self.runs.unwrap_or(if self.seed.is_some() || self.quic {
            1
        } else {
            DEFAULT_RUNS
        });
        let last = first
            .checked_add(runs - 1)
            .context("the seeds run past 2^64: start at a lower --seed")?;
        Ok(Runs::Drawn(self.pins.plan(), first..=last))
    }

    /// The command that repeats the run of `seed`, or so many `runs` from it.
    fn command(&self, seed: u64, runs: Option<u64>) -> String {
        let quic = if self.quic { " --quic" } else { "" };
        if let Some(path) = &self.replay {
            return format!("dotset chaos --replay {}{quic}", shell_word(path));
        }
        let pins = &self.pins;
        let mishaps = pins
            .mishaps
            .iter()
            .map(|mishap| mishap.map_or("none", Mishap::name));
        let flags = [
            flag("seed", [seed]),
            flag("runs", runs),
            flag("peers", pins.peers),
            flag("guests", pins.guests),
            flag("ops", pins.ops),
            flag("faults", &pins.faults),
            flag("mishaps", mishaps),
            flag("topology", pins.topology),
            flag("policies", &pins.policies),
            flag("maps", pins.maps),
            flag("workload", pins.workload),
            flag("flaw", pins.flaw),
        ];
        format!(
            "dotset chaos{}{quic}",
            flags.into_iter().flatten().collect::<String>()
        )
    }
}

impl Pins {
    fn plan(&self) -> Plan {
        let mishaps = self.mishaps.iter().flatten().copied();
        Plan {
            peers: self.peers,
            guests: self.guests,
            ops: self.ops,
            faults: self.faults.clone(),
            mishaps: (!self.mishaps.is_empty()).then(|| mishaps.collect()),
            topology: self.topology,
            policies: (!self.policies.is_empty()).then(|| self.policies.clone()),
            maps: self.maps,
            workload: self.workload,
            flaw: self.flaw,
        }
    }
}

fn flag(name: &str, values: impl IntoIterator<Item: Display>) -> Option<String> {
    let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    (!values.is_empty()).then(|| format!(" --{name} {}", values.join(",")))
}

/// The path as one word of a shell's command, which no program takes for a flag.
fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let here = if text.starts_with('-') { "./" } else { "" };
    match text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    {
        true => format!("{here}{text}"),
        false => format!("'{here}{}'", text.replace('\'', r"'\''")),
    }
}
