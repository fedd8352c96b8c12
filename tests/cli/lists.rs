//! Lists in the shapes that people publish, and the guards around them.

use std::io;

use serde_json::json;

use crate::{
    hosts, lines,
    support::{Device, Outcome, Process},
};

const ADDRESSES: [&str; 2] = ["2001:db8::1", "203.0.113.0/24"];
const DOMAINS: [&str; 2] = ["ads.example", "t.example"];

/// The flags that read a file, the file, and its members.
const LISTS: [(&str, &str, [&str; 2]); 15] = [
    (
        "--format plain",
        "; title\n203.0.113.0/24 ; REF1\n2001:db8::1 # why\n",
        ADDRESSES,
    ),
    (
        "--format columns",
        "# IP\tcount\n203.0.113.0/24\t9\n2001:db8::1\t3\n",
        ADDRESSES,
    ),
    (
        "--format columns --field ip",
        "# n ip\n1 203.0.113.0/24\n2 2001:db8::1\n",
        ADDRESSES,
    ),
    (
        "--format hosts",
        "127.0.0.1 localhost\nfe80::1%lo0 localhost\n::1 ip6-loopback\n0.0.0.0 ads.example t.example#why\n",
        DOMAINS,
    ),
    (
        "--format adblock",
        "[Adblock Plus 2.0]\n! title\n||ads.example^\n||t.example^\n||a.example/x\n||b.example^$script\n@@||c.example^\nd.example##.ad\n",
        DOMAINS,
    ),
    (
        "--format dnsmasq",
        "# title\naddress=/ads.example/#\nlocal=/t.example/\n",
        DOMAINS,
    ),
    (
        "--format csv --field dst_ip",
        "####\n# title\n\"seen\",\"dst_ip\"\n\"a,\nb\",\"203.0.113.0/24\"\n,\n\"c\", \"2001:db8::1\"\n# END\n",
        ADDRESSES,
    ),
    (
        "--format csv --field 2 --as ip",
        "Title\nseen,ip\na,203.0.113.9/24\nb,2001:DB8::1\n",
        ADDRESSES,
    ),
    (
        "--format csv --field IP --delimiter ;",
        "Title\nseen;ip\n;203.0.113.0/24\n0,5;2001:db8::1\n",
        ADDRESSES,
    ),
    (
        "--format csv --field 2 --delimiter tab",
        "\tads.example\nb\tt.example\n",
        DOMAINS,
    ),
    (
        "--format json",
        "{\"cidr\":\"203.0.113.0/24\",\"a\":1}\n{\"a\":2,\"cidr\":\"2001:db8::1\"}\n{\"type\":\"metadata\"}\n",
        ADDRESSES,
    ),
    (
        "--format json --field host",
        "[\n {\"n\": 1, \"host\": \"ads.example\"},\n {\"host\": \"t.example\"}\n]\n",
        DOMAINS,
    ),
    (
        "--format json --as domain",
        "[\"ADS.example.\", \"t.example\"]",
        DOMAINS,
    ),
    (
        "--format columns --field ip",
        "# source ip list\nip count\n203.0.113.0/24 5\n2001:db8::1 3\n",
        ADDRESSES,
    ),
    (
        "--format hosts",
        "127.0.0.1 LOCALHOST\n0.0.0.0 ads.example ip6-t.example\n",
        ["ads.example", "ip6-t.example"],
    ),
];

fn load(device: &Device, command: &str, flags: &str, file: impl Into<Vec<u8>>) -> Outcome {
    let args = format!("{command} --from - {flags}");
    device.run_with_input(&args.split_whitespace().collect::<Vec<_>>(), file)
}

#[test]
fn each_format_gives_its_members_however_it_was_saved() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    for (number, (flags, file, members)) in LISTS.into_iter().enumerate() {
        let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
        for (way, file) in [file, &windows].into_iter().enumerate() {
            let set = format!("{number}-{way}");
            load(&device, &format!("add {set}"), flags, file).ok();
            assert_eq!(device.list(&set), members, "{flags}");
        }
    }
}

#[test]
fn a_file_that_needs_a_format_is_still_taken_and_the_flag_is_named() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    for (number, format) in [
        (0, "columns"),
        (1, "columns"),
        (3, "hosts"),
        (4, "adblock"),
        (5, "dnsmasq"),
        (7, "csv"),
        (10, "json"),
    ] {
        let added = load(&device, "add set", "", LISTS[number].1);
        assert!(
            added.stderr.contains(&format!("need --format {format}")),
            "{added:?}"
        );
        added.ok();
    }
    for ordinary in [
        "Ada Lovelace\nHopper, Grace\nSt. John Smith\nada@example.org\n",
        "ssh-ed25519 AAAAC3Nz ada@host.example\nfrom=\"10.0.0.1,10.0.0.2\" ssh-rsa AAAAB3Nz\n",
        "203.0.113.7\nads.example\n",
    ] {
        assert_eq!(
            load(&device, "add set", "", ordinary)
                .stderr
                .lines()
                .count(),
            1
        );
    }
}

#[test]
fn what_does_not_parse_is_named_and_nothing_is_written() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    for (flags, file, cause) in [
        (
            "--as ip",
            "192.0.2.1\n192.0.2.256\n",
            "line 2: \"192.0.2.256\" is not an IP",
        ),
        ("--format hosts", "ads.example\n", "as in a hosts file"),
        (
            "--format dnsmasq",
            "server=/lan/10.0.0.1\n",
            "blocks no domain",
        ),
        ("--format adblock", "Forbidden\n", "no line holds a member"),
        ("--format csv", "a.example;0,5\n", "--delimiter ';'"),
        (
            "--format csv",
            "a.example\n\"b.exa",
            "ends inside a quoted field",
        ),
        (
            "--format csv --field ip",
            "a,b\n1,2\n",
            "no header has a field \"ip\"",
        ),
        (
            "--format columns --field 2",
            "a b.example\nc\n",
            "line 2: it has no field 2",
        ),
        ("--format json", "[\"a\",\n\"b\"", "EOF"),
        (
            "--format json",
            "{\"a\":\"x\"} {\"b\":1} {\"a\":\"y\"}",
            "item 2 has no field",
        ),
        ("--format json", "{\"data\":[\"a\"]}", "is not text"),
        ("--format hosts --field 2", "", "--field goes with"),
    ] {
        load(&device, "add set", flags, file).fails_with(cause);
    }
    assert_eq!(device.ok(&["export"]), "");

    let skipped = load(
        &device,
        "add set",
        "--as ip --skip-invalid",
        "x\n192.0.2.1\ny\n",
    );
    assert!(
        skipped
            .stderr
            .contains("skipped 2 lines as invalid, first line 1")
    );
    assert_eq!(device.list("set"), ["192.0.2.1"]);
}

#[test]
fn every_format_refuses_an_endless_line() {
    let device = Device::found("a");
    for format in [
        "plain", "columns", "hosts", "adblock", "dnsmasq", "csv", "json",
    ] {
        let mut add = device.command(&["add", "set", "--from", "-", "--format", format]);
        let endless = io::Read::chain(&b"\""[..], io::repeat(b'x'));
        Process::spawn_with_input(&mut add, endless)
            .finish()
            .fails_with("too long");
    }
    let open_quote = format!("\"{}", "x\n".repeat(100_000));
    load(&device, "add set", "--format csv", open_quote).fails_with("too long");
}

#[test]
fn an_error_page_or_a_cut_download_does_not_replace_a_list() {
    let (device, whole, cut) = (
        Device::found("a"),
        lines(&hosts(0..100)),
        lines(&hosts(0..40)),
    );
    let _peer = device.serve(&[]);
    let replace = |flags, file: &str| load(&device, "replace set", flags, file);
    replace("--as domain", &whole).ok();
    for page in [
        "<!DOCTYPE html>\n<html>",
        "404: Not Found",
        "\n503 Service Unavailable",
    ] {
        replace("", page).fails_with("web page or a server's error");
    }
    replace("--as domain", &cut).fails_with("60 of the 100 members, and the limit is 50");
    replace("--max-remove 59", &cut).fails_with("--max-remove");
    let tried = replace("--max-remove 60% --dry-run", &cut);
    assert!(tried.stderr.contains("would add 0 members and remove 60"));
    assert_eq!(device.ok(&["list", "set"]), whole);

    assert!(replace("", &cut).stderr.contains("that is most of set"));
    assert_eq!(device.ok(&["list", "set"]), cut);
}

#[test]
fn a_remove_that_matches_nothing_says_so_and_one_spelling_finds_it() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    device.ok(&[
        "add",
        "bans",
        "--as",
        "ip",
        "2001:db8:0::1",
        "::ffff:192.0.2.7",
        "203.0.113.9/24",
    ]);
    let found = device.json(&["contains", "bans", "203.0.113.200", "--as", "ip"]);
    assert_eq!(
        found,
        json!({ "contains": true, "matched": "203.0.113.0/24" })
    );
    assert_eq!(
        device
            .run(&["contains", "bans", "203.0.114.1", "--as", "ip"])
            .code,
        Some(1)
    );

    let missed = device.run(&["remove", "bans", "2001:DB8::1"]);
    assert!(missed.code == Some(0) && missed.stderr.contains("nothing listed was in bans"));
    let removed = device.run(&[
        "remove",
        "bans",
        "--as",
        "ip",
        "2001:DB8::1",
        "192.0.2.7/32",
    ]);
    assert_eq!(
        (&*removed.stderr, device.list("bans")),
        ("", vec!["203.0.113.0/24".into()])
    );
}

#[test]
fn a_write_that_may_have_gone_to_the_wrong_set_warns() {
    let device = Device::found("a");
    device.ok(&["add", "admins", "x"]);
    device.ok(&["add", "admins:remove-wins", "x"]);
    assert!(
        device
            .run(&["remove", "admins", "x"])
            .stderr
            .contains("admins:remove-wins is another set")
    );
    assert!(
        device
            .run(&["add", " bans ", "x"])
            .stderr
            .contains("white space")
    );
}

#[test]
fn import_says_what_comes_back_and_export_takes_sets() {
    let device = Device::found("a");
    device.ok(&["add", "keys", "kept", "revoked"]);
    device.ok(&["add", "other", "x"]);
    let export = device.ok(&["export", "keys"]);
    assert_eq!(export.lines().count(), 2);
    device.ok(&["remove", "keys", "revoked"]);
    let tried = device.run_with_input(&["import", "-", "--dry-run"], &*export);
    assert!(tried.stderr.contains("would add 1 member "));
    assert_eq!(device.list("keys"), ["kept"]);
    assert!(
        device
            .run_with_input(&["import", "-"], export)
            .stderr
            .contains("added 1 member ")
    );
    assert!(
        device
            .run(&["export", "kyes"])
            .stderr
            .contains("kyes has no entries")
    );
}
