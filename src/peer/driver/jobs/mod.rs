//! This device's jobs: how each is doing, and `jobs.json`, which remembers them across restarts.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::{
    crdt::Timestamp,
    peer::error::JobError,
    sync::{
        JobDescription, JobHealth, JobState, MAX_DESCRIPTION_BYTES, MAX_JOBS, Now, plain_failure,
    },
    trust::{self, files},
};

const FILE_NAME: &str = "jobs.json";
const FILE_VERSION: u32 = 1;
/// How long a job may be behind before it needs attention.
const MAX_LAG: Duration = Duration::from_secs(15);

/// An account that may report only its own jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reader {
    pub uid: u32,
    /// Whether the uid was lent for one run, so that the same service may come back under another.
    pub is_temporary: bool,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    jobs: Vec<Remembered>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Remembered {
    #[serde(flatten)]
    description: JobDescription,
    last_success_ms: Option<Timestamp>,
    /// Whose job it is, if a reader started it.
    reader: Option<Reader>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// It has not reported since the peer started.
    Awaited,
    /// It has started, and has neither succeeded nor failed.
    Starting {
        since: Duration,
    },
    /// As `Starting`, after a stop. A job that keeps dying must not look well in between.
    Restarting,
    Current,
    /// It was current, and has had changes since.
    Applying {
        since: Duration,
    },
    Failing,
    Stopped,
}

struct Entry {
    remembered: Remembered,
    progress: Progress,
    failure: Option<String>,
}

impl Entry {
    fn is_running(&self) -> bool {
        !matches!(self.progress, Progress::Awaited | Progress::Stopped)
    }

    fn look(&self, now: Now) -> OwnJob {
        let has_lasted = |since| now.monotonic.saturating_sub(since) >= MAX_LAG;
        let (state, needs_attention) = match self.progress {
            Progress::Current => (JobState::Current, false),
            Progress::Starting { since } | Progress::Applying { since } => {
                (JobState::Behind, has_lasted(since))
            }
            Progress::Restarting => (JobState::Behind, true),
            Progress::Failing => (JobState::Failing, true),
            Progress::Awaited | Progress::Stopped => (JobState::Stopped, true),
        };
        OwnJob {
            health: JobHealth {
                description: self.remembered.description.clone(),
                state,
                needs_attention,
                failure: self.failure.clone(),
            },
            last_success: self.remembered.last_success_ms,
            is_keeping_up: matches!(self.progress, Progress::Applying { .. }) && !needs_attention,
        }
    }
}

/// One job, at one moment.
pub(in crate::peer) struct OwnJob {
    pub health: JobHealth,
    pub last_success: Option<Timestamp>,
    is_keeping_up: bool,
}

impl OwnJob {
    /// The group is not told of each change that a job is applying, which would cost traffic for
    /// every write.
    pub fn into_news(mut self) -> JobHealth {
        if self.is_keeping_up {
            self.health.state = JobState::Current;
        }
        self.health
    }
}

#[derive(Default)]
struct State {
    entries: BTreeMap<String, Entry>,
    is_unsaved: bool,
    /// A job's later successes are not worth a write of their own.
    has_later_success: bool,
    save_error: Option<String>,
}

/// The default is for a peer in memory.
#[derive(Default)]
pub(in crate::peer) struct Jobs {
    path: Option<PathBuf>,
    state: Mutex<State>,
    /// Held while writing, so that an older file never replaces a newer.
    writing: Mutex<()>,
    /// Notified when a report has left something to [`save`](Self::save).
    pub save_due: Notify,
}

impl Jobs {
    /// Blocks on the disk.
    pub fn open(dir: &Path) -> Result<Self, trust::Error> {
        let path = dir.join(FILE_NAME);
        let contents: Option<Contents> = files::read(&path, FILE_VERSION)?;
        let entry = |remembered: Remembered| {
            let name = remembered.description.name.clone();
            let entry = Entry {
                remembered,
                progress: Progress::Awaited,
                failure: None,
            };
            (name, entry)
        };
        let jobs = contents.into_iter().flat_map(|contents| contents.jobs);
        Ok(Self {
            path: Some(path),
            state: Mutex::new(State {
                entries: jobs.take(MAX_JOBS).map(entry).collect(),
                ..State::default()
            }),
            ..Self::default()
        })
    }

    /// By name.
    pub fn list(&self, now: Now) -> Vec<OwnJob> {
        let state = self.state.lock();
        state.entries.values().map(|job| job.look(now)).collect()
    }

    /// Adds a job, or takes up the stopped one of its name.
    pub fn start(
        &self,
        description: JobDescription,
        reader: Option<Reader>,
        now: Now,
    ) -> Result<(), JobError> {
        if !description.is_plain() {
            return Err(JobError::NotPlain);
        }
        let (mut state, name) = (self.state.lock(), description.name.clone());
        let others = state.entries.iter().filter(|(other, _)| **other != name);
        let sizes = others.map(|(_, other)| other.remembered.description.size());
        if sizes.clone().count() >= MAX_JOBS
            || sizes.sum::<usize>() + description.size() > MAX_DESCRIPTION_BYTES
        {
            return Err(JobError::TooMany);
        }
        let earlier = state.entries.get(&name);
        if let Some(earlier) = earlier {
            let may_take = |reader: Reader| {
                (earlier.remembered.reader).is_some_and(|owner| {
                    owner.uid == reader.uid || (owner.is_temporary && reader.is_temporary)
                })
            };
            if earlier.is_running() {
                return Err(JobError::Running(name));
            } else if !reader.is_none_or(may_take) {
                return Err(JobError::OtherAccount(name));
            }
        }
        let progress = match earlier.map(|earlier| earlier.progress) {
            Some(Progress::Stopped) => Progress::Restarting,
            _ => Progress::Starting {
                since: now.monotonic,
            },
        };
        let earlier = earlier.map(|earlier| &earlier.remembered);
        let same_work = earlier.filter(|earlier| {
            (earlier.description.kind, &earlier.description.sets)
                == (description.kind, &description.sets)
        });
        let last_success_ms = same_work.and_then(|earlier| earlier.last_success_ms);
        state.is_unsaved |=
            earlier.is_none_or(|it| it.description != description || it.reader != reader);
        let entry = Entry {
            remembered: Remembered {
                description,
                last_success_ms,
                reader,
            },
            progress,
            failure: None,
        };
        state.entries.insert(name, entry);
        Ok(())
    }

    pub fn note_success(&self, name: &str, now: Now) {
        let state = &mut *self.state.lock();
        if let Some(job) = state.entries.get_mut(name) {
            (job.progress, job.failure) = (Progress::Current, None);
            state.has_later_success = true;
            if job.remembered.last_success_ms.replace(now.wall).is_none() {
                state.is_unsaved = true;
                self.save_due.notify_one();
            }
        }
    }

    /// Only a success ends a failure, or the time that a job has been behind.
    pub fn note_behind(&self, name: &str, now: Now) {
        if let Some(job) = self.state.lock().entries.get_mut(name)
            && job.progress == Progress::Current
        {
            job.progress = Progress::Applying {
                since: now.monotonic,
            };
        }
    }

    pub fn note_failure(&self, name: &str, reason: &str) {
        if let Some(job) = self.state.lock().entries.get_mut(name) {
            job.progress = Progress::Failing;
            job.failure = Some(plain_failure(reason)).filter(|text| !text.is_empty());
        }
    }

    pub fn note_stopped(&self, name: &str) {
        if let Some(job) = self.state.lock().entries.get_mut(name) {
            job.progress = Progress::Stopped;
        }
    }

    /// For the holder of a running job.
    pub fn end(&self, name: &str) {
        let mut state = self.state.lock();
        state.is_unsaved |= state.entries.remove(name).is_some();
    }

    /// Drops a stopped job, if there is one of that name.
    pub fn forget(&self, name: &str, reader: Option<Reader>) -> Result<(), JobError> {
        let mut state = self.state.lock();
        let Some(job) = state.entries.get(name) else {
            return Ok(());
        };
        if reader.is_some() && job.remembered.reader != reader {
            return Err(JobError::OtherAccount(name.into()));
        } else if job.is_running() {
            return Err(JobError::Running(name.into()));
        }
        state.entries.remove(name);
        state.is_unsaved = true;
        Ok(())
    }

    /// Why the file cannot be written, until it can.
    pub fn save_error(&self) -> Option<String> {
        self.state.lock().save_error.clone()
    }

    /// Blocks until every lasting change so far is on disk.
    pub fn save(&self) -> Result<(), trust::Error> {
        let _writing = self.writing.lock();
        let mut state = self.state.lock();
        let Some(path) = self.path.as_ref().filter(|_| state.is_unsaved) else {
            return Ok(());
        };
        (state.is_unsaved, state.has_later_success) = (false, false);
        let jobs = state.entries.values().map(|job| job.remembered.clone());
        let jobs = jobs.collect();
        drop(state);
        let written = files::write(path, FILE_VERSION, &Contents { jobs });
        let mut state = self.state.lock();
        state.save_error = written.as_ref().err().map(ToString::to_string);
        if written.is_err() {
            state.is_unsaved = true;
            self.save_due.notify_one();
        }
        written
    }

    /// As [`save`](Self::save), with the time of each job's latest success.
    pub fn save_all(&self) -> Result<(), trust::Error> {
        let mut state = self.state.lock();
        state.is_unsaved |= state.has_later_success;
        drop(state);
        self.save()
    }
}

#[cfg(test)]
mod tests;
