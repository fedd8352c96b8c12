//! Which links a push goes out on.

use std::{collections::BTreeMap, sync::Arc};

use super::Engine;
use crate::{
    crdt::Delta,
    sync::{DeviceName, message::Source, push::Push},
};

impl Engine {
    /// Sends a push that starts here: along the tree, and on the other links that `wanted` chooses.
    pub(super) fn push(
        &mut self,
        source: Source,
        delta: Arc<Delta>,
        wanted: impl Fn(&DeviceName) -> bool,
    ) {
        if delta.is_empty() {
            return;
        }
        self.push_outside_tree(&source, &delta, wanted);
        if self.tree.is_on() {
            let limit = self.settings.push_queue_bytes;
            self.tree.outbox.push(Push::new(source, delta), limit);
        }
    }

    /// Passes on a member's push. Outside the tree it goes only if it `was_new`, to the neighbours
    /// that its sender does not reach. One that `was_cut` here goes to no guest,
    /// which could end with a removal that no member has.
    pub(super) fn relay(
        &mut self,
        from: &DeviceName,
        source: Source,
        delta: Arc<Delta>,
        was_new: bool,
        was_cut: bool,
    ) {
        let Some(link) = self
            .links
            .get(from)
            .filter(|_| self.settings.grant.is_none())
        else {
            return;
        };
        let (reached, came_by_tree) = (link.reaches.clone(), link.is_in_tree());
        if was_new {
            let guests = self
                .links
                .keys()
                .filter(|name| was_cut && self.is_guest(name));
            let skipped: Vec<_> = guests.cloned().collect();
            self.push_outside_tree(&source, &delta, |name| {
                name != from && !reached.contains(name) && skipped.binary_search(name).is_err()
            });
        }
        if self.tree.is_on() && (was_new || came_by_tree) {
            let (push, now) = (Push::new(source, delta), self.now.monotonic);
            (self.tree).spread(
                &push,
                Some(from),
                was_new,
                &mut self.links,
                &self.settings,
                now,
            );
        }
    }

    /// Queues `delta` for the neighbours that `wanted` chooses, as each may see it.
    fn push_outside_tree(
        &mut self,
        source: &Source,
        delta: &Arc<Delta>,
        wanted: impl Fn(&DeviceName) -> bool,
    ) {
        let (mut whole, mut by_view) = (None, BTreeMap::new());
        for (_, link) in
            (self.links.iter_mut()).filter(|(name, link)| !link.is_in_tree() && wanted(name))
        {
            let push = match link.view() {
                None => whole.get_or_insert_with(|| Push::new(source.clone(), delta.clone())),
                Some(view) => by_view.entry(view).or_insert_with(|| {
                    Push::new(source.clone(), Arc::new(self.views.get(view).show(delta)))
                }),
            };
            link.pushes
                .push(push.clone(), self.settings.push_queue_bytes);
        }
    }
}
