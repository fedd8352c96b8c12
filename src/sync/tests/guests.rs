//! A guest C, between the members A and B.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::*;
use crate::{
    crdt::{Action, Author, Delta, Dot, DotSet, Entry, MapId, Right, Role, Run, WriteError},
    sync::{Holdback, Offer},
};

const WHILE: Duration = Duration::from_secs(5);

fn id(name: &str) -> SetId {
    name.parse().unwrap()
}

fn author(at: usize) -> Author {
    let role = if at == C { Role::Guest } else { Role::Member };
    Author::new(name(at).as_str(), role, [at as u8; 32])
}

/// C may add to `set`, read `dns` and write `open`. It is connected to A, which is connected to B.
fn group(quota: u64) -> Bench {
    let rights = [
        (Right::Add, "set"),
        (Right::Read, "dns"),
        (Right::Write, "open"),
    ];
    let grant = rights
        .into_iter()
        .try_fold(Grant::default(), |grant, (right, name)| {
            grant.with(right, name)
        });
    let mut bench = Bench::with_grants(vec![None, None, Some(grant.unwrap().with_quota(quota))]);
    (0..3).for_each(|at| bench.engines[at].set_author(author(at)));
    bench.write(
        A,
        &["set", "dns", "open", "keys"].map(|name| Write::add(&id(name), format!("in {name}"))),
    );
    bench.connect(A, B);
    bench.connect(A, C);
    bench.run(WHILE, |_| true);
    bench
}

fn is_in_sync(bench: &Bench, member: usize) -> bool {
    bench.engines[C]
        .link_status(&name(member))
        .is_some_and(|link| link.apart_for.is_none())
}

fn holdback(bench: &Bench, member: usize) -> Option<Holdback> {
    bench.engines[C]
        .link_status(&name(member))
        .unwrap()
        .holdback
}

fn lie(bench: &mut Bench, to: usize, delta: Delta) {
    // It follows nothing, and is later than any before it.
    static LAST: AtomicU64 = AtomicU64::new(1000);
    let (last, delta) = (LAST.fetch_add(1, Relaxed), Arc::new(delta.without_names()));
    let offer = Offer {
        follows: 0,
        last,
        after: Default::default(),
        delta,
    };
    bench.deliver(C, to, &Message::Offer(offer)).unwrap();
}

/// A replica that writes as C does, and checks nothing.
fn liar(bench: &Bench, nonce: u64) -> Replica {
    let mut replica = bench.engines[A].replica().clone();
    replica.set_author(&author(C), nonce);
    replica
}

#[test]
fn a_guest_gets_no_hidden_byte_and_its_offline_writes_reach_all_through_any_member() {
    let mut bench = group(100);
    bench.write(
        B,
        &(0..500)
            .map(|n| Write::add(&id("keys"), format!("in keys {n}")))
            .collect::<Vec<_>>(),
    );
    bench.run(WHILE, |_| true);
    bench.disconnect(A, C);
    bench.write(
        C,
        &[
            adds(0..3),
            removes(0..1),
            vec![Write::remove(&id("open"), "in open")],
        ]
        .concat(),
    );
    bench.connect(B, C);
    let wait = bench.begin_wait(C);
    bench.run(WHILE, |_| true);
    assert!(bench.wait_is_over(C, wait) && is_in_sync(&bench, B));
    assert_eq!(
        (
            bench.members(A),
            bench.engines[A].replica().member_count(&id("open"))
        ),
        (3, 0)
    );
    assert_eq!(bench.engines[A].replica().member_count(&id("keys")), 501);
    assert_eq!(bench.engines[B].refusals(&name(C)), None);
    let frames = bench
        .log
        .iter()
        .filter(|sent| sent.to == C)
        .map(|sent| sent.message.encode());
    assert!(
        !frames
            .collect::<Vec<_>>()
            .concat()
            .windows(4)
            .any(|bytes| bytes == b"keys")
    );
}

#[test]
fn a_guest_refuses_at_once_what_its_grant_forbids() {
    let mut bench = group(2);
    let (now, map) = (bench.now(C), MapId::new("set").unwrap());
    for (write, right) in [
        (Write::add(&id("dns"), "x"), Right::Add),
        (Write::remove(&set(), "in set"), Right::Write),
        (Write::remove(&id("set:remove-wins"), "x"), Right::Write),
        (Write::put(&map, "key", "value"), Right::Write),
    ] {
        let refusal = bench.engines[C].write(&[write], now);
        assert!(
            matches!(refusal, Err(WriteError::Forbidden { needs, .. }) if needs == right),
            "{refusal:?}"
        );
    }
    bench.write(C, &[Write::new(&set(), "in set", Action::RemoveMine)]);
    assert_eq!(bench.members(C), 1);
    bench.write(C, &adds(0..2));
    assert_eq!(
        bench.engines[C].check_grant(&adds(2..3)),
        Err(WriteError::OverQuota(2))
    );
    assert_eq!(
        bench.engines[C].check_grant(&[adds(2..4), removes(0..2)].concat()),
        Ok(())
    );
}

#[test]
fn a_guest_can_swap_one_full_list_for_another_and_what_is_beyond_waits_until_it_fits() {
    let mut bench = group(300);
    bench.write(C, &adds(0..300));
    bench.run(WHILE, |_| true);
    bench.write(C, &adds(300..600));
    bench.write(C, &removes(0..300));
    bench.run(WHILE, |_| true);
    assert_eq!(bench.members(B), 301);
    assert!(
        bench.engines[B]
            .replica()
            .contains(&set(), format!("{:024}", 599))
    );

    bench.write(C, &adds(600..700));
    bench.run(WHILE, |_| true);
    assert_eq!([A, B, C].map(|at| bench.members(at)), [301, 301, 401]);
    assert_eq!(holdback(&bench, A), Some(Holdback::OverQuota));
    assert!(bench.engines[C].has_unsent());

    bench.write(C, &removes(300..450));
    bench.run(4 * WHILE, |_| true);
    assert_eq!([A, B, C].map(|at| bench.members(at)), [251; 3]);
    assert_eq!(
        (holdback(&bench, A), bench.engines[C].has_unsent()),
        (None, false)
    );
}

#[test]
fn a_guest_counts_renewed_bans_as_a_member_does() {
    let mut bench = group(100);
    let bans = |bench: &Bench, seconds| -> Vec<_> {
        let until = bench
            .now(C)
            .wall
            .saturating_add(Duration::from_secs(seconds));
        (0..50)
            .map(|n| Write::add_until(&set(), n.to_string(), until))
            .collect()
    };
    for seconds in [3, 4] {
        assert_eq!(bench.engines[C].check_grant(&bans(&bench, seconds)), Ok(()));
        bench.write(C, &bans(&bench, seconds));
    }
    assert_eq!(
        bench.engines[C].check_grant(&bans(&bench, 3600)),
        Err(WriteError::OverQuota(100))
    );
}

#[test]
fn a_member_that_is_cut_off_waits_for_what_the_guest_saw_and_then_goes_ahead() {
    let mut bench = group(100);
    bench.disconnect(A, B);
    bench.write(A, &[Write::add(&id("open"), "new")]);
    bench.run(WHILE, |_| true);
    bench.disconnect(A, C);
    bench.write(
        C,
        &[adds(0..1), vec![Write::remove(&id("open"), "new")]].concat(),
    );
    bench.connect(B, C);
    let wait = bench.begin_wait(C);
    bench.run(Duration::from_secs(9), |_| true);
    assert_eq!(bench.members(B), 1);
    bench.run(WHILE, |_| true);
    assert_eq!(
        (bench.members(B), holdback(&bench, B)),
        (2, Some(Holdback::UnseenEntry))
    );
    assert!(!bench.wait_is_over(C, wait));

    bench.connect(A, B);
    bench.run(WHILE, |_| true);
    assert!(bench.wait_is_over(C, wait));
    assert!(!bench.engines[A].replica().contains(&id("open"), "new"));
}

#[test]
fn a_guest_forgets_its_removals_once_a_member_has_them() {
    let mut bench = group(100);
    let map = MapId::new("open").unwrap();
    let mut size_after = |overwrites: usize| {
        for number in 0..overwrites {
            // Each is another member's entry at the time, or has a gap beside it.
            bench.write([A, C][number % 2], &[Write::put(&map, "key", "value")]);
            bench.step(|_| true);
            bench.step(|_| true);
        }
        bench.run(WHILE, |_| true);
        assert_eq!(bench.engines[C].replica().own_removals().dot_count(), 0);
        bench.engines[C].snapshot().to_bytes().len()
    };
    let (small, large) = (size_after(30), size_after(300));
    assert!(large < small + 20, "{small} and then {large}");
}

#[test]
fn a_guest_is_in_sync_with_a_member_that_lost_only_names() {
    let mut bench = group(100);
    bench.disconnect(A, B);
    bench.write(A, &[Write::remove(&id("keys"), "in keys")]);
    bench.run(WHILE, |_| true);
    bench.connect(B, C);
    bench.run(WHILE, |_| true);
    assert!(is_in_sync(&bench, B));
}

#[test]
fn a_lying_guest_changes_nothing_outside_its_grant_and_is_then_ignored() {
    let mut bench = group(100);
    let before: Vec<_> = bench.engines[A].replica().entries().collect();
    let everything = |writer| Run {
        writer,
        start: 0,
        end: u64::MAX,
    };
    let may_go: DotSet = [before[2].0].into_iter().collect();
    for nonce in 0..3 {
        let mut replica = liar(&bench, nonce);
        let writers = [A, B].map(|at| bench.engines[at].replica().writer());
        let mut forger = Replica::new(writers[1]);
        let lies = [
            replica.add(&id("keys"), "mine").unwrap(),
            replica.remove(&id("set:remove-wins"), "x").unwrap(),
            forger.add(&set(), "forged").unwrap(),
            Delta::new(
                [],
                writers
                    .map(everything)
                    .into_iter()
                    .flat_map(|run| may_go.missing(run))
                    .collect(),
            ),
            Delta::new([], [everything(replica.writer())].into_iter().collect()),
        ];
        lies.into_iter().for_each(|delta| lie(&mut bench, A, delta));
        bench.run(Duration::from_secs(1), |_| true);
    }
    assert!(bench.engines[A].refusals(&name(C)).unwrap().backing_off);
    assert_eq!(
        bench.engines[B].replica().entries().collect::<Vec<_>>(),
        before
    );
    assert!(bench.engines[B].replica().rank() < 100);
}

#[test]
fn two_entries_under_one_dot_of_a_guest_retire_it() {
    let mut bench = group(100);
    bench.disconnect(A, B);
    bench.connect(B, C);
    bench.run(WHILE, |_| true);
    let deltas = ["set", "open"].map(|name| liar(&bench, 1).add(&id(name), "twice").unwrap());
    for (to, delta) in [A, B].into_iter().zip(deltas) {
        lie(&mut bench, to, delta);
    }
    bench.disconnect(A, C);
    bench.disconnect(B, C);
    bench.connect(A, B);
    bench.run(WHILE, |_| true);
    let is_twice = |(_, entry): (Dot, Entry)| entry.member() == Some(b"twice");
    assert!(
        [A, B]
            .iter()
            .all(|&at| !bench.engines[at].replica().entries().any(is_twice))
    );
}

#[test]
fn a_guest_is_shown_only_what_is_on_disk_and_does_not_count_in_a_wait() {
    let mut bench = group(100);
    bench.stalled_disks = vec![A, C];
    bench.write(A, &adds(0..1));
    bench.run(WHILE, |_| true);
    assert_eq!((bench.members(B), bench.members(C)), (2, 1));
    bench.stalled_disks = vec![C];
    let wait = bench.begin_wait(A);
    bench.run(WHILE, |_| true);
    assert!(bench.wait_is_over(A, wait) && bench.members(C) == 2);
}

#[test]
fn a_guests_clock_vouches_only_for_a_lone_member_and_it_never_sweeps() {
    let mut bench = group(100);
    bench.disconnect(A, B);
    bench.write(
        C,
        &[Write::add_until(
            &set(),
            "x",
            bench.now(C).wall.saturating_add(WHILE),
        )],
    );
    let holds =
        |bench: &Bench| [A, C].map(|at| !bench.engines[at].replica().marks(&set(), "x").is_empty());
    bench.run(Duration::from_secs(320), |_| true);
    assert_eq!(holds(&bench), [true; 2]);
    bench.engines[A].set_only_member(true);
    bench.run(WHILE, |_| true);
    assert_eq!(holds(&bench), [false; 2]);
}

#[test]
fn a_guests_commits_keep_its_removals_and_open_under_its_grant_alone() {
    let mut bench = group(100);
    bench.write(C, &[Write::remove(&id("open"), "in open")]);
    let (now, saved) = (bench.now(C), [bench.engines[C].snapshot().to_bytes()]);
    let open = |grant| {
        Engine::open(
            &saved,
            Settings {
                grant,
                ..Settings::default()
            },
            || 7,
            now,
        )
    };
    assert!(open(None).is_err() && open(Some(Grant::default())).is_err());

    bench.engines[C] = open(bench.grants[C].clone()).unwrap();
    bench.engines[C].set_author(author(C));
    bench.connect(A, C);
    bench.run(WHILE, |_| true);
    assert!(!bench.engines[B].replica().contains(&id("open"), "in open"));
}

#[test]
fn a_member_that_has_a_guests_later_dot_and_not_its_birth_takes_the_birth_from_the_guest() {
    let mut bench = group(100);
    bench.disconnect(A, B);
    bench.write(C, &adds(0..1));
    bench.run(WHILE, |_| true);
    bench.disconnect(A, C);
    bench.write(C, &adds(1..2));
    let (writer, now) = (bench.engines[C].replica().writer(), bench.now(B));
    let first = bench.engines[A]
        .replica()
        .entries()
        .filter(|(dot, _)| dot.writer == writer);
    let first = Delta::new(first, DotSet::default());
    bench.engines[B].merge(&first, now);

    bench.connect(B, C);
    let wait = bench.begin_wait(C);
    bench.run(3 * WHILE, |_| true);
    assert!(bench.wait_is_over(C, wait));
    assert_eq!(bench.members(B), 3);
}

#[test]
fn the_state_of_a_guests_engine_removes_nothing() {
    let mut bench = group(100);
    let (state, now) = (bench.engines[C].replica().state(), bench.now(A));
    assert!(state.live().len() > 0 && bench.engines[A].merge(&state, now).is_empty());
}
