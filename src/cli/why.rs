use anyhow::Result;

use crate::cli::directory::Directory;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_dir: &Directory, _args: Args) -> Result<bool> {
    anyhow::bail!("not built yet")
}

/// Says which of the addresses that were just added to `set` no firewall will block.
pub fn note_spared(_dir: &Directory, _set: &str, _added: &[crate::addresses::AddressRange]) {}
