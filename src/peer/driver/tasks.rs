//! The tasks that run for as long as a peer does, and the order in which it stops.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::sync::mpsc;

use super::{
    catch_up::unmark_when_caught_up, core::Core, host::blocking, jobs::OwnJob, link,
    regrant::change_grant, shared::Shared,
};
use crate::{
    net::Link,
    sync::{FLEET_TICK, Health, OwnNews, seconds},
};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How often a failing disk is offered the record of a new grant.
const GRANT_RETRY: Duration = Duration::from_secs(1);
/// The least time between two tries to save the jobs.
const JOBS_SAVE_PAUSE: Duration = Duration::from_secs(1);

/// `links` are those of the host's network, if it has one.
pub(in crate::peer) fn start(shared: &Arc<Shared>, links: Option<mpsc::Receiver<Link>>) {
    shared.spawn(keep_time(shared.clone()));
    if let Some(links) = links {
        shared.spawn(share_health(shared.clone()));
        shared.spawn(follow_network(shared.clone(), links));
    }
    if let Some(dir) = &shared.dir
        && shared.with(|core, _| core.is_catching_up)
    {
        shared
            .tasks
            .spawn(unmark_when_caught_up(shared.clone(), dir.clone()));
    }
    if shared.dir.is_some() {
        shared.tasks.spawn(keep_jobs_saved(shared.clone()));
    }
    tokio::spawn(stop_when_told(shared.clone()));
}

/// Saves what reports change and what a failing disk has refused, and all once the peer stops.
async fn keep_jobs_saved(shared: Arc<Shared>) {
    let due = || (shared.stopping).run_until_cancelled(shared.jobs.save_due.notified());
    while due().await.is_some() {
        // The status tells of a failure.
        shared.save_jobs().await.ok();
        let pause = tokio::time::sleep(JOBS_SAVE_PAUSE);
        shared.stopping.run_until_cancelled(pause).await;
    }
    if let Err(error) = blocking(move || Ok(shared.jobs.save_all()?)).await {
        tracing::warn!(%error, "cannot save the jobs");
    }
}

/// Keeps telling the group how this device is doing.
async fn share_health(shared: Arc<Shared>) {
    while let Some(network) = shared.host.network() {
        let (disk_failing, blocked): (_, BTreeMap<_, _>) = shared.with(|core, _| {
            let names = core.linked();
            let blocked = names.map(|name| (name.clone(), core.engine.is_blocked(name)));
            (core.disk_error.is_some(), blocked.collect())
        });
        let now = shared.now();
        let jobs = shared.jobs.list(now);
        let success_age = |job: &OwnJob| Some(seconds(now.wall.since(job.last_success?)));
        let own = OwnNews {
            success_ages_seconds: jobs.iter().map(success_age).collect(),
            health: Health {
                version: VERSION.into(),
                disk_failing,
                roaming: shared.is_roaming,
                jobs: jobs.into_iter().map(OwnJob::into_news).collect(),
            },
        };
        network.share_health(own, &blocked);
        tokio::time::sleep(FLEET_TICK).await;
    }
}

async fn keep_time(shared: Arc<Shared>) {
    loop {
        let next = shared.with(Core::handle_timeout);
        tokio::time::timeout_at(shared.epoch + next, shared.timer.notified())
            .await
            .ok();
    }
}

/// Tells the engine what the roster learns, and then hands it the links that rest on that.
async fn follow_network(shared: Arc<Shared>, mut links: mpsc::Receiver<Link>) {
    let (mut changes, mut link) = (shared.roster.changes(), None);
    loop {
        let is_current = follow_roster(&shared).await;
        if let Some(link) = link.take() {
            link::start(&shared, link);
        }
        tokio::select! {
            () = changes.next() => {}
            () = tokio::time::sleep(GRANT_RETRY), if !is_current => {}
            next = links.recv() => match next {
                None => return,
                next => link = next,
            },
        }
    }
}

/// Says whether the engine now has this device's grant.
async fn follow_roster(shared: &Arc<Shared>) -> bool {
    let (identity, only_member) = (shared.roster.identity(), shared.roster.knows_only_guests());
    let grants = shared.history.as_ref().map(|_| shared.roster.grants());
    shared.with(|core, _| {
        core.follow_guests(&grants.unwrap_or_default());
        core.engine.set_only_member(only_member);
        core.engine.set_role(identity.author().role);
    });
    let Some(grant) = identity
        .grant()
        .filter(|it| Some(*it) != shared.grant().as_ref())
    else {
        return true;
    };
    // The record first, or the next start would take the store back to the old grant.
    let roster = shared.roster.clone();
    let is_saved = blocking(move || Ok(roster.save()?)).await.is_ok();
    if is_saved {
        tracing::info!("this guest has a new grant: {grant}");
        change_grant(shared, grant.clone()).await;
    }
    is_saved
}

async fn stop_when_told(shared: Arc<Shared>) {
    shared.stopping.cancelled().await;
    shared.with(|core, _| core.close());
    shared.tasks.close();
    shared.tasks.wait().await;
    if let Some(network) = shared.host.network() {
        network.shutdown().await;
    }
    // A failure stays in the core, where `Peer::shutdown` finds it.
    shared
        .with(|core, _| core.acknowledgement())
        .wait()
        .await
        .ok();
    shared.host.close_disk().await;
    shared.stopped.cancel();
}
