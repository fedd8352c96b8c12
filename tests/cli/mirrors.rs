//! The files that `mirror` writes for other programs.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use crate::support::{Device, Process, Serving, eventually};

const HOSTILE: [&str; 6] = [
    "198.51.100.9 }; }; flush ruleset; #",
    "2001:db8:1::1%x; allow all",
    "198.51.100.9\nflush ruleset",
    "evil.example/\nconf-file=/etc/shadow",
    "#",
    "0.0.0.0/0",
];

fn device_with(members: &[&str], exceptions: &[&str]) -> (Device, Serving) {
    let device = Device::blank();
    let peer = device.serve(&[]);
    device.ok(&[&["add", "bans"], members, &HOSTILE].concat());
    device.ok(&[&["add", "ok:remove-wins"], exceptions].concat());
    (device, peer)
}

/// The running mirror, once it has written the file, and the file's path.
fn mirror(device: &Device, flags: &str) -> (Process, String) {
    let file = device.scratch().join("file").to_str().unwrap().to_owned();
    eventually("an earlier mirror of the file has stopped", || {
        let jobs = device.json(&["jobs"]);
        jobs[0].is_null() || jobs[0]["state"] == "stopped"
    });
    let mut args = vec![
        "mirror",
        "bans",
        &file,
        "--except",
        "ok",
        "--exec",
        "echo written",
    ];
    args.extend(flags.split_whitespace());
    let mirror = device.spawn(&args);
    assert_eq!(mirror.line(), "written");
    eventually("it is current", || {
        device.json(&["jobs"])[0]["state"] == "current"
    });
    (mirror, file)
}

fn mirrored(device: &Device, flags: &str) -> String {
    fs::read_to_string(mirror(device, flags).1).unwrap()
}

#[test]
fn a_firewall_gets_only_public_addresses_with_the_exceptions_cut_out() {
    let members = [
        "::ffff:192.0.2.7",
        "203.0.113.0/24",
        "203.0.113.7",
        "192.168.0.0/16",
        "fe80::1",
    ];
    let (device, peer) = device_with(&members, &["203.0.113.64/26"]);
    let public = "deny 192.0.2.7;\ndeny 203.0.113.0/26;\ndeny 203.0.113.128/25;\n";
    let (running, file) = mirror(&device, "--format nginx");
    assert_eq!(fs::read_to_string(&file).unwrap(), public);
    eventually("it says what it skipped", || {
        running.stderr().contains("--allow-private keeps: 2")
    });
    device.ok(&["add", "ok:grow-only", "192.0.2.7"]);
    assert_eq!(running.line(), "written");
    assert!(!fs::read_to_string(&file).unwrap().contains("192.0.2.7"));
    drop(running);

    assert!(mirrored(&device, "--format nginx --allow-private").contains("deny 192.168.0.0/16;"));
    let table = mirrored(&device, "--format nftables");
    assert!(
        table.contains(&format!("udp dport {} accept", peer.address.port()))
            && !table.contains("flush")
    );
}

#[test]
fn a_resolver_gets_only_domains_and_an_exception_inside_a_blocked_one_passes() {
    let (device, _peer) = device_with(
        &[
            "Ads.Example.",
            "ads.example",
            "t.example",
            "@@pay.ads.example",
        ],
        &["T.example", "cdn.ads.example"],
    );
    assert_eq!(
        mirrored(&device, "--format hosts"),
        "0.0.0.0 ads.example\n:: ads.example\n"
    );
    assert_eq!(mirrored(&device, "--as domain"), "ads.example\n");
    assert_eq!(
        mirrored(&device, "--format dnsmasq"),
        "address=/ads.example/\nserver=/cdn.ads.example/#\nserver=/pay.ads.example/#\n"
    );
}

#[test]
fn every_mends_a_deleted_file_and_in_place_keeps_the_inode() {
    let (device, _peer) = device_with(&["a.example"], &["x"]);
    let inode = fs::metadata(device.file("file", "a much longer line than the new one\n"))
        .unwrap()
        .ino();
    let (_mirror, file) = mirror(&device, "--as domain --in-place --every 100ms");
    assert_eq!(fs::read_to_string(&file).unwrap(), "a.example\n");
    assert_eq!(fs::metadata(&file).unwrap().ino(), inode);
    fs::remove_file(&file).unwrap();
    eventually("it is back", || {
        fs::read_to_string(&file).is_ok_and(|text| text == "a.example\n")
    });
}

#[test]
fn a_first_run_does_not_empty_a_file_and_a_later_one_may() {
    let (device, _peer) = device_with(&["a.example"], &["x"]);
    let file = device.file("file", "kept\n");
    device
        .run(&["mirror", "bnas", &file])
        .fails_with("--allow-empty");
    assert_eq!(fs::read_to_string(&file).unwrap(), "kept\n");
    assert_eq!(device.run(&["status", "--check"]).code, Some(0));

    assert_eq!(mirrored(&device, "--as domain"), "a.example\n");
    device.ok(&["clear", "bans"]);
    assert_eq!(mirrored(&device, "--as domain"), "");

    device.run(&["mirror", "ban*", &file]).fails_with("one set");
    device.ok(&["kind", "names", "domain"]);
    device
        .run(&["mirror", "names", &file, "--format", "nginx"])
        .fails_with("the kind domain");

    let other = device.file("other", "old\n");
    let _mirror = device.spawn(&["mirror", "bnas", &other, "--allow-empty"]);
    eventually("it is emptied", || fs::read(&other).unwrap().is_empty());
}

#[test]
fn the_command_runs_only_when_the_text_has_changed() {
    let (device, _peer) = device_with(&["a.example"], &["x"]);
    let file = device.file("file", "");
    let print = "paste -s $DOTSET_FILE";
    let mirror = device.spawn(&["mirror", "bans", &file, "--as", "domain", "--exec", print]);
    assert_eq!(mirror.line(), "a.example");
    device.ok(&["add", "bans", "A.example", "no domain"]);
    eventually("it has seen those", || {
        mirror.stderr().matches("skipped").count() == 2
    });
    device.ok(&["add", "bans", "b.example"]);
    assert_eq!(mirror.line(), "a.example\tb.example");
}

#[test]
#[ignore = "needs a file system with extended attributes"]
fn a_replaced_file_keeps_its_extended_attributes() {
    let (device, _peer) = device_with(&[], &["x"]);
    xattr::set(device.file("file", ""), "user.label", b"kept").unwrap();
    assert_eq!(
        xattr::get(mirror(&device, "").1, "user.label")
            .unwrap()
            .unwrap(),
        b"kept"
    );
}

#[test]
#[ignore = "needs root, nftables, nginx and dnsmasq"]
fn each_program_accepts_its_file_with_hostile_members_in_the_set() {
    let members = [
        "203.0.113.0/24",
        "203.0.113.7",
        "2001:db8::/32",
        "255.255.255.255",
        "255.255.255.254/31",
        "::fffe:0:0/95",
        "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
        "1:2:3:4:5:6:7:0",
        "::2",
        "198.51.100.3-198.51.100.200",
        &format!("{0}.{0}.{0}.{1}", "a".repeat(63), "b".repeat(61)),
        "_a.zürich.example",
        "b.example",
    ];
    let (device, _peer) = device_with(&members, &["203.0.113.9", "c.b.example"]);
    device.file(
        "nginx.conf",
        "pid pid; events {} http { access_log off; include file; }",
    );
    device.file(
        "geo.conf",
        "pid pid; events {} http { access_log off; geo $banned { include file; } }",
    );
    for (format, check) in [
        (
            "nftables",
            "nft -f file && nft -f file && nft list ruleset | grep -q 2001:db8::",
        ),
        ("nginx", "nginx -t -e stderr -p $PWD -c nginx.conf"),
        ("nginx-geo", "nginx -t -e stderr -p $PWD -c geo.conf"),
        ("dnsmasq", "dnsmasq --test -C file"),
    ] {
        assert!(
            mirrored(&device, &format!("--format {format}"))
                .lines()
                .count()
                > 2
        );
        let mut command = Command::new("unshare");
        Process::spawn(
            command
                .args(["--net", "sh", "-c", check])
                .current_dir(device.scratch()),
        )
        .finish()
        .ok();
    }
}
