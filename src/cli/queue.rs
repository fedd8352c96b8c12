//! The queue of the commands that wait for one directory.
//!
//! If each tried the directory's lock every few milliseconds, their cost would grow with the
//! square of their number. So only the first in the queue does, and the others sleep in the
//! kernel, on a lock of the directory itself. The queue only saves work: `DIR/lock` decides.

use std::{
    fs::File,
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

const PAUSE_WHEN_FIRST: Duration = Duration::from_millis(5);
/// The others still try now and then, since the first may be suspended.
const PAUSE_WHEN_BEHIND: Duration = Duration::from_secs(2);

/// A place in the queue, until it is dropped.
pub struct Place {
    arrival: Receiver<File>,
    /// The locked directory, once this is the first.
    first: Option<File>,
}

impl Place {
    pub fn take(dir: &Path) -> Self {
        let (dir, (arrive, arrival)) = (dir.to_owned(), mpsc::channel());
        let wait = move || {
            let dir = File::open(dir).ok()?;
            dir.lock().ok()?;
            arrive.send(dir).ok()
        };
        thread::Builder::new().spawn(wait).ok();
        Self {
            arrival,
            first: None,
        }
    }

    /// Returns when it is worth trying the directory again, and after `limit` at the latest.
    pub fn pause(&mut self, limit: Duration) {
        match self.arrival.recv_timeout(PAUSE_WHEN_BEHIND.min(limit)) {
            Ok(dir) => self.first = Some(dir),
            Err(RecvTimeoutError::Timeout) => {}
            // This is the first, or the directory cannot be locked.
            Err(RecvTimeoutError::Disconnected) => thread::sleep(PAUSE_WHEN_FIRST),
        }
    }
}
