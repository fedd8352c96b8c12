//! The writes that wait to go to one neighbour.

use std::{collections::VecDeque, sync::Arc};

use crate::sync::{
    Maker, Message,
    message::{Offer, Push},
};

/// Pushes from a member, or offers from a guest, each with a bound on its size.
#[derive(Default)]
pub(in crate::sync) struct PushQueue {
    queued: VecDeque<(Message, usize)>,
    bytes: usize,
}

impl PushQueue {
    pub fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }

    /// A neighbour that falls `limit` bytes behind loses its queue, and is caught up by repair.
    pub fn push(&mut self, message: Message, bytes: usize, limit: usize) {
        self.bytes += bytes;
        self.queued.push_back((message, bytes));
        if self.bytes > limit {
            *self = Self::default();
        }
    }

    /// The oldest writes, as many as share a frame.
    pub fn pop(&mut self, frame_bytes: usize) -> Option<Message> {
        let (mut first, mut bytes) = self.queued.pop_front()?;
        let mut later = Vec::new();
        while let Some((next, more)) = (self.queued).pop_front_if(|(next, more)| {
            bytes + *more <= frame_bytes && join_heading(&mut first, next)
        }) {
            bytes += more;
            later.extend(next.delta().cloned());
        }
        self.bytes -= bytes;
        if let Message::Push(Push { delta, .. }) | Message::Offer(Offer { delta, .. }) = &mut first
            && !later.is_empty()
        {
            *delta = Arc::new([delta.as_ref().clone()].into_iter().chain(later).collect());
        }
        Some(first)
    }
}

/// Makes `first` speak for `next` too, but for its delta, if both are this device's and follow on.
fn join_heading(first: &mut Message, next: &Message) -> bool {
    match (first, next) {
        (Message::Push(first), Message::Push(next)) => {
            first.maker == Maker::Sender
                && next.maker == Maker::Sender
                && first.order.append(&next.order)
        }
        (Message::Offer(first), Message::Offer(next)) if first.last == next.follows => {
            (first.last, first.after) = (next.last, next.after.clone());
            true
        }
        _ => false,
    }
}
