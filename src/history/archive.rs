//! The thread that writes the history, so that no commit waits for it.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    Cut, DIR_NAME, Recorder, Retention,
    block::Checkpoint,
    segments::{Position, Segments},
};
use crate::crdt::Replica;

/// How often an idle history looks for segments that are too old.
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

/// How far the history has come.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// How many cuts the thread was given, and how many it has written or given up on.
    pub given: u64,
    pub done: u64,
    /// The end of the files, and the state that they would end in if nothing were missing.
    pub end: Position,
    pub state: Checkpoint,
}

/// What readers need.
#[derive(Clone)]
pub(crate) struct History {
    pub(super) dir: PathBuf,
    pub(super) progress: watch::Receiver<Progress>,
}

enum Task {
    Write(Cut),
    Erase(mpsc::Sender<io::Result<()>>),
}

/// The way to the thread, for the thread that commits.
pub(crate) struct Archive {
    /// Held back until a commit succeeds, or a kill could leave changes that the store never had.
    unsaved: Vec<Cut>,
    cuts: mpsc::Sender<Task>,
    segments: Arc<Mutex<Segments>>,
    progress: watch::Sender<Progress>,
    thread: thread::JoinHandle<()>,
}

impl Archive {
    /// `replica` is what the store holds.
    pub fn open(
        peer_dir: &Path,
        retention: Retention,
        replica: &Replica,
    ) -> io::Result<(Self, (Recorder, History))> {
        let dir = peer_dir.join(DIR_NAME);
        let mut segments = Segments::open(dir.clone(), retention);
        segments.prune(0);
        let state = Checkpoint {
            state: replica.fingerprint(),
            at: SystemTime::now().into(),
        };
        let (progress, seen) = watch::channel(Progress {
            given: 0,
            done: 0,
            end: segments.end(),
            state,
        });
        let (segments, (cuts, queue)) = (Arc::new(Mutex::new(segments)), mpsc::channel());
        let thread = thread::Builder::new()
            .name("dotset-history".into())
            .spawn({
                let (segments, progress) = (segments.clone(), progress.clone());
                move || write_cuts(&queue, &segments, &progress)
            })?;
        let archive = Self {
            unsaved: Vec::new(),
            cuts,
            segments,
            progress,
            thread,
        };
        Ok((
            archive,
            (
                Recorder::new(state),
                History {
                    dir,
                    progress: seen,
                },
            ),
        ))
    }

    /// The commit that `cut` belongs to has ended. A later one that is saved covers a failed one.
    pub fn handle_commit(&mut self, cut: Cut, is_saved: bool) {
        if let Some(start) = cut.new_start {
            self.unsaved.clear();
            self.progress.send_modify(|progress| progress.state = start);
        }
        if !cut.is_empty() {
            self.unsaved.push(cut);
        }
        if is_saved {
            self.progress.send_if_modified(|progress| {
                progress.given += self.unsaved.len() as u64;
                false
            });
            for cut in self.unsaved.drain(..) {
                self.cuts.send(Task::Write(cut)).ok();
            }
        }
    }

    /// Deletes all that was saved so far, and returns once it is gone.
    pub fn erase(&self) -> io::Result<()> {
        let (sender, outcome) = mpsc::channel();
        self.cuts.send(Task::Erase(sender)).ok();
        outcome.recv().map_err(io::Error::other)?
    }

    /// Frees room on a full disk, and says whether there was any to free.
    pub fn free_space(&self) -> bool {
        let freed = self.segments.lock().free_space();
        if freed {
            tracing::warn!("the disk is full, so the older half of the history was deleted");
        }
        freed
    }

    /// Returns once all that was saved is written.
    pub fn close(self) {
        drop(self.cuts);
        self.thread.join().ok();
    }
}

fn write_cuts(
    queue: &mpsc::Receiver<Task>,
    segments: &Mutex<Segments>,
    progress: &watch::Sender<Progress>,
) {
    let mut was_failing = false;
    loop {
        let mut cut = match queue.recv_timeout(PRUNE_INTERVAL) {
            Ok(Task::Write(cut)) => cut,
            Ok(Task::Erase(outcome)) => {
                outcome.send(segments.lock().erase()).ok();
                continue;
            }
            Err(RecvTimeoutError::Timeout) => {
                segments.lock().prune(0);
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let bytes = cut.block.take().map(|block| block.into_bytes());
        let mut segments = segments.lock();
        let written = bytes
            .ok_or_else(|| io::Error::other("changes came faster than the disk took them"))
            .and_then(|bytes| segments.append(&bytes));
        if let Err(error) = &written {
            if !was_failing {
                tracing::warn!(%error, "the history has a gap from here on");
            }
            if is_full(error.kind()) {
                segments.free_space();
            }
        }
        was_failing = written.is_err();
        progress.send_modify(|progress| {
            (progress.end, progress.state) = (segments.end(), cut.after);
            progress.done += 1;
        });
    }
}

/// Whether deleting files could cure an error of this kind.
pub(crate) fn is_full(kind: io::ErrorKind) -> bool {
    matches!(
        kind,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}
