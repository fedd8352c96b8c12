//! The commands that change what a known device may do: `grant`, `revoke`, `rotate` and `forget`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{
    directory::Directory,
    input,
    output::{note, print_json, print_lines},
    rights::Rights,
};
use crate::{
    crdt::Role,
    device::DeviceName,
    socket::{Client, request},
    trust::{Fate, RotatedDevice, Rotation, listed},
    words::{count, table},
};

#[derive(clap::Args)]
pub struct Grant {
    /// The guest, as `status` names it
    name: DeviceName,
    #[command(flatten)]
    rights: Rights,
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
pub struct Rotate {
    /// Keep this doubtful device, with the rights that --dry-run shows; repeatable
    #[arg(long, value_name = "NAME")]
    keep: Vec<DeviceName>,
    /// Refuse this device until it has a new invite; repeatable
    #[arg(long, value_name = "NAME")]
    drop: Vec<DeviceName>,
    /// Only print what would become of each device
    #[arg(long)]
    dry_run: bool,
    /// The certificate of a new authority of your own, as PEM
    #[arg(long, value_name = "FILE", requires = "ca_key")]
    ca: Option<PathBuf>,
    /// That authority's private key
    #[arg(long, value_name = "FILE", requires = "ca")]
    ca_key: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn grant(dir: &Directory, Grant { name, rights }: Grant) -> Result<()> {
    let grant =
        (rights.grant()?).context("give the whole new grant, with --read, --add or --write")?;
    let mut client = dir.open()?;
    client.call(request::Grant {
        name: name.to_string(),
        grant: grant.clone(),
    })?;
    note(format_args!(
        "{name} has this grant at each member that has heard: {grant}"
    ));
    note_if_stopped(&client);
    Ok(())
}

pub fn revoke(dir: &Directory, Revoke { name, unseen }: Revoke) -> Result<()> {
    let mut client = dir.open()?;
    let revoked = client.call(request::Revoke {
        name: name.to_string(),
        unseen,
    })?;
    note(format_args!(
        "{name} is shut out for good, at each device that has heard. It keeps what it has read, and its earlier writes stand."
    ));
    match &revoked.rotation {
        Some(rotation) => note_rotation(rotation),
        None if unseen => note(
            "If it is an admin, it can let itself in again until `dotset rotate` replaces the authority.",
        ),
        None => {}
    }
    note_if_stopped(&client);
    Ok(())
}

pub fn rotate(dir: &Directory, args: Rotate) -> Result<()> {
    let pem = |file: Option<PathBuf>| file.as_deref().map(input::text).transpose();
    let request = request::Rotate {
        keep: args.keep,
        drop: args.drop,
        ca: pem(args.ca)?,
        ca_key: pem(args.ca_key)?,
        dry_run: args.dry_run,
    };
    let mut client = dir.open()?;
    let rotation = client.call(request)?;
    if args.json {
        print_json(&rotation)?;
    } else if args.dry_run {
        let heading = ["DEVICE", "WOULD BE", "KEYS", "RIGHTS"].map(String::from);
        let rows = [heading]
            .into_iter()
            .chain(rotation.devices.iter().map(row));
        print_lines(table(&Vec::from_iter(rows)))?;
    }
    if !args.dry_run {
        note_rotation(&rotation);
        note_if_stopped(&client);
    } else if rotation.devices.iter().any(|it| it.fate == Fate::Doubtful) {
        note(
            "note: each doubtful device needs --keep or --drop; keep only those that you know, with the one key and the rights that they should have",
        );
    }
    Ok(())
}

fn row(device: &RotatedDevice) -> [String; 4] {
    let fate = match device.fate {
        Fate::Kept => "kept",
        Fate::Dropped => "dropped",
        Fate::Doubtful => "doubtful",
    };
    let rights = match (&device.grant, device.role) {
        (Some(grant), _) => format!("guest: {grant}"),
        (None, Some(Role::Admin)) => "admin, and then member".into(),
        (None, Some(_)) => "member".into(),
        (None, None) => "not known".into(),
    };
    [
        device.name.to_string(),
        fate.into(),
        device.keys.to_string(),
        rights,
    ]
}

pub fn note_rotation(rotation: &Rotation) {
    let (kept, dropped): (Vec<_>, Vec<_>) =
        (rotation.devices.iter()).partition(|device| device.fate == Fate::Kept);
    note(format_args!(
        "The group has a new authority, which keeps {}.",
        count(kept.len() as u64, "other device")
    ));
    let dropped = dropped.into_iter().map(|device| &device.name);
    let mut uninvited = Vec::from_iter(dropped.chain(&rotation.void_invites));
    uninvited.sort();
    uninvited.dedup();
    if !uninvited.is_empty() {
        note(format_args!(
            "These can join only by a new invite: {}.",
            listed(&uninvited)
        ));
    }
    note(
        "Only this device is an admin now, so invite a second with --admin, or take a `dotset backup`.",
    );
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
