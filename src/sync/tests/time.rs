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
        .engines
        .iter()
        .map(|engine| engine.replica().entry_count())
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
        bench.engines[A].link_status(&name(B)).unwrap().clock,
        Some(bench.now(B).wall)
    );
}

#[test]
fn a_jump_of_the_wall_clock_draws_a_new_writer() {
    let mut bench = Bench::pair();
    let writer = bench.engines[A].replica().writer();
    bench.run(Duration::from_secs(10), |_| true);
    assert_eq!(bench.engines[A].replica().writer(), writer);
    bench.clocks[A] = Duration::from_secs(10);
    bench.write(A, &adds(0..1));
    assert!(
        bench.engines[A]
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
fn without_a_second_clock_a_node_retires_only_what_it_made_in_this_run() {
    let mut bench = Bench::pair();
    ban(&mut bench, A, Duration::from_secs(2));
    bench.converge(1, |_| true);
    bench.disconnect(A, B);
    bench.run(PAST_GRACE, |_| true);
    assert_eq!(entries(&bench), [0, 1]);
    assert!(bench.engines[B].has_overdue() && !bench.engines[B].has_second_clock());

    let now = bench.now(B);
    assert_eq!(bench.engines[B].sweep_by_own_clock(now), 1);
    assert_eq!(entries(&bench), [0, 0]);
}

#[test]
fn a_lone_clock_that_jumps_or_starts_a_year_ahead_erases_nothing() {
    let month = Timestamp::default().saturating_add(YEAR / 12);
    let mut bench = Bench::new(2);
    bench.clocks[B] = YEAR;
    for at in [A, B] {
        bench.write(at, &[Write::add_until(&set(), "x", month)]);
    }
    bench.clocks[A] = YEAR;
    bench.run(PAST_GRACE, |_| true);
    assert_eq!(entries(&bench), [1, 1]);
}
