//! A running guest takes another grant, with the same key.

use super::{Engine, write::Outbox};
use crate::{
    crdt::{Delta, DotSet, Span},
    device::{DeviceName, Grant},
    sync::{Before, Carried, Heir, Now, Origin, Succession, carry_over},
};

impl Engine {
    /// On a guest, the grant that it runs under.
    pub(crate) fn grant(&self) -> Option<&Grant> {
        self.settings.grant.as_ref()
    }

    /// Closes every link, and goes on under `grant`. The next commit replaces the store. `None` if
    /// this is no guest, or has that grant.
    ///
    /// What is now hidden goes in an event. What is left behind of the sets that stay readable goes
    /// with none, since a member may be about to bring it back.
    pub(crate) fn change_grant(&mut self, grant: Grant, now: Now) -> Option<Succession> {
        let (author, before) = self.as_guest().filter(|(_, before)| **before != grant)?;
        let (name, before): (DeviceName, _) = (author.name.parse().ok()?, before.clone());
        let key_ids: Vec<_> = self.own_keys().copied().collect();
        let heir = Heir {
            name: &name,
            key_ids: &key_ids,
            grant: &grant,
            before: Before::SameKey(Some(&before)),
        };
        self.handle_time(now);
        self.expire(usize::MAX);
        // Or a wait for all would end as the last neighbour that is behind is cut off.
        self.waits.start_again();
        (self.links.values_mut()).for_each(|link| link.receipts.settled = None);
        self.close_all_links(now);
        // These hold dots of the old view, in which what the new one shows may be removed.
        (self.turns, self.parked) = Default::default();
        (self.missing, self.recent) = Default::default();

        let carried = (!heir.can_keep(&self.replica))
            .then(|| carry_over(&self.replica, heir, (self.entropy)()));
        self.remove_hidden(&grant);
        let succession = Succession {
            has_new_view: !(before.reads_all_of(&grant) && grant.reads_all_of(&before)),
            ..carried.map_or_else(Succession::default, |it| self.fetch_again(it))
        };
        self.replica.set_readable(grant.readable());
        self.settings.grant = Some(grant);
        if self.settings.durable {
            (self.journal).record_succession(succession.clone(), now.monotonic);
            self.journal.hurry();
        }
        self.replan();
        Some(succession)
    }

    fn remove_hidden(&mut self, grant: &Grant) {
        let entries = self.replica.live_entries(Span::ALL);
        let hidden = entries.filter(|(_, entry)| !grant.shows(entry.set()));
        let hidden: DotSet = hidden.map(|(dot, _)| dot).collect();
        let merged = self.replica.merge(&Delta::new([], hidden));
        self.absorb(merged);
        self.publish(|| Origin::Local);
    }

    fn fetch_again(&mut self, carried: Carried) -> Succession {
        let mut replica = carried.replica;
        replica.set_time(self.now.wall);
        replica.record_moves(self.replica.records_moves());
        replica.is_guest = true;
        self.replica = replica;
        // The replica has forgotten some of the old writer's dots, and could make them again.
        self.draw_writer();
        self.outbox = Outbox::default();
        (self.is_newcomer, self.caught_up) = (true, false);
        Succession {
            left: carried.left,
            has_lost_removals: carried.has_lost_removals,
            has_new_view: false,
            is_behind: true,
        }
    }
}
