//! Births and stamps.

use dotset::crdt::{
    Action, Author, Delta, Dot, MapId, Policy, Replica, Role, SetId, Stamp, Timestamp, Write,
    WriteError,
};

use crate::{members, replica, set};

fn author(name: &str) -> Author {
    Author::new(name, Role::Member, [name.as_bytes()[0]; 32])
}

fn device(name: &str) -> Replica {
    let mut replica = replica(0);
    replica.set_author(&author(name), 1);
    replica
}

fn stamp(note: &str) -> Stamp {
    Stamp::new(Timestamp::from_millis(300), Some(note)).unwrap()
}

fn write(replica: &mut Replica, write: Write) -> Delta {
    replica.write(&write).unwrap().0
}

/// The author and the note of each entry that counts.
fn rows(replica: &Replica, set: &SetId) -> Vec<String> {
    let row = |live: dotset::crdt::Attributed| {
        let note = live.stamp.as_ref().and_then(Stamp::note).unwrap_or("-");
        format!("{} {note}", live.by.as_ref().map_or("-", |by| &by.name))
    };
    let mut rows: Vec<_> = replica.attributed(set).into_iter().map(row).collect();
    rows.sort();
    rows
}

fn stamps(replica: &Replica) -> usize {
    let state = replica.state();
    state
        .live()
        .filter(|(dot, entry)| entry.stamp(*dot).is_some())
        .count()
}

#[test]
fn a_birth_and_a_stamp_keep_their_bytes() {
    let mut a = replica(0);
    a.set_author(&Author::new("a", Role::Admin, [7; 32]), 9);
    assert!(
        a.state().is_empty(),
        "a run that makes no dot leaves nothing"
    );
    let delta = write(
        &mut a,
        Write::add(&set("s:remove-wins"), "x").stamped(&stamp("why")),
    );
    let expected: [&[u8]; 8] = [
        b"\x03\x06births\x05\x01s\x01\x01s\x06\x01",
        &0x2e21f619915961c8_u64.to_le_bytes(),
        b"\x03\0\0\x01\x2c\0\x01a\x01",
        &[7; 32],
        b"\x09\0\0\0\0\0\0\0",
        b"\0\x01\x01\x02\0x",
        b"\0\x02\x01\x0a\0\x01\x01\xac\x02\x01\x03why",
        b"\0",
    ];
    assert_eq!(delta.to_bytes(), expected.concat());
    assert_eq!(
        a.add(&set("s"), "y").unwrap().live().len(),
        1,
        "one birth a run"
    );
}

#[test]
fn each_device_keeps_its_own_add_and_lifts_only_that() {
    for s in [set("bans"), set("bans:remove-wins")] {
        let (names, mut all) = (["a", "b", "c", "d"], replica(9));
        all.add(&s, "x").unwrap();
        for _ in 0..5 {
            for name in names {
                // A new run each time.
                let mut device = all.clone();
                device.set_author(&author(name), all.seen().count() as u64);
                all.merge(&write(
                    &mut device,
                    Write::add(&s, "x").stamped(&stamp(name)),
                ));
            }
        }
        assert_eq!(rows(&all, &s), ["- -", "a a", "b b", "c c", "d d"]);
        for (lifted, name) in names.into_iter().enumerate() {
            all.set_author(&author(name), 99);
            let delta = write(&mut all, Write::new(&s, "x", Action::RemoveMine));
            assert_eq!(delta.live().len(), 0, "no remove mark");
            assert_eq!(
                (rows(&all, &s).len(), stamps(&all)),
                (4 - lifted, 3 - lifted)
            );
        }
        assert_eq!(
            members(&all, &s),
            ["x"],
            "an add without an author is nobody's"
        );
    }
}

#[test]
fn entries_grow_with_devices_and_not_with_their_repeats() {
    let (s, mut all) = (set("s"), replica(0));
    for round in 0..20 {
        for name in "abcdefghijkl".split_inclusive(|_| true) {
            all.set_author(&author(name), round);
            all.add_until(&s, "x", Timestamp::from_millis(100 + round))
                .unwrap();
        }
    }
    assert_eq!(all.entry_count(), 12 * 3);
}

#[test]
fn a_stamp_goes_with_its_last_entry_in_any_order_of_arrival() {
    let (s, mut a, mut rng) = (set("s"), device("a"), fastrand::Rng::with_seed(1));
    let mut deltas = ["kept", "gone"]
        .map(|member| write(&mut a, Write::add(&s, member).stamped(&stamp(member))))
        .to_vec();
    let mut unnamed = replica(2);
    unnamed.merge(&a.state());
    deltas.push(unnamed.remove(&s, "gone").unwrap());
    let mut pieces: Vec<_> = deltas.iter().flat_map(|delta| delta.split(0)).collect();
    for _ in 0..200 {
        rng.shuffle(&mut pieces);
        let mut b = replica(3);
        pieces.iter().for_each(|piece| drop(b.merge(piece)));
        assert_eq!((rows(&b, &s), stamps(&b)), (vec!["a kept".into()], 1));
        assert_eq!(b.fingerprint(), unnamed.fingerprint());
    }
}

#[test]
fn a_large_set_and_a_map_list_their_authors_too() {
    let (s, map, mut a) = (set("s"), MapId::new("s").unwrap(), device("a"));
    for number in 0..200 {
        let add = Write::add(&s, format!("{number:03}"));
        write(
            &mut a,
            if number % 2 == 0 {
                add.stamped(&stamp("even"))
            } else {
                add
            },
        );
    }
    let mut b = device("b");
    a.merge(&write(
        &mut b,
        Write::put(&map, "k", "1").stamped(&stamp("put")),
    ));
    let notes = a
        .attributed(&s)
        .into_iter()
        .map(|live| live.stamp.is_some());
    assert!(notes.eq((0..200).map(|number| number % 2 == 0)));
    assert_eq!(
        rows(&a, &s)
            .iter()
            .filter(|row| row.starts_with("a "))
            .count(),
        200
    );
    assert!(write(&mut a, Write::new(map.as_ref(), "k", Action::RemoveMine)).is_empty());
    assert_eq!(rows(&a, map.as_ref()), ["b put"]);
    assert_eq!(a.entries_of(map.as_ref(), "k"), a.attributed(map.as_ref()));
}

#[test]
fn bookkeeping_is_in_no_list_or_count_and_cannot_be_written_to() {
    let (s, mut a) = (set("s"), device("a"));
    let delta = write(&mut a, Write::add(&s, "x").stamped(&stamp("why")));
    assert_eq!(
        (a.entry_count(), a.entries().count(), a.maps().len()),
        (1, 1, 0)
    );
    assert!(
        a.sets()
            .iter()
            .map(|set| (&set.id, set.entries))
            .eq([(&s, 1)])
    );
    assert_eq!(a.export(&s), [Write::add(&s, "x")]);

    let (birth, entry) = delta.live().next().unwrap();
    let refused = a.write(&Write::retire(entry.set(), birth));
    assert!(matches!(refused, Err(WriteError::UnknownPolicy(_))));
    assert!(write(&mut a, Write::retire(&s, birth)).is_empty());
    assert_eq!(a.author_of(birth.writer), Some(author("a")));
}

#[test]
fn any_policy_lets_a_dot_be_retired_and_only_some_a_device_lift_its_own() {
    for &policy in Policy::ALL {
        let (s, mut a) = (SetId::new("s", policy).unwrap(), device("a"));
        a.add(&s, "x").unwrap();
        let lifted = a.clone().write(&Write::new(&s, "x", Action::RemoveMine));
        assert_eq!(
            lifted.is_ok(),
            matches!(policy, Policy::AddWins | Policy::RemoveWins)
        );
        let dot = Dot::new(a.writer(), 1);
        write(&mut a, Write::retire(&s, dot));
        assert!(!a.has_set(&s));
    }
    let long = "n".repeat(Stamp::MAX_NOTE_LEN + 1);
    assert_eq!(
        Stamp::new(Timestamp::default(), Some(&long)),
        Err(WriteError::NoteTooLong(1025))
    );
}
