//! Versioned JSON files that only their owner reads, and that change all at once or not at all.

use std::{fmt::Display, fs, io, path::Path};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Error;
use crate::private_files;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// `None` when there is no such file. `latest` is the greatest version that is understood.
pub(crate) fn read<T: DeserializeOwned>(path: &Path, latest: u32) -> Result<Option<T>, Error> {
    #[derive(Deserialize)]
    struct Anything {}

    let bytes = match fs::read(path) {
        Ok(bytes) => bytes,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => {
            return Err(Error::File {
                path: path.into(),
                cause,
            });
        }
    };
    // The parser's own message can quote the file, and so a key.
    let unreadable = |error: serde_json::Error| damaged(path, format!("at line {}", error.line()));
    let Versioned::<Anything> { version, .. } =
        serde_json::from_slice(&bytes).map_err(unreadable)?;
    if version > latest {
        return Err(Error::FileTooNew {
            path: path.into(),
            version,
        });
    }
    serde_json::from_slice(&bytes).map(Some).map_err(unreadable)
}

pub(crate) fn damaged(path: &Path, reason: impl Display) -> Error {
    Error::FileDamaged {
        path: path.into(),
        reason: reason.to_string(),
    }
}

/// Returns once the file is on disk. The caller is the only writer of `path`.
pub(crate) fn write(path: &Path, version: u32, content: &impl Serialize) -> Result<(), Error> {
    replace(path, &Versioned { version, content }).map_err(|cause| Error::File {
        path: path.into(),
        cause,
    })
}

fn replace(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    private_files::create_dir(dir)?;
    private_files::replace(&path, &serde_json::to_vec_pretty(content)?)
}
