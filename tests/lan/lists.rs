//! From a list on the web to nginx and dnsmasq, by the commands that the recipes give.

use crate::{
    machine::{Machine, until},
    network::{Addressing, Lan},
    service::documented,
    support::Process,
};

const HOSTILE: [&str; 4] = [
    "198.51.100.9; allow all",
    "x.example/\nconf-file=/missing",
    "#",
    "255.255.255.255",
];

/// A recipe's mirror, with its file in the scratch directory and `reload` for its command.
fn mirror(machine: &Machine, words: &str, reload: &str) -> Process {
    let line = documented("running/blocking.md", words);
    let (command, _) = line.split_once(" --exec").unwrap();
    let command = command
        .replace("/etc/nginx/", "")
        .replace("/etc/dnsmasq.d/", "")
        .replace("/etc/", "");
    let mirror = machine.spawn_as_root(&format!("exec {command} --exec '{reload}; echo done'"));
    assert_eq!(mirror.line(), "done");
    mirror
}

#[test]
#[ignore = "needs root, nginx and curl"]
fn nginx_refuses_a_banned_address_even_in_a_location_with_its_own_deny() {
    let lan = Lan::new(Addressing::Ipv4);
    let (server, attacker, visitor) = (Machine::hub(&lan), lan.host(), lan.host());
    server.ok(&[&["add", "bans"], &HOSTILE[..]].concat());
    let _mirror = mirror(
        &server,
        "--format nginx-geo",
        "test ! -e pid || kill -HUP $(cat pid)",
    );
    server.ok(&["add", "bans", &attacker.ipv4()]);
    until("the file has the ban", [&server], |server| {
        let file = std::fs::read_to_string(server.device.scratch().join("banned.geo"));
        file.unwrap().contains(&attacker.ipv4())
    });
    let geo = documented("running/blocking.md", "geo $banned").replace("/etc/nginx/", "");
    let rule = documented("running/blocking.md", "if ($banned)");
    let _nginx = server.start_nginx(
        &geo,
        &format!("{rule}\nlocation / {{ deny 198.51.100.1; }}"),
    );
    let statuses = [&attacker, &visitor].map(|host| host.gets(&server.host.ipv4()));
    assert_eq!(statuses, ["403", "200"]);
}

#[test]
#[ignore = "needs root, nginx and dnsmasq"]
fn dnsmasq_blocks_a_hosts_lists_names_in_both_families_and_an_adblock_lists_subtrees() {
    let lan = Lan::new(Addressing::Ipv4);
    let server = Machine::hub(&lan);
    let _nginx = server.start_nginx("", "");
    server.device.file(
        "www/hosts.txt",
        "127.0.0.1 localhost\n0.0.0.0 Ads.Example\n",
    );
    server.device.file(
        "www/adblock.txt",
        "! a title\n||shop.example^\n@@||pay.shop.example^\n",
    );
    server.ok(&[&["add", "ads"], &HOSTILE[..]].concat());
    for words in ["subscribe ads", "subscribe trackers"] {
        let line = documented("running/blocking.md", words)
            .replace("https://lists.example", "http://127.0.0.1");
        server.spawn_as_root(&line).finish().ok();
    }
    let _mirrors = [
        mirror(
            &server,
            "--format hosts",
            "test ! -s dns.pid || kill -HUP $(cat dns.pid)",
        ),
        mirror(&server, "--format dnsmasq", "true"),
    ];
    let hosts = documented("running/blocking.md", "addn-hosts=/etc/");
    let hosts = hosts.split('\'').nth(1).unwrap().replace("/etc/", "$PWD/");
    let resolvers = [
        "-C /dev/null -p 5300 --address=/example/198.51.100.1 --address=/example/2001:db8:5::1",
        &format!("-C trackers.conf --{hosts} --server=127.0.0.1#5300"),
    ]
    .map(|flags| server.spawn_as_root(&format!("exec dnsmasq -d -R -h {flags}")));
    server.device.file("dns.pid", resolvers[1].id().to_string());
    server.device.file("resolv.conf", "nameserver 127.0.0.1\n");
    // getent asks for IPv6 first, and for IPv4 only with `ahostsv4`.
    let resolves = |name: &str| {
        let script = format!(
            "mount -n --bind resolv.conf /etc/resolv.conf; getent hosts {name} || true; getent ahostsv4 {name} || true"
        );
        let found = server.spawn_as_root(&script).finish().ok();
        ["2001:db8:5::1", "198.51.100.1"].map(|address| found.contains(address))
    };
    until("other names resolve", [&server], |_| {
        ["news.example", "cdn.ads.example", "pay.shop.example"].map(resolves) == [[true; 2]; 3]
    });
    assert_eq!(
        ["ads.example", "shop.example", "t.shop.example"].map(resolves),
        [[false; 2]; 3]
    );

    server.ok(&["add", "allowed", "Ads.example", "--as", "domain"]);
    until("SIGHUP unblocks the name", [&server], |_| {
        resolves("ads.example") == [true; 2]
    });
}
