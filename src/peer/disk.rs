//! The thread that commits, so that the disk never holds up the runtime or the network.

use std::{io, sync::mpsc, thread};

use tokio::sync::oneshot;

use crate::{
    history::{Archive, Cut, is_full},
    store::{self, DirLock, Store},
    sync::Commit,
};

type Report = Box<dyn FnOnce(Result<(), store::Error>) + Send>;

struct Job {
    commit: Commit,
    cut: Option<Cut>,
    report: Report,
}

/// The way to the thread. Once this is dropped, the thread closes the store and frees the directory.
pub(crate) struct DiskThread {
    commits: mpsc::Sender<Job>,
    closed: oneshot::Receiver<()>,
}

impl DiskThread {
    pub fn spawn(
        mut store: Store,
        lock: DirLock,
        mut archive: Option<Archive>,
    ) -> io::Result<Self> {
        let (commits, queue) = mpsc::channel::<Job>();
        let (closing, closed) = oneshot::channel();
        thread::Builder::new()
            .name("dotset-disk".into())
            .spawn(move || {
                for Job {
                    commit,
                    cut,
                    report,
                } in queue
                {
                    let result = save(&mut store, &commit, archive.as_ref());
                    if let Some((archive, cut)) = archive.as_mut().zip(cut) {
                        archive.handle_commit(cut, result.is_ok());
                    }
                    report(result);
                }
                if let Some(archive) = archive {
                    archive.close();
                }
                drop((store, lock, closing));
            })?;
        Ok(Self { commits, closed })
    }

    /// Has `report` called, on the disk's thread, once the commit is durable or has failed.
    pub fn commit(
        &self,
        commit: Commit,
        cut: Option<Cut>,
        report: impl FnOnce(Result<(), store::Error>) + Send + 'static,
    ) {
        // The thread lives for as long as this sender does.
        let report = Box::new(report);
        self.commits
            .send(Job {
                commit,
                cut,
                report,
            })
            .ok();
    }

    /// Returns once the directory is free.
    pub async fn close(self) {
        drop(self.commits);
        self.closed.await.ok();
    }
}

/// On a full disk the history gives way, until the commit fits or nothing is left of it.
fn save(store: &mut Store, commit: &Commit, archive: Option<&Archive>) -> Result<(), store::Error> {
    loop {
        match store.commit(commit) {
            Err(store::Error::Io { kind, .. })
                if is_full(kind) && archive.is_some_and(Archive::give_way) => {}
            result => return result,
        }
    }
}
