//! What becomes of a device's own writes when it gets a new key or grant.

use std::fs;

use serde_json::json;

use crate::support::{Device, without_authors};

/// Runs `device` until its neighbours have its writes, and it has theirs.
#[track_caller]
fn sync(device: &Device, flags: &[&str]) {
    let peer = device.serve(flags);
    device.ok(&["wait", "--peers", "1"]);
    peer.stop();
}

fn new_invite(admin: &Device, flags: &[&str]) -> String {
    let invite = admin.ok(&[&["invite", "g", "--replace"], flags].concat());
    invite.trim().into()
}

fn values(device: &Device) -> Vec<String> {
    let rows = device.json(&["list", "bans:map", "--long"]);
    let rows = rows.as_array().unwrap().iter();
    let mut values = Vec::from_iter(rows.map(|row| row["value"].as_str().unwrap().to_owned()));
    values.sort();
    values
}

fn write_offline(guest: &Device) {
    guest.ok(&["add", "bans", "lifted", "kept"]);
    guest.ok(&["put", "bans", "k", "old"]);
}

fn overrule(admin: &Device) {
    admin.ok(&["remove", "bans", "lifted"]);
    admin.ok(&["put", "bans", "k", "new"]);
}

#[track_caller]
fn assert_overruled(device: &Device) {
    assert_eq!(device.list("bans"), ["kept"]);
    assert_eq!(values(device), ["new"]);
}

#[test]
fn a_new_key_that_first_meets_a_member_that_was_off_brings_nothing_back() {
    let admin = Device::found("admin");
    let admins_peer = admin.serve(&[]);
    let member = admin.invite("member");
    sync(&member, &[]);
    let guest = admin.invite_with("g", &["--write", "bans"]);
    write_offline(&guest);
    sync(&guest, &[]);
    overrule(&admin);
    // So that it carries all its entries over.
    guest.ok(&["add", "bans", "unsent"]);
    guest.ok(&["init", "--join", &new_invite(&admin, &["--offline"])]);
    admins_peer.stop();

    let members_peer = member.serve(&[]);
    let to_member = ["--peer", &members_peer.address.to_string()];
    sync(&guest, &to_member);
    member.ok(&["remove", "bans", "unsent"]);
    assert_eq!(member.list("bans"), ["kept", "lifted"]);
    sync(&admin, &to_member);
    sync(&guest, &to_member);
    [&admin, &member, &guest]
        .into_iter()
        .for_each(assert_overruled);
}

#[test]
fn a_guest_that_is_restored_from_before_and_gets_a_new_key_brings_nothing_back() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    let guest = admin.invite_with("g", &["--write", "bans"]);
    write_offline(&guest);
    let backup = guest.file("backup", "");
    guest.ok(&["backup", &backup]);
    sync(&guest, &[]);
    overrule(&admin);

    let restored = Device::blank();
    restored.ok(&["init", "--restore", &backup]);
    restored.ok(&["init", "--join", &new_invite(&admin, &[])]);
    sync(&restored, &[]);
    [&admin, &restored].into_iter().for_each(assert_overruled);
}

#[test]
fn an_offline_put_does_not_replace_a_later_one_when_the_grant_is_widened() {
    for wider in [&["--write", "bans", "--read", "dns"][..], &["--member"]] {
        let admin = Device::found("admin");
        let _admins_peer = admin.serve(&[]);
        let guest = admin.invite_with("g", &["--write", "bans"]);
        guest.ok(&["put", "bans", "k", "older"]);
        admin.ok(&["put", "bans", "k", "newer"]);
        guest.ok(&["init", "--join", &new_invite(&admin, wider)]);
        sync(&guest, &[]);
        for device in [&admin, &guest] {
            assert_eq!(values(device), ["newer", "older"]);
        }
    }
}

#[test]
fn unsent_writes_outlast_several_keys_a_backup_and_a_kill_at_each_step() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    let guest = admin.invite_with("g", &["--add", "bans"]);
    let path = |name| guest.dir.join(name);
    for (member, is_identity_saved) in [("a", false), ("b", true)] {
        guest.ok(&["add", "bans", member]);
        let invite = new_invite(&admin, &[]);
        let [store, keys] = ["store", "keys/identity.json"].map(|it| fs::read(path(it)).unwrap());
        guest.ok(&["init", "--join", &invite]);
        // As a kill leaves it, just before or after the identity is saved.
        fs::rename(path("store"), path("store.next")).unwrap();
        fs::write(path("store"), store).unwrap();
        if !is_identity_saved {
            fs::write(path("keys/identity.json"), keys).unwrap();
        }
        guest.ok(&["contains", "bans", member]);
        assert!(!path("store.next").exists());
        guest.ok(&["init", "--join", &invite]);
    }
    let (backup, restored) = (guest.file("backup", ""), Device::blank());
    guest.ok(&["backup", &backup]);
    restored.ok(&["init", "--restore", &backup]);
    sync(&restored, &[]);
    assert_eq!(admin.list("bans"), ["a", "b"]);
}

#[test]
fn a_new_grant_sends_the_writes_that_it_allows_and_exports_the_rest() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    admin.ok(&["add", "bans", "lifted"]);
    let guest = admin.invite_with("g", &["--write", "bans", "--add", "dns"]);
    sync(&guest, &[]);
    guest.ok(&["remove", "bans", "lifted"]);
    guest.ok(&["add", "bans", "a", "b", "--note", "why"]);
    guest.ok(&["add", "dns", "forbidden"]);

    let joined = guest.run(&["init", "--join", &new_invite(&admin, &["--write", "bans"])]);
    let guests_peer = guest.serve(&[]);
    guest.ok(&["wait"]);
    for said in [joined.stderr, guests_peer.process.terminate().stderr] {
        assert!(
            said.contains("unsent.jsonl") && said.contains("count=1"),
            "{said}"
        );
    }
    let rows = admin.json(&["list", "bans", "--long"]);
    let rows = rows.as_array().unwrap().iter();
    let rows = Vec::from_iter(rows.map(|row| json!([row["member"], row["by"], row["note"]])));
    assert_eq!(rows, [json!(["a", "g", "why"]), json!(["b", "g", "why"])]);
    assert!(admin.list("dns").is_empty());
    admin.ok(&["import", guest.dir.join("unsent.jsonl").to_str().unwrap()]);
    assert_eq!(admin.list("dns"), ["forbidden"]);
}

#[test]
fn a_member_that_becomes_a_guest_exports_its_writes_and_a_backup_keeps_them() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    let device = admin.invite("g");
    let records = r#"{"set":"bans","member":{"hex":"ff"},"expires_ms":32503680000000}
        {"set":"bans:map","member":"k","value":"v"}
        {"set":"bans:remove-wins","member":"x","removed":true}"#;
    device.run_with_input(&["import", "-"], records).ok();
    let written = device.ok(&["export"]);
    device.ok(&["init", "--join", &new_invite(&admin, &["--write", "bans"])]);
    sync(&device, &[]);
    assert_eq!(admin.ok(&["export"]), "");
    // A guest cannot start a set of this policy.
    admin.ok(&["remove", "bans:remove-wins", "x"]);
    sync(&device, &[]);

    let (backup, restored) = (device.file("backup", ""), Device::blank());
    device.ok(&["backup", &backup]);
    restored.ok(&["init", "--restore", &backup]);
    restored.ok(&[
        "import",
        restored.dir.join("unsent.jsonl").to_str().unwrap(),
    ]);
    let export = restored.ok(&["export"]);
    let own = export.lines().filter(|it| !it.contains(r#""by":"admin""#));
    let own = Vec::from_iter(own).join("\n");
    assert_eq!(without_authors(&own), without_authors(&written));
}
