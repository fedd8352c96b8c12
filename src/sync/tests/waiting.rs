//! Waits end when they may, and not before.

use super::*;

const LONG: Duration = Duration::from_secs(10);

fn carries_no_data(sent: &Sent) -> bool {
    !matches!(sent.message, Message::Push(..) | Message::Answer(_))
}

#[test]
fn a_wait_never_ends_while_a_remove_is_missing_on_either_side() {
    for remover in [A, B] {
        let mut bench = Bench::pair();
        bench.write(A, &adds(0..10));
        bench.converge(10, |_| true);
        bench.write(remover, &removes(3..4));
        let wait = bench.begin_wait(A);
        bench.run(LONG, |sent| sent.from != remover || carries_no_data(sent));
        assert!(!bench.wait_is_over(A, wait));
        bench.run(LONG, |_| true);
        assert!(bench.wait_is_over(A, wait));
        assert_eq!([bench.members(A), bench.members(B)], [9, 9]);
    }
}

#[test]
fn a_wait_ends_while_writes_keep_coming() {
    let mut bench = Bench::pair();
    bench.write(A, &adds(0..100));
    let wait = bench.begin_wait(A);
    let mut next = 100;
    while !bench.wait_is_over(A, wait) {
        assert!(next < 200, "the wait does not end");
        bench.write(next % 2, &adds(next..next + 1));
        bench.step(|sent| !sent.message.is_push());
        next += 1;
    }
    assert!(bench.members(B) >= 100);
    assert_ne!(
        bench.engines[A].replica().fingerprint(),
        bench.engines[B].replica().fingerprint()
    );
}

#[test]
fn a_wait_does_not_count_a_neighbour_whose_disk_lacks_the_write() {
    let mut bench = Bench::pair();
    bench.stalled_disks.push(B);
    bench.write(A, &adds(0..1));
    let wait = bench.begin_wait(A);
    bench.run(LONG, |_| true);
    assert_eq!(bench.members(B), 1);
    assert!(!bench.wait_is_over(A, wait));
    bench.stalled_disks.clear();
    bench.run(3 * STEP, |_| true);
    assert!(bench.wait_is_over(A, wait));
}

#[test]
fn the_replayed_messages_of_an_earlier_wait_do_not_end_a_later_one() {
    let mut bench = Bench::pair();
    let earlier = bench.begin_wait(A);
    bench.run(LONG, |_| true);
    assert!(bench.wait_is_over(A, earlier));
    bench.write(B, &adds(0..1));
    let later = bench.begin_wait(A);
    bench.step(|_| false);
    for sent in std::mem::take(&mut bench.log)
        .iter()
        .filter(|sent| sent.to == A)
    {
        bench.deliver(B, A, &sent.message).unwrap();
    }
    bench.run(LONG, |_| false);
    assert_eq!(
        bench.engines[A].cancel_wait(later).unwrap().behind,
        [name(B)]
    );
}

#[test]
fn nothing_is_unsent_once_a_wait_is_over() {
    let mut bench = Bench::pair();
    bench.write(A, &adds(0..1));
    bench.write(A, &adds(1..2));
    let wait = bench.begin_wait(A);
    assert!(bench.engines[A].has_unsent());
    while !bench.wait_is_over(A, wait) {
        bench.step(|_| true);
    }
    assert!(!bench.engines[A].has_unsent());
}
