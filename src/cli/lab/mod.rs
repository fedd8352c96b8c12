//! `dotset lab`: the page, scripts and the exhaustive search.

mod choice;
mod explore;
mod page;
mod run;
mod stories;

use std::{net::SocketAddr, process::ExitCode};

pub(super) use self::choice::{one_of, one_or_none};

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
