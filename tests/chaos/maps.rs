//! Keys stay while their values change, and never show an older one again.

use std::fmt::Write as _;

use dotset::{
    chaos::{Group, Maps, Workload},
    crdt::Member,
};

use crate::{
    plan,
    seeds::{pass, run},
};

#[test]
fn overwritten_keys_stay_under_repair_alone() {
    let overwrites = plan(|plan| {
        plan.ops = Some(60);
        plan.maps = Some(Maps::Only);
        plan.workload = Some(Workload::Grow);
        plan.faults = "drop=1,only=push".parse().ok();
    });
    assert!(pass(&overwrites, 0..20).arrivals > 1000);
}

#[test]
fn concurrent_puts_all_stay_and_a_fast_clock_blocks_no_later_one() {
    let (roles, mut group) = ("roles".parse().unwrap(), Group::new(3, 1));
    group.set_clock_ahead(0, std::time::Duration::from_secs(365 * 86_400));
    group.put(0, &roles, "web-1", "front").unwrap();
    group.put(1, &roles, "web-1", "back").unwrap();
    group.assert_converged();
    let both = ["front", "back"].map(Member::new);
    assert_eq!(group.get_all(2, &roles, "web-1"), both);

    group.put(1, &roles, "web-1", "spare").unwrap();
    group.assert_converged();
    assert_eq!(group.get_all(0, &roles, "web-1"), [Member::new("spare")]);
    group.remove_key(2, &roles, "web-1").unwrap();
    group.assert_converged();
    assert!(group.get_all(0, &roles, "web-1").is_empty());
}

#[test]
fn a_lost_push_bares_no_older_value_and_a_wipe_takes_a_key() {
    let stats = run("dotset-chaos 1
        peers 2
        100ms A put k x y v1
        200ms A mute B
        200ms A put k x v2
        210ms heal
        210ms A put k x v3
        220ms A remove k:map x
        3s B wipe");
    assert_eq!(stats.keys_rolled_back, 1);
}

/// Each jump of a clock draws a new writer. B misses all but the first 500, and then repairs
/// through losses while the writes go on.
#[test]
fn no_key_goes_missing_behind_5000_writers() {
    let mut text = String::from("dotset-chaos 1\npeers 3\ntopology chain\n");
    for writer in 0..5000 {
        let (at, key, skew) = (writer * 2, writer % 500, writer % 2 * 5);
        if writer == 500 {
            writeln!(text, "{at}ms partition A").unwrap();
        }
        writeln!(
            text,
            "{at}ms A clock +{skew}s\n{at}ms A put k {key} v{writer}"
        )
        .unwrap();
    }
    text += "10s faults drop=0.3\n10s heal\n";
    for key in 0..100 {
        writeln!(text, "{}ms A put k {key} last", 10_000 + key * 30).unwrap();
    }
    let stats = run(&text);
    assert!(stats.arrivals >= 2 * 1000, "{stats:?}");
}
