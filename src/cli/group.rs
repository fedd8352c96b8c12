//! The commands about syncing: `wait`, `assume-caught-up` and `faults`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::Result;
use serde_json::json;

use super::{
    directory::Directory,
    output::{note, print_verdict},
    progress::Progress,
    status::{fetching, troubles},
    values,
};
use crate::{
    device::DeviceName,
    faults::FaultSpec,
    net::Problem,
    peer::Peer,
    socket::{Cause, ClientError, DeviceReply, Failure, StatusReply, request},
};

#[derive(clap::Args)]
pub struct Wait {
    /// How many other devices [default: all that are connected, and at least one]
    #[arg(long, value_name = "N")]
    peers: Option<usize>,
    /// Give up after this long, and exit with 1
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::time)]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = FAULTS)]
pub struct FaultsArgs {
    /// The faults, with commas between them, or off
    spec: FaultSpec,
}

const FAULTS: &str = "\
Faults:
  drop=0.3            lose that share of the messages that this peer sends
  duplicate=0.2       send that share twice
  delay=0ms..200ms    hold each back, and so reorder them
  only=push|repair    narrow those three to one kind of message
  replay=0.01         send that share again much later
  rate=1MB/s          slow each link
  block=NAME|all      cut the link both ways; repeatable
  block-out=NAME|all  cut it outwards only; repeatable";

pub fn wait(dir: &Directory, args: Wait) -> Result<bool> {
    let mut client = dir.running("wait")?;
    // The wait takes up its connection, so the progress needs another.
    let (dir, mut onlooker) = (dir.clone(), None);
    let progress = Progress::with_news("waiting", move || {
        onlooker = onlooker.take().or_else(|| dir.find_running().ok()?);
        let status = onlooker.as_mut()?.call(request::Status {}).ok()?;
        status.peers.iter().find_map(fetching)
    });
    let outcome = client.call(request::Wait {
        peers: args.peers,
        timeout_ms: Some(values::millis(args.timeout)),
    });
    drop(progress);
    let in_time = outcome.is_ok();
    let (synced, behind, disk_error) = match outcome {
        Ok(answer) => (answer.synced, Vec::new(), answer.disk_error),
        Err(ClientError::Failed(Failure {
            message,
            cause,
            wait: Some(wait),
            ..
        })) => {
            note(message);
            if cause != Some(Cause::InviteRefused) {
                explain_timeout(&client.call(request::Status {})?, args.peers);
            }
            (wait.synced, wait.behind, None)
        }
        Err(error) => return Err(error.into()),
    };
    if let Some(error) = &disk_error {
        note(format_args!(
            "warning: this device has what it waited for in memory only, and a restart would have to fetch it again: {error}"
        ));
    }
    if args.json {
        print_verdict(
            &json!({ "timed_out": !in_time, "synced": synced, "behind": behind, "disk_error": disk_error }),
        )?;
    } else if in_time && io::stderr().is_terminal() {
        let names = Vec::from_iter(synced.iter().map(DeviceName::as_str));
        note(format_args!("in sync with {}", names.join(", ")));
    }
    Ok(in_time)
}

fn explain_timeout(status: &StatusReply, wanted: Option<usize>) {
    let is_distant = |device: &DeviceReply| {
        matches!(
            device.simple_problem(),
            Some(Problem::NotNeighbour | Problem::NotHeard)
        )
    };
    if wanted > Some(Peer::MAX_NEIGHBOURS) || status.peers.iter().any(is_distant) {
        note(format_args!(
            "only neighbours count, and a peer has at most {}; writes reach the other devices through them",
            Peer::MAX_NEIGHBOURS
        ));
    }
    let is_connected_guest = |device: &DeviceReply| device.connected && device.grant.is_some();
    if status.peers.iter().any(is_connected_guest) {
        note("guests do not count, since they hold only part of the sets");
    }
    troubles(status).into_iter().for_each(note);
}

pub fn assume_caught_up(dir: &Directory) -> Result<()> {
    let mut client = dir.running("assume-caught-up")?;
    let was_waiting = client.call(request::Status {})?.catching_up;
    client.call(request::AssumeCaughtUp {})?;
    note(match was_waiting {
        true => {
            "what this device holds now counts as the group's sets, and others can catch up with it"
        }
        false => "note: this device had caught up already",
    });
    Ok(())
}

pub fn faults(dir: &Directory, FaultsArgs { spec }: FaultsArgs) -> Result<()> {
    let spec = spec.to_string();
    let in_force = dir.running("faults")?.call(request::Faults { spec })?;
    for name in in_force.unknown_devices {
        note(format_args!(
            "note: this peer knows no device called {name} yet; check the spelling in `dotset status`"
        ));
    }
    Ok(())
}
