//! Lists in the shapes that people publish, and the guards around them.

use std::io;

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
        "[Adblock Plus 2.0]\n! title\n||ads.example^\n||t.example^\n||a.example/x\n||b.example^$script\n@@||c.example/x\nd.example##.ad\n",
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

/// Files that need nothing but `--as ip`, and hold [`ADDRESSES`].
const ADDRESS_LISTS: [&str; 17] = [
    "; title\n203.0.113.0/24 ; REF1\n2001:DB8::1 # why\n",
    "# title\nAddress\n203.0.113.0-203.0.113.255\n2001:db8::1\n",
    "203.0.113.0 - 203.0.113.255\n2001:db8::1\nads.example\n",
    "Some net: #2, Inc.:203.0.113.0-203.0.113.255\nv6:2001:db8::1-2001:db8::1\n",
    "create a hash:net family inet\nadd a 203.0.113.0/24 timeout 0\nadd a 203.0.113.9 nomatch\nadd b 2001:db8::1 comment \"x y\"\n",
    "! Title: x\n||2001:db8::1^\n203.0.113.0/24\n||ads.example^\n",
    "# IP\tcount\n203.0.113.0/24\t9\n2001:db8::1\t3\n",
    "203.0.113.0/24 scanner\n2001:db8::1\n",
    "#\nStart\tEnd\tNetblock\tName\n203.0.113.0\t203.0.113.255\t24\tA net\n2001:db8::1\t2001:db8::1\t128\t\n",
    "203.0.113.0,203.0.113.255,A,http://a.example/\n2001:db8::1,2001:db8::1,B,http://b.example/\n",
    "####\n\"seen\",\"dst_ip\"\n\"a,\nb\",\"203.0.113.0/24\"\n,\n\"c\", \"2001:db8::1\"\n# END\n",
    "Title\nseen;ip\n;203.0.113.0/24\n0,5;2001:db8::1\nseen;ip\n",
    "64496 | Net, Inc. | 203.0.113.0/24 | ssh\n64497 | B | 2001:db8::1 | ssh\n",
    "\"203.0.113.0/24\"\n\"2001:db8::1\"\n",
    "{\"v\":\"1\",\"regions\":[{\"prefixes\":[{\"cidr\":\"203.0.113.0/24\",\"n\":1},{\"cidr\":\"2001:db8::1\"}]}]}",
    "{\"cidr\":\"203.0.113.0/24\"}\n{\"cidr\":\"2001:db8::1\"}\n{\"type\":\"metadata\"}\n",
    "{\"203.0.113.0/24\":{\"n\":1},\"2001:db8::1\":{\"n\":2}}",
];

/// Files that need nothing but `--as domain`, and hold [`DOMAINS`].
const DOMAIN_LISTS: [&str; 11] = [
    "*.ads.example\n.T.example.\n203.0.113.7\nshop.example/cart\n",
    "127.0.0.1 localhost\n0.0.0.0 ads.example\n:: t.example\n198.51.100.20 search.example\n192.168.1.5 nas\n",
    "address=/.ads.example/\nserver=/t.example/\naddress=/nas.example/192.168.1.5\nserver=/lan.example/10.0.0.1\n",
    "server:\nlocal-zone: \"ads.example.\" always_null\nlocal-zone: \"ok.example.\" transparent\nlocal-zone: \"t.example\" redirect\nlocal-data: \"t.example A 0.0.0.0\"\nlocal-zone: \"nas.example\" static\nlocal-data: \"nas.example. IN A 192.168.1.5\"\n",
    "$TTL 2h\n@ IN SOA localhost. root.localhost. (\n 1 ; serial\n 6h 1h 1w 2h )\n IN NS localhost.\nads.example CNAME .\n*.ads.example CNAME .\nt.example 300 IN A 0.0.0.0\nok.example CNAME rpz-passthru.\nsearch.example CNAME safe.example.\n32.7.113.0.203.rpz-ip CNAME .\n",
    "$ORIGIN rpz.example.\nads.example.rpz.example. CNAME .\nt.example CNAME rpz-drop.\n",
    "[Adblock Plus 2.0]\n-ad.gif\n&ad=\n||ads.example^\n||t.example^$important\n||203.0.113.7^\n||b.example^$script\na.example,b.example##.ad\n",
    "||a.example^$badfilter\n||a.example^\n||ads.example^\n||b.example^\n||b.example^$badfilter\n||t.example^$important\n||t.example^$badfilter\n",
    "ads.example\n0.0.0.0 t.example\n||203.0.113.7^\n",
    "rank,domain,seen\n1,ads.example,2026-01-01\n#N/A,t.example,2026-01-02\n",
    "{\"data\":[\"ads.example\",\"t.example\"],\"count\":2}",
];

/// The flags, the file and the members of every list above.
fn all_lists() -> impl Iterator<Item = (&'static str, &'static str, [&'static str; 2])> {
    let addresses = ADDRESS_LISTS.map(|file| ("--as ip", file, ADDRESSES));
    let domains = DOMAIN_LISTS.map(|file| ("--as domain", file, DOMAINS));
    LISTS.into_iter().chain(addresses).chain(domains)
}

fn load(device: &Device, command: &str, flags: &str, file: impl Into<Vec<u8>>) -> Outcome {
    let args = format!("{command} --from - {flags}");
    device.run_with_input(&args.split_whitespace().collect::<Vec<_>>(), file)
}

#[test]
fn each_format_gives_its_members_however_it_was_saved() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    for (number, (flags, file, members)) in all_lists().enumerate() {
        let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
        for (way, file) in [file, &windows].into_iter().enumerate() {
            let set = format!("{number}-{way}");
            load(&device, &format!("add {set}"), flags, file).ok();
            assert_eq!(device.list(&set), members, "{flags} {file}");
        }
    }
}

#[test]
fn with_no_flag_a_published_list_is_refused() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    for (number, (_, file, _)) in all_lists().enumerate() {
        let command = ["add set", "remove set", "replace set"][number % 3];
        let refused = load(&device, command, "", file);
        assert_eq!(refused.code, Some(2), "{file}");
        refused.fails_with("--as text");
    }
    let late_rule = lines(&hosts(0..5000)) + "0.0.0.0 ads.example\n";
    load(&device, "add set", "", late_rule).fails_with("line 5001");
    load(
        &device,
        "add set",
        "--comment #",
        "# a\n0.0.0.0 ads.example\n",
    )
    .fails_with("line 2");
    assert_eq!(device.ok(&["export"]), "");
}

#[test]
fn with_no_flag_plain_text_is_taken_as_it_is() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    for text in [
        "Ada Lovelace\nHopper, Grace\nSt. John Smith\nTolkien, J.R.R.\nada@example.org\n",
        "from=\"10.0.0.1,10.0.0.2\" ssh-rsa AAAAB3Nz\nssh-ed25519 AAAAC3Nz ada@host.example\n",
        "*.b.example\n203.0.113.7\n@@c.example\nads.example\n",
        "!urgent\n#general\n#random\n",
        "/etc/hosts\nhttps://a.example/x\nmy notes.txt\n",
        "{\"id\":1,\"title\":\"milk\"}\n",
    ] {
        let added = load(&device, "replace set", "", text);
        assert_eq!(added.stderr.lines().count(), 1, "{added:?}");
        assert_eq!(device.ok(&["list", "set"]), text);
    }
}

#[test]
fn as_text_takes_each_line_as_it_is() {
    let (device, file) = (
        Device::found("a"),
        "# title\n0.0.0.0 ads.example # why\n||t.example^\n",
    );
    load(&device, "add set", "--as text", file).ok();
    assert_eq!(device.ok(&["list", "set"]), file);
}

#[test]
fn two_columns_are_a_range_only_if_they_are_the_ends_of_blocks() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    let ends = "203.0.113.0\t203.0.113.255\t24\n198.51.100.4\t198.51.100.9\t-\n";
    for flags in ["--as ip", "--as ip --format columns", "--as ip --field 1"] {
        load(&device, "replace set", flags, ends).ok();
        assert_eq!(
            device.list("set"),
            ["198.51.100.4-198.51.100.9", "203.0.113.0/24"]
        );
    }
    let calls = "from,to\n192.0.2.1,203.0.113.9\n192.0.2.4,192.0.2.5\n192.0.2.7,198.51.100.1\n";
    load(&device, "replace set", "", calls).fails_with(r#"--field "from" (3 members"#);
    load(&device, "replace set", "--field from", calls).ok();
    assert_eq!(device.list("set"), ["192.0.2.1", "192.0.2.4", "192.0.2.7"]);
}

#[test]
fn of_several_fields_each_is_named_and_any_can_be_chosen() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    let cloud = r#"{"v4":[{"net":"203.0.113.0/24"}],"v6":[{"net6":"2001:db8::1"}],"none":[]}"#;
    let refused = load(&device, "add set", "--as ip", cloud);
    refused.fails_with(r#"--field "net" (1 member"#);
    refused.fails_with(r#"--field "net6" (1 member"#);
    load(
        &device,
        "add set",
        "--as ip --field net --field nte6",
        cloud,
    )
    .fails_with("no field \"nte6\"");
    load(
        &device,
        "add set",
        "--as ip --field net --field net6 --field none",
        cloud,
    )
    .ok();
    assert_eq!(device.list("set"), ADDRESSES);

    let opposed = r#"{"allow":[{"ip":"192.0.2.1"}],"deny":[{"ip":"192.0.2.2"}]}"#;
    load(&device, "replace set", "", opposed).fails_with(r#"--field "deny.ip""#);
    load(&device, "replace set", "--field deny.ip", opposed).ok();
    assert_eq!(device.list("set"), ["192.0.2.2"]);

    let nested = r#"[{"via":{"ip":"192.0.2.1"},"ip":"192.0.2.3"}]"#;
    load(&device, "replace set", "--field ip", nested).ok();
    assert_eq!(device.list("set"), ["192.0.2.3"]);

    let either = "v4,v6\n203.0.113.0/24,\n,2001:db8::1\n";
    load(&device, "replace set", "--field v4 --field v6", either).ok();
    assert_eq!(device.list("set"), ADDRESSES);
}

#[test]
fn an_exception_is_kept_and_each_line_that_is_left_out_is_counted() {
    let device = Device::found("a");
    let file = "||shop.example^\n@@||pay.shop.example^\n||a.example^\n||a.example^$badfilter\n||203.0.113.7^\n||b.example/x\n192.0.2.1 c.example\n";
    let added = load(&device, "add set", "--as domain", file);
    for counted in [
        "1 line with a redirect to a real address, first line 7",
        "2 lines whose rule is cancelled",
        "1 line whose rule does not block one whole host, first line 6",
        "1 line with an address in place of a name, first line 5",
    ] {
        assert!(added.stderr.contains(counted), "{added:?}");
    }
    assert_eq!(device.list("set"), ["@@pay.shop.example", "shop.example"]);
}

#[test]
fn a_latin_1_byte_matters_only_in_a_member() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    for file in [
        &b"# caf\xe9\n203.0.113.4-203.0.113.9 # caf\xe9\n"[..],
        b"Caf\xe9 net:203.0.113.4-203.0.113.9\n",
        b"caf\xe9,203.0.113.4-203.0.113.9\n",
    ] {
        load(&device, "replace set", "--as ip", file).ok();
        assert_eq!(device.list("set"), ["203.0.113.4-203.0.113.9"]);
    }
    load(&device, "add names", "--as domain", b"caf\xe9.example\n").fails_with("not UTF-8");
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
        ("--as ip", "192.0.2.256\n192.0.2.1\n", "line 1: "),
        ("--as ip", "192.0.2.1\n192.0.2.7x\n", "line 2: "),
        ("--as ip", "192.0.2.1\n192.0.2.0/33\n", "line 2: "),
        ("--as ip", "192.0.2.256,1\n192.0.2.1,1\n", "line 1: "),
        ("--as ip", "a,192.0.2.1\nb\n", "line 2: it has no field 2"),
        ("--as ip", "[\"192.0.2.1\",\"x\"]", "value 2: "),
        ("--as ip", "# a\n{\"a\":\"192.0.2.1\"}", "JSON begins here"),
        ("--as ip", "0.0.0.0 ads.example\n", "no line holds a member"),
        ("--as domain", "0.0.0.0 a..example\n", "not a domain name"),
        (
            "--as domain",
            "{\"message\":\"Not Found\"}",
            "no value holds",
        ),
        (
            "--format dnsmasq",
            "server=/lan/10.0.0.1\n",
            "no line holds",
        ),
        (
            "--format csv",
            "ip,n\n192.0.2.1,1\n",
            "seems to be a header",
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
        ("--format json --field b", "{\"a\":1}", "no field \"b\""),
        ("--format hosts --field 2", "", "--field goes with"),
    ] {
        load(&device, "add set", flags, file).fails_with(cause);
    }
    assert_eq!(device.ok(&["export"]), "");

    let skipped = load(
        &device,
        "add set",
        "--as ip --skip-invalid",
        "1.2.3.x\n192.0.2.1\ny\n",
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

    replace("--max-remove 100%", &cut).ok();
    assert_eq!(device.ok(&["list", "set"]), cut);
}

#[test]
fn with_no_flag_replace_removes_at_most_half_or_ten() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    let replace = |flags, count| load(&device, "replace set", flags, lines(&hosts(0..count)));
    replace("", 8000).ok();
    replace("", 20).fails_with("--max-remove 100%");
    assert_eq!(device.list("set").len(), 8000);
    replace("", 4000).ok();
    replace("--allow-empty", 12).ok();
    replace("", 1).fails_with("11 of the 12 members, and the limit is 10");
    replace("--max-remove 50%", 2).fails_with("the limit is 6");
    replace("", 2).ok();
    assert_eq!(device.list("set"), hosts(0..2));
}

#[test]
fn a_remove_that_leaves_the_member_under_another_policy_warns() {
    let device = Device::found("a");
    device.ok(&["add", "admins", "x"]);
    device.ok(&["add", "admins:remove-wins", "x"]);
    assert!(
        device
            .run(&["remove", "admins", "x"])
            .stderr
            .contains("admins:remove-wins is another set")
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
