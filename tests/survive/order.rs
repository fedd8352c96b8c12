//! A device that is killed while it catches up has whole batches on its disk, each with its past.

use dotset::Peer;
use tokio::runtime::Runtime;

use crate::{
    board::{VALUE_BYTES, assert_whole, board, write_rounds},
    support::{DEADLINE, Device, eventually},
};

const ROUNDS: usize = 200;
/// Less than the writers write in those rounds, and leave unreplaced.
const MISSED_BYTES: usize = ROUNDS * 4 * VALUE_BYTES;

#[test]
fn a_device_killed_while_it_catches_up_keeps_whole_batches_in_order() {
    let runtime = Runtime::new().unwrap();
    let on_loopback = || Peer::builder().listen(([127, 0, 0, 1], 0).into());
    let (a, b, invite) = runtime.block_on(async {
        let a = on_loopback().name("a").start().await.unwrap();
        let b = on_loopback().join(a.invite("b").await.unwrap());
        let (b, invite) = (b.start().await.unwrap(), a.invite("reader").await.unwrap());
        a.wait_for(1, DEADLINE).await.unwrap();
        (a, b, invite)
    });
    let reader = Device::blank().join(&invite.to_string());
    let on_disk = || {
        runtime.block_on(async {
            let opened = Peer::builder().dir(&reader.dir).existing().offline();
            let opened = opened.start().await.unwrap();
            let pairs = board(&opened).pairs();
            opened.shutdown().await.unwrap();
            assert_whole("the disk", pairs.clone());
            pairs
        })
    };
    let set_faults = |spec: &str| [&a, &b].map(|peer| peer.set_faults(spec.parse().unwrap()));

    // First as a newcomer, and then as a device that returns.
    for start in [0, ROUNDS] {
        set_faults("off");
        runtime.block_on(write_rounds([&a, &b], start..start + ROUNDS));
        eventually("the writers agree", || a.digest() == b.digest());
        let all = board(&a).pairs();
        set_faults("rate=200kB/s");

        let serving = reader.serve(&[]);
        eventually("a part has come", || {
            reader.status()["bytes_received"].as_u64().unwrap() > MISSED_BYTES as u64 / 3
        });
        drop(serving);
        assert!(on_disk() != all, "the kill came too late");

        // This kill races with the commit.
        set_faults("off");
        let serving = reader.serve(&[]);
        eventually("all shows", || {
            reader.status()["entries"] == a.status().entries
        });
        drop(serving);
        on_disk();

        let serving = reader.serve(&[]);
        runtime.block_on(a.wait_for(2, DEADLINE)).unwrap();
        drop(serving);
        assert!(on_disk() == all);
    }
}
