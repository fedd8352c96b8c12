//! Remembering that a device has not yet had its group's sets.
//!
//! A device that has just joined, or has lost its store, holds empty sets that are not empty
//! elsewhere. An empty file marks its directory until it has caught up with a neighbour and saved
//! the result. A store without the mark counts as caught up, if it has seen a dot.

use std::{fs, path::Path};

use crate::private_files;

const FILE_NAME: &str = "catching-up";

/// If the disk refuses the mark, the caller still knows in this run.
pub(crate) fn mark(dir: &Path) {
    private_files::create(&dir.join(FILE_NAME)).ok();
}

pub(crate) fn is_marked(dir: &Path) -> bool {
    dir.join(FILE_NAME).exists()
}

/// If this fails, the next start only catches up once more.
pub(crate) fn unmark(dir: &Path) {
    fs::remove_file(dir.join(FILE_NAME)).ok();
}
