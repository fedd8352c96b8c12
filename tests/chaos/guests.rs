//! Guests get their views and no more, whether they are honest, regranted or lying.

use dotset::{
    chaos::{Mishap, Schedule, Topology, Workload},
    faults::FaultSpec,
};

use crate::{
    plan,
    seeds::{pass, run},
};

#[test]
fn liars_and_new_grants_leave_each_guest_with_its_view() {
    let guests = plan(|plan| {
        (plan.peers, plan.guests, plan.ops) = (Some(2), Some(3), Some(40));
        plan.mishaps = Some(vec![Mishap::Lie, Mishap::Regrant, Mishap::Partition]);
    });
    let stats = pass(&guests, 0..20);
    // A guest is ahead while a member holds back a batch that is past its limits.
    assert_eq!(stats.equal_views + stats.guests_ahead, 60);
    assert!(stats.equal_views >= 55, "{stats:?}");
    assert!(stats.refused > 100, "{stats:?}");
}

#[test]
fn a_guest_keeps_what_every_member_has_lost() {
    let stats = run("dotset-chaos 1
        peers 2
        guest read=s
        0s A add s x
        1s partition A
        1s A wipe
        1s B wipe");
    assert_eq!((stats.equal_views, stats.guests_ahead), (0, 1));
}

#[test]
fn only_a_guest_can_lie() {
    let error = "dotset-chaos 1\npeers 2\nguest add=s\n0s B lie 1".parse::<Schedule>();
    assert!(error.unwrap_err().to_string().contains("B is a member"));
}

fn crowd_converges(guests: usize) {
    let crowd = plan(|plan| {
        (plan.peers, plan.guests, plan.ops) = (Some(3), Some(guests), Some(100));
        (plan.topology, plan.workload) = (Some(Topology::Chain), Some(Workload::Churn));
        (plan.faults, plan.mishaps) = (Some(FaultSpec::default()), Some(Vec::new()));
    });
    assert_eq!(pass(&crowd, 0..1).equal_views, guests as u64);
}

#[test]
fn three_members_serve_more_guests_than_a_mesh_has_neighbours() {
    crowd_converges(60);
}

#[test]
#[ignore = "it takes minutes in a debug build"]
fn three_members_serve_a_thousand_guests() {
    crowd_converges(1000);
}
