//! `backup`, and `init --restore`.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use data_encoding::BASE64;
use indicatif::HumanBytes;

use super::{
    directory::Directory,
    output::{note, print},
    progress::Progress,
};
use crate::{
    peer::Backup,
    socket::{reply::Reply, request},
    store::backup::BackupError,
};

/// Enough to tell a backup from another file, without reading all of a huge one.
const FIRST_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for stdout; it holds this device's keys, so keep it secret
    file: PathBuf,
}

pub fn take(dir: &Directory, Args { file }: Args) -> Result<()> {
    let to_stdout = file == Path::new("-");
    ensure!(
        !(to_stdout && io::stdout().is_terminal()),
        "a backup is not text, and holds keys: name a file, or pipe it to a program"
    );
    let (mut client, mut bytes) = (dir.open()?, Vec::new());
    let progress = Progress::new("backing up");
    client.stream(request::Backup {}, |reply| {
        if let Reply::Backup(part) = reply {
            bytes.extend(BASE64.decode(part.as_bytes())?);
        }
        anyhow::Ok(())
    })?;
    let backup = Backup::from_bytes(bytes).context("the peer's backup cannot be used")?;
    match to_stdout {
        // A reader that leaves early has no backup, so a closed pipe is an error here.
        true => print(backup.as_bytes()).map_err(|error| anyhow::anyhow!("{error:#}"))?,
        false => backup.save(&file)?,
    }
    // The backup is good, even if the peer has stopped meanwhile.
    client.call(request::BackupSaved {}).ok();
    drop(progress);
    let size = HumanBytes(backup.as_bytes().len() as u64);
    note(format_args!(
        "backed up {} ({size}); the backup holds its keys, so keep it secret",
        backup.name()
    ));
    Ok(())
}

pub fn restore(dir: &Directory, file: &Path) -> Result<()> {
    let (dir, progress) = (dir.path()?, Progress::new("restoring"));
    let backup = read(file).with_context(|| format!("cannot restore {}", file.display()))?;
    backup.restore(&dir)?;
    drop(progress);
    note(format_args!(
        "{} is restored as {}, of group {}; `dotset serve` runs it, and the original must not run as well",
        dir.display(),
        backup.name(),
        backup.group()
    ));
    Ok(())
}

fn read(file: &Path) -> Result<Backup> {
    let mut source: Box<dyn Read> = match file == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(file)?),
    };
    let mut bytes = Vec::new();
    source.by_ref().take(FIRST_BYTES).read_to_end(&mut bytes)?;
    if let Err(error @ BackupError::NotABackup) = Backup::from_bytes(bytes.clone()) {
        return Err(error.into());
    }
    source.read_to_end(&mut bytes)?;
    Ok(Backup::from_bytes(bytes)?)
}
