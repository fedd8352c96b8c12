//! Telling the directory that the device has caught up.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::shared::Shared;
use crate::store::catch_up;

/// How often a failing disk is asked again whether it has the first sync.
const SAVE_RETRY: Duration = Duration::from_millis(200);

/// Removes the directory's mark once the first sync is on disk, even if the peer is stopping.
pub(super) async fn unmark_when_caught_up(shared: Arc<Shared>, dir: PathBuf) {
    let caught_up = shared.with(|core, _| core.caught_up.clone());
    tokio::select! {
        biased;
        () = caught_up.cancelled() => {}
        () = shared.stopping.cancelled() => return,
    }
    while shared
        .with(|core, _| core.acknowledgement())
        .wait()
        .await
        .is_err()
    {
        let pause = tokio::time::sleep(SAVE_RETRY);
        if shared.stopping.run_until_cancelled(pause).await.is_none() {
            return;
        }
    }
    // A new grant has set it back, and has a task of its own.
    if shared.with(|core, _| core.is_catching_up) {
        return;
    }
    tokio::task::spawn_blocking(move || catch_up::unmark(&dir))
        .await
        .ok();
}
