//! A frame from a neighbour: decoded, then merged or answered by a replica with some history.
#![no_main]

use std::sync::LazyLock;

use dotset::{
    crdt::{Replica, Writer},
    internals::receive_frame,
};

static REPLICA: LazyLock<Replica> = LazyLock::new(|| {
    let set = "s".parse().unwrap();
    let mut replica = Replica::new(Writer::new(0));
    for number in 0..=u8::MAX {
        replica.set_writer(Writer::new([0, 1, u64::MAX][usize::from(number % 3)]));
        replica.add(&set, [number % 40]).unwrap();
    }
    replica
});

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    let mut replica = REPLICA.clone();
    if let Ok(Some(again)) = receive_frame(&mut replica, frame) {
        let once = replica.fingerprint();
        assert_eq!(receive_frame(&mut replica, &again), Ok(Some(again)));
        assert_eq!(replica.fingerprint(), once);
    }
});
