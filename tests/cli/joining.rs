//! Invites that work once.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};

use crate::{
    keys::entry,
    support::{Device, Process, eventually},
};

/// Why the device's invite is not redeemed.
fn obstacle(device: &Device) -> Option<Value> {
    let status = device.status();
    let mut notices = status["notices"].as_array().unwrap().iter();
    Some(notices.find(|it| it["code"] == "not_joined")?["cause"].clone())
}

fn key_of(device: &Device) -> String {
    let file = fs::read(device.dir.join("keys/identity.json")).unwrap();
    let identity: Value = serde_json::from_slice(&file).unwrap();
    identity["key"].as_str().unwrap().into()
}

#[test]
fn of_two_machines_that_race_with_one_invite_exactly_one_joins() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    admin.ok(&["add", "bans", "secret"]);
    let rights = ["--add", "bans", "--read", "drop*", "--read", "allow"];
    let invite = admin.ok(&[&["invite", "web1"], &rights[..]].concat());
    assert!(invite.trim().len() <= 300, "{invite}");
    assert_eq!(admin.status()["invites"][0]["name"], "web1");

    let racers = [(); 2].map(|()| Device::blank().join(&invite));
    let _peers = (racers.each_ref()).map(|it| it.spawn(&["serve", "--listen", "127.0.0.1:0"]));
    let waits = racers.each_ref().map(|it| it.run(&["wait"]));
    let (winner, loser) = match waits.each_ref().map(|it| it.code) {
        [Some(0), Some(1)] => (0, 1),
        [Some(1), Some(0)] => (1, 0),
        _ => panic!("{waits:?}"),
    };
    assert!(
        waits[loser].stderr.contains("has used the invite"),
        "{waits:?}"
    );
    assert_eq!(obstacle(&racers[loser]), Some(json!("used")));
    assert_eq!(
        [winner, loser].map(|it| racers[it].list("bans").len()),
        [1, 0]
    );
    assert!(!admin.any_file_holds(&key_of(&racers[winner])));
    assert_eq!(admin.status()["invites"], json!([]));
    admin.ok(&["status", "--check"]);
}

#[test]
fn a_device_is_told_why_its_invite_failed_and_a_new_one_keeps_its_key_and_writes() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    let device = Device::blank().join(&admin.ok(&["invite", "web", "--expires", "1s"]));
    device.ok(&["add", "own", "early"]);
    let key = key_of(&device);
    eventually("it expires", || admin.status()["invites"] == json!([]));
    let refused_as = |cause| {
        let peer = device.serve(&[]);
        eventually("it is told", || obstacle(&device) == Some(json!(cause)));
        assert_eq!(device.run(&["status", "--check"]).code, Some(1));
        peer.stop();
    };
    refused_as("expired");

    device.ok(&["init", "--join", admin.ok(&["invite", "web"]).trim()]);
    admin.ok(&["invite", "web", "--cancel"]);
    (admin.run(&["invite", "web", "--cancel"])).fails_with("no unused invite");
    refused_as("cancelled");
    assert!(entry(&admin, "web").is_none());

    let _peer = device.serve(&["--join", admin.ok(&["invite", "web"]).trim()]);
    device.ok(&["wait"]);
    assert_eq!(
        (admin.list("own"), key_of(&device)),
        (vec!["early".into()], key)
    );
}

#[test]
fn a_device_waits_for_its_admin_and_a_restored_admin_has_no_unused_invite() {
    let admin = Device::found("admin");
    let admins_peer = admin.serve(&[]);
    let hub = admin.invite("hub");
    let hubs_peer = hub.serve(&[]);
    hub.ok(&["wait"]);
    admins_peer.stop();
    let invited = admin.run(&["invite", "web"]);
    assert!(invited.stderr.contains("no peer runs here"), "{invited:?}");
    let device = Device::blank().join(&invited.ok());
    let _peer = device.serve(&[]);
    eventually("the hub answers", || {
        obstacle(&device) == Some(json!("inviter_away"))
    });

    let (backup, restored) = (admin.file("backup", ""), Device::blank());
    admin.ok(&["backup", &backup]);
    restored.ok(&["init", "--restore", &backup]);
    let to_hub = ["--peer", &hubs_peer.address.to_string()];
    let restoreds_peer = restored.serve(&to_hub);
    eventually("it is unknown", || {
        obstacle(&device) == Some(json!("unknown"))
    });
    restoreds_peer.stop();

    // The admin has another port now, so only the hub can reach it.
    let _admins_peer = admin.serve(&to_hub);
    device.ok(&["wait", "--timeout", "50s"]);
}

#[test]
fn thirty_hosts_enrol_from_one_script_and_running_it_again_changes_nothing() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    let hosts = Vec::from_iter((0..30).map(|n| admin.beside(&format!("web{n}"))));
    let run = |guard: &str| {
        let script = format!(
            r#"for n in $(seq 0 29); do
                {guard}
                "$0" --dir device invite web$n --add bans | "$0" --dir web$n init --join -
            done"#
        );
        let mut sh = Command::new("sh");
        sh.args(["-ec", &script, env!("CARGO_BIN_EXE_dotset")]);
        Process::spawn(sh.current_dir(admin.scratch()))
            .finish()
            .ok();
    };
    let skip_joined = r#"test -e web$n/keys && continue"#;
    run(skip_joined);
    let _peers = Vec::from_iter(hosts.iter().map(|host| host.serve(&[])));
    hosts
        .iter()
        .for_each(|host| _ = host.ok(&["wait", "--timeout", "50s"]));
    let identities = || {
        Vec::from_iter(
            hosts
                .iter()
                .map(|it| fs::read(it.dir.join("keys/identity.json")).unwrap()),
        )
    };
    let before = identities();

    run(skip_joined);
    assert_eq!(admin.status()["invites"], json!([]));
    // A host that has joined also ignores an invite that it does not need.
    run("");
    assert!(identities() == before);
    let status = admin.status();
    let peers = status["peers"].as_array().unwrap();
    assert_eq!(
        peers.iter().filter(|it| it["connected"] == true).count(),
        30
    );
    assert_eq!(status["needs_attention"], false);
}

#[test]
fn an_invite_stays_out_of_arguments_and_out_of_files_that_others_read() {
    let admin = Device::found("admin");
    let path = admin.file("web.invite", "");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    let mut invite = admin.command(&["invite", "web"]);
    let output = invite
        .stdout(fs::File::create(&path).unwrap())
        .output()
        .unwrap();
    let hint = String::from_utf8(output.stderr).unwrap();
    assert!(
        hint.contains("dotset serve --join -\n") && !hint.contains("dotset3-"),
        "{hint}"
    );
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    Device::blank().ok(&["init", "--join", &format!("@{path}")]);
}

#[test]
fn a_member_becomes_an_admin_over_a_link_that_the_admin_made() {
    let admin = Device::found("admin");
    let admins_peer = admin.serve(&[]);
    let hub = admin.invite("hub");
    let hubs_peer = hub.serve(&[]);
    hub.ok(&["wait"]);
    hubs_peer.stop();
    admins_peer.stop();
    hub.ok(&[
        "init",
        "--join",
        admin.ok(&["invite", "hub", "--admin"]).trim(),
    ]);
    assert_eq!(entry(&admin, "hub").unwrap()["role"], "member");

    let hubs_peer = hub.serve(&[]);
    let _admins_peer = admin.serve(&["--peer", &hubs_peer.address.to_string()]);
    eventually("it is an admin", || hub.status()["admin"] == true);
    assert_eq!(entry(&admin, "hub").unwrap()["role"], "admin");
    hub.ok(&["invite", "third"]);
}
