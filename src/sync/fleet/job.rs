//! A job: a program on one device that keeps something equal to some sets.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The most jobs of one device. With the next two, it keeps a device's health within one frame.
pub(crate) const MAX_JOBS: usize = 64;
/// The most that the descriptions of one device's jobs may take together.
pub(crate) const MAX_DESCRIPTION_BYTES: usize = 32 << 10;
const MAX_FAILURE_BYTES: usize = 400;

/// What sort of program a job is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobKind {
    /// `dotset mirror`, named by its file.
    #[default]
    Mirror,
    /// `dotset firewall`, named by its table.
    Firewall,
    /// `dotset subscribe`, named by its set.
    Subscription,
    /// Any other program.
    App,
}

/// How a job is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// It has applied all that it has been given.
    #[default]
    Current,
    /// It has just started, or has changes that it has not yet applied.
    Behind,
    /// Its latest try failed.
    Failing,
    /// It no longer reports, and was not ended for good.
    Stopped,
}

/// What a job is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobDescription {
    /// What sort of program it is.
    pub kind: JobKind,
    /// What tells it from its device's other jobs, such as its file, table or set.
    pub name: String,
    /// The sets that it acts on.
    pub sets: Vec<String>,
    /// The sets whose members it leaves out.
    pub except: Vec<String>,
}

impl JobDescription {
    /// A job of your own that acts on `sets`.
    pub fn new(name: impl Into<String>, sets: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            kind: JobKind::App,
            name: name.into(),
            sets: sets.into_iter().map(Into::into).collect(),
            except: Vec::new(),
        }
    }

    pub(crate) fn is_plain(&self) -> bool {
        (self.texts()).all(|text| !text.is_empty() && !text.contains(char::is_control))
    }

    /// About its bytes on the wire.
    pub(crate) fn size(&self) -> usize {
        self.texts().map(|text| 2 + text.len()).sum()
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        (std::iter::once(&self.name).chain(&self.sets)).chain(&self.except)
    }
}

/// What a device says of one of its jobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobHealth {
    pub description: JobDescription,
    pub state: JobState,
    pub needs_attention: bool,
    pub failure: Option<String>,
}

/// A failure's text as it is kept and passed on: one short line.
pub(crate) fn plain_failure(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_FAILURE_BYTES)].replace(char::is_control, " ")
}

impl fmt::Display for JobKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mirror => "mirror",
            Self::Firewall => "firewall",
            Self::Subscription => "subscription",
            Self::App => "app",
        })
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Current => "current",
            Self::Behind => "behind",
            Self::Failing => "failing",
            Self::Stopped => "stopped",
        })
    }
}
