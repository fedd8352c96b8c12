//! The shipped firewall unit, on hosts that the recipes set up.

use std::{
    os::unix::net::UnixDatagram,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use crate::{
    machine::{BINARY, Machine, until, within},
    network::{Addressing, Lan},
    service::{FIREWALL, OPERATOR, ROOT, STRANGER, command_of, documented, fetch},
    support::{DEADLINE, Process, Serving, eventually},
};

/// Members that would end the set early, run a command, or make nftables refuse the whole table.
const NOT_ADDRESSES: [&str; 11] = [
    "198.51.100.9 }; flush ruleset; table inet injected { set s { type ipv4_addr; elements = { 198.51.100.9",
    "2001:db8:1::1%x }; }; flush ruleset; #",
    "198.51.100.9\nflush ruleset",
    "$(nft flush ruleset)",
    "999.1.1.1",
    "198.51.100.0/33",
    "2001:db8:::1",
    "host.test",
    "0.0.0.0/0",
    "1.0.0.0-223.255.255.255",
    "::/0",
];

fn until_listed(server: &Machine, address: &str, is_listed: bool) {
    until("the table follows", [server], |server| {
        let table = server.table();
        table.contains("chain banned") && table.contains(address) == is_listed
    });
}

#[test]
#[ignore = "needs root"]
fn the_service_signals_readiness_founds_no_group_and_gives_each_account_its_rights() {
    let lan = Lan::new(Addressing::DualStack);
    let blank = Machine::installed(&lan, "blank");
    Process::spawn(&mut blank.service_command())
        .finish()
        .fails_with("init");

    let hub = Machine::hub(&lan);
    let mut server = hub.enrol(&lan, "server", "");
    server.stop();
    let path = server.device.scratch().join("run/notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    server.host.sh(&format!("chmod 777 {}", path.display()));
    systemd.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut serve = server.service_command();
    server.peer = Some(Serving::start(serve.env("NOTIFY_SOCKET", "/run/notify")));
    let mut message = [0; 64];
    systemd.recv(&mut message).unwrap();
    assert!(message.starts_with(b"READY=1"));

    server.dotset_as(OPERATOR, "add set x").ok();
    server.dotset_as(OPERATOR, "wait").ok();
    assert_eq!(hub.members(), ["x"]);
    assert_eq!(server.dotset_as(FIREWALL, "list set").ok(), "x\n");
    server.dotset_as(FIREWALL, "clear set").fails_with("read");
    server
        .dotset_as(STRANGER, "list set")
        .fails_with("--socket-group");
    server
        .dotset_as(OPERATOR, "subscribe set http://127.0.0.1/")
        .fails_with("use sudo");
    let keys = Process::spawn(&mut server.as_account(OPERATOR, "ls /var/lib/dotset")).finish();
    assert!(keys.stderr.contains("Permission denied"), "{keys:?}");
}

#[test]
#[ignore = "needs root, nftables, nginx and curl"]
fn a_ban_stops_what_an_address_begins_at_a_host_and_its_container_and_no_reply() {
    let lan = Lan::new(Addressing::DualStack);
    let hub = Machine::hub(&lan);
    let (server, visitor) = (
        hub.enrol_server(&lan, "web1"),
        Machine::blank(&lan, "visitor"),
    );
    let container = server.host.with_container();
    let _servers = [&server, &visitor].map(|it| it.start_nginx("", ""));
    let _inside = Process::spawn(
        container
            .command("sh")
            .current_dir(server.device.scratch())
            .args(["-c", "exec nginx -e stderr -p $PWD -c nginx.conf"]),
    );
    let (ipv4, ipv6) = (server.host.ipv4(), format!("[{}]", server.host.ipv6()));
    let doors = [ipv4.clone(), ipv6, format!("{ipv4}:8080")];
    let answers = |status: &str| doors.iter().all(|door| visitor.host.gets(door) == status);
    server.host.sh("nft add table inet bystander");
    hub.ok(&[&["add", "bans"], &NOT_ADDRESSES[..]].concat());
    let firewall = server.start_firewall();
    until("the visitor is served", [&server], |_| answers("200"));

    // It asks again and again on one connection, and says when an answer fails to come.
    let asks = format!(
        r"exec 3<>/dev/tcp/{ipv4}/80; echo open
          while printf 'HEAD /page HTTP/1.1\r\nHost: x\r\n\r\n' >&3 && timeout 2 sed '/^\r$/q' <&3 >/dev/null; do sleep 0.1; done
          echo silent"
    );
    let open = Process::spawn(visitor.host.command("bash").args(["-c", &asks]));
    assert_eq!(open.line(), "open");
    let range = format!("{0}-{0}", visitor.host.ipv6());
    hub.ok(&["add", "drop-more:remove-wins", &visitor.host.ipv4(), &range]);
    until_listed(&server, &visitor.host.ipv6(), true);
    assert!(answers("000"));
    assert_eq!(open.line(), "silent");
    assert_eq!(server.host.gets(&visitor.host.ipv4()), "200");
    assert_eq!(container.sh(&fetch(&visitor.host.ipv4())), "200");

    hub.ok(&["add", "allow:remove-wins", &visitor.host.ipv4(), "::/0"]);
    until_listed(&server, &visitor.host.ipv4(), false);
    assert_eq!(
        [&doors[0], &doors[1]].map(|door| visitor.host.gets(door)),
        ["200", "000"]
    );

    for harm in [
        "flush ruleset",
        "flush table inet dotset",
        "flush set inet dotset ipv6_128",
    ] {
        assert!(server.host.sh("nft list tables").contains("bystander"));
        server
            .host
            .sh(&format!("nft '{harm}; add table inet bystander'"));
        until("the table is mended", [&server], |server| {
            let table = server.table();
            table.contains(&visitor.host.ipv6()) && table.contains("@ipv6_128 drop")
        });
    }
    let saved = server.device.scratch().join("saved").display().to_string();
    server
        .host
        .sh(&format!("(echo flush ruleset; nft list ruleset) > {saved}"));
    hub.ok(&["add", "bans", "203.0.113.9"]);
    until_listed(&server, "203.0.113.9", true);
    server.host.sh(&format!("nft -f {saved}"));
    until_listed(&server, "203.0.113.9", true);
    // A change to a flushed set does not pass for the whole of it.
    server.host.sh("nft flush set inet dotset ipv4_32");
    hub.ok(&["add", "bans", "198.51.100.1"]);
    until_listed(&server, "198.51.100.1", true);
    until_listed(&server, "203.0.113.9", true);
    let log = firewall.stderr();
    assert!(log.contains("skipped") && !log.contains("cannot"), "{log}");

    server
        .dotset_as(ROOT, "firewall --remove")
        .fails_with("stop that first");
    firewall.terminate();
    server
        .dotset_as(ROOT, "firewall drop-mistyped")
        .fails_with("--allow-empty");
    assert_eq!(visitor.host.gets(&doors[1]), "000");
    until("the hub sees it stopped", [&hub], |hub| !hub.passes_check());
    server.dotset_as(ROOT, "firewall --remove").ok();
    assert_eq!(visitor.host.gets(&doors[1]), "200");
    until("its job is gone", [&hub], Machine::passes_check);
}

#[test]
#[ignore = "needs root, nftables, nginx and curl"]
fn no_ban_locks_out_an_admin_behind_nat_and_a_guest_blocks_no_range() {
    let lan = Lan::new(Addressing::Ipv4);
    let hub = Machine::hub(&lan);
    let (server, router, neighbour) = (hub.enrol_server(&lan, "web1"), lan.host(), lan.host());
    let (office_address, _nginx) = (router.ipv4(), server.start_nginx("", ""));
    let office = router.with_host_behind_nat();
    let admin = hub.device.invite_with("admin", &["--admin"]);
    let mut serve = office.command(BINARY);
    serve
        .arg("--dir")
        .arg(&admin.dir)
        .args(["serve", "--roaming"]);
    let laptop = Serving::start(serve.args(["--peer", &hub.host.ipv4()]));
    admin.ok(&["wait"]);
    let _firewall = server.start_firewall();
    eventually("the server hears where the admin is", || {
        server.run(&["why", &office_address, "--is-member"]).code == Some(0)
    });

    server
        .run(&["add", "bans", "192.0.2.0/24"])
        .fails_with("only single addresses");
    let ban = server.run(&["add", "bans", &office_address, "--as", "ip"]);
    assert!(ban.stderr.contains("the member admin"), "{ban:?}");
    laptop.stop();
    hub.ok(&["add", "bans", "192.0.2.0/24"]);
    until("the range is blocked", [&server], |_| {
        neighbour.gets(&server.host.ipv4()) == "000"
    });
    assert_eq!(office.sh(&fetch(&server.host.ipv4())), "200");
    assert!(
        hub.ok(&["why", &office_address])
            .contains("address of the member admin")
    );
    assert!(hub.passes_check(), "{}", hub.ok(&["status"]));

    hub.ok(&["revoke", "admin"]);
    until("a revoked device is not spared", [&server], |_| {
        office.sh(&fetch(&server.host.ipv4())) == "000"
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn the_kernel_ends_a_renewed_ban_on_time_while_the_peer_and_the_firewall_are_down() {
    const BAN: Duration = Duration::from_secs(8);
    let lan = Lan::new(Addressing::Ipv4);
    let mut hub = Machine::hub(&lan);
    let firewall = hub.start_firewall();
    hub.ok(&["add", "bans", "203.0.113.0/24", "--ttl", "4s"]);
    hub.ok(&["add", "bans", "203.0.113.7"]);
    until_listed(&hub, "203.0.113.128", true);
    let renewed = Instant::now();
    hub.ok(&[
        "add",
        "bans",
        "203.0.113.0/24",
        "--ttl",
        &format!("{BAN:?}"),
    ]);
    hub.ok(&["add", "bans", "198.51.100.1"]);
    until_listed(&hub, "198.51.100.1", true);
    hub.peer = None;
    drop(firewall);
    until_listed(&hub, "203.0.113.128", false);
    let late = renewed
        .elapsed()
        .checked_sub(BAN)
        .expect("the ban ended early");
    within(2, "a ban's end after its deadline", late);
    assert!(hub.table().contains("203.0.113.7"));
}

#[test]
#[ignore = "needs root, nftables and Python"]
fn no_banned_packet_gets_through_while_the_table_changes() {
    let lan = Lan::new(Addressing::Ipv4);
    let (hub, attacker) = (Machine::hub(&lan), lan.host());
    attacker.sh("ip address add 198.51.100.77/32 dev eth0");
    let many: String = (0..20_000)
        .map(|n| format!("11.{}.{}.1\n", n / 256, n % 256))
        .collect();
    hub.ok(&["add", "drop", "--from", &hub.device.file("many", many)]);
    hub.ok(&["add", "bans", "198.51.100.77", "--ttl", "1h"]);
    let mut firewall = hub.start_firewall();
    hub.host.sh("ip route add 198.51.100.77 dev eth0
         nft 'add table inet watch
              add chain inet watch before { type filter hook input priority -100; }
              add chain inet watch after { type filter hook input priority 100; }
              add counter inet watch sent; add counter inet watch passed
              add rule inet watch before udp dport 9 counter name sent
              add rule inet watch after udp dport 9 counter name passed'");
    let counted = |name: &str| {
        let text = hub.host.sh(&format!("nft list counter inet watch {name}"));
        let rest = text.split_once("packets ").unwrap().1;
        rest.split(' ').next().unwrap().parse::<u64>().unwrap()
    };
    let flood = format!(
        "import socket, time
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); s.bind(('198.51.100.77', 0))
for n in range(5_000_000):
    s.sendto(b'x', ('{}', 9))
    if n % 20 == 0: time.sleep(0.0001)",
        hub.host.ipv4()
    );
    let _flood = Process::spawn(attacker.command("python3").args(["-c", &flood]));
    eventually("packets come", || counted("sent") > 0);
    // The address is renewed, joined into a range, cut out of one, and loaded whole.
    for round in 0..6 {
        let (ttl, marker) = (
            format!("{}h", 2 + round),
            format!("203.0.113.{}", 2 * round + 100),
        );
        hub.ok(&["add", "bans", "198.51.100.77", "--ttl", &ttl]);
        hub.ok(&[["add", "remove"][round % 2], "bans", "198.51.100.0/24"]);
        hub.ok(&["add", "allow", &format!("198.51.100.{}", 70 + round)]);
        hub.ok(&["add", "bans", &marker]);
        until_listed(&hub, &marker, true);
        if round % 3 == 2 {
            firewall.terminate();
            firewall = hub.start_firewall();
        }
    }
    println!("packets sent during the changes: {}", counted("sent"));
    assert_eq!(counted("passed"), 0);
    hub.ok(&["remove", "bans", "198.51.100.77"]);
    eventually("packets pass without the ban", || counted("passed") > 0);
}

#[test]
#[ignore = "needs root, nftables and nginx"]
fn the_hubs_check_fails_whenever_a_host_stops_enforcing_and_why_names_the_hosts() {
    let lan = Lan::new(Addressing::Ipv4);
    let hub = Machine::hub(&lan);
    let (mut web1, web2) = (hub.enrol_server(&lan, "web1"), hub.enrol(&lan, "web2", ""));
    let _nginx = hub.start_nginx("", "");
    hub.device.file(
        "www/drop.txt",
        "; a title\n203.0.113.0/24 ; REF1\n192.168.0.0/16\n",
    );
    let subscribe = documented("running/blocking.md", "subscribe drop");
    let subscribe = subscribe.replace("https://lists.example", "http://127.0.0.1");
    hub.spawn_as_root(&format!("{subscribe} --every 2s"))
        .finish()
        .ok();
    let (mut first, _second) = (web1.start_firewall(), web2.start_firewall());
    let fails = |what| within(30, what, until(what, [&hub], |hub| !hub.passes_check()));
    let passes = || until("the check passes", [&hub], Machine::passes_check);
    until("why names both hosts", [&hub], |hub| {
        let why = hub.ok(&["why", "203.0.113.7"]);
        [
            "203.0.113.0/24",
            "added by hub",
            "web1  firewall dotset  blocks it",
            "web2  firewall dotset  blocks it",
        ]
        .iter()
        .all(|words| why.contains(words))
    });
    assert!(!web1.table().contains("192.168."));
    passes();

    first.signal(Signal::SIGKILL);
    fails("the check fails for a killed firewall");
    first = web1.start_firewall();
    passes();

    // Another program's table of that name, which only that program may change.
    let owns = "delete table inet dotset; add table inet dotset { flags owner; }";
    let script = format!("(echo '{owns}'; exec sleep 60) | nft -i");
    let owner = web1.spawn_as_root(&format!(
        "exec unshare --pid --fork --kill-child sh -c \"{script}\""
    ));
    fails("the check fails for a table that cannot load");
    drop(owner);
    passes();
    assert!(web1.table().contains("203.0.113.0"));

    let other = web1.device.beside("other");
    let _other_peer = Serving::start(
        web1.host
            .command(BINARY)
            .arg("--dir")
            .arg(&other.dir)
            .args(["serve", "--listen", "127.0.0.1:0"]),
    );
    let rival = web1.spawn_as_root("exec dotset --dir other firewall none --allow-empty");
    fails("the check fails for a table that two firewalls keep");
    drop(rival);
    passes();

    std::fs::remove_file(hub.device.scratch().join("www/drop.txt")).unwrap();
    fails("the check fails for a failing subscription");
    hub.dotset_as(ROOT, "unsubscribe drop").ok();
    passes();

    web1.power_off();
    fails("the check fails for a guest that is away");
    drop(first);
}

#[test]
#[ignore = "needs root and nftables"]
fn a_firewall_changes_nothing_while_it_may_not_read_a_set_or_its_peer_has_not_caught_up() {
    let lan = Lan::new(Addressing::Ipv4);
    let hub = Machine::hub(&lan);
    hub.ok(&["add", "bans", "203.0.113.7"]);
    let blind = hub.enrol(&lan, "blind", "--add bans");
    let command = format!("set -f; exec {}", command_of("dotset-firewall.service"));
    let firewall = Process::spawn(&mut blind.as_account(FIREWALL, &command));
    until("the hub hears why", [&hub], |hub| {
        hub.ok(&["jobs", "--json"]).contains("read drop*")
    });
    assert!(!hub.passes_check() && !blind.table().contains("chain"));
    firewall.signal(Signal::SIGINT);
    until("Ctrl-C ends the job", [&hub], Machine::passes_check);

    let mut server = hub.enrol(&lan, "server", "");
    let firewall = server.start_firewall();
    server.host.unplug();
    server.stop();
    std::fs::remove_file(server.device.dir.join("store")).unwrap();
    server.start_service();
    eventually("it says that it waits", || {
        firewall.stderr().contains("caught up")
    });
    assert!(!server.passes_check() && server.table().contains("203.0.113.7"));
}
