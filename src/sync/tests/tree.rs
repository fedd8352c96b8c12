//! Groups that are too large for a full mesh.

use super::*;
use crate::{
    crdt::Right,
    sync::{TreeMessage, message::Place},
};

const MEMBERS: usize = 24;
/// An engine beyond the members, which a test may connect.
const EXTRA: usize = MEMBERS;

/// Each member has ten neighbours, and the tree has settled.
fn large_group(extra: Option<Grant>) -> Bench {
    let mut bench = Bench::with_grants([vec![None; MEMBERS], vec![extra]].concat());
    for (a, apart) in (0..MEMBERS).flat_map(|a| [1, 2, 4, 7, 11].map(|apart| (a, apart))) {
        bench.connect(a, (a + apart) % MEMBERS);
    }
    bench.run(Duration::from_secs(2), |_| true);
    bench.log.clear();
    bench
}

fn count(bench: &Bench, counts: impl Fn(&Sent) -> bool) -> usize {
    bench.log.iter().filter(|sent| counts(sent)).count()
}

fn pushes(bench: &Bench) -> usize {
    count(bench, |sent| sent.message.is_push())
}

fn is_of_tree(sent: &Sent) -> bool {
    matches!(sent.message, Message::Tree(_))
}

fn is_want(sent: &Sent) -> bool {
    matches!(sent.message, Message::Want(_))
}

fn is_no_repair(sent: &Sent) -> bool {
    !matches!(sent.message, Message::Ask(_))
}

#[track_caller]
fn assert_all_hold(bench: &Bench, mut engines: std::ops::Range<usize>, members: usize) {
    assert_eq!(engines.find(|&at| bench.members(at) != members), None);
}

#[test]
fn each_member_gets_one_copy_when_all_write_at_once_and_a_burst_shares_a_frame() {
    let mut bench = large_group(None);
    for number in 0..3 * MEMBERS {
        bench.write(number % MEMBERS, &adds(number..number + 1));
    }
    bench.run(Duration::from_secs(2), is_no_repair);
    assert_all_hold(&bench, 0..MEMBERS, 3 * MEMBERS);
    bench.write(A, &removes(0..5));
    bench.run(Duration::from_secs(2), is_no_repair);
    assert_all_hold(&bench, 0..MEMBERS, 3 * MEMBERS - 5);
    let with_writes = count(&bench, |sent| {
        sent.message.delta().is_some_and(|it| !it.is_empty())
    });
    assert_eq!(with_writes, (MEMBERS + 1) * (MEMBERS - 1));
    assert_eq!(count(&bench, is_want), 0);
}

#[test]
fn a_push_that_the_tree_lost_is_asked_for_and_the_grafts_end() {
    let mut bench = large_group(None);
    bench.write(A, &adds(0..1));
    bench.step(|sent| !sent.message.is_push());
    bench.run(Duration::from_secs(2), is_no_repair);
    assert_all_hold(&bench, 0..MEMBERS, 1);
    assert!(count(&bench, is_want) > 0);

    bench.run(Duration::from_secs(10), |_| true);
    bench.log.clear();
    bench.write(A, &adds(1..2));
    bench.run(Duration::from_secs(1), |_| true);
    assert_eq!(pushes(&bench), MEMBERS - 1);
}

#[test]
fn the_root_joins_the_heads_of_a_burst_and_the_group_is_then_silent() {
    let mut bench = large_group(None);
    (0..MEMBERS).for_each(|at| bench.write(at, &adds(at..at + 1)));
    bench.run(Duration::from_secs(5), |_| true);
    assert!(
        bench.engines[..MEMBERS]
            .iter()
            .all(|it| it.replica().heads().len() == 1)
    );
    assert_eq!(pushes(&bench), (MEMBERS + 1) * (MEMBERS - 1));
    bench.log.clear();
    bench.run(Duration::from_secs(40), |_| true);
    assert_eq!(count(&bench, |sent| sent.message.delta().is_some()), 0);
}

#[test]
fn the_tree_forms_again_without_its_root_though_messages_are_lost() {
    let mut bench = large_group(None);
    let root = (0..MEMBERS)
        .min_by_key(|&at| bench.engines[at].replica().writer())
        .unwrap();
    let links = bench.links.keys().filter(|&&(at, _)| at == root);
    for (_, other) in links.copied().collect::<Vec<_>>() {
        bench.disconnect(root, other);
    }
    let mut rng = fastrand::Rng::with_seed(1);
    bench.run(Duration::from_secs(3), |_| rng.bool());
    bench.run(Duration::from_secs(5), |_| true);
    bench.log.clear();
    bench.write((root + 1) % MEMBERS, &adds(0..1));
    bench.run(Duration::from_secs(2), is_no_repair);
    assert_eq!(
        (0..MEMBERS).map(|at| bench.members(at)).sum::<usize>(),
        MEMBERS - 1
    );
    assert_eq!((pushes(&bench), count(&bench, is_want)), (MEMBERS - 2, 0));
}

#[test]
fn a_guest_has_no_place_in_the_tree() {
    let mut bench = large_group(Some(Grant::default().with(Right::Read, "open").unwrap()));
    bench.connect(EXTRA, A);
    bench.run(Duration::from_secs(1), |_| true);
    bench.write(A, &adds(0..1));
    let hidden = bench.engines[A].replica().heads().clone();
    bench.run(Duration::from_secs(1), |_| true);
    let have = Message::Tree(TreeMessage::Have(hidden.clone()));
    assert!(count(&bench, |sent| sent.message == have) > 0);

    let as_root = TreeMessage::Place {
        place: Some(Place { root: 0, depth: 0 }),
        is_child: false,
        sent_at: 1,
    };
    for lie in [as_root, TreeMessage::Have(hidden), TreeMessage::Graft] {
        bench.deliver(EXTRA, A, &Message::Tree(lie)).unwrap();
    }
    bench.run(Duration::from_secs(2), |_| true);
    assert_eq!(bench.members(EXTRA), 0);
    assert_eq!(
        count(&bench, |sent| is_of_tree(sent)
            && sent.from.max(sent.to) == EXTRA),
        0
    );
    assert_eq!(
        count(&bench, |sent| sent.to == EXTRA && sent.message.is_push()),
        1
    );
}

#[test]
fn a_full_mesh_of_17_has_no_tree() {
    let mut bench = Bench::new(17);
    (0..17).for_each(|a| (0..a).for_each(|b| bench.connect(a, b)));
    bench.run(Duration::from_millis(500), |_| true);
    bench.write(A, &adds(0..1));
    bench.step(|_| true);
    assert_all_hold(&bench, 0..17, 1);
    bench.run(Duration::from_millis(500), |_| true);
    assert_eq!((pushes(&bench), count(&bench, is_of_tree)), (16, 0));
}
