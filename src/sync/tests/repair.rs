//! Push, relay and repair.

use super::*;
use crate::sync::message::{Answer, AskId, Basis};

#[test]
fn repair_alone_carries_adds_and_removes() {
    let mut bench = Bench::pair();
    bench.write(A, &adds(0..300));
    bench.converge(300, |sent| !sent.message.is_push());
    bench.write(B, &removes((0..300).step_by(3)));
    bench.converge(200, |sent| !sent.message.is_push());
}

#[test]
fn removes_between_two_frames_of_a_transfer_take_no_other_member() {
    let mut bench = Bench::new(2);
    bench.write(A, &adds(0..3000));
    bench.connect(A, B);
    while bench.downloaded(B) < 300 {
        bench.step(|_| true);
    }
    bench.write(A, &removes((0..3000).step_by(10)));
    bench.converge(2700, |sent| !sent.message.is_push());
}

#[test]
fn a_neighbour_whose_queue_overflowed_catches_up() {
    let mut bench = Bench::pair();
    bench.write(A, &adds(0..5000));
    bench.step(|_| true);
    assert!(bench.members(B) < 1000, "the queue was dropped");
    bench.converge(5000, |_| true);
}

#[test]
fn a_chain_converges_when_a_batch_in_the_middle_is_dropped() {
    let mut bench = Bench::new(3);
    bench.connect(A, B);
    bench.connect(B, C);
    bench.write(A, &adds(0..20));
    bench.converge(20, |_| true);
    bench.write(A, &[adds(20..30), removes(0..5)].concat());
    bench.run(3 * STEP, |sent| sent.to != C);
    bench.write(A, &adds(30..31));
    bench.run(2 * STEP, |sent| sent.message.is_push());
    assert_eq!(
        bench.members(C),
        20,
        "the last write waits for the one before"
    );
    bench.converge(26, |_| true);
}

#[test]
fn steady_writes_that_all_arrive_are_not_pulled_again() {
    let mut bench = Bench::pair();
    for batch in 0..60 {
        bench.write(A, &adds(batch * 100..(batch + 1) * 100));
        bench.step(|_| true);
    }
    assert_eq!(bench.members(B), 6000);
    let is_pull = |sent: &&Sent| sent.from == B && matches!(sent.message, Message::Ask(_));
    assert_eq!(bench.log.iter().filter(is_pull).count(), 0);
}

#[test]
fn a_queue_that_never_empties_holds_a_digest_back_for_one_tick() {
    let mut bench = Bench::pair();
    let mut digests = 0;
    for batch in 0..40 {
        bench.elapsed += STEP;
        bench.write(A, &adds(batch * 70..(batch + 1) * 70));
        let now = bench.now(A);
        bench.engines[A].handle_timeout(now);
        let message = bench.next_message(A, B).map(|sent| sent.message);
        digests += usize::from(matches!(message, Some(Message::Digest(_))));
    }
    assert_eq!(digests, 4, "one in 400 ms, from the first write on");
}

fn mesh(count: usize, of: usize) -> Bench {
    let mut bench = Bench::new(of);
    (0..count).for_each(|a| (0..a).for_each(|b| bench.connect(a, b)));
    bench.run(Duration::from_secs(1), |_| true);
    bench
}

#[test]
fn in_a_full_mesh_a_write_reaches_each_peer_once() {
    let mut bench = mesh(5, 5);
    bench.write(A, &adds(0..1));
    bench.run(Duration::from_secs(5), |_| true);
    assert_eq!(
        bench
            .log
            .iter()
            .filter(|sent| sent.message.is_push())
            .count(),
        4
    );
    assert!(
        !bench
            .log
            .iter()
            .any(|sent| matches!(sent.message, Message::Ask(_)))
    );
}

/// All of `bench` write at every step, for `steps` steps.
fn write_steadily(
    bench: &mut Bench,
    steps: std::ops::Range<usize>,
    mut passes: impl FnMut(&Sent) -> bool,
) {
    let count = bench.engines.len();
    for step in steps {
        for at in 0..count {
            let first = 5 * (step * count + at);
            bench.write(at, &adds(first..first + 5));
        }
        bench.step(&mut passes);
    }
}

#[test]
fn five_steady_writers_spend_under_a_tenth_of_their_traffic_on_repair() {
    let mut bench = mesh(5, 5);
    bench.log.clear();
    write_steadily(&mut bench, 0..200, |_| true);
    let bytes = |is_push| -> usize {
        let sent = bench
            .log
            .iter()
            .filter(|sent| sent.message.is_push() == is_push);
        sent.map(|sent| sent.bytes).sum()
    };
    assert!(
        9 * bytes(false) < bytes(true),
        "{} beside {}",
        bytes(false),
        bytes(true)
    );
}

#[test]
fn a_lost_push_is_repaired_while_the_writes_go_on() {
    let mut bench = mesh(5, 5);
    write_steadily(&mut bench, 0..20, |_| true);
    bench.write(A, &[Write::add(&set(), "lost")]);
    bench.step(|sent| sent.to != B);
    write_steadily(&mut bench, 20..44, |_| true);
    assert!(bench.engines[B].replica().contains(&set(), "lost"));
}

#[test]
fn a_newcomer_downloads_one_copy() {
    let mut bench = mesh(4, 5);
    bench.write(A, &adds(0..5000));
    bench.run(Duration::from_secs(10), |_| true);
    (0..4).for_each(|other| bench.connect(4, other));
    bench.begin_wait(4);
    bench.converge(5000, |_| true);
    assert_eq!(bench.downloaded(4), 5000);
}

#[test]
fn a_silent_neighbour_does_not_keep_the_turn() {
    let mut bench = Bench::new(3);
    bench.write(B, &adds(0..1));
    bench.write(C, &adds(1..3));
    bench.connect(A, B);
    bench.connect(A, C);
    bench.run(Duration::from_secs(3), |sent| sent.to != B);
    assert_eq!(bench.members(A), 2);
}

#[test]
fn an_idle_link_carries_only_short_digests_and_rare_neighbour_lists() {
    let mut bench = Bench::pair();
    bench.clocks = vec![Duration::from_secs(1_800_000_000); 2];
    bench.write(A, &adds(0..100));
    bench.run(Duration::from_secs(10), |_| true);
    bench.log.clear();
    bench.run(Duration::from_secs(100), |_| true);
    assert!(
        bench
            .log
            .iter()
            .all(|sent| matches!(sent.message, Message::Digest(_) | Message::Neighbours(_)))
    );
    assert!(bench.log.iter().all(|sent| sent.bytes <= 32));
    assert!((90..110).contains(&bench.log.len()));
    assert!(bench.engines[A].poll_commit().is_none());
}

#[test]
fn an_answer_that_opens_what_was_not_asked_is_an_error() {
    let mut bench = Bench::new(2);
    bench.write(A, &adds(0..3000));
    bench.connect(A, B);
    let mut asked = None;
    while asked.is_none() {
        bench.step(|sent| match &sent.message {
            Message::Ask(ask) if ask.items[0].span != crate::crdt::Span::ALL => {
                asked.replace(ask.id).is_some()
            }
            _ => true,
        });
    }
    let answer = |id| {
        Message::Answer(Answer {
            id,
            basis: Basis::AsAsked,
            again: vec![crate::crdt::Span::ALL],
            rest: Vec::new(),
            delta: Default::default(),
        })
    };
    assert_eq!(bench.deliver(A, B, &answer(AskId::default())), Ok(()));
    assert!(bench.deliver(A, B, &answer(asked.unwrap())).is_err());
}
