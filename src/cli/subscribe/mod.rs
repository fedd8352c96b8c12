use anyhow::Result;

use crate::cli::directory::Directory;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_dir: &Directory, _args: Args) -> Result<()> {
    anyhow::bail!("not built yet")
}

pub fn end(_dir: &Directory, _args: Args) -> Result<()> {
    anyhow::bail!("not built yet")
}

/// Runs the directory's subscriptions, until the process ends.
pub fn keep_all(_dir: &Directory) {}
