//! A set's kind, by which the commands check, spell and match its members.

use serde_json::json;

use crate::support::{Device, Outcome};

fn run(device: &Device, command: &str) -> Outcome {
    device.run(&command.split(' ').collect::<Vec<_>>())
}

#[test]
fn the_first_write_with_as_declares_the_kind_and_later_ones_need_no_flag() {
    for running in [false, true] {
        let device = Device::found("a");
        let _peer = running.then(|| device.serve(&[]));
        assert_eq!(device.ok(&["kind", "bans"]), "");
        run(&device, "add bans 192.0.2.1 --as ip").ok();
        assert_eq!(device.ok(&["kind", "bans"]), "ip\n");
        assert_eq!(device.ok(&["sets"]), "bans  1  ip\n");

        run(&device, "add bans 2001:DB8:0::1").ok();
        run(&device, "add bans 192.0.2.9 203.0.113.999").fails_with("is not an IP address");
        run(&device, "add bans x 192.0.2.2 --skip-invalid").ok();
        let list = "# title\nadd bans 198.51.100.9/24\n";
        device
            .run_with_input(&["add", "bans", "--from", "-"], list)
            .ok();
        assert_eq!(
            device.list("bans"),
            ["192.0.2.1", "192.0.2.2", "198.51.100.0/24", "2001:db8::1"]
        );
    }
}

#[test]
fn a_dry_run_a_refusal_and_a_read_declare_nothing() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    run(&device, "add bans x").ok();
    let replace = format!(
        "replace bans --as ip --from {}",
        device.file("list", "192.0.2.1\n")
    );
    run(&device, &format!("{replace} --dry-run")).ok();
    run(&device, &format!("{replace} --max-remove 0")).fails_with("the limit is 0");
    run(&device, "add bans y --as ip").fails_with("not an IP address");
    assert_eq!(
        run(&device, "contains bans 192.0.2.1 --as ip").code,
        Some(1)
    );
    assert_eq!(
        device.json(&["kind", "bans"]),
        json!({ "kind": null, "rivals": [] })
    );
    run(&device, &replace).ok();
    assert_eq!(device.ok(&["kind", "bans"]), "ip\n");
}

#[test]
fn as_cannot_contradict_the_kind_and_kind_changes_it() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    run(&device, "kind set ip").ok();
    for command in ["add", "remove", "contains", "inspect"] {
        run(&device, &format!("{command} set a.example --as domain")).fails_with("has the kind ip");
    }
    run(&device, "kind set domain").ok();
    run(&device, "add set A.example.").ok();
    assert_eq!(device.list("set"), ["a.example"]);
    run(&device, "kind roles:map ip").fails_with("a map has no kind");
}

#[test]
fn a_guest_goes_by_the_kind_and_declares_none() {
    let admin = Device::found("admin");
    let _peer = admin.serve(&[]);
    run(&admin, "kind bans ip").ok();
    let guest = admin.invite_with("g", &["--add", "bans", "--add", "other"]);
    let _guests_peer = guest.serve(&[]);
    guest.ok(&["wait"]);
    run(&guest, "add bans 203.0.113.999").fails_with("not an IP address");
    run(&guest, "add other 2001:DB8::1 --as ip").ok();
    assert_eq!(run(&guest, "kind other ip").code, Some(2));
    guest.ok(&["wait"]);
    assert_eq!(admin.list("other"), ["2001:db8::1"]);
    assert_eq!(admin.ok(&["kind", "other"]), "");
}

#[test]
fn a_member_is_found_in_the_spelling_in_which_it_was_stored() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    for (kind, stored, given) in [
        ("ip", "2001:DB8:0::1", "2001:db8::1"),
        ("domain", "Zürich.example.", "xn--zrich-kva.example"),
    ] {
        device.ok(&["add", kind, stored, "Junk"]);
        assert!(
            device
                .run(&["remove", kind, given])
                .stderr
                .contains("nothing listed was in")
        );
        assert_eq!(
            device.json(&["contains", kind, given, "--as", kind]),
            json!({ "contains": true, "matched": stored })
        );
        let removed = device.run(&["remove", kind, given, "--as", kind]);
        assert_eq!(
            (&*removed.stderr, device.list(kind)),
            ("", vec!["Junk".into()])
        );

        // What does not parse can be removed while it is there, and is a mistake otherwise.
        device.ok(&["remove", kind, "Junk"]);
        device
            .run(&["remove", kind, "Junk"])
            .fails_with("\"Junk\" is not");
    }
}

#[test]
fn each_command_answers_for_the_ranges_that_cover_an_address() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    run(
        &device,
        "add bans --as ip 203.0.113.0/24 203.0.113.4-203.0.113.9 203.0.113.7 --note spam",
    )
    .ok();
    let matched = |address| device.json(&["contains", "bans", address])["matched"].clone();
    assert_eq!(matched("203.0.113.7"), "203.0.113.7");
    assert_eq!(matched("203.0.113.8"), "203.0.113.4-203.0.113.9");
    assert_eq!(matched("203.0.113.128/25"), "203.0.113.0/24");
    for outside in ["203.0.114.0", "203.0.112.0/23", "::cb00:7107"] {
        assert_eq!(device.run(&["contains", "bans", outside]).code, Some(1));
    }

    let inspected = run(&device, "inspect bans 203.0.113.200").ok();
    for words in [
        "203.0.113.200 is in bans",
        "203.0.113.0/24 covers it",
        "added by a",
        "spam",
    ] {
        assert!(inspected.contains(words), "{inspected}");
    }
    let inspected = device.json(&["inspect", "bans", "203.0.113.200"]);
    assert_eq!(inspected["contains"], true);
    assert_eq!(inspected["matches"][0]["member"], "203.0.113.0/24");

    let removed = run(&device, "remove bans 203.0.113.7 203.0.113.4-203.0.113.9");
    assert!(
        removed
            .stderr
            .contains("203.0.113.7 is still covered by 203.0.113.0/24")
            && removed.stderr.lines().count() == 1,
        "{removed:?}"
    );
    assert_eq!(device.list("bans"), ["203.0.113.0/24"]);
}

#[test]
fn inspect_shows_the_name_above_a_name_and_its_exception() {
    let device = Device::found("a");
    run(
        &device,
        "add ads --as domain shop.example @@pay.shop.example",
    )
    .ok();
    let inspected = run(&device, "inspect ads pay.shop.example").ok();
    assert!(
        inspected.contains("\nshop.example covers it")
            && inspected.contains("@@pay.shop.example spares it")
            && !inspected.contains("never added"),
        "{inspected}"
    );
}

#[test]
fn import_brings_a_kind_along_and_overrules_none() {
    let (old, new) = (Device::found("old"), Device::found("new"));
    run(&old, "add bans 192.0.2.1 --as ip").ok();
    run(&old, "add notes 192.0.2.2 --as ip").ok();
    run(&new, "kind notes text").ok();
    let imported = new.run_with_input(&["import", "-"], old.ok(&["export"]));
    assert_eq!(
        imported.stderr,
        "read 4 records, which added 2 members and removed 0 members\n"
    );
    assert_eq!(new.ok(&["sets"]), "bans   1  ip\nnotes  1  text\n");
}
