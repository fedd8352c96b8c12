//! `man`: the man pages, made from the definitions that `--help` prints.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write them, such as /usr/local/share/man/man1
    folder: PathBuf,
}

pub fn write(command: clap::Command, Args { folder }: Args) -> Result<()> {
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(command, &folder))
        .with_context(|| format!("cannot write to {}", folder.display()))
}
