//! The list of commands, and how each one starts and ends.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tracing_subscriber::{
    filter::{ParseError, Targets},
    prelude::*,
};

use super::{
    admin, advice, backup, chaos, demo,
    directory::Directory,
    firewall, follow, group, history, inspect, invite, jobs, kind, lab, man, maps, mirror,
    output::{self, note, yes_or_no},
    read, remove, serve, setup, status, subscribe, why, write,
};
use crate::trust::Invite;

const FIRST_STEPS: &str = "\
First steps:
  dotset serve                     on one machine, which founds a group
  dotset invite laptop             prints the command for the next machine
  dotset add banned 203.0.113.7    on either
  dotset list banned               on the other

Exit codes: 0 is yes, 1 is a plain no, and 2 is an error.";

/// Sets that stay the same on all your machines, with no server
#[derive(Parser)]
#[command(name = "dotset", version, after_help = FIRST_STEPS, max_term_width = 100)]
struct Cli {
    #[command(flatten)]
    directory: Directory,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a peer; in a new directory, found or join a group first
    Serve(serve::Args),
    /// Found or join a group, or restore a backup, without running a peer
    Init(setup::Init),
    /// Print the invite for a new device
    Invite(invite::Args),
    /// Give a guest a whole new grant, while it runs
    Grant(admin::Grant),
    /// Shut a device out of the group for good; for an admin, also replace the authority
    Revoke(admin::Revoke),
    /// Replace the group's authority, so that this device is the only admin
    Rotate(admin::Rotate),
    /// Stop dialling and listing a device that has left, until it connects again
    Forget(admin::Forget),
    /// Show this peer and the other devices, and why one is not syncing
    Status(status::Args),
    /// Wait until other devices have all that this one has, and it has all of theirs
    Wait(group::Wait),
    /// Stop waiting for a first sync, when no device that has the group's sets is left
    AssumeCaughtUp,
    /// Add members to a set
    Add(write::Add),
    /// Give a key of a map a value
    Put(maps::Put),
    /// Print the value of a key, or exit with 1
    Get(maps::Get),
    /// Remove members from a set, or keys from a map
    Remove(remove::Remove),
    /// Make a set equal to a file
    Replace(write::Replace),
    /// Remove every member of a set
    Clear(write::Clear),
    /// Retire every entry of a set that was made by mistake, whatever its policy
    Drop(write::DropArgs),
    /// Retire the entries that have expired by this device's clock alone
    Sweep,
    /// Exit with 0 if a set has a member, and with 1 if not
    Contains(read::Contains),
    /// Print a set's members, or a map's keys and values, sorted, one a line
    List(read::List),
    /// Print each set and map with its size
    Sets(read::Sets),
    /// Explain why a member is in a set, or is not: who added it, when and why
    Inspect(inspect::Args),
    /// Print what changed on this device, and who did it
    Log(history::Log),
    /// Undo recent changes, such as those of one device
    Undo(history::Undo),
    /// Print a set's members as +member, then each change as +member or -member
    Watch(read::WholeSet),
    /// Keep a file equal to a set, and run a command when it changes
    Mirror(mirror::Args),
    /// Keep a set equal to a list on the web
    Subscribe(subscribe::Subscribe),
    /// Stop keeping a set equal to a list, and leave its members
    Unsubscribe(subscribe::Unsubscribe),
    /// Block the addresses of some sets with nftables
    Firewall(firewall::Args),
    /// Explain whether an address or a name is blocked, by whom, and where
    Why(why::Args),
    /// Print what a set holds, or declare it: ip, domain or text
    Kind(kind::Args),
    /// Print each device's mirrors, firewalls and subscriptions, and how they are doing
    Jobs(jobs::Args),
    /// Print sets as JSON Lines
    Export(read::Export),
    /// Write what `export` printed into this peer's sets
    Import(write::Import),
    /// Write one private file with this device's keys and sets, for `init --restore`
    Backup(backup::Args),
    /// Make the running peer drop, repeat, delay or block its messages
    Faults(group::FaultsArgs),
    /// Step through an observed-remove set, in a browser or in a script
    Lab(lab::Args),
    /// Watch three real peers disagree and converge, on loopback
    Demo(demo::Args),
    /// Run the real sync code through seeded faults and crashes, and check it
    Chaos(chaos::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man(man::Args),
}

/// The exit code of an error.
const ERROR: u8 = 2;

/// Runs the `dotset` command with this process's arguments.
pub fn main() -> ExitCode {
    let Cli { directory, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(mistake) => {
            explain(&mistake);
            return ExitCode::from(ERROR);
        }
    };
    start_logging(match command {
        Command::Serve(_) => "error,dotset=info",
        // Its peers are meant to be unreachable.
        Command::Chaos(_) => "error",
        // A revoked device's warning comes in the reply.
        _ => "error,dotset=warn,dotset::revoked=off",
    });
    match run(&directory, command) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            note(format_args!("error: {}", advice::error(&error)));
            ExitCode::from(ERROR)
        }
    }
}

/// Clap quotes the argument, which may be anyone's text, or an invite.
fn explain(mistake: &clap::Error) {
    let mut text = mistake.render().to_string();
    let args = std::env::args_os().filter_map(|arg| arg.into_string().ok());
    let invites: Vec<_> = args.filter(|arg| arg.parse::<Invite>().is_ok()).collect();
    for invite in &invites {
        text = text.replace(invite, "INVITE");
    }
    text.lines().for_each(note);
    if !invites.is_empty() {
        note("To join a group, run `dotset serve --join -`, and paste the invite.");
    }
}

fn run(dir: &Directory, command: Command) -> Result<ExitCode> {
    match command {
        Command::Serve(args) => serve::run(dir, args)?,
        Command::Init(args) => setup::init(dir, args)?,
        Command::Invite(args) => invite::run(dir, args)?,
        Command::Grant(args) => admin::grant(dir, args)?,
        Command::Revoke(args) => admin::revoke(dir, args)?,
        Command::Rotate(args) => admin::rotate(dir, args)?,
        Command::Forget(args) => admin::forget(dir, args)?,
        Command::Status(args) => return status::run(dir, args).map(yes_or_no),
        Command::Backup(args) => backup::take(dir, args)?,
        Command::Wait(args) => return group::wait(dir, args).map(yes_or_no),
        Command::AssumeCaughtUp => group::assume_caught_up(dir)?,
        Command::Add(args) => write::add(dir, args)?,
        Command::Put(args) => maps::put(dir, args)?,
        Command::Get(args) => return maps::get(dir, args).map(yes_or_no),
        Command::Remove(args) => remove::remove(dir, args)?,
        Command::Replace(args) => write::replace(dir, args)?,
        Command::Clear(args) => write::clear(dir, args)?,
        Command::Drop(args) => write::drop_set(dir, args)?,
        Command::Sweep => write::sweep(dir)?,
        Command::Contains(args) => return read::contains(dir, args).map(yes_or_no),
        Command::List(args) => read::list(dir, args)?,
        Command::Sets(args) => read::sets(dir, args)?,
        Command::Inspect(args) => inspect::inspect(dir, args)?,
        Command::Log(args) => history::log(dir, args)?,
        Command::Undo(args) => history::undo(dir, args)?,
        Command::Watch(args) => follow::watch(dir, args)?,
        Command::Mirror(args) => mirror::run(dir, args)?,
        Command::Subscribe(args) => subscribe::subscribe(dir, args)?,
        Command::Unsubscribe(args) => subscribe::unsubscribe(dir, args)?,
        Command::Firewall(args) => firewall::run(dir, args)?,
        Command::Why(args) => return why::run(dir, args).map(yes_or_no),
        Command::Kind(args) => kind::run(dir, args)?,
        Command::Jobs(args) => jobs::run(dir, args)?,
        Command::Export(args) => read::export(dir, args)?,
        Command::Import(args) => write::import(dir, args)?,
        Command::Faults(args) => group::faults(dir, args)?,
        Command::Lab(args) => return lab::run(args),
        Command::Demo(args) => return demo::run(args).map(yes_or_no),
        Command::Chaos(args) => return chaos::run(args),
        Command::Completions { shell } => print_completions(shell)?,
        Command::Man(args) => man::write(Cli::command(), args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn start_logging(default: &str) {
    let usual: Targets = default.parse().expect("the defaults are fixed");
    let filter = match log_filter(&usual, &std::env::var("RUST_LOG").unwrap_or_default()) {
        Ok(filter) => filter,
        Err(error) => {
            note(format_args!("RUST_LOG is ignored: {error}"));
            usual
        }
    };
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(colour)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(filter)
        .with(logs)
        .init();
}

/// What `chosen` does not speak of is logged as usual, so that a stray value hides no warning.
fn log_filter(usual: &Targets, chosen: &str) -> Result<Targets, ParseError> {
    let directives = chosen.split(',').map(str::trim).filter(|it| !it.is_empty());
    let chosen = match directives.collect::<Vec<_>>().join(",") {
        none if none.is_empty() => Targets::new(),
        some => some.parse()?,
    };
    Ok(match chosen.default_level() {
        Some(_) => chosen,
        None => usual.clone().with_targets(chosen),
    })
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "dotset", &mut script);
    output::print(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_do_not_contradict_each_other() {
        Cli::command().debug_assert();
    }

    #[test]
    fn rust_log_hides_only_what_it_names() {
        use tracing::Level;
        let usual = "error,dotset=warn".parse().unwrap();
        let shows = |chosen, level| {
            let filter = log_filter(&usual, chosen).unwrap();
            filter.would_enable("dotset::peer", &level)
        };
        for stray in ["", "nonsense", "quinn=debug", "[x]=debug"] {
            assert!(shows(stray, Level::WARN) && !shows(stray, Level::INFO));
        }
        assert!(shows("info,", Level::INFO) && shows("dotset=debug", Level::DEBUG));
        assert!(!shows("off", Level::ERROR) && !shows("dotset=off", Level::ERROR));
        assert!(log_filter(&usual, "dotset=loud").is_err());
    }
}
