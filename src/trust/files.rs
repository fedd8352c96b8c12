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

/// `None` when there is no such file.
pub(crate) fn read_bytes(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::File {
            path: path.into(),
            cause,
        }),
    }
}

/// `None` when there is no such file.
pub(crate) fn read<T: DeserializeOwned>(path: &Path, latest: u32) -> Result<Option<T>, Error> {
    let bytes = read_bytes(path)?;
    bytes.map(|bytes| decode(path, &bytes, latest)).transpose()
}

/// Errors name `path` as the place of `bytes`.
pub(super) fn decode<T: DeserializeOwned>(
    path: &Path,
    bytes: &[u8],
    latest: u32,
) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Anything {}

    // The parser's own message can quote the file, and so a key.
    let unreadable = |error: serde_json::Error| damaged(path, format!("at line {}", error.line()));
    let Versioned::<Anything> { version, .. } =
        serde_json::from_slice(bytes).map_err(unreadable)?;
    if version > latest {
        return Err(Error::FileTooNew {
            path: path.into(),
            version,
        });
    }
    serde_json::from_slice(bytes).map_err(unreadable)
}

pub(crate) fn damaged(path: &Path, reason: impl Display) -> Error {
    Error::FileDamaged {
        path: path.into(),
        reason: reason.to_string(),
    }
}

pub(super) fn encode(version: u32, content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec_pretty(&Versioned { version, content })
        .expect("these files hold nothing that JSON refuses")
}

/// Returns once the file is on disk. The caller is the only writer of `path`.
pub(crate) fn write(path: &Path, version: u32, content: &impl Serialize) -> Result<(), Error> {
    write_bytes(path, &encode(version, content))
}

pub(super) fn write_bytes(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    private_files::replace(path, bytes).map_err(|cause| Error::File {
        path: path.into(),
        cause,
    })
}
