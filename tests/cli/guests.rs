//! Guests, from the invite to their files.

use std::fs;

use serde_json::json;

use crate::{
    hosts,
    keys::{entry, has_notice},
    lines,
    support::{Device, eventually},
};

const RIGHTS: [&str; 4] = ["--add", "bans", "--read", "dns"];

fn invite_guest(admin: &Device, name: &str, flags: &[&str]) -> String {
    admin.ok(&[&["invite", name], flags].concat())
}

#[test]
fn a_guest_adds_offline_and_syncs_through_a_member_that_it_never_met() {
    let admin = Device::found("admin");
    let admins_peer = admin.serve(&[]);
    let member = admin.invite("member");
    let members_peer = member.serve(&[]);
    admin.ok(&["add", "keys", "hidden-member", "--note", "hidden-note"]);
    admin.ok(&["put", "keys", "hidden-key", "hidden-value"]);
    admin.ok(&["add", "dns", "nas.example"]);
    admin.ok(&["add", "bans", "198.51.100.1"]);
    admin.ok(&["wait", "--peers", "1"]);
    admins_peer.stop();

    // The member hears nothing of this guest but its certificate.
    let guest = admin.invite_with("guest", &[&RIGHTS[..], &["--offline"]].concat());
    guest.ok(&["add", "bans", "203.0.113.7"]);
    let guests_peer = guest.serve(&["--peer", &members_peer.address.to_string()]);
    guest.ok(&["wait", "--peers", "1"]);
    assert_eq!(member.list("bans"), ["198.51.100.1", "203.0.113.7"]);
    assert_eq!(guest.list("dns"), ["nas.example"]);
    guest.run(&["clear", "bans"]).fails_with("write");
    guest.run(&["add", "dns", "evil.example"]).fails_with("add");
    guest.run(&["forget", "admin"]).fails_with("guest");

    member.ok(&[
        "add",
        "keys:add-wins",
        "hidden-later",
        "--note",
        "hidden-too",
    ]);
    member.ok(&["add", "dns", "later.example"]);
    eventually("a push arrives", || guest.list("dns").len() == 2);
    let grant = json!({ "read": ["dns"], "add": ["bans"], "write": [], "quota": 100_000 });
    for seen in [entry(&member, "guest").unwrap(), guest.status()] {
        assert_eq!((&seen["role"], &seen["grant"]), (&json!("guest"), &grant));
    }
    assert_eq!(entry(&guest, "member").unwrap()["role"], "member");
    assert_eq!(entry(&member, "admin").unwrap()["role"], "admin");
    assert!(guest.ok(&["status"]).contains("add bans, read dns"));

    guests_peer.stop();
    assert!(guest.any_file_holds("later.example") && !guest.any_file_holds("hidden-"));
    assert_eq!(
        (member.list("bans").len(), member.list("keys").len()),
        (2, 2)
    );
    eventually("an absent guest is no trouble", || {
        entry(&member, "guest").unwrap()["problem"]["code"] == "guest_away"
    });
}

#[test]
fn a_grant_is_kept_by_any_admin_and_an_invite_changes_it_only_by_replacing_the_key() {
    let first = Device::found("first");
    let _firsts_peer = first.serve(&[]);
    let second = Device::blank().join(&first.ok(&["invite", "second", "--admin"]));
    let _seconds_peer = second.serve(&[]);
    first.ok(&["add", "keys", "k"]);
    invite_guest(&first, "g", &[&RIGHTS[..], &["--offline"]].concat());
    eventually("the other admin hears", || entry(&second, "g").is_some());

    for wider in [&["--member"][..], &["--admin"], &["--write", "dns"]] {
        second
            .run(&[&["invite", "g"], wider].concat())
            .fails_with("--replace");
    }
    second
        .run(&["invite", "first", "--read", "dns"])
        .fails_with("--replace");
    second
        .run(&["invite", "x", "--read", "dns", "--admin"])
        .fails_with("--admin");
    let again = second.run(&["invite", "g", "--replace"]);
    assert!(again.stderr.contains("add bans, read dns"), "{again:?}");
    let guest = Device::blank().join(&again.ok());
    let guests_peer = guest.serve(&[]);
    guest.ok(&["wait", "--peers", "2"]);
    assert_eq!(guest.status()["role"], "guest");

    let widened = invite_guest(&first, "g", &["--replace", "--member"]);
    eventually("the old key is told", || has_notice(&guest, "key_replaced"));
    guest.ok(&["add", "bans", "not sent yet"]);
    guests_peer.stop();
    guest.ok(&["init", "--join", widened.trim()]);
    let guests_peer = guest.serve(&[]);
    eventually("it is a member, and lost nothing", || {
        guest.list("keys") == ["k"] && second.list("bans") == ["not sent yet"]
    });
    assert_eq!(entry(&second, "g").unwrap()["role"], "member");

    // And back, which must leave it nothing of what it may no longer read.
    guest.ok(&["wait"]);
    guests_peer.stop();
    first.ok(&["add", "dns", "x"]);
    let narrowed = invite_guest(&first, "g", &["--replace", "--read", "dns"]);
    guest.ok(&["init", "--join", narrowed.trim()]);
    let _guests_peer = guest.serve(&[]);
    guest.ok(&["wait", "--peers", "2"]);
    assert!(guest.list("dns") == ["x"] && !guest.any_file_holds("not sent yet"));
    assert_eq!((first.list("keys").len(), first.list("bans").len()), (1, 1));
}

#[test]
fn a_member_refuses_a_guests_store() {
    let admin = Device::found("admin");
    let guest = Device::blank().join(&invite_guest(&admin, "guest", &RIGHTS));
    guest.ok(&["add", "bans", "x"]);
    fs::copy(guest.dir.join("store"), admin.dir.join("store")).unwrap();
    admin.run(&["list", "bans"]).fails_with("another role");
}

#[test]
fn both_sides_say_when_writes_beyond_the_quota_are_held_back() {
    let admin = Device::found("admin");
    let admins_peer = admin.serve(&["--metrics", "127.0.0.1:0"]);
    let invite = invite_guest(&admin, "g", &["--add", "bans", "--quota", "2", "--offline"]);
    // Two directories with one key each keep to the quota, and together do not.
    let copies = [["a", "b"], ["c", "d"]].map(|[one, other]| {
        let copy = Device::blank().join(&invite);
        copy.ok(&["add", "bans", one, other]);
        copy.run(&["add", "bans", "third"]).fails_with("quota of 2");
        copy
    });
    let firsts_peer = copies[0].serve(&[]);
    copies[0].ok(&["wait", "--peers", "1"]);
    firsts_peer.stop();
    let _seconds_peer = copies[1].serve(&[]);
    eventually("both say so", || {
        copies[1].ok(&["status"]).contains("would pass its quota")
            && admin.ok(&["status"]).contains("g: refused")
    });
    assert_eq!(admin.list("bans"), ["a", "b"]);
    eventually("the log names it", || {
        admins_peer
            .process
            .stderr()
            .contains("were refused guest=g")
    });
    let page = ureq::get(format!("http://{}/metrics", admins_peer.metrics_address()));
    let page = page.config().proxy(None).build().call().unwrap();
    let page = page.into_body().read_to_string().unwrap();
    let is_count = |line: &str| {
        line.contains("peer_refused_writes")
            && line.contains(r#"{peer="g"}"#)
            && !line.ends_with(" 0")
    };
    assert!(page.lines().any(is_count), "{page}");

    // Nothing was dropped, so room is all that they need.
    assert_eq!(copies[1].list("bans"), ["a", "b", "c", "d"]);
    copies[1].ok(&["remove", "bans", "a", "b", "--mine"]);
    eventually("they are taken", || admin.list("bans") == ["c", "d"]);
}

#[test]
fn each_command_that_the_grant_forbids_names_the_right() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&["--faults", "block=all"]);
    let guest = admin.invite_with("g", &RIGHTS);
    let _guests_peer = guest.serve(&[]);
    let (list, mirror) = (guest.file("list", "x\n"), guest.file("mirror", "kept\n"));
    let records = guest.file("records", r#"{"set":"dns","member":"x"}"#);
    for (command, right) in [
        (&["list", "keys"][..], "read keys"),
        (&["list", "keys", "--long"], "read keys"),
        (&["list", "keys:map"], "read keys"),
        (&["contains", "keys", "x"], "read keys"),
        (&["inspect", "keys", "x"], "read keys"),
        (&["get", "keys", "x"], "read keys"),
        (&["watch", "keys"], "read keys"),
        (&["mirror", "keys", &mirror], "read keys"),
        (&["export", "keys"], "read keys"),
        (&["log", "keys"], "read keys"),
        (&["clear", "keys"], "read keys"),
        (&["add", "keys", "x"], "add keys"),
        (&["replace", "dns", "--from", &list, "--dry-run"], "add dns"),
        (&["import", &records, "--dry-run"], "add dns"),
        (&["put", "bans", "key", "value"], "write bans"),
        (&["remove", "bans:remove-wins", "x"], "write bans"),
    ] {
        guest
            .run(command)
            .fails_with(&format!("the right to {right}"));
    }
    for command in [&["sweep"][..], &["drop", "bans", "--force"]] {
        guest.run(command).fails_with("only a member");
    }
    assert_eq!(fs::read_to_string(mirror).unwrap(), "kept\n");
}

#[test]
fn a_guest_undoes_its_own_changes_and_nothing_of_an_undo_that_takes_in_others() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    let guest = admin.invite_with("g", &RIGHTS);
    let _guests_peer = guest.serve(&[]);
    // More than an undo makes at once, and all before the change that is another's.
    let own = lines(&hosts(0..300));
    guest
        .run_with_input(&["add", "bans", "--from", "-"], own)
        .ok();
    admin.ok(&["add", "bans", "theirs"]);
    guest.ok(&["wait"]);
    for flags in [&["--dry-run"][..], &[]] {
        guest
            .run(&[&["undo", "--since", "1h", "--everyone"], flags].concat())
            .fails_with("the right to write bans");
    }
    assert_eq!(guest.list("bans").len(), 301);
    guest.ok(&["undo", "--since", "1h", "--by", "g"]);
    guest.ok(&["wait"]);
    assert_eq!(admin.list("bans"), ["theirs"]);
    let waited = admin.run(&["wait", "--timeout", "100ms"]);
    assert!(waited.code == Some(1) && waited.stderr.contains("guests do not count"));
}

#[test]
fn the_store_of_a_guest_that_overwrites_one_key_stops_growing() {
    let admin = Device::found("admin");
    let _admins_peer = admin.serve(&[]);
    let guest = admin.invite_with("g", &["--write", "bans"]);
    let size_after_more_puts = || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let peer = dotset::Peer::builder().dir(&guest.dir).offline();
            let peer = peer.start().await.unwrap();
            let map = peer.string_map("bans").unwrap();
            for number in 0..1000 {
                map.put("k", &number.to_string()).await.unwrap();
            }
            peer.shutdown().await.unwrap();
        });
        let peer = guest.serve(&[]);
        guest.ok(&["wait"]);
        peer.stop();
        // A backup has the store's rows, without its free space.
        let backup = guest.file("backup", "");
        guest.ok(&["backup", &backup]);
        fs::metadata(backup).unwrap().len()
    };
    let [first, second] = [(); 2].map(|()| size_after_more_puts());
    // Each start that writes leaves a birth.
    assert!(second < first + 120, "{first} to {second}");
    assert_eq!(admin.ok(&["get", "bans", "k"]), "999\n");
}

#[test]
fn a_guest_watches_and_mirrors_what_it_may_read() {
    let (admin, guest) = (Device::found("admin"), Device::blank());
    let _admins_peer = admin.serve(&[]);
    admin.ok(&["add", "dns", "first"]);
    let _guests_peer = guest.serve(&["--join", &invite_guest(&admin, "g", &RIGHTS)]);
    let file = guest.file("mirror", "");
    let (watch, _mirror) = (
        guest.spawn(&["watch", "dns"]),
        guest.spawn(&["mirror", "dns", &file]),
    );
    assert_eq!(watch.line(), "+first");
    admin.ok(&["add", "keys", "hidden"]);
    admin.ok(&["add", "dns", "second"]);
    assert_eq!(watch.line(), "+second");
    admin.ok(&["remove", "dns", "first"]);
    assert_eq!(watch.line(), "-first");
    eventually("the file follows", || {
        fs::read_to_string(&file).unwrap() == "second\n"
    });
}
