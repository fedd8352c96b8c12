//! How a push crosses a large group: whole along a spanning tree, and by name on the other links.
//!
//! As in Plumtree, a member that hears a name and then misses the push asks for it, and grafts links
//! that then carry whole pushes. Unlike there, the tree is elected, and grafts end by time. Pruning
//! on duplicates cuts the tree in several places when many members write at once, and never settles.
//!
//! The tree only saves traffic. Whatever it loses, repair brings.

mod edge;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::edge::GRAFT;
pub(super) use self::edge::{Edge, Role};
use super::{
    Settings,
    link::Link,
    message::{Place, TreeMessage},
};
use crate::{crdt::DotSet, device::DeviceName};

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
    announce_at: Option<Duration>,
    /// Until then, some link is grafted.
    in_trouble_until: Duration,
    /// A mean over all links.
    round_trip: Option<Duration>,
}

impl Tree {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            place: None,
            parent: None,
            announce_at: None,
            in_trouble_until: Duration::ZERO,
            round_trip: None,
        }
    }

    /// Whether the group is large enough for a tree.
    pub fn is_on(&self) -> bool {
        self.place.is_some()
    }

    pub fn is_root(&self) -> bool {
        self.is_on() && self.parent.is_none()
    }

    /// How long after its name a push may still come along the tree.
    pub fn patience(&self) -> Duration {
        ROUND_TRIPS_TO_CROSS * self.round_trip() + LEAST_PATIENCE
    }

    pub fn round_trip(&self) -> Duration {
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
    }

    pub fn handle_message(
        &mut self,
        from: &DeviceName,
        message: TreeMessage,
        links: &mut Links,
        now: Duration,
    ) {
        // A guest's link has no edge, so a guest cannot take a place.
        let Some(edge) = links.get_mut(from).and_then(|link| link.edge.as_mut()) else {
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
            TreeMessage::Have(names) => edge.handle_have(&names),
            TreeMessage::Graft => {
                edge.graft(now);
                self.in_trouble_until = now + GRAFT;
            }
        }
    }

    /// Tells a neighbour in the tree of a push with these new `names`, or says to send it whole.
    pub fn wants_whole(&mut self, edge: &mut Edge, names: &DotSet, now: Duration) -> bool {
        if edge.role() == Role::Branch || edge.is_grafted(now) {
            return true;
        }
        names
            .runs()
            .iter()
            .for_each(|run| edge.announce(run.last()));
        let gather = match now < self.in_trouble_until {
            true => GATHER_NAMES_IN_TROUBLE,
            false => GATHER_NAMES,
        };
        // Members differ in this, so that on most links one end tells and the other need not.
        let at = now + gather + gather * (self.id % 64) as u32 / 32;
        self.announce_at = Some(self.announce_at.map_or(at, |planned| planned.min(at)));
        false
    }

    /// What lost one push will lose more, and each miss costs several round trips.
    pub fn handle_miss(&mut self, links: &mut Links, now: Duration) {
        edges(links).for_each(|(_, edge)| edge.ask_for_graft(now));
        self.in_trouble_until = now + GRAFT;
    }

    pub fn handle_timeout(&mut self, links: &mut Links, now: Duration) {
        if self.announce_at.take_if(|at| *at <= now).is_some() {
            edges(links).for_each(|(_, edge)| edge.hurry_names());
        }
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.announce_at
    }
}
