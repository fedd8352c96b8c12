//! Batches show whole and in order, and a large catch-up is fetched once.

use super::*;
use crate::crdt::{ChangeKind, MapId};

const WHILE: Duration = Duration::from_secs(5);

fn changes(bench: &mut Bench, at: usize) -> Vec<crate::sync::Changes> {
    let events = std::iter::from_fn(|| bench.engines[at].poll_event());
    events
        .filter_map(|event| {
            if let Event::Changed(it) = event {
                Some(it)
            } else {
                None
            }
        })
        .collect()
}

#[test]
fn a_push_waits_for_what_its_writer_saw_and_that_is_asked_for_without_a_pass() {
    let mut bench = Bench::new(3);
    [(A, B), (A, C), (B, C)]
        .into_iter()
        .for_each(|(a, b)| bench.connect(a, b));
    bench.run(WHILE, |_| true);
    bench.write(A, &adds(0..1));
    bench.step(|sent| sent.to != C);
    bench.write(B, &adds(1..2));
    bench.step(|_| true);
    assert_eq!([A, B, C].map(|at| bench.members(at)), [2, 2, 0]);
    bench.converge(2, |sent| !matches!(sent.message, Message::Ask(_)));
    assert!(
        bench
            .engines
            .iter()
            .all(|it| it.replica().heads().len() == 1)
    );
}

#[test]
fn a_pass_shows_nothing_until_it_has_all_of_one_snapshot() {
    let mut bench = Bench::pair();
    bench.write(A, &adds(0..1000));
    bench.converge(1000, |_| true);
    bench.disconnect(A, B);
    changes(&mut bench, B);
    // Each batch moves a member, so any whole state has as many.
    let mut moves = (0..).map(|n| [removes(n..n + 1), adds(n + 1000..n + 1001)].concat());
    moves
        .by_ref()
        .take(800)
        .for_each(|batch| bench.write(A, &batch));
    bench.connect(A, B);
    for batch in moves.take(100) {
        bench.write(A, &batch);
        bench.step(|_| true);
        assert_eq!(bench.members(B), 1000);
    }
    bench.converge(1000, |_| true);
    assert!(changes(&mut bench, B)[0].members.len() >= 1600);
}

#[test]
fn a_first_sync_into_a_replica_with_writes_tells_just_what_changed() {
    let (mut bench, map) = (Bench::pair(), MapId::new("map").unwrap());
    bench.write(
        A,
        &[
            adds(0..2),
            vec![
                Write::put(&map, "gone", "1"),
                Write::put(&map, "key", "old"),
            ],
        ]
        .concat(),
    );
    bench.converge(2, |_| true);
    bench.disconnect(A, B);
    bench.write(B, &adds(2..3));
    bench.write(
        A,
        &[
            removes(0..1),
            adds(2..500),
            vec![
                Write::remove_key(&map, "gone"),
                Write::put(&map, "key", "new"),
            ],
        ]
        .concat(),
    );
    changes(&mut bench, B);
    bench.connect(A, B);
    bench.converge(499, |_| true);
    let [told] = &changes(&mut bench, B)[..] else {
        panic!("it is one step")
    };
    let kinds: Vec<_> = told.members.iter().map(|it| it.kind).collect();
    assert_eq!(
        kinds,
        [vec![ChangeKind::Removed], vec![ChangeKind::Added; 497]].concat()
    );
    let keys = told
        .keys
        .iter()
        .map(|it| (&*it.key, it.previous.as_deref(), it.value.as_deref()));
    let bytes = |text: &'static str| Some(text.as_bytes());
    assert!(keys.eq([
        (&b"gone"[..], bytes("1"), None),
        (b"key", bytes("old"), bytes("new"))
    ]));
}

#[test]
fn a_first_sync_that_is_cut_again_and_again_fetches_one_copy_from_any_member() {
    let mut bench = Bench::new(3);
    bench.write(A, &adds(0..20_000));
    bench.connect(A, B);
    bench.run(WHILE, |_| true);
    let mut cuts = 0;
    while bench.members(C) == 0 {
        bench.write(A, &adds(20_000 + cuts..20_001 + cuts));
        bench.run(4 * STEP, |_| true);
        bench.connect(cuts % 2, C);
        bench.run(12 * STEP, |_| true);
        bench.disconnect(cuts % 2, C);
        cuts += 1;
        assert!(cuts < 100);
    }
    assert!(
        cuts > 3 && bench.downloaded(C) < 20_000 + cuts + 1,
        "{} in {cuts}",
        bench.downloaded(C)
    );
}

#[test]
fn what_is_staged_is_not_shown_with_a_snapshot_that_lacks_its_past() {
    let mut bench = Bench::new(3);
    bench.write(A, &adds(0..5000));
    bench.write(B, &adds(5000..5500));
    bench.connect(A, C);
    while bench.downloaded(C) < 1000 {
        bench.step(|_| true);
    }
    bench.disconnect(A, C);
    bench.connect(B, C);
    bench.run(WHILE, |_| true);
    assert_eq!(bench.members(C), 500);
}

#[test]
fn a_link_stays_in_sync_while_pushes_are_in_flight_and_not_once_they_are_lost() {
    let mut bench = Bench::pair();
    let in_sync = |bench: &Bench| {
        [(A, B), (B, A)].map(|(at, to)| bench.engines[at].link_status(&name(to)).unwrap().in_sync)
    };
    for number in 0..200 {
        bench.write(A, &adds(number..number + 1));
        assert_eq!(in_sync(&bench), [true; 2]);
        bench.step(|_| true);
    }
    for number in 200..260 {
        bench.write(A, &adds(number..number + 1));
        bench.step(|sent| sent.message.delta().is_none());
    }
    assert_eq!(in_sync(&bench), [false; 2]);
}

#[test]
fn only_a_device_that_has_caught_up_lets_a_newcomer_catch_up() {
    let mut bench = Bench::new(3);
    bench.write(A, &adds(0..1));
    bench.write(B, &adds(1..2));
    [B, C]
        .into_iter()
        .for_each(|at| bench.engines[at].set_newcomer());
    bench.connect(B, C);
    bench.run(WHILE, |_| true);
    assert_eq!(bench.members(C), 1);
    assert!(bench.engines.iter().all(|it| !it.has_caught_up()));
    bench.connect(A, B);
    bench.run(WHILE, |_| true);
    assert!(bench.engines.iter().all(Engine::has_caught_up) && bench.members(C) == 2);
}

#[test]
fn no_frame_is_longer_than_the_setting_whatever_the_values_and_the_writers() {
    let (mut bench, map) = (Bench::new(2), MapId::new("map").unwrap());
    for number in 0..300 {
        // Each jump of the clock draws a writer.
        bench.clocks[A] += Duration::from_secs(10);
        bench.write(
            A,
            &[Write::put(
                &map,
                number.to_string(),
                vec![7; 5000 * usize::from(number == 0)],
            )],
        );
    }
    bench.connect(A, B);
    for round in 0..100 {
        if round == 50 {
            bench.write(A, &[Write::put(&map, "pushed", vec![8; 5000])]);
        }
        for (from, to) in [(A, B), (B, A)] {
            let (here, there) = (bench.now(from), bench.now(to));
            while let Some(frame) = bench.engines[from].poll_frame(&bench.links[&(from, to)], here)
            {
                assert!(frame.len() <= 2000);
                bench.engines[to]
                    .handle_frame(&bench.links[&(to, from)], &frame, there)
                    .unwrap();
            }
        }
    }
    assert_eq!(bench.engines[B].replica().pairs(&map, "").len(), 301);
}
