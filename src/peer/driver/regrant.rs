//! A running guest takes another grant, with the same key.

use std::sync::Arc;

use super::{catch_up::unmark_when_caught_up, shared::Shared};
use crate::{device::Grant, net::Notice, peer::start::unsent};

/// Closes the engine's links, and has it go on under `grant`. It returns once the directory has
/// followed, or has failed to: that is tried again as any commit is. Cancelling it loses nothing.
///
/// It does nothing on a member, on a peer that is stopping, or for the grant that is in force.
pub(in crate::peer) async fn change_grant(shared: &Arc<Shared>, grant: Grant) {
    let change = shared.with(|core, now| {
        let succession = core.change_grant(grant, now)?;
        let earlier = core.left_over.len();
        if shared.dir.is_none() {
            (core.left_over).extend(unsent::writes(&succession.left, now.wall));
        }
        let has_left_over = core.left_over.len() > earlier;
        Some((succession, has_left_over, core.acknowledgement()))
    });
    let Some((succession, has_left_over, saved)) = change else {
        return;
    };
    if succession.has_lost_removals {
        unsent::warn_of_lost_removals();
    }
    if has_left_over {
        tracing::warn!("{}", Notice::LeftOver);
    }
    let Some(dir) = shared.dir.clone() else {
        return;
    };
    if succession.is_behind {
        (shared.tasks).spawn(unmark_when_caught_up(shared.clone(), dir.clone()));
    }
    if saved.wait().await.is_ok() && !succession.left.is_empty() {
        shared.compute(move || unsent::remind(&dir)).await.ok();
    }
}
