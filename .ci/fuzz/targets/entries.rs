//! Deltas with any entries, puts, births and stamps: merged in both orders, read, expired, written over and repaired.
#![no_main]

use dotset::{
    crdt::{Delta, Replica, Timestamp, Writer},
    internals::repair,
};

/// Cuts the input into deltas.
const SEPARATOR: u8 = 0xee;

fn merged<'a>(deltas: impl Iterator<Item = &'a Delta>) -> Replica {
    let mut replica = Replica::new(Writer::new(0));
    deltas.for_each(|delta| drop(replica.merge(delta)));
    replica
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let deltas: Vec<_> = bytes
        .split(|&byte| byte == SEPARATOR)
        .flat_map(Delta::from_bytes)
        .collect();
    let (mut a, mut b) = (merged(deltas.iter()), merged(deltas.iter().rev()));
    assert_eq!((a.state(), a.fingerprint()), (b.state(), b.fingerprint()));
    assert_eq!(Delta::from_bytes(&a.state().to_bytes()), Ok(a.state()));

    let now = Timestamp::from_millis(u64::MAX / 2);
    a.set_time(now);
    for set in a.sets() {
        assert_eq!(a.members(&set.id).len(), set.members);
        a.export(&set.id)
            .iter()
            .for_each(|write| drop(a.write(write)));
    }
    for map in a.maps() {
        let pairs = a.pairs(&map.id, "");
        assert_eq!(pairs.len(), map.keys);
        for (key, value) in pairs {
            assert_eq!(a.get(&map.id, &key), Some(value));
            a.remove_key(&map.id, &key).ok();
        }
    }
    for (dot, entry) in b.entries() {
        drop((b.author_of(dot.writer), b.stamp_of(dot), b.attributed(entry.set())));
    }
    a.retire_expired(now, usize::MAX);
    repair(&mut b, &mut a);
    assert_eq!(a.fingerprint(), b.fingerprint());
});
