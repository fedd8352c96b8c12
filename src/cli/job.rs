//! Telling the peer how a mirror, a firewall or a subscription is doing.
//!
//! A thread of the job's own talks to the peer, so that a report never waits for it.

use std::{process, sync::Arc, thread, time::Duration};

use anyhow::Result;
use parking_lot::{Condvar, Mutex};
use tokio::signal::unix::{SignalKind, signal};

use super::{directory::Directory, output::note};
pub(super) use crate::socket::JobDescription as Description;
use crate::socket::{Client, ClientError, JobState, plain_failure, request};

/// How often to see whether the peer has gone, or is back.
const PEER_CHECK: Duration = Duration::from_millis(200);
/// Reports that come within this time of each other share a request.
const REPORT_PAUSE: Duration = Duration::from_millis(20);
/// How long the peer gets to take the last report, and to end the job for good.
const STOP_WAIT: Duration = Duration::from_secs(1);
const END_WAIT: Duration = Duration::from_secs(5);
/// As a shell reports a process that SIGINT has ended.
const INTERRUPTED: i32 = 130;

/// A job's report, which it repeats to each peer that starts. Dropping it leaves the job stopped.
pub struct Job(Arc<Mailbox>);

#[derive(Default)]
struct Mailbox {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    latest: Report,
    has_succeeded: bool,
    /// A success that a later report has replaced must still be told, or a busy job would seem stuck.
    has_untold_success: bool,
    has_news: bool,
    parting: Option<Parting>,
    has_parted: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
enum Report {
    #[default]
    Behind,
    Current,
    Failing(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Parting {
    Stop,
    End,
}

impl Job {
    /// The job is behind until it reports. It fails if no peer runs, or another process has the job.
    pub fn start(dir: &Directory, description: Description) -> Result<Self> {
        let mut client = dir.running(&description.kind.to_string())?;
        tell(&mut client, &description, Report::Behind)?;
        let device = client.call(request::Hello {})?.name;
        let jobs = client.call(request::Jobs {})?.jobs;
        let mailbox = Arc::new(Mailbox::default());
        mailbox.state.lock().has_succeeded = (jobs.iter())
            .any(|job| job.device == device && job.name == description.name && job.at_ms.is_some());
        let reporter = Reporter {
            mailbox: mailbox.clone(),
            dir: dir.clone(),
            description,
            client: Some(client),
            refusal: None,
        };
        (thread::Builder::new().name("dotset-job".into())).spawn(|| reporter.run())?;
        Ok(Self(mailbox))
    }

    /// Whether it has ever succeeded with these sets, in this run or an earlier one.
    pub fn has_succeeded(&self) -> bool {
        self.0.state.lock().has_succeeded
    }

    /// It has changes that it has not yet applied. A job that is failing stays so.
    pub fn report_behind(&self) {
        self.0.post(|state| {
            if state.latest == Report::Current {
                state.latest = Report::Behind;
            }
        });
    }

    /// It is current, or failing.
    pub fn report(&self, outcome: &Result<()>) {
        self.0.post(|state| {
            state.has_succeeded |= outcome.is_ok();
            state.has_untold_success |= outcome.is_ok();
            state.latest = match outcome {
                Ok(()) => Report::Current,
                Err(error) => Report::Failing(format!("{error:#}")),
            };
        });
    }

    /// On SIGINT, ends the job for good, and then the process. `left` says what stays behind.
    pub fn end_on_interrupt(&self, left: String) -> Result<()> {
        let runtime = (tokio::runtime::Builder::new_current_thread().enable_io()).build()?;
        let mut interrupts = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
        let mailbox = self.0.clone();
        thread::Builder::new().spawn(move || {
            runtime.block_on(interrupts.recv());
            mailbox.part(Parting::End);
            note(left);
            process::exit(INTERRUPTED)
        })?;
        Ok(())
    }

    /// Ends it for good.
    pub fn end(self) {
        self.0.part(Parting::End);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.0.part(Parting::Stop);
    }
}

impl Mailbox {
    fn post(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.has_news = true;
        self.changed.notify_all();
    }

    /// Only the first parting counts.
    fn part(&self, parting: Parting) {
        self.post(|state| _ = state.parting.get_or_insert(parting));
        let mut state = self.state.lock();
        let patience = match state.parting {
            Some(Parting::End) => END_WAIT,
            _ => STOP_WAIT,
        };
        (self.changed).wait_while_for(&mut state, |state| !state.has_parted, patience);
        state.has_parted = true;
    }
}

struct Reporter {
    mailbox: Arc<Mailbox>,
    dir: Directory,
    description: Description,
    /// The connection that holds the job.
    client: Option<Client>,
    /// Why a peer last refused the job, so that this is said once.
    refusal: Option<String>,
}

impl Reporter {
    fn run(mut self) {
        let parting = loop {
            let mut state = self.mailbox.state.lock();
            (self.mailbox.changed).wait_while_for(&mut state, |it| !it.has_news, PEER_CHECK);
            let parting = state.parting;
            drop(state);
            self.report();
            match parting {
                Some(parting) => break parting,
                None if self.client.is_some() => thread::sleep(REPORT_PAUSE),
                None => thread::sleep(PEER_CHECK),
            }
        };
        if parting == Parting::End
            && let Err(error) = self.end()
        {
            note(format_args!(
                "warning: the job {} is left as stopped ({error:#}); `dotset jobs --forget` drops it",
                self.description.name
            ));
        }
        self.client = None;
        self.mailbox.post(|state| state.has_parted = true);
    }

    /// Tells the peer what is new, and a peer that has started everything.
    fn report(&mut self) {
        let held = self.client.take().filter(|client| !client.is_closed());
        let is_new_peer = held.is_none();
        let Some(mut client) = held.or_else(|| self.dir.find_running().ok()?) else {
            return;
        };
        let mut state = self.mailbox.state.lock();
        let has_succeeded = std::mem::take(&mut state.has_untold_success);
        let is_due = std::mem::take(&mut state.has_news) || is_new_peer;
        let success = (has_succeeded && state.latest != Report::Current).then_some(Report::Current);
        let reports = success
            .into_iter()
            .chain(is_due.then(|| state.latest.clone()));
        drop(state);
        let mut outcomes = reports.map(|report| tell(&mut client, &self.description, report));
        match outcomes.find_map(Result::err) {
            None => (self.client, self.refusal) = (Some(client), None),
            Some(error) => {
                self.mailbox.state.lock().has_untold_success |= has_succeeded;
                let refusal = error.to_string();
                if !error.is_temporary() && self.refusal.as_ref() != Some(&refusal) {
                    note(format_args!(
                        "warning: cannot report to the peer: {refusal}"
                    ));
                    self.refusal = Some(refusal);
                }
            }
        }
    }

    fn end(&mut self) -> Result<()> {
        let mut client = self.client.take().map_or_else(|| self.dir.open(), Ok)?;
        let name = self.description.name.clone();
        client.call(request::EndJob { name })?;
        Ok(())
    }
}

fn tell(client: &mut Client, job: &Description, report: Report) -> Result<(), ClientError> {
    let (state, failure) = match report {
        Report::Behind => (JobState::Behind, None),
        Report::Current => (JobState::Current, None),
        Report::Failing(reason) => (JobState::Failing, Some(plain_failure(&reason))),
    };
    let request = request::Job {
        kind: job.kind,
        name: job.name.clone(),
        sets: job.sets.clone(),
        except: job.except.clone(),
        state,
        failure,
    };
    client.call(request).map(drop)
}
