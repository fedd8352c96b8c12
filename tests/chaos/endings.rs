//! Whom the check of convergence compares, once kills have thinned the group.

use dotset::chaos::{Mishap, Stats, Topology};

use crate::{
    plan,
    seeds::{pass, run},
};

fn endings(stats: &Stats) -> [u64; 3] {
    [
        stats.converged_runs,
        stats.split_runs,
        stats.uncompared_runs,
    ]
}

#[test]
fn a_run_counts_as_converged_only_if_all_survivors_were_compared() {
    for (group, victim, expected) in [
        ("peers 3\ntopology chain", "C", [1, 0, 0]),
        ("peers 4\ntopology chain", "B", [0, 1, 0]),
        ("peers 3\ntopology chain\nguest read=s", "A", [0, 1, 0]),
        ("peers 4\ntopology star", "A", [0, 0, 1]),
        ("peers 2", "B", [0, 0, 1]),
    ] {
        let stats = run(&format!(
            "dotset-chaos 1\n{group}\n0s {victim} kill\n1s B add s x"
        ));
        assert_eq!(endings(&stats), expected, "{group}");
    }
}

#[test]
fn most_drawn_kills_leave_a_star_connected_and_some_do_not() {
    let stars = plan(|plan| {
        (plan.peers, plan.ops) = (Some(6), Some(4));
        plan.topology = Some(Topology::Star);
        plan.mishaps = Some(vec![Mishap::Kill]);
    });
    let [converged, split, uncompared] = endings(&pass(&stars, 0..100));
    assert_eq!(converged + split + uncompared, 100);
    assert!((88..100).contains(&converged), "{converged}");
}
