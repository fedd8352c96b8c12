//! Deadlines.

use dotset::crdt::{ChangeKind, Timestamp, Write};

use crate::{replica, set};

fn at(seconds: u64) -> Timestamp {
    Timestamp::from_millis(1000 * seconds)
}

#[test]
fn a_shorter_ban_never_cuts_a_longer_one() {
    for deadlines in [[2, 4], [4, 2]] {
        let (s, mut a, mut b) = (set("s"), replica(1), replica(2));
        b.merge(&a.add_until(&s, "x", at(deadlines[0])).unwrap());
        assert_eq!(
            a.merge(&b.add_until(&s, "x", at(deadlines[1])).unwrap())
                .changes(),
            []
        );
        for mut replica in [a, b] {
            let fingerprint = replica.fingerprint();
            assert_eq!(replica.set_time(at(3)), []);
            assert_eq!(replica.next_deadline(), Some(at(4)));
            assert!(
                replica
                    .set_time(at(4))
                    .iter()
                    .map(|change| change.kind)
                    .eq([ChangeKind::Removed])
            );
            assert_eq!(replica.set_time(at(5)), []);
            assert_eq!(
                (replica.member_count(&s), replica.fingerprint()),
                (0, fingerprint)
            );
        }
    }
}

#[test]
fn a_clock_that_is_set_back_brings_members_back() {
    let (s, mut a) = (set("s"), replica(1));
    a.add_until(&s, "x", at(10)).unwrap();
    a.set_time(at(1000));
    assert!(
        a.set_time(at(5))
            .iter()
            .map(|change| change.kind)
            .eq([ChangeKind::Added])
    );
    assert!(a.contains(&s, "x"));
}

#[test]
fn a_member_refreshed_ten_thousand_times_stays_small_and_never_flickers() {
    let s = set("s");
    let (mut writers, mut observer) = ([replica(1), replica(2)], replica(3));
    for second in 0..10_000 {
        // Both refresh at once, then hear each other. The observer gets each retirement first.
        let refreshes = writers
            .each_mut()
            .map(|writer| writer.add_until(&s, "x", at(second + 5)).unwrap());
        for (index, piece) in refreshes
            .iter()
            .flat_map(|delta| delta.split(0).into_iter().rev())
            .enumerate()
        {
            assert_eq!(
                observer.merge(&piece).changes().len(),
                usize::from(second == 0 && index == 0)
            );
            writers
                .iter_mut()
                .for_each(|writer| drop(writer.merge(&piece)));
        }
        assert_eq!(observer.set_time(at(second + 1)), []);
        assert!(observer.entry_count() <= 4 * writers.len());
    }
}

#[test]
fn only_entries_that_have_expired_are_retired() {
    let (s, mut a, mut b) = (set("s"), replica(1), replica(2));
    for (member, deadline) in [("early", 1), ("late", 9)] {
        b.merge(&a.add_until(&s, member, at(deadline)).unwrap());
    }
    a.set_time(at(5));
    b.merge(&a.retire_expired(at(100), 10));
    assert_eq!(crate::members(&b, &s), ["late"]);
    assert_eq!(a.fingerprint(), b.fingerprint());
}

#[test]
fn a_mass_expiry_can_be_taken_in_steps_and_in_either_direction() {
    let (s, mut a) = (set("s"), replica(1));
    for number in 0..1000 {
        a.add_until(&s, number.to_string(), at(5)).unwrap();
    }
    for (time, kind, count) in [(6, ChangeKind::Removed, 0), (4, ChangeKind::Added, 1000)] {
        let mut heard = a.advance_time(at(time), 300).changes().to_vec();
        assert_eq!(heard.len(), 300);
        assert_eq!(a.members(&s).len(), count, "reads do not lag");
        assert_eq!(a.contains(&s, "500"), count > 0);
        while a.next_deadline().is_some_and(|next| next <= at(time)) {
            heard.extend_from_slice(a.advance_time(at(time), 300).changes());
        }
        assert!(heard.len() == 1000 && heard.iter().all(|change| change.kind == kind));
        assert_eq!(a.member_count(&s), count);
    }
}

#[test]
fn a_write_during_a_mass_expiry_is_reported_once() {
    let (s, mut a) = (set("s"), replica(1));
    for member in ["first", "renewed", "removed"] {
        a.add_until(&s, member, at(5)).unwrap();
    }
    assert_eq!(a.advance_time(at(6), 1).changes().len(), 1);
    let (_, renewed) = a.write(&Write::add(&s, "renewed")).unwrap();
    let (_, removed) = a.write(&Write::remove(&s, "removed")).unwrap();
    assert_eq!((renewed.changes().len(), removed.changes().len()), (0, 1));
    assert_eq!(a.set_time(at(6)), []);
    assert_eq!(
        (a.member_count(&s), crate::members(&a, &s)),
        (1, vec!["renewed".into()])
    );
}
