//! Commits as bytes.

use super::*;
use crate::crdt::MapId;

/// The commits of `count` single puts.
fn log_of(count: usize) -> (Bench, Vec<Vec<u8>>) {
    let (mut bench, map) = (Bench::new(2), MapId::new("map").unwrap());
    let commits = (0..count).map(|number| {
        bench.write(
            A,
            &[Write::put(
                &map,
                format!("key {number}"),
                format!("{number:024}"),
            )],
        );
        let (now, commit) = (bench.now(A), bench.engines[A].poll_commit().unwrap());
        bench.engines[A].handle_saved(now);
        commit.to_bytes()
    });
    let commits = commits.collect();
    (bench, commits)
}

fn open(bench: &Bench, commits: &[Vec<u8>]) -> Result<Engine, DecodeError> {
    let mut rng = fastrand::Rng::with_seed(9);
    Engine::open(
        commits,
        Settings::default(),
        move || rng.u64(..),
        bench.now(A),
    )
}

#[test]
fn a_log_grows_by_what_was_written_and_opens_in_any_order() {
    let (bench, mut commits) = log_of(1000);
    let (log, state) = (
        commits.concat().len(),
        bench.engines[A].snapshot().to_bytes().len(),
    );
    assert!(log < 3 * state, "{log} for {state}");
    commits.push(commits[5].clone());
    fastrand::Rng::with_seed(1).shuffle(&mut commits);
    let (opened, original) = (open(&bench, &commits).unwrap(), bench.engines[A].replica());
    assert_eq!(opened.replica().fingerprint(), original.fingerprint());
    assert!(opened.replica().heads() == original.heads() && opened.has_unsent());
}

#[test]
fn a_missing_commit_is_brought_again_and_what_came_after_it_is_passed_on() {
    let (mut bench, mut commits) = log_of(3);
    bench.engines[B] = open(&bench, &commits[..2]).unwrap();
    commits.remove(1);
    bench.engines[A] = open(&bench, &commits).unwrap();
    bench.clocks[A] = Duration::from_secs(10);
    bench.connect(A, B);
    bench.converge(0, |_| true);
    assert_eq!(bench.engines[A].replica().entry_count(), 3);
}

#[test]
fn no_flipped_bit_is_accepted() {
    let (bench, _) = log_of(2);
    let whole = bench.engines[A].snapshot().to_bytes();
    for bit in 0..8 * whole.len() {
        let mut flipped = whole.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(open(&bench, &[flipped]).is_err(), "bit {bit}");
    }
}

#[test]
fn unsent_outlives_a_restart_and_ends_once_another_disk_has_the_write() {
    let mut bench = Bench::pair();
    let after_a_restart = |bench: &Bench| {
        open(bench, &[bench.engines[A].snapshot().to_bytes()])
            .unwrap()
            .has_unsent()
    };
    assert!(!after_a_restart(&bench));
    bench.stalled_disks.push(B);
    bench.write(A, &adds(0..1));
    bench.run(Duration::from_secs(3), |_| true);
    assert!(bench.members(B) == 1 && after_a_restart(&bench) && !bench.engines[B].has_unsent());
    bench.stalled_disks.clear();
    bench.run(Duration::from_secs(3), |_| true);
    assert!(!after_a_restart(&bench));
}
