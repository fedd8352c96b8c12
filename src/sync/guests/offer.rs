//! What a guest offers a member: its own dots, and the removals that it made itself. It passes
//! nothing on, since what it holds as removed may only be hidden from it.

use crate::{
    crdt::{Delta, DotSet, Replica, Span},
    sync::message::{Answer, Ask},
};

/// Leaves out of `answer` all that is not the doing of the guest with `key_id`.
pub(in crate::sync) fn offer(answer: &mut Answer, ask: &Ask, replica: &Replica, key_id: &[u8; 32]) {
    let is_own = |writer| replica.is_of_key(writer, key_id);
    let states = ask.items.iter().filter_map(|item| item.exact.as_ref());
    let seen_there: DotSet = states
        .flat_map(|state| state.seen.runs())
        .copied()
        .collect();
    let removed = answer.delta.removed().runs().iter().flat_map(|&run| {
        let unseen_there = seen_there.missing(run).filter(|run| is_own(run.writer));
        unseen_there.chain(replica.own_removals().within(run.span()))
    });
    let live = answer.delta.live().filter(|(dot, _)| is_own(dot.writer));
    answer.delta = Delta::new(
        live.map(|(dot, entry)| (dot, entry.clone())),
        removed.collect(),
    );
    if ask.since.is_some() {
        answer
            .again
            .retain(|&span| span == Span::ALL || is_own(span.start.writer));
    }
}
