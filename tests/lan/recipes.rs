//! The units of docs/lan.md, taken from the page and run as it says.
//!
//! There is no systemd here. A unit's command runs with the account, capabilities and directories
//! that the unit gives it, but not in its sandbox.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    machine::{BINARY, Machine, until, until_meshed},
    network::{Addressing, Host, Lan},
    support::{Outcome, Process, Serving},
};

const PAGE: &str = include_str!("../../docs/lan.md");
const METRICS_PORT: u16 = 7381;
const BAN: Duration = Duration::from_secs(10);

// Accounts, as `setpriv` options. 61000 is the group `dotset`.
const SERVICE: &str = "--reuid 61000 --regid 61000 --clear-groups";
const OPERATOR: &str = "--reuid 61001 --regid 61001 --groups 61000";
const STRANGER: &str = "--reuid 61002 --regid 61002 --clear-groups";
const MIRROR: &str =
    "--reuid 61003 --regid 61003 --groups 61000 --inh-caps +net_admin --ambient-caps +net_admin";

/// Members that would end the set early, run a command, or make nftables refuse the whole table.
const NOT_ADDRESSES: [&str; 10] = [
    "198.51.100.9 }; }; flush ruleset; table inet injected { set s { type ipv4_addr; elements = { 198.51.100.9",
    "2001:db8:1::1%x }; }; flush ruleset; #",
    "198.51.100.9\nflush ruleset",
    "$(nft flush ruleset)",
    "999.1.1.1",
    "198.51.100.0/33",
    "2001:db8:::1",
    "host.test",
    "0.0.0.0/0",
    "::/0",
];

/// The code block that a comment names as the file at `path`.
fn file_on_page(path: &str) -> &'static str {
    let mut blocks = PAGE.split("```").skip(1).step_by(2);
    let block = blocks.find(|block| block.contains(&format!("\n# {path}\n")));
    block.unwrap().split_once('\n').unwrap().1
}

fn command_of(unit: &str) -> &'static str {
    let mut lines = file_on_page(&format!("/etc/systemd/system/{unit}")).lines();
    lines
        .find_map(|line| line.strip_prefix("ExecStart="))
        .unwrap()
}

/// Runs `script` as `account`, on a machine that [`install`] has set up.
fn as_account(machine: &Machine, account: &str, script: &str) -> Command {
    let mut command = machine.host.command("sh");
    let enter = format!(
        "mount -n --bind bin /usr/local/bin; mount -n --bind group /etc/group
         mount -n --bind lib /var/lib; mount -n --bind run /run
         cd /; PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
         exec setpriv {account} sh -ec \"$0\""
    );
    command
        .current_dir(machine.device.scratch())
        .args(["-ec", &enter, script]);
    command
}

fn run_as(machine: &Machine, account: &str, args: &str) -> Outcome {
    let script = format!("exec dotset --dir /var/lib/dotset {args}");
    Process::spawn(&mut as_account(machine, account, &script)).finish()
}

/// A new machine of the founder's group, whose peer runs as the page's service.
fn install(lan: &Lan, founder: &Machine) -> Machine {
    let mut machine = Machine::blank(lan, "server");
    let script = r#"install -d bin lib run; install "$0" bin
                    echo dotset:x:61000: > group; chmod 644 group
                    install -d -o 61000 -g 61000 -m 700 lib/dotset
                    install -d -o 61000 -g 61000 run/dotset
                    install -d -o 61003 -g 61003 run/dotset-bans"#;
    let mut set_up = Command::new("sh");
    set_up
        .current_dir(machine.device.scratch())
        .args(["-ec", script, BINARY]);
    Process::spawn(&mut set_up).finish().ok();
    machine.device.dir = machine.device.scratch().join("lib/dotset");

    let invite = founder.ok(&["invite", "server"]);
    run_as(&machine, SERVICE, &format!("init --join {invite}")).ok();
    let serve = format!(
        "umask 077; exec {} --metrics [::]:{METRICS_PORT}",
        command_of("dotset.service")
    );
    let mut serve = as_account(&machine, SERVICE, &serve);
    machine.peer = Some(Serving::start(
        serve.env("RUNTIME_DIRECTORY", "/run/dotset"),
    ));
    machine
}

fn founder_and_server(lan: &Lan) -> (Machine, Machine) {
    let mut founder = Machine::found(lan, "founder");
    founder.start(&[]);
    let server = install(lan, &founder);
    until_meshed([&founder, &server]);
    (founder, server)
}

/// The metrics page at `address`, unless the packets are dropped.
fn scrape(from: &Host, address: &str) -> Option<String> {
    let script = format!(
        r"exec 3<>/dev/tcp/{address}/{METRICS_PORT}; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"
    );
    let outcome = Process::spawn(
        from.command("timeout")
            .args(["1.5", "bash", "-ec", &script]),
    )
    .finish();
    const TIMED_OUT: i32 = 124;
    (outcome.code != Some(TIMED_OUT)).then(|| outcome.ok())
}

fn rules(machine: &Machine) -> String {
    machine.host.sh("nft list ruleset")
}

#[test]
#[ignore = "needs root"]
fn the_service_is_open_to_its_group_and_no_other_account() {
    let lan = Lan::new(Addressing::DualStack);
    let (founder, server) = founder_and_server(&lan);

    run_as(&server, OPERATOR, "add set x").ok();
    run_as(&server, OPERATOR, "wait").ok();
    assert_eq!(founder.members(), ["x"]);
    run_as(&server, STRANGER, "list set").fails_with("--socket-group");
    let keys = Process::spawn(&mut as_account(&server, OPERATOR, "ls /var/lib/dotset")).finish();
    assert!(keys.stderr.contains("Permission denied"), "{keys:?}");
    until("the metrics show the founder", [&server], |server| {
        scrape(&founder.host, &server.host.ipv4())
            .is_some_and(|page| page.contains("\ndotset_peers_connected 1\n"))
    });
}

#[test]
#[ignore = "needs root"]
fn a_ban_blocks_traffic_on_another_host_until_it_expires() {
    let lan = Lan::new(Addressing::DualStack);
    let (founder, server) = founder_and_server(&lan);
    let visitor = lan.host();
    let addresses = [server.host.ipv4(), server.host.ipv6()];
    let is_served = |host: &Host| {
        addresses
            .iter()
            .all(|address| scrape(host, address).is_some())
    };
    server.host.sh("nft add table inet bystander");
    // The test's LAN has private addresses, and a minute is long to wait.
    let command = command_of("dotset-bans.service").replace("--every 1m", "--every 1s");
    let mirror = format!("exec {command} --allow-private");
    let mirror = Process::spawn(&mut as_account(&server, MIRROR, &mirror));
    until("an empty set loads", [&server], |server| {
        rules(server).contains("dotset_bans")
    });
    server.host.sh("nft delete table inet dotset_bans");
    until("a flushed table comes back", [&server], |server| {
        rules(server).contains("dotset_bans")
    });
    until("the visitor is served", [&server], |_| is_served(&visitor));

    founder.ok(&[&["add", "bans"], &NOT_ADDRESSES[..]].concat());
    founder.ok(&[
        "add",
        "bans",
        "203.0.113.0/24",
        "203.0.113.7",
        "203.0.113.129/25",
    ]);
    let banned = Instant::now();
    founder.ok(&[
        "add",
        "bans",
        &visitor.ipv4(),
        &visitor.ipv6(),
        "--ttl",
        &format!("{BAN:?}"),
    ]);
    until("the ban is in force", [&server], |server| {
        rules(server).contains(&visitor.ipv6())
    });
    println!("a ban reaches the firewall: {:.2?}", banned.elapsed());
    for address in &addresses {
        assert_eq!(scrape(&visitor, address), None);
    }
    until("others are served", [&server], |_| is_served(&founder.host));

    until("the ban ends", [&server], |server| {
        !rules(server).contains(&visitor.ipv6())
    });
    let late = banned
        .elapsed()
        .checked_sub(BAN)
        .expect("the ban ended early");
    println!("an expired ban leaves the firewall: {late:.2?}");
    until("the visitor is served again", [&server], |_| {
        is_served(&visitor)
    });

    let (loaded, log) = (rules(&server), mirror.stderr());
    assert!(loaded.contains("table inet bystander"), "{loaded}");
    assert_eq!(loaded.matches("elements").count(), 1, "{loaded}");
    assert!(loaded.contains("elements = { 203.0.113.0/24 }"), "{loaded}");
    assert!(log.contains("skipped") && !log.contains("failed"), "{log}");

    // A ban on the device that made it can still be lifted from there.
    let own = [founder.host.ipv4(), founder.host.ipv6(), "fe80::/64".into()];
    let own = own.each_ref().map(String::as_str);
    founder.ok(&[&["add", "bans"], &own[..]].concat());
    until("the founder is banned", [&server], |server| {
        rules(server).contains("fe80::/64")
    });
    founder.ok(&[&["remove", "bans"], &own[..]].concat());
    until("the founder is served again", [&server], |_| {
        is_served(&founder.host)
    });
}
