//! Which links a push goes out on.

use std::{collections::BTreeMap, sync::Arc};

use super::Engine;
use crate::{
    crdt::Delta,
    device::DeviceName,
    sync::{message::Maker, push::Push},
};

impl Engine {
    /// Sends a push that starts here: along the tree, and on the other links that `wanted` chooses.
    pub(super) fn push(
        &mut self,
        source: Maker,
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

    /// Passes on a member's push, of which this engine applied `news`, or nothing new. The tree
    /// names a push by its hash, so there it stays whole. Elsewhere only `news` goes on, to the
    /// neighbours that the sender does not reach, so no guest gets a removal that its member lacks.
    pub(super) fn relay(
        &mut self,
        from: &DeviceName,
        source: Maker,
        delta: Arc<Delta>,
        news: Option<&Arc<Delta>>,
    ) {
        let Some(link) = self
            .links
            .get(from)
            .filter(|_| self.settings.grant.is_none())
        else {
            return;
        };
        let (reached, came_by_tree) = (link.reaches.clone(), link.is_in_tree());
        if let Some(news) = news {
            self.push_outside_tree(&source, news, |name| {
                name != from && !reached.contains(name)
            });
        }
        let was_new = news.is_some();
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
        source: &Maker,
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
