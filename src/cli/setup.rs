//! Giving a directory its identity, for `init` and `serve`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tokio::runtime::Runtime;

use super::{
    backup,
    directory::{Directory, Holder},
    input,
    output::note,
};
use crate::{
    device::DeviceName,
    peer::{Builder, IdentityChange, Peer},
    trust::{Invite, Pki},
};

#[derive(clap::Args)]
pub struct Membership {
    /// Join a group, by its invite or @FILE; harmless when repeated
    #[arg(
        long,
        value_name = "INVITE",
        env = "DOTSET_INVITE",
        hide_env_values = true
    )]
    join: Option<String>,
    /// This device's name, if it founds a group [default: the host's name]
    #[arg(long)]
    name: Option<DeviceName>,
}

#[derive(clap::Args)]
pub struct Init {
    #[command(flatten)]
    membership: Membership,
    /// Set an empty directory up from what `dotset backup` wrote, or - for stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["join", "name", "ca"])]
    restore: Option<PathBuf>,
    #[command(flatten)]
    certificates: Certificates,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Your own certificates, as PEM files")]
struct Certificates {
    /// The certificate of the authority that the group trusts
    #[arg(long, value_name = "FILE", requires_all = ["cert", "key"], conflicts_with = "join")]
    ca: Option<PathBuf>,
    /// This device's certificate, whose common name names it
    #[arg(long, value_name = "FILE", requires = "ca")]
    cert: Option<PathBuf>,
    /// This device's private key
    #[arg(long, value_name = "FILE", requires = "ca")]
    key: Option<PathBuf>,
    /// The authority's private key, to let this device invite and revoke
    #[arg(long, value_name = "FILE", requires = "ca")]
    ca_key: Option<PathBuf>,
}

impl Membership {
    pub fn builder(&self) -> Result<Builder> {
        let mut builder = Peer::builder();
        if let Some(name) = &self.name {
            builder = builder.name(name.as_str());
        }
        if let Some(invite) = &self.join {
            builder = builder.join(read_invite(invite)?);
        }
        Ok(builder)
    }
}

/// Not left to clap, whose error would repeat the secret.
fn read_invite(text: &str) -> Result<Invite> {
    match text.strip_prefix('@') {
        Some(file) => input::text(Path::new(file))?
            .trim()
            .parse()
            .with_context(|| format!("cannot join by {file}")),
        None if Path::new(text).is_file() => {
            bail!("to join by the invite in that file, say --join @{text}")
        }
        None => Ok(text.trim().parse()?),
    }
}

impl Certificates {
    fn read(&self) -> Result<Option<Pki>> {
        let (Some(ca), Some(cert), Some(key)) = (&self.ca, &self.cert, &self.key) else {
            return Ok(None);
        };
        let pki = Pki::new(input::text(ca)?, input::text(cert)?, input::text(key)?);
        Ok(Some(match &self.ca_key {
            Some(ca_key) => pki.with_authority_key(input::text(ca_key)?),
            None => pki,
        }))
    }
}

pub fn init(
    dir: &Directory,
    Init {
        membership,
        restore,
        certificates,
    }: Init,
) -> Result<()> {
    if let Some(file) = restore {
        return backup::restore(dir, &file);
    }
    let mut builder = membership.builder()?.offline();
    if let Some(pki) = certificates.read()? {
        builder = builder.pki(pki);
    }
    let (runtime, path) = (Runtime::new()?, dir.path()?);
    let Holder::ThisProcess(peer) = dir.take(&runtime, builder)? else {
        bail!(
            "{} is already set up, and its peer is running; to take a new certificate or invite, stop the peer first, and for another device, use another --dir",
            path.display()
        );
    };
    runtime.block_on(peer.shutdown())?;
    let device = format!("{}, of group {}", peer.name(), peer.group());
    let outcome = match peer.identity_change() {
        IdentityChange::Renewed => format!("has a renewed certificate for {device}"),
        IdentityChange::Replaced => format!("has a new key for {device}"),
        IdentityChange::MadeAdmin => format!("may now invite and revoke, as {device}"),
        IdentityChange::Unchanged => format!("is set up already as {device}, and nothing changed"),
        _ => format!("is set up as {device}"),
    };
    note(format_args!(
        "{} {outcome}; `dotset serve` runs it",
        path.display()
    ));
    Ok(())
}
