//! `dotset lab explore`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use crate::{
    faults::Delivery,
    lab::{Bounds, Exploration, KernelKind, Lab, Policy, Setup},
};
use anyhow::ensure;
use serde_json::json;

use super::choice::{Choice, one_of};
use crate::cli::{output::VerdictOutput, progress::Progress};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,

    /// What a write does
    #[arg(long, default_value_t, value_parser = one_of(Policy::ALL, Policy::name))]
    policy: Policy,

    /// The orders in which messages may arrive
    #[arg(long, default_value_t, value_parser = one_of(Delivery::ALL, Delivery::name))]
    delivery: Delivery,

    /// How many replicas
    #[arg(long, value_name = "N", default_value_t = Bounds::default().replicas)]
    replicas: usize,

    /// The most writes in a history
    #[arg(long, value_name = "N", default_value_t = Bounds::default().writes)]
    writes: usize,

    /// How many different members to write
    #[arg(long, value_name = "N", default_value_t = Bounds::default().members)]
    members: usize,

    /// Also save and restore snapshots, up to N times in a history
    #[arg(long, value_name = "N", default_value_t, num_args = 0..=1, default_missing_value = "1")]
    restores: usize,

    /// Give up after this many states, to bound memory
    #[arg(long, value_name = "N", default_value_t = Bounds::default().max_states)]
    max_states: usize,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    fn setup(&self) -> Setup {
        let mut setup = self.choice.overriding(Setup::default());
        setup.policy = self.policy;
        if setup.flaw.is_some() && self.choice.kernel.is_none() {
            setup.kernel = KernelKind::Tombstone;
        }
        setup
    }

    fn bounds(&self) -> Bounds {
        Bounds {
            replicas: self.replicas,
            writes: self.writes,
            members: self.members,
            restores: self.restores,
            delivery: self.delivery,
            max_states: self.max_states,
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let lab = Lab::builtin(args.setup())?;
    let progress = Progress::new("trying every history");
    let found = lab.explore(args.bounds())?;
    drop(progress);
    ensure!(
        found.exhausted || found.counterexample.is_some(),
        "gave up after {} states, with no violation among them: \
         lower --replicas, --writes or --members, or raise --max-states",
        found.states
    );
    if args.json {
        print_json(args, &found)?;
    } else {
        print_script(args, &found)?;
    }
    Ok(u8::from(!found.exhausted).into())
}

/// All but the history is in comments, so the output can go straight to `dotset lab run`.
fn print_script(args: &Args, found: &Exploration) -> io::Result<()> {
    let mut out = VerdictOutput;
    let order = match args.delivery {
        Delivery::Unordered => String::new(),
        ordered => format!(", delivery {ordered}"),
    };
    writeln!(
        out,
        "# {}; replicas {}, writes {}, members {}, restores {}{order}",
        args.setup(),
        args.replicas,
        args.writes,
        args.members,
        args.restores
    )?;
    let states = found.states;
    match &found.counterexample {
        None => writeln!(out, "# Covered all {states} states: no violation."),
        Some(failing) => write!(
            out,
            "# Covered {states} states. In this shortest failing history,\n# {}\n{}",
            failing.violation, failing.script
        ),
    }
}

fn print_json(args: &Args, found: &Exploration) -> io::Result<()> {
    let failing = found.counterexample.as_ref();
    let report = json!({
        "setup": args.setup(),
        "replicas": args.replicas,
        "writes": args.writes,
        "members": args.members,
        "restores": args.restores,
        "delivery": args.delivery,
        "states": found.states,
        "violation": failing.map(|failing| json!({
            "invariant": failing.violation.invariant.number(),
            "step": failing.violation.step,
            "cause": failing.violation.cause,
        })),
        "script": failing.map(|failing| failing.script.to_string()),
    });
    writeln!(VerdictOutput, "{report}")
}
