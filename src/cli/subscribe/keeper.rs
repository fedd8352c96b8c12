//! The thread of `serve` that loads each subscription when it is due.

use std::{
    collections::BTreeMap,
    path::Path,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};

use super::{
    download::{Validators, download},
    load::{self, job_name, members_hash, now},
    saved::{self, Locked, Subscription},
};
use crate::{
    cli::{
        advice,
        directory::Directory,
        job::{Description, Job},
        jobs::subscriptions_to,
    },
    crdt::Timestamp,
    socket::{JobKind, request},
};

/// How often to look at the file, which the commands change.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(60);
/// So that a few large lists are in memory at once, and not all.
const MOST_AT_ONCE: usize = 4;

/// Runs the directory's subscriptions, until the process ends.
pub fn keep_all(dir: &Directory) {
    let dir = dir.clone();
    thread::spawn(move || {
        let (mut kept, mut told) = (BTreeMap::new(), Vec::new());
        loop {
            let troubles = look(&dir, &mut kept).unwrap_or_else(|error| {
                for one in kept.values_mut() {
                    one.job.report(&Err(anyhow!("{error:#}")));
                    one.reported = None;
                }
                vec![format!("no subscription is kept: {error:#}")]
            });
            for trouble in troubles.iter().filter(|it| !told.contains(*it)) {
                tracing::error!("{trouble}");
            }
            told = troubles;
            thread::sleep(LOOK_EVERY);
        }
    });
}

struct Kept {
    job: Job,
    loading: Option<(Subscription, JoinHandle<Result<()>>)>,
    failed: Option<Failed>,
    /// When the load was that it last reported as a success.
    reported: Option<Timestamp>,
}

/// It stands until the subscription changes, as it does with each success.
struct Failed {
    subscription: Subscription,
    at: Instant,
    pause: Duration,
}

/// Returns a sentence for each subscription whose job cannot start.
fn look(dir: &Directory, kept: &mut BTreeMap<String, Kept>) -> Result<Vec<String>> {
    let mut troubles = Vec::new();
    let subscriptions = saved::read(&dir.path()?)?;
    for (_, ended) in kept.extract_if(.., |set, _| !subscriptions.contains_key(set)) {
        ended.job.end();
    }
    for (set, subscription) in subscriptions {
        if !kept.contains_key(&set) {
            match Kept::start(dir, &set) {
                Ok(one) => _ = kept.insert(set.clone(), one),
                Err(error) => troubles.push(format!(
                    "cannot keep the subscription to {}: {error:#}",
                    job_name(&set)
                )),
            }
        }
        let has_room = kept.values().filter(|it| it.loading.is_some()).count() < MOST_AT_ONCE;
        if let Some(one) = kept.get_mut(&set)
            && one.follow(&set, &subscription)
            && has_room
        {
            let (dir, copy) = (dir.clone(), subscription.clone());
            let thread = thread::spawn(move || refresh(&dir, &set, &copy));
            one.loading = Some((subscription, thread));
        }
    }
    Ok(troubles)
}

impl Kept {
    fn start(dir: &Directory, set: &str) -> Result<Self> {
        let description = Description {
            kind: JobKind::Subscription,
            name: job_name(set),
            sets: vec![set.into()],
            except: Vec::new(),
        };
        Ok(Self {
            job: Job::start(dir, description)?,
            loading: None,
            failed: None,
            reported: None,
        })
    }

    /// Reports how it stands, and returns whether it is time to load.
    fn follow(&mut self, set: &str, subscription: &Subscription) -> bool {
        if let Some((tried, thread)) = self.loading.take_if(|(_, thread)| thread.is_finished()) {
            let outcome = (thread.join()).unwrap_or_else(|_| Err(anyhow!("the load panicked")));
            let outcome = outcome.map_err(|error| anyhow!(advice::error(&error)));
            self.job.report(&outcome);
            let pause = self.failed.take().map_or(FIRST_RETRY, |it| it.pause * 2);
            if let Err(error) = outcome {
                tracing::warn!("cannot load the list of {}: {error}", job_name(set));
                self.failed = Some(Failed {
                    pause: pause.min(tried.every()),
                    subscription: tried,
                    at: Instant::now(),
                });
            }
            // What was read may be from before this load was saved.
            return false;
        }
        self.failed.take_if(|it| it.subscription != *subscription);
        match &self.failed {
            _ if self.loading.is_some() => false,
            Some(failed) => failed.at.elapsed() >= failed.pause,
            None if subscription.is_due(now()) => true,
            None => {
                let loaded = Some(subscription.loaded.at_ms);
                if std::mem::replace(&mut self.reported, loaded) != loaded {
                    self.job.report(&Ok(()));
                }
                false
            }
        }
    }
}

fn refresh(dir: &Directory, set: &str, saved: &Subscription) -> Result<()> {
    let connect = || dir.find_running()?.context("the peer does not answer");
    let mut client = connect()?;
    let own = client.call(request::Hello {})?.name;
    // Two devices subscribed before either heard of the other, and would undo each other's loads.
    if let Some(rival) = subscriptions_to(&mut client, set)?
        .iter()
        .find(|job| job.device < own)
    {
        bail!(
            "{} also subscribes to it: unsubscribe on one of the two",
            rival.device
        );
    }
    // A set that was changed by hand needs the list again, even if that is as it was.
    let known = match members_hash(&mut client, set)? == saved.loaded.members_hash {
        true => saved.loaded.validators.clone(),
        false => Validators::default(),
    };
    drop(client);
    let mut subscription = saved.clone();
    let list = download(&saved.url, &known, Duration::from_millis(saved.timeout_ms))?;
    let list = list.map(|list| {
        let members = load::read(&mut subscription, &list.body, &mut Vec::new())?;
        Ok::<_, anyhow::Error>((list, members))
    });
    let list = list.transpose()?;
    while_subscribed(&dir.path()?, set, saved, || {
        match list {
            Some(list) => _ = load::replace(&mut connect()?, set, &mut subscription, list, false)?,
            None => subscription.loaded.at_ms = now(),
        }
        Ok(subscription)
    })
}

/// Saves what `load` returns. It does not run if a command has changed the subscription meanwhile.
fn while_subscribed(
    dir: &Path,
    set: &str,
    saved: &Subscription,
    load: impl FnOnce() -> Result<Subscription>,
) -> Result<()> {
    let mut locked = Locked::open(dir)?;
    match locked.subscriptions.get_mut(set).filter(|it| *it == saved) {
        Some(subscription) => *subscription = load()?,
        None => return Ok(()),
    }
    locked.save()
}
