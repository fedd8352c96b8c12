//! `dotset lab`: the page, scripts and the exhaustive search.

mod explore;
mod page;
mod run;
mod stories;

use std::{net::SocketAddr, process::ExitCode};

use crate::lab::{Flaw, KernelKind, Setup};
use clap::builder::{PossibleValuesParser, TypedValueParser};

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// The loopback address to serve the page on; port 0 picks one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    #[arg(value_parser = page::loopback_address)]
    listen: SocketAddr,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run lab scripts, and check their expectations and the invariants
    Run(run::Args),
    /// Try every history up to a bound, and print the shortest that fails
    Explore(explore::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        None => page::serve(args.listen),
        Some(Command::Run(args)) => run::run(&args),
        Some(Command::Explore(args)) => explore::run(&args),
    }
}

/// The flags that choose a kernel.
#[derive(Debug, clap::Args)]
struct Choice {
    /// The kernel to use
    #[arg(long, value_parser = one_of(KernelKind::ALL, KernelKind::name))]
    kernel: Option<KernelKind>,

    /// The mistake to plant in the tombstone kernel
    #[arg(long, value_parser = flaw_or_none())]
    flaw: Option<MaybeFlaw>,
}

#[derive(Clone, Copy, Debug)]
struct MaybeFlaw(Option<Flaw>);

impl Choice {
    fn overriding(&self, mut setup: Setup) -> Setup {
        setup.kernel = self.kernel.unwrap_or(setup.kernel);
        setup.flaw = self.flaw.map_or(setup.flaw, |flaw| flaw.0);
        setup
    }
}

/// Parses one of `all`, and lists them in `--help`.
fn one_of<T>(all: &'static [T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync + std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|name| name.parse::<T>())
}

fn flaw_or_none() -> impl TypedValueParser<Value = MaybeFlaw> {
    let names = Flaw::ALL.iter().map(|flaw| flaw.name()).chain(["none"]);
    PossibleValuesParser::new(names).map(|name| MaybeFlaw(name.parse().ok()))
}
