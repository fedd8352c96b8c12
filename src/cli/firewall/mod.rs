use anyhow::Result;

use crate::cli::directory::Directory;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_dir: &Directory, _args: Args) -> Result<()> {
    anyhow::bail!("not built yet")
}
