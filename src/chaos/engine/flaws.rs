//! What the planted flaws make of a message as it arrives.

use std::sync::Arc;

use super::World;
use crate::{
    chaos::{Flaw, step::PeerId},
    crdt::{Delta, DotSet, Heads, Order, Run},
    sync::{Answer, Ask, Basis, Maker, Message, Offer, Push, Reading},
};

impl World {
    /// The messages that `to` is handed in place of `message`.
    pub(super) fn plant_flaw(
        &mut self,
        from: PeerId,
        to: PeerId,
        mut message: Message,
    ) -> Vec<Message> {
        let (now, is_from_guest) = (self.clocks(to), self.setup.is_guest(from));
        let Some((flaw, process)) = self.setup.flaw.zip(self.machines[to.0].process.as_mut())
        else {
            return vec![message];
        };
        let replica = process.engine.replica();
        let push = |order, delta| {
            Message::Push(Push {
                maker: Maker::Unknown,
                order,
                delta: Arc::new(delta),
            })
        };
        let of_names = |names: DotSet| {
            let lasts = names.runs().iter().map(|run| run.last());
            Order::between(&Heads::default(), &names, &lasts.collect())
        };
        let mut before = None;
        match (flaw, &mut message) {
            (Flaw::NoRepair, Message::Ask(_) | Message::Want(_)) => return Vec::new(),
            (Flaw::RemovalsFirst, Message::Push(it)) => {
                before = Some(push(
                    Order::default(),
                    Delta::new([], it.delta.removed().clone()),
                ));
            }
            (Flaw::UnnamedPushes, Message::Push(it)) => it.order = Order::default(),
            (Flaw::NoParking, Message::Push(it)) => it.order = of_names(it.order.names().collect()),
            (Flaw::NamesFromDigests, Message::Digest(it)) if !is_from_guest => {
                let heads = it.standing.iter().flat_map(|it| it.heads.iter());
                let unseen = heads.map(|name| Run {
                    start: replica.next_name(name.writer).counter,
                    ..name.into()
                });
                before = Some(push(of_names(unseen.collect()), Delta::default()));
            }
            (
                Flaw::NoSnapshot,
                Message::Ask(Ask {
                    of: of @ Reading::Snapshot(_),
                    ..
                }),
            ) => {
                *of = Reading::Present {
                    heads: Heads::default(),
                    staged_after: Heads::default(),
                };
            }
            (
                Flaw::KeepAnyStaging,
                Message::Ask(Ask {
                    of: Reading::Present { staged_after, .. },
                    ..
                }),
            ) => {
                *staged_after = Heads::default();
            }
            (Flaw::NoStaging, Message::Answer(it)) if !is_from_guest => {
                before = Some(push(Order::default(), it.delta.clone().without_names()));
            }
            (Flaw::WithholdWrites, Message::Answer(it)) if is_from_guest => {
                it.delta = Delta::default()
            }
            (Flaw::SkipGuestsHeads, Message::Offer(it)) => it.after = Heads::default(),
            (
                Flaw::SkipGuestsHeads,
                Message::Answer(Answer {
                    basis: Basis::New(it),
                    ..
                }),
            ) if is_from_guest => {
                it.heads = Heads::default();
            }
            (Flaw::SkipGuestsBatches, Message::Offer(it)) => it.follows = 0,
            (Flaw::TakeUnseenRemovals, Message::Offer(it)) => {
                let seen: DotSet = replica.seen().collect();
                let unseen = it
                    .delta
                    .removed()
                    .runs()
                    .iter()
                    .flat_map(|&run| seen.missing(run));
                process.engine.merge(&Delta::new([], unseen.collect()), now);
            }
            (Flaw::KeepFirstEntry, message) => {
                let delta = match message {
                    Message::Push(Push { delta, .. }) | Message::Offer(Offer { delta, .. }) => {
                        Arc::make_mut(delta)
                    }
                    Message::Answer(answer) => &mut answer.delta,
                    _ => &mut Delta::default(),
                };
                let first = |(dot, entry)| (dot, replica.live_entry(dot).unwrap_or(entry).clone());
                *delta = Delta::new(delta.live().map(first), delta.removed().clone());
            }
            _ => {}
        }
        before.into_iter().chain([message]).collect()
    }
}
