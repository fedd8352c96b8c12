//! Giving a directory its identity, for `init` and `serve`.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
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
    socket::request,
    trust::{Error as NetError, Invite, Pki},
};

#[derive(clap::Args)]
pub struct Membership {
    /// Join a group, by its invite, by @FILE, or by - to paste it; harmless when repeated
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
    pub fn invite(&self) -> Result<Option<Invite>> {
        self.join.as_deref().map(read_invite).transpose()
    }

    pub fn builder(&self, invite: Option<Invite>) -> Builder {
        let mut builder = Peer::builder();
        if let Some(name) = &self.name {
            builder = builder.name(name.as_str());
        }
        invite.into_iter().fold(builder, Builder::join)
    }
}

/// Not left to clap, whose error would repeat the secret.
fn read_invite(text: &str) -> Result<Invite> {
    match text.strip_prefix('@').or((text == "-").then_some(text)) {
        Some("-") if io::stdin().is_terminal() => paste_invite(),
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

/// Mail wraps long lines, so it reads on while the invite is cut short.
fn paste_invite() -> Result<Invite> {
    note("Paste the invite, and press Enter:");
    let mut pasted = String::new();
    loop {
        let has_ended = io::stdin().read_line(&mut pasted)? <= 1;
        match pasted.parse() {
            Err(NetError::InviteCut) if !has_ended => {}
            outcome => return Ok(outcome?),
        }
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
    let invite = membership.invite()?;
    let mut builder = membership.builder(invite.clone()).offline();
    if let Some(pki) = certificates.read()? {
        builder = builder.pki(pki);
    }
    let (runtime, path) = (Runtime::new()?, dir.path()?);
    let peer = match dir.take(&runtime, builder)? {
        Holder::ThisProcess(peer) => peer,
        Holder::RunningPeer(mut client) => {
            let check = invite.map(|it| request::CheckInvite {
                invite: it.to_string(),
            });
            let checked = check.map(|check| client.call(check)).transpose()?;
            ensure!(
                checked.is_some_and(|checked| !checked.needed),
                "{} is already set up, and its peer is running; to take a new certificate or invite, stop the peer first, and for another device, use another --dir",
                path.display()
            );
            note(format_args!(
                "{} is set up already and running, and nothing changed",
                path.display()
            ));
            return Ok(());
        }
    };
    runtime.block_on(peer.shutdown())?;
    let device = format!("{}, of group {}", peer.name(), peer.group());
    let outcome = match peer.identity_change() {
        IdentityChange::Renewed => format!("has a renewed certificate for {device}"),
        IdentityChange::Replaced => format!("has a new key for {device}"),
        IdentityChange::MadeAdmin => format!("may now invite and revoke, as {device}"),
        IdentityChange::Invited => format!("has a new invite for {device}"),
        IdentityChange::Unchanged => format!("is set up already as {device}, and nothing changed"),
        _ => format!("is set up as {device}"),
    };
    let redeems = (peer.inviter()).map(|it| format!(", and asks {it} to redeem the invite"));
    note(format_args!(
        "{} {outcome}; `dotset serve` runs it{}",
        path.display(),
        redeems.unwrap_or_default()
    ));
    Ok(())
}
