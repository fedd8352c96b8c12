//! `why`, and what an add-only guest may ban.

use crate::support::{Device, eventually};

#[test]
fn why_names_each_entry_that_covers_an_address_and_what_each_job_makes_of_it() {
    let device = Device::found("hub");
    let _peer = device.serve(&[]);
    device.ok(&[
        "add",
        "bans",
        "203.0.113.9/24",
        "0.0.0.0/0",
        "10.1.0.0/16",
        "--note",
        "ticket 7",
    ]);
    device.ok(&[
        "add",
        "drop:remove-wins",
        "203.0.113.4-203.0.113.9",
        "--ttl",
        "1h",
    ]);
    device.ok(&["add", "allow:grow-only", "203.0.113.8"]);
    let file = device.file("deny.conf", "");
    let _mirror = device.spawn(&[
        "mirror", "bans", &file, "--format", "nginx", "--except", "allow",
    ]);
    let why = |subject| device.ok(&["why", subject]);
    eventually("the job is current", || {
        why("203.0.113.7").contains("deny.conf  lists it")
    });
    for words in [
        "203.0.113.9/24",
        "added by hub",
        "note: ticket 7",
        "drop:remove-wins",
        "until 20",
        "skipped: it is wider than /8",
    ] {
        assert!(why("::ffff:203.0.113.7").contains(words), "{words}");
    }
    assert!(why("203.0.113.8").contains("spares it, by allow:grow-only"));
    assert!(why("203.0.113.0/28").contains("lists part of it"));
    assert!(why("10.1.2.3").contains("only with --allow-private"));
    assert!(why("198.51.100.1").contains("does not list it"));
    assert_eq!(
        device.json(&["why", "203.0.113.7"])["jobs"][0]["effect"],
        "blocks"
    );
    assert_eq!(device.run(&["why", "2001:db8::1"]).code, Some(1));
    device
        .run(&["why", "203.0.113.999"])
        .fails_with("neither an address");
}

#[test]
fn why_tells_a_listed_name_from_one_below_it_and_from_an_exception() {
    let device = Device::found("hub");
    let _peer = device.serve(&[]);
    device.ok(&["add", "ads", "Shop.Example", "@@pay.shop.example"]);
    let _mirror = device.spawn(&[
        "mirror",
        "ads",
        &device.file("hosts", ""),
        "--format",
        "hosts",
    ]);
    let effect = |name| device.json(&["why", name])["jobs"][0]["effect"].clone();
    eventually("the job is known", || effect("shop.example") == "blocks");
    assert_eq!(effect("www.shop.example"), "blocks_if_subtrees");
    assert_eq!(effect("a.pay.shop.example"), "spares");
    assert_eq!(device.run(&["why", "myshop.example"]).code, Some(1));
}

#[test]
fn an_add_only_guest_bans_single_hosts_and_starts_no_other_policy() {
    let hub = Device::found("hub");
    let _hub = hub.serve(&[]);
    let guest = hub.invite_with("web", &["--add", "bans*", "--write", "own"]);
    let _guest = guest.serve(&[]);
    for range in [
        "1.0.0.0/8",
        "203.0.113.1-203.0.113.2",
        "::ffff:1.0.0.0/104",
        "2001:db8::/63",
        "2001:db8::1-2001:db8::fffe",
    ] {
        guest
            .run(&["add", "bans", range])
            .fails_with("only single addresses");
    }
    guest
        .run(&["add", "bans:grow-only", "203.0.113.1"])
        .fails_with("only a member can start");
    guest
        .run(&["kind", "own", "ip"])
        .fails_with("only a member");
    guest.ok(&["add", "bans", "2001:db8::/64", "203.0.113.1", "--as", "ip"]);
    guest.ok(&["add", "own", "203.0.113.0/24"]);
    hub.ok(&["add", "own:grow-only", "x"]);
    guest.ok(&["wait"]);
    guest.ok(&["add", "own:grow-only", "y"]);
    guest.ok(&["wait"]);
    assert_eq!(hub.list("bans"), ["2001:db8::/64", "203.0.113.1"]);
    assert_eq!(hub.list("own:grow-only"), ["x", "y"]);

    // What is left of this set is a guest's alone, as if it had started it.
    hub.ok(&["add", "bans2:remove-wins", "a"]);
    guest.ok(&["wait"]);
    guest.ok(&["add", "bans2:remove-wins", "b"]);
    guest.ok(&["wait"]);
    hub.run(&["add", "bans2", "c"]).fails_with("another policy");
    hub.ok(&["remove", "bans2:remove-wins", "a", "--mine"]);
    hub.ok(&["add", "bans2", "c"]);
}

#[test]
fn a_range_of_a_guest_that_may_only_add_now_is_not_enforced_exported_or_restored() {
    let hub = Device::found("hub");
    let _hub = hub.serve(&[]);
    let guest = hub.invite_with("web", &["--write", "bans"]);
    let peer = guest.serve(&[]);
    guest.ok(&["add", "bans", "203.0.113.0/24", "198.51.100.1"]);
    guest.ok(&["wait"]);
    peer.stop();
    let file = hub.file("deny.conf", "");
    let mirror = hub.spawn(&[
        "mirror",
        "bans",
        &file,
        "--format",
        "nginx",
        "--exec",
        "cat $DOTSET_FILE",
    ]);
    assert_eq!(
        [mirror.line(), mirror.line()],
        ["deny 198.51.100.1;", "deny 203.0.113.0/24;"]
    );
    hub.ok(&["invite", "web", "--replace", "--add", "bans"]);
    assert_eq!(mirror.line(), "deny 198.51.100.1;");

    hub.ok(&["forget", "web"]);
    assert!(
        hub.ok(&["why", "203.0.113.7"])
            .contains("may add only single addresses")
    );
    assert!(mirror.terminate().stderr.contains("from a guest"));
    let export = hub.run(&["export", "bans"]);
    assert!(
        export.stderr.contains("left out ranges") && !export.stdout.contains("/24"),
        "{export:?}"
    );
    hub.ok(&["clear", "bans"]);
    hub.ok(&["undo", "--by", "hub", "--since", "1h"]);
    assert_eq!(hub.list("bans"), ["198.51.100.1"]);
}

#[test]
fn a_kind_travels_with_an_export_and_overrules_none() {
    let (a, b) = (Device::found("a"), Device::found("b"));
    a.ok(&["add", "bans:remove-wins", "203.0.113.1", "--as", "ip"]);
    a.ok(&["add", "notes", "ads.example", "--as", "domain"]);
    b.ok(&["kind", "notes", "text"]);
    let export = a.ok(&["export"]);
    assert!(
        export.starts_with("{\"set\":\"bans\",\"kind\":\"ip\"}\n"),
        "{export}"
    );
    let imported = b.run_with_input(&["import", "-"], export);
    assert!(imported.stderr.contains("added 2 members"), "{imported:?}");
    assert_eq!(
        [b.ok(&["kind", "bans"]), b.ok(&["kind", "notes"])],
        ["ip\n", "text\n"]
    );
    b.ok(&["drop", "bans:remove-wins", "--force"]);
    b.ok(&["add", "bans", "any text"]);
}

#[test]
fn a_note_picks_which_of_a_devices_own_adds_to_retract() {
    let device = Device::found("a");
    for (ttl, jail) in [("1h", "sshd"), ("1d", "web")] {
        device.ok(&["add", "bans", "203.0.113.7", "--ttl", ttl, "--note", jail]);
    }
    device.ok(&["remove", "bans", "203.0.113.7", "--mine", "--note", "web"]);
    let why = device.json(&["why", "203.0.113.7"]);
    assert_eq!(
        (&why["entries"][0]["note"], why["entries"].get(1)),
        (&"sshd".into(), None)
    );
    device
        .run(&["remove", "bans", "203.0.113.7", "--note", "sshd"])
        .fails_with("--mine");
}

#[test]
fn a_name_that_is_meant_as_several_sets_is_refused() {
    let device = Device::found("a");
    device
        .run(&["firewall", "bans,drop"])
        .fails_with("no comma");
    device
        .run(&["invite", "b", "--read", "dr*p"])
        .fails_with("only at the end");
}
