//! Clocks that are wrong, and entries that expire.

use super::*;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const PAST_GRACE: Duration = Duration::from_secs(400);

fn ban(bench: &mut Bench, at: usize, ttl: Duration) {
    let deadline = bench.now(at).wall.saturating_add(ttl);
    bench.write(at, &[Write::add_until(&set(), "x", deadline)]);
}

fn entries(bench: &Bench) -> Vec<usize> {
    bench
        .nodes
        .iter()
        .map(|node| node.replica().entry_count())
        .collect()
}

#[test]
fn clocks_at_1970_and_ten_years_ahead_sync_sets_without_expiry() {
    let mut bench = Bench::new(2);
    bench.clocks[B] = 66 * YEAR;
    bench.connect(A, B);
    bench.write(A, &adds(0..5));
    bench.write(B, &adds(5..10));
    bench.converge(10, |_| true);
    assert_eq!(bench.members(B), 10);
    assert_eq!(
        bench.nodes[A].link_status(&name(B)).unwrap().clock,
        Some(bench.now(B).wall)
    );
}

#[test]
fn a_jump_of_the_wall_clock_draws_a_new_writer() {
    let mut bench = Bench::pair();
    let writer = bench.nodes[A].replica().writer();
    bench.run(Duration::from_secs(10), |_| true);
    assert_eq!(bench.nodes[A].replica().writer(), writer);
    bench.clocks[A] = Duration::from_secs(10);
    bench.write(A, &adds(0..1));
    assert!(
        bench.nodes[A]
            .replica()
            .entries()
            .all(|(dot, _)| dot.writer != writer)
    );
}

#[test]
fn expired_entries_are_retired_after_the_grace_when_clocks_agree() {
    let mut bench = Bench::pair();
    ban(&mut bench, A, Duration::from_secs(2));
    bench.run(Duration::from_secs(200), |_| true);
    assert_eq!((entries(&bench), bench.members(B)), (vec![1, 1], 0));
    bench.run(Duration::from_secs(110), |_| true);
    assert_eq!(entries(&bench), [0, 0]);
}

#[test]
fn a_clock_a_year_ahead_erases_nothing_whether_connected_or_cut_off() {
    let mut bench = Bench::pair();
    ban(&mut bench, A, Duration::from_secs(3600));
    bench.converge(1, |_| true);
    bench.disconnect(A, B);
    bench.clocks[B] = YEAR;
    bench.run(PAST_GRACE, |_| true);
    bench.connect(A, B);
    bench.run(PAST_GRACE, |_| true);
    assert_eq!(
        (entries(&bench), bench.members(A), bench.members(B)),
        (vec![1, 1], 1, 0)
    );
}

#[test]
fn a_lone_node_retires_expired_entries_only_if_it_is_its_groups_only_device() {
    let mut bench = Bench::new(2);
    bench.nodes[A].set_only_device(true);
    ban(&mut bench, A, Duration::from_secs(2));
    ban(&mut bench, B, Duration::from_secs(2));
    bench.run(PAST_GRACE, |_| true);
    assert_eq!(entries(&bench), [0, 1]);
}
