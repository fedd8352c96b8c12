//! Many entries on one member.

use std::collections::BTreeSet;

use dotset::crdt::{Delta, Dot, LiveMark, MarkKind, Timestamp, Write};

use crate::{replica, set};

/// What a write of `kind` must retire, worked out from all of the member's marks.
fn retired_by(marks: &[LiveMark], kind: MarkKind, deadline: Option<Timestamp>) -> BTreeSet<Dot> {
    let end = |deadline: Option<Timestamp>| deadline.map_or(u64::MAX, Timestamp::as_millis);
    let own = || marks.iter().filter(|live| live.mark.kind == kind);
    let expires = deadline.is_some() || own().any(|live| live.mark.deadline.is_some());
    let longest = own().max_by_key(|live| (end(live.mark.deadline), live.mark.first, live.dot));
    let stays = |live: &LiveMark| {
        live.mark.kind == kind
            && (live.mark.first
                || expires && Some(live) == longest
                || end(live.mark.deadline) > end(deadline))
    };
    let retired = marks.iter().filter(|live| !stays(live));
    retired.map(|live| live.dot).collect()
}

#[test]
fn a_crowded_member_is_read_and_written_by_the_same_rules() {
    let (mut rng, s) = (fastrand::Rng::with_seed(1), set("s:remove-wins"));
    let mut replicas: Vec<_> = (0..12).map(replica).collect();
    let (mut deltas, mut most) = (vec![Delta::default()], 0);
    for _ in 0..4000 {
        let replica = &mut replicas[rng.usize(..12)];
        let at = Timestamp::from_millis(rng.u64(..40));
        let (write, kind, deadline) = match rng.u8(..40) {
            0 => (Write::remove(&s, "x"), MarkKind::Remove, None),
            1 => (Write::add(&s, "x"), MarkKind::Add, None),
            _ => (Write::add_until(&s, "x", at), MarkKind::Add, Some(at)),
        };
        let expected = retired_by(&replica.marks(&s, "x"), kind, deadline);
        let (delta, _) = replica.write(&write).unwrap();
        let retired = delta.removed().runs().iter().flat_map(|run| run.dots());
        assert!(retired.eq(expected));
        deltas.push(delta);
        for _ in 0..8 {
            replica.merge(&deltas[rng.usize(deltas.len().saturating_sub(50)..deltas.len())]);
        }

        let now = Timestamp::from_millis(rng.u64(..45));
        replica.set_time(now);
        let marks = replica.marks(&s, "x");
        assert_eq!(marks.len(), replica.entry_count());
        let visible = marks.iter().all(|live| live.mark.kind == MarkKind::Add)
            && (marks.iter()).any(|live| live.mark.deadline.is_none_or(|end| now < end));
        assert_eq!(replica.contains(&s, "x"), visible);
        assert_eq!(replica.member_count(&s), usize::from(visible));
        most = most.max(marks.len());
    }
    assert!(most > 30, "{most}");
}

#[test]
fn ever_earlier_deadlines_all_stay_and_one_remove_takes_them() {
    let (s, mut a, mut b) = (set("s"), replica(1), replica(2));
    for millis in (1..=25_000).rev() {
        a.add_until(&s, "x", Timestamp::from_millis(millis))
            .unwrap();
    }
    assert_eq!(b.merge(&a.state()).changes().len(), 1);
    assert_eq!(b.entry_count(), 25_000);
    assert_eq!(a.merge(&b.remove(&s, "x").unwrap()).changes().len(), 1);
    assert_eq!(a.entry_count(), 0);
}

#[test]
fn a_key_with_many_rivals_is_one_change() {
    let (map, mut a) = ("m".parse().unwrap(), replica(0));
    let put = |writer| replica(writer).put(&map, "k", format!("{writer}")).unwrap();
    let merged = a.merge(&(1..=25_000).map(put).collect());
    assert!(matches!(merged.map_changes(), [it] if it.rivals().len() == 24_999));
    let (_, merged) = a.write(&Write::remove_key(&map, "k")).unwrap();
    assert!(matches!(merged.map_changes(), [it] if it.previous_rivals().len() == 24_999));
}
