//! Remembering that a device has not yet had its group's sets.
//!
//! A device that has just joined, or has lost its store, holds empty sets that are not empty
//! elsewhere. An empty file marks its directory until it has caught up with a neighbour and saved
//! the result. So a store from a release without the mark counts as caught up, if it has seen a dot.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::shared::Shared;
use crate::private_files;

const FILE_NAME: &str = "catching-up";
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// If the disk refuses the mark, the caller still knows in this run.
pub(crate) fn mark(dir: &Path) {
    private_files::create(&dir.join(FILE_NAME)).ok();
}

pub(crate) fn is_marked(dir: &Path) -> bool {
    dir.join(FILE_NAME).exists()
}

/// Runs until the mark is gone or the peer stops.
pub(crate) async fn unmark_when_caught_up(shared: Arc<Shared>, dir: PathBuf) {
    loop {
        let pause = tokio::time::sleep(CHECK_INTERVAL);
        let is_stopping = shared.stopping.run_until_cancelled(pause).await.is_none();
        let saved =
            shared.with(|core, _| core.engine.has_caught_up().then(|| core.acknowledgement()));
        if let Some(saved) = saved
            && saved.wait().await.is_ok()
        {
            tokio::task::spawn_blocking(move || fs::remove_file(dir.join(FILE_NAME)))
                .await
                .ok();
            return;
        }
        if is_stopping {
            return;
        }
    }
}
