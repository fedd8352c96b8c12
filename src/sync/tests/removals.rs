//! Repair brings removals last, and applies them in slices.

use super::*;
use crate::crdt::ChangeKind;

/// A has `count` members, each of its own writer, and B has them too. Then they part.
fn parted(count: usize) -> Bench {
    let mut bench = Bench::new(2);
    for number in 0..count {
        // Each jump of the clock draws a writer.
        bench.clocks[A] += Duration::from_secs(10);
        bench.write(A, &adds(number..number + 1));
    }
    bench.connect(A, B);
    bench.converge(count, |_| true);
    bench.disconnect(A, B);
    bench
}

/// Removes a member and adds it again in one batch, which replaces its only entry as a put does.
fn replace(bench: &mut Bench, number: usize) {
    bench.write(
        A,
        &[removes(number..number + 1), adds(number..number + 1)].concat(),
    );
}

/// How many members B's watchers saw go, and how many of its passes could not close.
fn losses(bench: &mut Bench) -> (usize, u64) {
    let mut gone = 0;
    while let Some(event) = bench.engines[B].poll_event() {
        if let Event::Changed(changes) = event {
            gone += changes
                .members
                .iter()
                .filter(|it| it.kind == ChangeKind::Removed)
                .count();
        }
    }
    (gone, bench.engines[B].counts().unclosed_passes)
}

#[test]
fn a_replaced_entry_never_goes_before_its_successor_comes() {
    for writers in [20, 400, 5000] {
        let mut bench = parted(writers);
        let mut rng = fastrand::Rng::with_seed(1);
        (0..400).for_each(|_| replace(&mut bench, rng.usize(..writers)));
        bench.connect(A, B);
        for _ in 0..200 {
            replace(&mut bench, rng.usize(..writers));
            bench.step(|sent| !sent.message.is_push() && rng.u8(..10) > 0);
        }
        bench.converge(writers, |_| true);
        assert_eq!(losses(&mut bench), (0, 0), "{writers} writers");
    }
}

#[test]
fn an_abandoned_pass_applies_no_removal() {
    let mut bench = parted(300);
    bench.write(A, &removes(0..300));
    bench.connect(A, B);
    let is_closing =
        |sent: &Sent| matches!(&sent.message, Message::Ask(ask) if ask.since.is_some());
    bench.run(Duration::from_secs(5), |sent| !is_closing(sent));
    assert!(bench.log.iter().any(|sent| {
        matches!(&sent.message, Message::Answer(answer) if sent.to == B && !answer.delta.removed().is_empty())
    }));
    bench.disconnect(A, B);
    bench.run(Duration::from_secs(1), |_| true);
    assert_eq!(bench.members(B), 300);
}

#[test]
fn one_long_run_of_removals_is_applied_a_slice_at_a_time() {
    let mut bench = Bench::pair();
    bench.write(A, &adds(0..3000));
    bench.converge(3000, |_| true);
    bench.disconnect(A, B);
    bench.write(A, &removes(0..3000));
    bench.connect(A, B);
    let mut counts = vec![3000];
    for _ in 0..200 {
        bench.step(|_| true);
        counts.push(bench.members(B));
    }
    assert_eq!(counts.last(), Some(&0));
    assert!(
        counts.windows(2).all(|pair| pair[0] - pair[1] <= 2000 / 32),
        "{counts:?}"
    );
}
