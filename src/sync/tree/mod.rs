//! How a push crosses a large group: whole along a spanning tree, and by name on the other links.
//!
//! As in Plumtree, a member that hears a name and then misses the push asks for it, and grafts links
//! that then carry whole pushes. Unlike there, the tree is elected, and grafts end by time. Pruning
//! on duplicates cuts the tree in several places when many members write at once, and never settles.
//!
//! The tree only saves traffic. Whatever it loses, repair brings.

mod edge;
mod missing;
mod recent;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub(super) use self::edge::{Edge, Role};
use self::{missing::Missing, recent::Recent};
use super::{
    Settings,
    link::Link,
    message::{Place, PushName, TreeMessage},
    push::{Push, PushQueue},
};
use crate::device::DeviceName;

/// When a root has left, the others go on offering it to each other, ever deeper. This ends that.
const MAX_DEPTH: u8 = 16;
/// The longest path along the tree is about ten links, and so takes this many round trips.
const ROUND_TRIPS_TO_CROSS: u32 = 5;
/// For the time that members take to pass a push on.
const LEAST_PATIENCE: Duration = Duration::from_millis(10);
const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(2);
/// The least time that names wait to share a message, and that while the tree is known to lose pushes.
const GATHER_NAMES: Duration = Duration::from_millis(50);
const GATHER_NAMES_IN_TROUBLE: Duration = Duration::from_millis(5);

type Links = BTreeMap<DeviceName, Link>;

fn edges(links: &mut Links) -> impl Iterator<Item = (&DeviceName, &mut Edge)> {
    (links.iter_mut()).filter_map(|(name, link)| Some((name, link.edge.as_mut()?)))
}

/// One member's part in the tree.
pub(super) struct Tree {
    /// Drawn at random. The member with the least is the root.
    id: u64,
    /// `None` in a small group.
    place: Option<Place>,
    parent: Option<DeviceName>,
    /// This member's own writes. They are joined here and not on each link, so that every
    /// neighbour gets the same frames, with the same names.
    pub outbox: PushQueue,
    recent: Recent,
    missing: Missing,
    announce_at: Option<Duration>,
    /// A mean over all links.
    round_trip: Option<Duration>,
}

impl Tree {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            place: None,
            parent: None,
            outbox: PushQueue::default(),
            recent: Recent::default(),
            missing: Missing::default(),
            announce_at: None,
            round_trip: None,
        }
    }

    /// Whether the group is large enough for a tree.
    pub fn is_on(&self) -> bool {
        self.place.is_some()
    }

    /// Whether a push has been announced, and may still come.
    pub fn expects_push(&self) -> bool {
        !self.missing.is_empty()
    }

    /// How long after its name a push may still come along the tree.
    pub fn patience(&self) -> Duration {
        ROUND_TRIPS_TO_CROSS * self.round_trip() + LEAST_PATIENCE
    }

    fn round_trip(&self) -> Duration {
        self.round_trip.unwrap_or(Duration::from_millis(100))
    }

    /// The links have changed, or the neighbours' own lists have.
    pub fn handle_neighbours(&mut self, links: &mut Links, settings: &Settings) {
        let members = links.iter().filter(|(_, link)| link.guest.is_none());
        let mut others = BTreeSet::new();
        let is_large = members
            .flat_map(|(name, link)| link.reaches.iter().chain([name]))
            .any(|name| others.insert(name) && others.len() >= settings.largest_without_tree);
        self.choose_place(is_large && settings.grant.is_none(), links);
    }

    /// Takes the place nearest to the least root on offer. Of equal offers it keeps its parent's.
    fn choose_place(&mut self, is_on: bool, links: &mut Links) {
        let as_root = Place {
            root: self.id,
            depth: 0,
        };
        let offers = edges(links).filter_map(|(name, edge)| {
            let Place { root, depth } = edge.offer().filter(|_| is_on)?;
            let depth = Some(depth.saturating_add(1)).filter(|&depth| depth <= MAX_DEPTH)?;
            let is_change = self.parent.as_ref() != Some(name);
            (root < self.id).then_some((Place { root, depth }, is_change, name))
        });
        let best = offers.min().map(|(place, _, name)| (place, name.clone()));
        let (place, parent) = best.unzip();
        (self.place, self.parent) = (is_on.then(|| place.unwrap_or(as_root)), parent);
        for (name, edge) in edges(links) {
            edge.set_place(self.place, self.parent.as_ref() == Some(name));
        }
        if !is_on {
            (self.outbox, self.recent, self.missing) = Default::default();
        }
    }

    pub fn handle_message(
        &mut self,
        from: &DeviceName,
        message: TreeMessage,
        links: &mut Links,
        settings: &Settings,
        now: Duration,
    ) {
        // A guest's link has no edge, so a guest can neither take a place nor ask for a push.
        let Some((Some(edge), pushes)) =
            (links.get_mut(from)).map(|link| (link.edge.as_mut(), &mut link.pushes))
        else {
            return;
        };
        match message {
            TreeMessage::Place {
                place,
                is_child,
                sent_at,
            } => {
                edge.handle_place(place, is_child, sent_at);
                self.choose_place(self.is_on(), links);
            }
            TreeMessage::Heard { sent_at } => {
                if let Some(took) = edge.handle_heard(sent_at, now) {
                    let took = took.min(LONGEST_ROUND_TRIP);
                    let mean = self.round_trip.map_or(took, |mean| (7 * mean + took) / 8);
                    self.round_trip = Some(mean);
                }
            }
            TreeMessage::Have(_) | TreeMessage::Want(_) if !self.is_on() => {}
            TreeMessage::Have(names) => {
                edge.handle_have(&names);
                let patience = self.patience();
                for &name in names.iter().filter(|&&name| !self.recent.knows(name)) {
                    self.missing.note(name, from, patience, now);
                }
            }
            TreeMessage::Want(names) => {
                edge.graft(now);
                for push in names.iter().filter_map(|&name| self.recent.get(name)) {
                    pushes.push(push.clone(), settings.push_queue_bytes);
                }
            }
        }
    }

    /// Cuts the outbox into frames, and sends them on their way.
    pub fn empty_outbox(&mut self, links: &mut Links, settings: &Settings, now: Duration) {
        while let Some((source, delta)) = self.outbox.pop_frame(settings) {
            let push = Push::new(source, delta).sealed();
            self.spread(&push, None, true, links, settings, now);
        }
    }

    /// Passes `push` on, unless it has been here before. That goes by its name and not only by
    /// whether it `was_new` to the replica, or repair that came first would stop it halfway.
    pub fn spread(
        &mut self,
        push: &Push,
        from: Option<&DeviceName>,
        was_new: bool,
        links: &mut Links,
        settings: &Settings,
        now: Duration,
    ) {
        // Every member retires expired entries at about the same time, each in a push of its own.
        // Those stop where they meet, and nobody need ask for one.
        let name = (!push.is_expiry()).then(|| PushName::of(push.delta()));
        let limit = settings.push_queue_bytes;
        let is_first = name.is_some_and(|name| self.recent.insert(name, push, limit, now));
        if !is_first && !was_new {
            return;
        }
        let announcers = name.map_or(Vec::new(), |name| self.missing.remove(name, now));
        let mut gather = GATHER_NAMES;
        for (to, link) in links {
            let Some(edge) = &mut link.edge else {
                continue;
            };
            if edge.is_grafted(now) {
                gather = GATHER_NAMES_IN_TROUBLE;
            }
            match edge.role() {
                _ if Some(to) == from || announcers.contains(to) => {}
                Role::Outside => {}
                Role::Spare if !edge.is_grafted(now) => {
                    name.into_iter().for_each(|it| edge.announce(it))
                }
                Role::Spare | Role::Branch => link.pushes.push(push.clone(), limit),
            }
        }
        // Members differ in this, so that on most links one end tells and the other need not.
        let at = now + gather + gather * (self.id % 64) as u32 / 32;
        self.announce_at = Some(self.announce_at.map_or(at, |planned| planned.min(at)));
    }

    pub fn handle_timeout(&mut self, links: &mut Links, now: Duration) {
        self.recent.drop_old_pushes(now);
        if self.announce_at.take_if(|at| *at <= now).is_some() {
            edges(links).for_each(|(_, edge)| edge.hurry_names());
        }
        let again_at = now + 2 * self.round_trip() + LEAST_PATIENCE;
        while let Some((name, announcer)) = self.missing.poll_due(now, again_at) {
            // What lost one push will lose more, and each miss costs several round trips.
            for (to, edge) in edges(links) {
                edge.ask_for_graft(now);
                if *to == announcer {
                    edge.want(name);
                }
            }
        }
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.announce_at
            .into_iter()
            .chain(self.missing.poll_timeout())
            .min()
    }
}
