//! Entry points for this project's own benchmarks and fuzzers. They are no part of the API.

use std::time::Duration;

use super::{Engine, FRAME_HEADER, IDLE_TICK, LinkId, Message, Now, Settings};
use crate::crdt::{Replica, Writer};

/// What a repair sent, in both directions, frame headers included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RepairCost {
    /// The bytes.
    pub bytes: usize,
    /// The frames.
    pub messages: usize,
}

/// Has `asker` hear `responder`'s digest, and if it differs, pull what it lacks. The cost is that
/// of one digest and the pass.
pub fn repair(asker: &mut Replica, responder: &mut Replica) -> RepairCost {
    let mut ends = [&mut *asker, &mut *responder].map(|replica| {
        let (wall, writer) = (replica.time(), replica.writer());
        let now = Now {
            monotonic: Duration::ZERO,
            wall,
        };
        let replica = std::mem::replace(replica, Replica::new(Writer::new(0)));
        let settings = Settings {
            durable: false,
            ..Settings::default()
        };
        let mut engine = Engine::with_replica(replica, settings, Box::new(|| u64::MAX - 1), now);
        let link = engine.open_unnamed_link(now);
        (engine, link, now, writer)
    });
    let [(a, a_link, a_now, _), (b, b_link, b_now, _)] = &mut ends;
    let mut cost = RepairCost::default();
    let mut take = |engine: &mut Engine, link: &LinkId, now, wanted: fn(&Message) -> bool| {
        let mut frames = Vec::new();
        let mut is_wanted = false;
        while engine.has_frame(link) {
            let frame = engine.poll_frame_with(link, now, |made| is_wanted = wanted(&made.message));
            frames.extend(frame.filter(|_| is_wanted).map(|frame| frame.bytes));
        }
        cost.messages += frames.len();
        cost.bytes += frames
            .iter()
            .map(|frame| FRAME_HEADER + frame.len())
            .sum::<usize>();
        frames
    };
    let hand = |engine: &mut Engine, link: &LinkId, now, frames: Vec<Vec<u8>>| {
        for frame in &frames {
            engine.handle_frame(link, frame, now).expect("it is honest");
        }
        !frames.is_empty()
    };
    // Two that have only just met say more than two that know how they stand.
    let drain = |engine: &mut Engine, link: &LinkId, now| -> Vec<_> {
        std::iter::from_fn(|| engine.poll_frame(link, now)).collect()
    };
    let greetings = [drain(a, a_link, *a_now), drain(b, b_link, *b_now)];
    for (to, link, now, frames) in [
        (&mut *a, &*a_link, &mut *a_now, &greetings[1]),
        (&mut *b, &*b_link, &mut *b_now, &greetings[0]),
    ] {
        hand(to, link, *now, Vec::clone(frames));
        *now = Now::new(IDLE_TICK / 4, now.wall);
        to.handle_timeout(*now);
    }
    hand(b, b_link, *b_now, drain(a, a_link, *a_now));
    let digest = take(b, b_link, *b_now, |it| matches!(it, Message::Digest(_)));
    hand(a, a_link, *a_now, digest);
    a.pull_if_apart(a_link);
    while hand(
        b,
        b_link,
        *b_now,
        take(a, a_link, *a_now, |it| matches!(it, Message::Ask(_))),
    ) {
        hand(
            a,
            a_link,
            *a_now,
            take(b, b_link, *b_now, |it| matches!(it, Message::Answer(_))),
        );
    }
    for (replica, (engine, _, _, writer)) in [asker, responder].into_iter().zip(ends) {
        *replica = engine.into_replica();
        replica.set_writer(writer);
    }
    cost
}
