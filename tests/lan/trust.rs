//! Revocations, and identities that exist twice.

use std::{fs, path::Path, process::Command};

use crate::{
    machine::{Machine, group, start_all, until, until_all_have, until_meshed},
    network::{Addressing, Lan},
    support::Process,
};

fn copy_directory(from: &Path, to: &Path) {
    Process::spawn(Command::new("cp").arg("-a").args([from, to]))
        .finish()
        .ok();
}

#[test]
#[ignore = "needs root"]
fn a_revoked_device_is_refused_by_a_peer_that_heard_second_hand() {
    let lan = Lan::new(Addressing::DualStack);
    let mut all = group(&lan, ["admin", "relay", "far", "lost"]);
    let [admin, relay, far, lost] = &all;
    lan.allow_only(&[
        (&admin.host, &relay.host),
        (&relay.host, &far.host),
        (&far.host, &lost.host),
    ]);
    lost.add("before");
    start_all(&mut all, &[]);
    until_all_have(&all, &["before"]);

    let [admin, relay, far, lost] = &mut all;
    lost.stop();
    admin.ok(&["revoke", "lost"]);
    let took = until("far has heard", [&*far], |far| {
        far.problem_with("lost") == "revoked"
    });
    println!("a revocation crosses two links: {took:.2?}");
    far.add("secret");
    lost.add("after");

    // Alone and restarted, far has only its own disk to go by.
    admin.stop();
    relay.stop();
    far.stop();
    far.start(&[]);
    lost.start(&[]);
    until("lost is turned down", [&*lost], |lost| {
        lost.has_notice("revoked")
    });
    assert!(far.neighbours().is_empty());
    assert_eq!(far.members(), ["before", "secret"]);
    assert_eq!(lost.members(), ["after", "before"]);
}

#[test]
#[ignore = "needs root"]
fn a_restored_peer_learns_of_a_revocation_from_the_first_that_knows() {
    let lan = Lan::new(Addressing::DualStack);
    let mut all = group(&lan, ["admin", "informed", "restored", "lost"]);
    start_all(&mut all, &[]);
    until_meshed(&all);
    let [admin, informed, restored, lost] = &mut all;
    lost.stop();
    restored.stop();
    let backup = restored.device.scratch().join("backup");
    copy_directory(&restored.device.dir, &backup);
    restored.start(&[]);
    admin.ok(&["revoke", "lost"]);
    until("both have heard", [&*informed, restored], |each| {
        each.problem_with("lost") == "revoked"
    });
    admin.stop();
    informed.stop();
    restored.stop();

    fs::remove_dir_all(&restored.device.dir).unwrap();
    copy_directory(&backup, &restored.device.dir);
    lan.allow_only(&[
        (&lost.host, &restored.host),
        (&restored.host, &informed.host),
    ]);
    restored.start(&[]);
    lost.start(&[]);
    until_meshed([&*restored, lost]);

    informed.add("secret");
    informed.start(&[]);
    until("the open connection is closed", [&*restored], |each| {
        each.neighbours() == ["informed"]
    });
    assert_eq!(restored.problem_with("lost"), "revoked");
    until_all_have([&*restored], &["secret"]);
    until("lost is told", [&*lost], |lost| lost.has_notice("revoked"));
    assert!(!lost.has("secret"));
}

#[test]
#[ignore = "needs root"]
fn an_identity_that_runs_twice_is_reported_everywhere_and_loses_nothing() {
    let lan = Lan::new(Addressing::DualStack);
    let founder = Machine::found(&lan, "a");
    let invite = founder.ok(&["invite", "b", "--offline"]);
    let [first, second] = ["b", "b"].map(|name| Machine::join(&lan, name, &invite));
    let mut all = [founder, first, second];
    start_all(&mut all, &[]);
    let took = until("status says so", &all, |machine| {
        machine.ok(&["status"]).contains("running twice")
    });
    println!("all three report the twin: {took:.2?}");

    let [a, first, second] = &mut all;
    first.add("first");
    second.add("second");
    first.stop();
    until("the copy that is left syncs", [&*a], |a| a.has("second"));
    second.stop();
    first.start(&[]);
    until_all_have([&*a, first], &["first", "second"]);
}
