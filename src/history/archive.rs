//! From commits to the keeper. A directory's history is written by a thread, so that no commit
//! waits for it.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Cut, Recorder, Retention, Shelf, keeper::Keeper};
use crate::crdt::{Replica, Timestamp};

/// How often an idle history looks for files that are too old.
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

/// How many cuts the keeper was given, and how many it has written or given up on.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub given: u64,
    pub done: u64,
}

/// What readers need.
#[derive(Clone)]
pub(crate) struct History {
    pub(super) shelf: Shelf,
    pub(super) keeper: Arc<Mutex<Keeper>>,
    pub(super) progress: watch::Receiver<Progress>,
}

enum Task {
    Write(Cut),
    Erase(mpsc::Sender<io::Result<()>>),
}

#[derive(Clone)]
struct Writer {
    keeper: Arc<Mutex<Keeper>>,
    progress: watch::Sender<Progress>,
    was_failing: bool,
}

/// The way to the keeper, for whoever commits.
pub(crate) struct Archive {
    /// Held back until a commit succeeds, or a kill could leave changes that the store never had.
    unsaved: Vec<Cut>,
    writer: Writer,
    thread: Option<(mpsc::Sender<Task>, thread::JoinHandle<()>)>,
}

impl Archive {
    /// `replica` is what the store holds. It writes in its caller's thread until it is given its own.
    pub fn open(
        shelf: Shelf,
        retention: Retention,
        replica: &Replica,
        now: Timestamp,
    ) -> (Self, (Recorder, History)) {
        let keeper = Keeper::open(shelf.clone(), retention, replica.fingerprint(), now);
        let recorder = Recorder::new(keeper.head);
        let (keeper, (progress, seen)) =
            (Arc::new(keeper.into()), watch::channel(Progress::default()));
        let history = History {
            shelf,
            keeper: Arc::clone(&keeper),
            progress: seen,
        };
        let writer = Writer {
            keeper,
            progress,
            was_failing: false,
        };
        let archive = Self {
            unsaved: Vec::new(),
            writer,
            thread: None,
        };
        (archive, (recorder, history))
    }

    pub fn start_thread(&mut self) -> io::Result<()> {
        let ((tasks, queue), writer) = (mpsc::channel(), self.writer.clone());
        let thread = thread::Builder::new().name("dotset-history".into());
        self.thread = Some((tasks, thread.spawn(move || writer.serve(&queue))?));
        Ok(())
    }

    /// The commit that `cut` belongs to has ended. A later one that is saved covers a failed one.
    pub fn handle_commit(&mut self, cut: Cut, is_saved: bool) {
        if cut.starts_again {
            self.unsaved.clear();
        }
        // A failing disk is tried every second.
        self.unsaved.pop_if(|last| last.records.is_empty());
        self.unsaved.push(cut);
        if !is_saved {
            return;
        }
        self.writer.progress.send_if_modified(|progress| {
            progress.given += self.unsaved.len() as u64;
            false
        });
        for cut in self.unsaved.drain(..) {
            match &self.thread {
                Some((tasks, _)) => drop(tasks.send(Task::Write(cut))),
                None => self.writer.write(cut),
            }
        }
    }

    /// Deletes all that was saved so far, and returns once it is gone.
    pub fn erase(&self) -> io::Result<()> {
        let Some((tasks, _)) = &self.thread else {
            return self.writer.keeper.lock().erase();
        };
        let (sender, outcome) = mpsc::channel();
        tasks.send(Task::Erase(sender)).ok();
        outcome.recv().map_err(io::Error::other)?
    }

    /// Frees room on a full disk, and says whether there was any to free.
    pub fn free_space(&self) -> bool {
        let freed = (self.writer.keeper.lock()).free_space(SystemTime::now().into());
        if freed {
            tracing::warn!("the disk is full, so the older half of the history was deleted");
        }
        freed
    }

    /// Returns once all that was saved is written.
    pub fn close(self) {
        if let Some((tasks, thread)) = self.thread {
            drop(tasks);
            thread.join().ok();
        }
    }
}

impl Writer {
    fn serve(mut self, queue: &mpsc::Receiver<Task>) {
        loop {
            match queue.recv_timeout(PRUNE_INTERVAL) {
                Ok(Task::Write(cut)) => self.write(cut),
                Ok(Task::Erase(outcome)) => drop(outcome.send(self.keeper.lock().erase())),
                Err(RecvTimeoutError::Timeout) => {
                    self.keeper.lock().expire(SystemTime::now().into());
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn write(&mut self, cut: Cut) {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for (lane, record) in cut.records {
            lanes.entry(lane).or_default().push(record);
        }
        let (mut keeper, now) = (self.keeper.lock(), cut.head.at);
        keeper.head = cut.head;
        let mut written = Ok(());
        for (lane, records) in lanes {
            written = written.and(keeper.append(&lane, records, now));
        }
        if let Err(error) = &written {
            if !self.was_failing {
                tracing::warn!(%error, "the history has a gap from here on");
            }
            if is_full(error.kind()) {
                keeper.free_space(now);
            }
        }
        self.was_failing = written.is_err();
        keeper.settle(now);
        self.progress.send_modify(|progress| progress.done += 1);
    }
}

/// Whether deleting files could cure an error of this kind.
pub(crate) fn is_full(kind: io::ErrorKind) -> bool {
    matches!(
        kind,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}
