//! The thread that commits, so that the disk never holds up the runtime or the network.

use std::{io, sync::mpsc, thread};

use tokio::sync::oneshot;

use crate::{
    store::{self, DirLock, Store},
    sync::Commit,
};

type Report = Box<dyn FnOnce(Result<(), store::Error>) + Send>;

/// The way to the thread. Once this is dropped, the thread closes the store and frees the directory.
pub(super) struct DiskThread {
    commits: mpsc::Sender<(Commit, Report)>,
    closed: oneshot::Receiver<()>,
}

impl DiskThread {
    pub fn spawn(mut store: Store, lock: DirLock) -> io::Result<Self> {
        let (commits, queue) = mpsc::channel::<(Commit, Report)>();
        let (closing, closed) = oneshot::channel();
        thread::Builder::new()
            .name("dotset-disk".into())
            .spawn(move || {
                for (commit, report) in queue {
                    report(store.commit(&commit));
                }
                drop((store, lock, closing));
            })?;
        Ok(Self { commits, closed })
    }

    /// Has `report` called, on the disk's thread, once the commit is durable or has failed.
    pub fn commit(
        &self,
        commit: Commit,
        report: impl FnOnce(Result<(), store::Error>) + Send + 'static,
    ) {
        // The thread lives for as long as this sender does.
        self.commits.send((commit, Box::new(report))).ok();
    }

    /// Returns once the directory is free.
    pub async fn close(self) {
        drop(self.commits);
        self.closed.await.ok();
    }
}
