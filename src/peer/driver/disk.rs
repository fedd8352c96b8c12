//! The thread that commits, so that the disk never holds up the runtime or the network.

use std::{io, sync::mpsc, thread};

use tokio::sync::oneshot;

use super::successor;
use crate::{
    history::{Archive, Cut, is_full},
    store::{self, DirLock, Store},
    sync::Commit,
};

type Report = Box<dyn FnOnce(Result<(), store::Error>) + Send>;

/// A commit on its way to the disk.
pub(crate) struct Save {
    pub commit: Commit,
    /// What it changed, if there is a history.
    pub cut: Option<Cut>,
    /// Called on the disk's thread, once the commit is durable or has failed.
    pub(super) report: Report,
}

/// The way to the thread. Once this is dropped, the thread closes the store and frees the directory.
pub(in crate::peer) struct DiskThread {
    commits: mpsc::Sender<Save>,
    closed: oneshot::Receiver<()>,
}

impl DiskThread {
    pub fn spawn(
        mut store: Store,
        lock: DirLock,
        mut archive: Option<Archive>,
    ) -> io::Result<Self> {
        let (commits, queue) = mpsc::channel::<Save>();
        let (closing, closed) = oneshot::channel();
        thread::Builder::new()
            .name("dotset-disk".into())
            .spawn(move || {
                for save in queue {
                    // Waking may have taken the core from the thread that is about to send this write.
                    thread::yield_now();
                    let result = commit(&mut store, &save.commit, archive.as_ref());
                    if let Some((archive, cut)) = archive.as_mut().zip(save.cut) {
                        archive.handle_commit(cut, result.is_ok());
                    }
                    (save.report)(result);
                }
                if let Some(archive) = archive {
                    archive.close();
                }
                drop((store, lock, closing));
            })?;
        Ok(Self { commits, closed })
    }

    pub fn save(&self, save: Save) {
        // The thread lives for as long as this sender does.
        self.commits.send(save).ok();
    }

    /// Returns once the directory is free.
    pub async fn close(self) {
        drop(self.commits);
        self.closed.await.ok();
    }
}

/// On a full disk the oldest history is deleted, until the commit fits or none is left.
fn commit(
    store: &mut Store,
    commit: &Commit,
    archive: Option<&Archive>,
) -> Result<(), store::Error> {
    loop {
        let result = match commit.succession.as_ref().zip(commit.grant.as_ref()) {
            Some((succession, grant)) => {
                successor::install(store, grant, commit, succession, archive)
            }
            None => store.commit(commit),
        };
        match result {
            Err(store::Error::Io { kind, .. })
                if is_full(kind) && archive.is_some_and(Archive::free_space) => {}
            result => return result,
        }
    }
}
