//! A first sync over links that `tc tbf` slows down.

use std::{
    iter, thread,
    time::{Duration, Instant},
};

use crate::{
    machine::{group, start_all},
    network::{Addressing, Lan},
};

/// Each link gets as much data as it carries in this time.
const SECONDS: usize = 40;
const MEMBER_BYTES: usize = 200;
const POLL: Duration = Duration::from_millis(500);

struct Cost {
    /// Of sync messages, at the newcomer.
    bytes: u64,
    time: Duration,
}

fn first_sync(members: &str, kbit_per_second: Option<usize>) -> Cost {
    let lan = Lan::new(Addressing::Ipv4);
    let mut pair = group(&lan, ["full", "empty"]);
    let file = pair[0].device.file("members", members);
    pair[0].ok(&["add", "set", "--from", &file]);
    if let Some(rate) = kbit_per_second {
        let shape =
            format!("tc qdisc add dev eth0 root tbf rate {rate}kbit burst 4kb latency 400ms");
        pair.iter().for_each(|each| drop(each.host.sh(&shape)));
    }
    start_all(&mut pair, &[]);
    let started = Instant::now();
    let mut time = None;
    // Repeats may still be on their way when the two first agree, so it watches a little longer.
    loop {
        let [full, empty] = [&pair[0], &pair[1]].map(|each| each.status());
        for status in [&full, &empty] {
            assert!(status["peers"][0]["clock_ahead_ms"].is_null(), "{status}");
        }
        if full["digest"] == empty["digest"] {
            let time = *time.get_or_insert(started.elapsed());
            if full["peers"][0]["in_sync"] == true && empty["peers"][0]["in_sync"] == true {
                let bytes = empty["bytes_received"].as_u64().unwrap();
                return Cost { bytes, time };
            }
        }
        assert!(
            started.elapsed().as_secs() < 3 * SECONDS as u64,
            "{full}\n{empty}"
        );
        thread::sleep(POLL);
    }
}

fn compare_with_a_fast_link(kbit_per_second: usize) {
    let bytes_per_second = kbit_per_second * 1000 / 8;
    let mut rng = fastrand::Rng::with_seed(1);
    let line = || {
        let member = iter::repeat_with(|| rng.alphanumeric()).take(MEMBER_BYTES);
        member.chain(['\n']).collect::<String>()
    };
    let count = SECONDS * bytes_per_second / MEMBER_BYTES;
    let members: String = iter::repeat_with(line).take(count).collect();

    let fast = first_sync(&members, None);
    let slow = first_sync(&members, Some(kbit_per_second));
    let bytes = slow.bytes as f64 / fast.bytes as f64;
    let time = slow.time.as_secs_f64() / (fast.bytes as f64 / bytes_per_second as f64);
    println!("{kbit_per_second} kbit/s: {bytes:.3} times the bytes, {time:.3} times the time");
    assert!(bytes <= 1.2 && time <= 1.3);
}

#[test]
#[ignore = "needs root"]
fn a_first_sync_over_a_slow_link_costs_little_more_than_the_link_needs() {
    thread::scope(|scope| {
        for rate in [32, 128, 512, 1000] {
            scope.spawn(move || compare_with_a_fast_link(rate));
        }
    });
}
