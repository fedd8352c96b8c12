//! The commands about other devices: `invite`, `revoke`, `forget`, `wait`,
//! `assume-caught-up` and `faults`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    directory::Directory,
    output::{note, print_lines, print_verdict},
    progress::Progress,
    status::{fetching, troubles},
    values,
};
use crate::{
    crdt::Right,
    device::{DeviceName, Grant},
    faults::FaultSpec,
    net::Problem,
    peer::Peer,
    socket::{Client, ClientError, DeviceReply, Failure, StatusReply, request},
};

#[derive(clap::Args)]
pub struct InviteArgs {
    /// A name for the new device
    name: DeviceName,
    /// Let that device invite and revoke too
    #[arg(long)]
    admin: bool,
    /// Also void every earlier key and invite of that name
    #[arg(long)]
    replace: bool,
    /// Make a full member of a name that is known as a guest; it takes --replace
    #[arg(long, conflicts_with = "rights")]
    member: bool,
    #[command(flatten)]
    rights: Rights,
    /// The most entries that the guest may have [default: 100000]
    #[arg(long, value_name = "N", requires = "rights")]
    quota: Option<u64>,
}

/// Any of these makes the device a guest.
#[derive(clap::Args)]
#[group(id = "rights", conflicts_with = "admin")]
struct Rights {
    /// Invite a guest that may read this set, whose name may end in *; repeatable
    #[arg(long, value_name = "SET")]
    read: Vec<String>,
    /// The same, and it may add, and remove what it added
    #[arg(long, value_name = "SET")]
    add: Vec<String>,
    /// The same, and it may make any write
    #[arg(long, value_name = "SET")]
    write: Vec<String>,
}

impl InviteArgs {
    fn grant(&self) -> Result<Option<Grant>> {
        let Rights { read, add, write } = &self.rights;
        let mut grant = Grant::default().with_quota(self.quota.unwrap_or(Grant::DEFAULT_QUOTA));
        for (right, sets) in [
            (Right::Read, read),
            (Right::Add, add),
            (Right::Write, write),
        ] {
            for set in sets {
                let name =
                    values::name_or_prefix(set).with_context(|| format!("cannot grant {set}"))?;
                grant = grant.with(right, &name)?;
            }
        }
        let has_rights = grant.patterns().next().is_some();
        Ok(has_rights.then_some(grant))
    }
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The device, as `status` names it
    name: DeviceName,
    /// Revoke the name even though no such device is known here
    #[arg(long)]
    unseen: bool,
}

#[derive(clap::Args)]
pub struct Forget {
    /// The device, as `status` names it
    name: DeviceName,
}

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

pub fn invite(dir: &Directory, args: InviteArgs) -> Result<()> {
    let (name, grant) = (&args.name, args.grant()?);
    let mut client = dir.open()?;
    let invited = client.call(request::Invite {
        name: name.to_string(),
        admin: args.admin,
        replace: args.replace,
        member: args.member,
        grant,
    })?;
    print_lines([invited.invite.clone()])?;
    // Anything but a terminal may be a log, which is no place for a key.
    let shown = if io::stderr().is_terminal() {
        &invited.invite
    } else {
        "INVITE"
    };
    let power = if args.admin {
        "the keys to the whole group"
    } else {
        "that device's key"
    };
    note("");
    note(format_args!(
        "The invite holds {power}, so keep it secret. On {name}, run:"
    ));
    note("");
    note(format_args!("  dotset serve --join {shown}"));
    let remark = |remark: &str| {
        note("");
        note(format_args!("note: {remark}"));
    };
    if let Some(grant) = invited.grant {
        remark(&format!("{name} is a guest ({grant})"));
    }
    if args.replace {
        remark(&format!(
            "each device refuses the earlier keys of {name} once it has heard of this; an earlier --admin invite still holds the authority's key"
        ));
    } else if invited.known {
        remark(&format!(
            "{name} was invited before, and this invite is for that same device; another machine needs another name"
        ));
    }
    if !client.found_running() {
        remark(
            "no peer runs here, so start `dotset serve` too; where mDNS does not reach, give the new device this one's address with --peer",
        );
    }
    Ok(())
}

pub fn revoke(dir: &Directory, Revoke { name, unseen }: Revoke) -> Result<()> {
    let mut client = dir.open()?;
    client.call(request::Revoke {
        name: name.to_string(),
        unseen,
    })?;
    note(format_args!(
        "{name} is shut out for good. It keeps what it has read, and its earlier writes stand."
    ));
    note_if_stopped(&client);
    Ok(())
}

pub fn forget(dir: &Directory, Forget { name }: Forget) -> Result<()> {
    let mut client = dir.open()?;
    client.call(request::Forget {
        name: name.to_string(),
    })?;
    note(format_args!(
        "{name} is forgotten until it connects again. This does not shut it out: `dotset revoke` does."
    ));
    note_if_stopped(&client);
    Ok(())
}

fn note_if_stopped(client: &Client) {
    if !client.found_running() {
        note("note: no peer runs here, so the other devices will hear of it once one does");
    }
}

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
            wait: Some(wait),
            ..
        })) => {
            note(message);
            explain_timeout(&client.call(request::Status {})?, args.peers);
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
