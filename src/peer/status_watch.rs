//! Hearing when a peer's status would look different.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};

use super::{DeviceStatus, Peer, Status};

/// Status has many sources, and a busy link goes in and out of sync with every write. Looking at
/// a fixed pace covers them all, and spares a display the flicker.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// A peer's status as it changes, from [`Peer::watch_status`]. It is a `Stream`.
#[must_use = "a watch does nothing unless it is read"]
pub struct StatusWatch(BoxStream<'static, Status>);

impl Peer {
    /// The status now, and again within 200 ms of any lasting change to it, until the peer shuts
    /// down. Counts, times and the digest are up to date in each item, but cause none.
    pub fn watch_status(&self) -> StatusWatch {
        let start = (self.clone(), None);
        let changes = stream::unfold(start, |(peer, shown): (_, Option<Status>)| async move {
            loop {
                peer.running().ok()?;
                let status = peer.status();
                if shown
                    .as_ref()
                    .is_none_or(|shown| !looks_the_same(shown, &status))
                {
                    return Some((status.clone(), (peer, Some(status))));
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        });
        StatusWatch(changes.fuse().boxed())
    }
}

fn looks_the_same(a: &Status, b: &Status) -> bool {
    let device = |device: &DeviceStatus| {
        let flags = [
            device.connected,
            device.in_sync,
            device.last_in_sync.is_some(),
            device.blocked,
            device.via.is_some(),
            device.differing_clock.is_some(),
        ];
        (
            device.name.clone(),
            device.address,
            device.problem.clone(),
            flags,
            (
                device.version.clone(),
                device.disk_failing,
                device.hook_failing,
            ),
        )
    };
    (a.overdue, a.catching_up) == (b.overdue, b.catching_up)
        && (&a.fault_spec, &a.disk_error, &a.notices) == (&b.fault_spec, &b.disk_error, &b.notices)
        && a.peers.iter().map(device).eq(b.peers.iter().map(device))
}

impl StatusWatch {
    /// The next status, or `None` once the peer has shut down. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Status> {
        self.0.next().await
    }
}

impl Stream for StatusWatch {
    type Item = Status;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Status>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for StatusWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatusWatch").finish_non_exhaustive()
    }
}
