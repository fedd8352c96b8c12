//! Links that buffer, and waits among many busy neighbours.

use std::collections::VecDeque;

use super::*;

/// Syncs `count` members from A to B over a wire that carries `step_bytes` in each step, in order,
/// and buffers the rest. Returns the bytes that it carried, and the most that it buffered in the
/// second half.
fn first_sync(count: usize, step_bytes: usize) -> (usize, usize) {
    let mut bench = Bench::new(2);
    bench.clocks = vec![Duration::from_secs(1_800_000_000); 2];
    bench.write(A, &adds(0..count));
    bench.connect(A, B);
    let (mut buffer, mut credit, mut carried, mut most) = (VecDeque::new(), 0, 0, 0);
    while bench.members(B) < count {
        assert!(bench.elapsed < Duration::from_secs(3600));
        bench.step(|sent| {
            buffer.extend((sent.to == B).then(|| (sent.bytes, sent.message.clone())));
            sent.to == A
        });
        if bench.engines[B]
            .catch_up()
            .is_some_and(|it| it.entries > count / 2)
        {
            most = most.max(buffer.iter().map(|(bytes, _)| bytes).sum());
        }
        credit = if buffer.is_empty() {
            0
        } else {
            credit + step_bytes
        };
        while let Some((bytes, message)) = buffer.pop_front_if(|(bytes, _)| *bytes <= credit) {
            (credit, carried) = (credit - bytes, carried + bytes);
            let now = bench.now(B);
            bench.deliver(A, B, &message).unwrap();
            let clock = bench.engines[B].link_status(&name(A)).unwrap().clock;
            assert!(clock.is_none_or(|clock| clock.distance(now.wall) < Duration::from_secs(1)));
        }
    }
    (carried, most)
}

#[test]
fn a_slow_link_carries_each_entry_once_and_buffers_little() {
    let (fast, _) = first_sync(5000, 1 << 20);
    let (slow, buffered) = first_sync(5000, 100);
    assert!(slow < fast * 12 / 10, "{slow} against {fast}");
    assert!(
        (1..8 * 2000).contains(&buffered),
        "{buffered} is half a full window or more"
    );
}

#[test]
fn digests_grow_rare_while_a_difference_stands_still() {
    let mut bench = Bench::pair();
    bench.write(A, &adds(0..1));
    bench.log.clear();
    bench.run(Duration::from_secs(16), |sent| {
        matches!(sent.message, Message::Digest(_))
    });
    assert!((15..25).contains(&bench.log.iter().filter(|sent| sent.from == A).count()));
}

#[test]
fn a_wait_among_twelve_busy_peers_does_not_add_up_their_lost_messages() {
    let mut bench = Bench::new(12);
    (0..12).for_each(|a| (0..a).for_each(|b| bench.connect(a, b)));
    let (mut rng, mut next) = (fastrand::Rng::with_seed(1), 0);
    let mut step = |bench: &mut Bench| {
        for number in next..next + 3 {
            bench.write(number % 12, &adds(number..number + 1));
        }
        next += 3;
        bench.step(|_| rng.u8(..10) >= 3);
    };
    (0..100).for_each(|_| step(&mut bench));
    let (wait, began) = (bench.begin_wait(A), bench.elapsed);
    while !bench.wait_is_over(A, wait) {
        assert!(bench.elapsed < began + Duration::from_secs(5));
        step(&mut bench);
    }
}
