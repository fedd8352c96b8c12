//! Histories that have broken replicated sets, and their right results.

use dotset::{
    crdt::{Action, DecodeError, Delta, Member, Timestamp, WriteError, Writer},
    internals::repair,
};

use crate::{members, replica, set};

/// Every order of `0..count`.
fn orders(count: usize) -> Vec<Vec<usize>> {
    (0..count).fold(vec![vec![]], |orders, next| {
        let insert = |order: &Vec<usize>, at| [&order[..at], &[next], &order[at..]].concat();
        orders
            .iter()
            .flat_map(|order| (0..=next).map(move |at| insert(order, at)))
            .collect()
    })
}

#[test]
fn two_adds_each_removed_by_its_author_stay_removed_in_every_order() {
    let (s, mut a, mut b) = (set("s"), replica(1), replica(2));
    a.add(&s, "x").unwrap();
    b.add(&s, "x").unwrap();
    let copies = [a.state(), b.state()];
    a.remove(&s, "x").unwrap();
    b.remove(&s, "x").unwrap();
    let states = [&copies[0], &copies[1], &a.state(), &b.state()];
    for order in orders(4) {
        let mut c = replica(3);
        order.iter().for_each(|&index| drop(c.merge(states[index])));
        assert!(!c.contains(&s, "x"), "{order:?}");
    }
}

#[test]
fn a_watcher_never_hears_of_an_add_whose_remove_came_first() {
    let (s, mut a, mut b, mut c) = (set("s"), replica(1), replica(2), replica(3));
    let adds: Delta = ["x", "y"]
        .map(|member| a.add(&s, member).unwrap())
        .into_iter()
        .collect();
    b.merge(&adds);
    let remove = b.remove(&s, "x").unwrap();
    let heard = [c.merge(&remove), c.merge(&adds)];
    assert!(
        heard
            .iter()
            .flat_map(|merged| merged.changes())
            .map(|change| &change.member)
            .eq([&Member::new("y")])
    );
    a.merge(&remove);
    assert!(
        [a, b, c]
            .iter()
            .all(|replica| members(replica, &s) == ["y"])
    );
}

#[test]
fn repair_fills_a_gap_below_the_highest_dot() {
    let (s, mut a, mut b) = (set("s"), replica(1), replica(2));
    let [one, _, three] = ["1", "2", "3"].map(|member| a.add(&s, member).unwrap());
    [&three, &one, &three]
        .into_iter()
        .for_each(|delta| drop(b.merge(delta)));
    assert_eq!(members(&b, &s), ["1", "3"]);
    repair(&mut b, &mut a);
    assert_eq!(members(&b, &s), ["1", "2", "3"]);
}

#[test]
fn a_stale_state_between_a_re_add_and_its_remove_brings_nothing_back() {
    let (s, mut a, mut newcomer) = (set("s"), replica(1), replica(2));
    a.add(&s, "x").unwrap();
    a.add(&s, "x").unwrap();
    let stale = a.state();
    let re_add = a.add(&s, "x").unwrap();
    let remove = a.remove(&s, "x").unwrap();
    [re_add, stale, remove]
        .iter()
        .for_each(|delta| drop(newcomer.merge(delta)));
    assert!(!newcomer.contains(&s, "x"));
}

#[test]
fn the_same_writes_in_any_order_give_one_fingerprint() {
    let (s, mut a) = (set("s"), replica(1));
    let writes = [
        a.add(&s, "x"),
        a.add(&s, "y"),
        a.add(&s, "x"),
        a.remove(&s, "y"),
        a.add(&s, "x"),
    ]
    .map(Result::unwrap);
    for order in orders(5) {
        let mut b = replica(2);
        order
            .iter()
            .for_each(|&index| drop(b.merge(&writes[index])));
        assert_eq!(b.fingerprint(), a.fingerprint());
    }
}

#[test]
fn a_repeated_add_holds_the_member_up_when_its_retirement_comes_first() {
    let (s, mut a, mut b) = (set("s"), replica(1), replica(2));
    b.merge(&a.add(&s, "x").unwrap());
    for _ in 0..100 {
        for piece in a.add(&s, "x").unwrap().split(0).iter().rev() {
            assert_eq!(b.merge(piece).changes(), []);
        }
    }
    assert_eq!(b.entry_count(), 2);
}

#[test]
fn a_restored_backup_keeps_writes_from_before_and_after() {
    let (s, mut a, mut b) = (set("s"), replica(1), replica(2));
    a.add(&s, "old").unwrap();
    let backup = a.state();
    a.add(&s, "before").unwrap();
    repair(&mut b, &mut a);
    let mut restored = replica(3);
    restored.merge(&backup);
    restored.add(&s, "after").unwrap();
    repair(&mut b, &mut restored);
    repair(&mut restored, &mut b);
    assert_eq!(members(&restored, &s), ["after", "before", "old"]);
    assert_eq!(restored.fingerprint(), b.fingerprint());
}

#[test]
fn a_replica_that_meets_its_own_writer_elsewhere_makes_no_more_dots_with_it() {
    let (s, mut a, mut twin) = (set("s"), replica(1), replica(1));
    a.merge(&twin.add(&s, "x").unwrap());
    assert_eq!(a.add(&s, "y"), Err(WriteError::NeedsWriter));
    a.set_writer(Writer::new(2));
    a.add(&s, "y").unwrap();
    assert_eq!(members(&a, &s), ["x", "y"]);
}

#[test]
fn repair_finds_two_entries_under_one_dot_and_keeps_the_greater() {
    let (s, mut a, mut b) = (set("s"), replica(1), replica(1));
    for number in 0..3000 {
        a.add(
            &s,
            if number == 1234 {
                "apple".into()
            } else {
                number.to_string()
            },
        )
        .unwrap();
        b.add(
            &s,
            if number == 1234 {
                "pear".into()
            } else {
                number.to_string()
            },
        )
        .unwrap();
    }
    assert_eq!(b.clone().merge(&a.state()).conflicts(), 1);
    repair(&mut b, &mut a);
    let cost = repair(&mut a, &mut b);
    assert_eq!(a.fingerprint(), b.fingerprint());
    assert!(a.contains(&s, "pear") && !a.contains(&s, "apple"));
    assert!(cost.bytes < 3000, "{cost:?}");
}

#[test]
fn policies_refuse_what_they_cannot_keep() {
    let (grow, two, mut a) = (set("g:grow-only"), set("t:two-phase"), replica(1));
    a.remove(&two, "x").unwrap();
    let before = a.fingerprint();
    let deadline = Timestamp::from_millis(1);
    assert_eq!(
        a.remove(&grow, "x"),
        Err(WriteError::GrowOnly(grow.clone()))
    );
    assert!(matches!(
        a.add(&two, "x"),
        Err(WriteError::RemovedForGood { set, member, .. }) if set == two && member == Member::new("x")
    ));
    assert_eq!(
        a.add_until(&two, "y", deadline),
        Err(WriteError::CannotExpire(two))
    );
    assert_eq!(
        a.add_until(&grow, "y", deadline),
        Err(WriteError::CannotExpire(grow.clone()))
    );
    assert_eq!(
        a.add(&grow, [0; Member::MAX_LEN + 1]),
        Err(WriteError::MemberTooLong(Member::MAX_LEN + 1))
    );
    assert_eq!(a.fingerprint(), before);
}

#[test]
fn an_export_keeps_the_strongest_mark_of_each_member() {
    let (s, mut a, mut b) = (set("s:remove-wins"), replica(1), replica(2));
    let at = Timestamp::from_millis;
    for (member, deadline) in [
        ("brief", 30),
        ("brief", 20),
        ("expired", 5),
        ("lasting", 20),
    ] {
        a.add_until(&s, member, at(deadline)).unwrap();
    }
    a.add(&s, "lasting").unwrap();
    a.add(&s, "opposed").unwrap();
    a.merge(&b.remove(&s, "opposed").unwrap());
    a.set_time(at(10));
    let exported = a.export(&s);
    let exported: Vec<_> = exported
        .iter()
        .map(|write| (write.member.as_str().unwrap(), write.action))
        .collect();
    assert_eq!(
        exported,
        [
            ("brief", Action::AddUntil(at(30))),
            ("lasting", Action::Add),
            ("opposed", Action::Remove)
        ]
    );
}

/// One entry of the set `s`, as dot 1 of writer 7, with the given policy code and kind byte.
fn one_entry(policy: u8, kind: u8) -> Vec<u8> {
    vec![
        1, 1, b's', policy, 1, 7, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 1, 2, kind, b'x', 0,
    ]
}

#[test]
fn entries_from_a_later_release_are_kept_and_forwarded_but_never_read() {
    for bytes in [one_entry(0, 0x40), one_entry(9, 0)] {
        let (mut a, mut b) = (replica(1), replica(2));
        assert_eq!(a.merge(&Delta::from_bytes(&bytes).unwrap()).changes(), []);
        a.remove(&set("s"), "x").unwrap();
        repair(&mut b, &mut a);
        assert_eq!(b.state().to_bytes(), bytes);
        assert!(b.sets().iter().all(|set| set.members == 0) && !b.contains(&set("s"), "x"));
    }
}

#[test]
fn a_member_too_long_to_write_is_not_read_either() {
    let mut bytes = one_entry(0, 0);
    // A body of 16,386 bytes: the kind, and one more than a member may have.
    let body = [0x82, 0x80, 0x01, 0]
        .into_iter()
        .chain([b'x'; Member::MAX_LEN + 1]);
    bytes.splice(17..20, body);
    let mut a = replica(1);
    assert_eq!(a.merge(&Delta::from_bytes(&bytes).unwrap()).changes(), []);
    assert_eq!(
        (a.members(&set("s")), a.state().to_bytes()),
        (vec![], bytes)
    );
}

#[test]
fn a_delta_is_validated_in_any_serde_format() {
    let delta = Delta::from_bytes(&one_entry(0, 0)).unwrap();
    let json = serde_json::to_string(&delta).unwrap();
    assert_eq!(serde_json::from_str::<Delta>(&json).unwrap(), delta);
    let overflowing = json.replace("\"gap\":1", &format!("\"gap\":{}", u64::MAX));
    assert!(
        serde_json::from_str::<Delta>(&overflowing)
            .unwrap_err()
            .to_string()
            .contains("past the maximum")
    );
    assert_eq!(
        Delta::from_bytes(&[one_entry(0, 0), vec![0]].concat()),
        Err(DecodeError::TrailingBytes(1))
    );
}

#[test]
fn one_merge_reports_its_removals_before_its_additions() {
    let (s, mut a, mut b) = (set("s"), replica(1), replica(2));
    b.merge(&a.add(&s, "1 pear").unwrap());
    let writes = [a.remove(&s, "1 pear").unwrap(), a.add(&s, "1 fig").unwrap()];
    let merged = b.merge(&writes.into_iter().collect());
    let members = merged
        .changes()
        .iter()
        .map(|change| change.member.as_str().unwrap());
    assert!(members.eq(["1 pear", "1 fig"]));
}
