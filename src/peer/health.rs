//! What this device tells the group about itself.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{Peer, shared::Shared};
use crate::net::{Health, Notice, TICK};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The most of a reason that is kept, in characters.
const MAX_REASON: usize = 500;

/// A report from [`Peer::report_failing_hook`]. Dropping it withdraws the report.
#[derive(Debug)]
#[must_use = "the report ends when this is dropped"]
pub struct FailingHook {
    _notice: Arc<Notice>,
}

#[derive(Default)]
pub(crate) struct FailingHooks(Mutex<Vec<Weak<Notice>>>);

impl FailingHooks {
    pub fn notices(&self) -> Vec<Notice> {
        let mut reports = self.0.lock();
        reports.retain(|report| report.strong_count() > 0);
        let standing = reports.iter().filter_map(Weak::upgrade);
        let mut notices: Vec<_> = standing.map(Arc::unwrap_or_clone).collect();
        // A report that is being renewed stands twice for a moment.
        notices.sort_by_cached_key(ToString::to_string);
        notices.dedup();
        notices
    }
}

impl Peer {
    /// Reports that something which acts on the sets, such as a firewall's loader, is failing.
    ///
    /// Until the result is dropped, this device's [status](Self::status) shows `reason`. Other
    /// devices see only [that a hook is failing](crate::DeviceStatus::hook_failing).
    pub fn report_failing_hook(&self, reason: &str) -> FailingHook {
        let reason = reason.chars().take(MAX_REASON).collect();
        let notice = Arc::new(Notice::HookFailing { reason });
        let mut reports = self.shared.failing_hooks.0.lock();
        reports.retain(|report| report.strong_count() > 0);
        reports.push(Arc::downgrade(&notice));
        FailingHook { _notice: notice }
    }
}

pub(crate) async fn keep_sharing(shared: Arc<Shared>) {
    while let Some(network) = &shared.network {
        let (disk_failing, blocked): (_, BTreeMap<_, _>) = shared.with(|core, _| {
            let names = core.linked();
            let blocked = names.map(|name| (name.clone(), core.engine.is_blocked(name)));
            (core.disk_error.is_some(), blocked.collect())
        });
        let health = Health {
            version: VERSION.into(),
            disk_failing,
            hook_failing: !shared.failing_hooks.notices().is_empty(),
        };
        network.share_health(health, &blocked);
        tokio::time::sleep(TICK).await;
    }
}
