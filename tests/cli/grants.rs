//! Changing what a running guest may do.

use serde_json::json;

use crate::{
    keys::{entry, has_notice},
    support::{Device, eventually},
};

#[test]
fn a_grant_widens_and_narrows_amid_writes_and_leaves_nothing_hidden() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    admin.ok(&["add", "dns", "only-for-a-while"]);
    let guest = admin.invite_with("web", &["--add", "bans"]);
    let guests_peer = guest.serve(&[]);
    guest.ok(&["wait"]);

    let written = std::thread::scope(|threads| {
        let granting = threads.spawn(|| {
            for _ in 0..3 {
                admin.ok(&["grant", "web", "--add", "bans", "--read", "dns"]);
                eventually("it widens", || {
                    guest.run(&["contains", "dns", "only-for-a-while"]).code == Some(0)
                });
                admin.ok(&["grant", "web", "--add", "bans"]);
                eventually("it narrows", || {
                    guest.status()["grant"]["read"] == json!([])
                });
            }
        });
        let numbers = (0..).take_while(|_| !granting.is_finished());
        numbers
            .inspect(|n: &u32| _ = guest.ok(&["add", "bans", &n.to_string()]))
            .count()
    });
    guest.ok(&["wait"]);
    let rows = admin.json(&["list", "bans", "--long"]);
    assert_eq!(rows.as_array().unwrap().len(), written);
    assert_eq!(admin.ok(&["log", "bans"]).lines().count(), written);
    assert_eq!(entry(&admin, "web").unwrap()["refused"], 0);

    guest.run(&["list", "dns"]).fails_with("guest");
    for command in ["sets", "export", "log"] {
        assert!(!guest.ok(&[command]).contains("dns"), "{command}");
    }
    guests_peer.stop();
    assert!(!guest.any_file_holds("only-for-a-while"));
}

#[test]
fn a_guest_takes_its_new_grant_to_a_member_that_has_not_heard() {
    let admin = Device::found("admin");
    let admins_peer = admin.serve(&[]);
    admin.ok(&["add", "old", "hidden-later"]);
    admin.ok(&["add", "new", "shown-later"]);
    let guest = admin.invite_with("web", &["--add", "bans", "--read", "old"]);
    let member = admin.invite("member");
    let (members_peer, guests_peer) = (member.serve(&[]), guest.serve(&[]));
    guest.ok(&["wait"]);
    member.ok(&["wait"]);
    members_peer.stop();

    admin.ok(&["grant", "web", "--add", "bans", "--write", "new"]);
    eventually("it has heard", || {
        guest.run(&["contains", "new", "shown-later"]).code == Some(0)
    });
    admins_peer.stop();
    guest.ok(&["add", "new", "by-the-new-right"]);
    guests_peer.stop();

    let members_peer = member.serve(&[]);
    let _guests_peer = guest.serve(&["--peer", &members_peer.address.to_string()]);
    guest.ok(&["wait", "--timeout", "50s"]);
    for device in [&guest, &member] {
        assert_eq!(device.list("new"), ["by-the-new-right", "shown-later"]);
    }
    assert_eq!(member.list("old"), ["hidden-later"]);
    assert_eq!(
        entry(&member, "web").unwrap()["grant"]["write"],
        json!(["new"])
    );
    assert!(!guest.any_file_holds("hidden-later"));
}

#[test]
fn an_unsent_write_that_a_new_grant_forbids_is_exported_and_status_says_so() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    let guest = admin.invite_with("web", &["--add", "bans"]);
    let guests_peer = guest.serve(&[]);
    guest.ok(&["wait"]);
    guests_peer.stop();
    guest.ok(&["add", "bans", "unsent"]);
    admin.ok(&["grant", "web", "--read", "bans"]);
    let _guests_peer = guest.serve(&[]);
    eventually("status names the file", || {
        has_notice(&guest, "unsent_file")
    });
    assert!(admin.list("bans").is_empty());
    admin.ok(&["import", guest.dir.join("unsent.jsonl").to_str().unwrap()]);
    assert_eq!(admin.list("bans"), ["unsent"]);
}

#[test]
fn a_job_whose_set_becomes_hidden_fails_and_leaves_its_file() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    admin.ok(&["add", "bans", "banned", "allowed"]);
    admin.ok(&["add", "allow", "allowed"]);
    let guest = admin.invite_with("web", &["--read", "bans", "--read", "allow"]);
    let _guests_peer = guest.serve(&[]);
    let file = guest.file("out", "");
    let mirror = guest.spawn(&["mirror", "bans", &file, "--except", "allow"]);
    let watch = guest.spawn(&["watch", "allow"]);
    let written = || std::fs::read_to_string(&file).unwrap();
    eventually("it is written", || written() == "banned\n");
    assert_eq!(watch.line(), "+allowed");

    admin.ok(&["grant", "web", "--read", "bans"]);
    mirror.finish().fails_with("the right to read allow");
    let watched = watch.finish();
    assert!(
        watched.code == Some(2) && !watched.stdout.contains("-allowed"),
        "{watched:?}"
    );
    assert_eq!(written(), "banned\n");
}

#[test]
fn only_a_known_guest_gets_a_grant_and_only_from_an_admin() {
    let admin = Device::found("admin");
    let member = admin.invite_with("member", &["--offline"]);
    admin
        .run(&["grant", "member", "--read", "a"])
        .fails_with("is a member");
    admin
        .run(&["grant", "typo", "--read", "a"])
        .fails_with("no device is named");
    admin.ok(&["invite", "web", "--read", "a"]);
    admin.run(&["grant", "web"]).fails_with("whole new grant");
    member
        .run(&["grant", "web", "--read", "b"])
        .fails_with("authority key");
    admin.ok(&["grant", "web", "--read", "b"]);
    assert_eq!(admin.status()["invites"][0]["grant"]["read"], json!(["b"]));
}
