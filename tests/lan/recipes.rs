//! The files in contrib, run as docs/recipes.md says.
//!
//! There is no systemd here. A unit's command runs with the account, capabilities and directories
//! that the unit gives it, but not in its sandbox.

use std::{
    fs,
    io::Write,
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    machine::{BINARY, Machine, until, until_meshed},
    network::{Addressing, Host, Lan},
    support::{Outcome, Process, Serving},
};

const CONTRIB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/contrib");
const METRICS_PORT: u16 = 7381;
const BAN: Duration = Duration::from_secs(10);

// Accounts, as `setpriv` options. 61000 is the group `dotset`.
const SERVICE: &str = "--reuid 61000 --regid 61000 --clear-groups";
const ROOT: &str = "";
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

fn command_of(unit: &str) -> String {
    let unit = fs::read_to_string(format!("{CONTRIB}/systemd/{unit}")).unwrap();
    let mut lines = unit.lines();
    lines
        .find_map(|line| line.strip_prefix("ExecStart="))
        .unwrap()
        .into()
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

/// A new machine of the founder's group, whose peer runs as the service.
fn install(lan: &Lan, founder: &Machine, name: &str, rights: &[&str]) -> Machine {
    let mut machine = Machine::blank(lan, name);
    let script = r#"install -d bin lib run; install "$0" "$1/fail2ban/dotset-unban" bin
                    echo dotset:x:61000: > group; chmod 644 group
                    install -d -o 61000 -g 61000 -m 700 lib/dotset
                    install -d -o 61000 -g 61000 run/dotset
                    install -d -o 61003 -g 61003 run/dotset-bans"#;
    let mut set_up = Command::new("sh");
    set_up
        .current_dir(machine.device.scratch())
        .args(["-ec", script, BINARY, CONTRIB]);
    Process::spawn(&mut set_up).finish().ok();
    machine.device.dir = machine.device.scratch().join("lib/dotset");

    let invite = founder.ok(&[&["invite", name], rights].concat());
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
    let server = install(lan, &founder, "server", &[]);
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

/// fail2ban, with the shipped action in three jails that read one log. Each line names its jail.
fn start_fail2ban(machine: &Machine) -> Process {
    let dir = machine.device.scratch().join("fail2ban");
    for part in ["action.d", "filter.d", "../run/fail2ban"] {
        fs::create_dir_all(dir.join(part)).unwrap();
    }
    fs::copy(
        format!("{CONTRIB}/fail2ban/dotset.conf"),
        dir.join("action.d/dotset.conf"),
    )
    .unwrap();
    let jails = format!(
        "[DEFAULT]\nenabled = true\nbackend = polling\nlogpath = {}\nmaxretry = 1\nusedns = no\n\
         filter = offence[jail=%(__name__)s]\naction = dotset\n\
         [brief]\nbantime = 2\n[hour]\nbantime = 1h\n[ever]\nbantime = -1\n",
        machine.device.file("log", "")
    );
    let settings = "[Definition]\nloglevel = INFO\nlogtarget = STDERR\nsyslogsocket = auto\ndbfile = None\n\
         socket = /run/fail2ban/fail2ban.sock\npidfile = /run/fail2ban/pid\n";
    let filter = "[Definition]\ndatepattern = {NONE}\nfailregex = ^<jail> <ADDR>$\n";
    for (file, text) in [
        ("jail.conf", &*jails),
        ("fail2ban.conf", settings),
        ("filter.d/offence.conf", filter),
    ] {
        fs::write(dir.join(file), text).unwrap();
    }
    let server = format!("exec fail2ban-server -f -c {} start", dir.display());
    let server = Process::spawn(&mut as_account(machine, ROOT, &server));
    until("fail2ban runs", [machine], |_| {
        server.stderr().matches("' started").count() == 3
    });
    server
}

#[test]
#[ignore = "needs root and fail2ban"]
fn a_line_in_one_guests_log_blocks_the_address_everywhere_and_unbans_go_both_ways() {
    const OFFENDER: &str = "203.0.113.7";
    let lan = Lan::new(Addressing::DualStack);
    let (founder, server) = founder_and_server(&lan);
    let web = install(&lan, &founder, "web", &["--add", "bans"]);
    let firewall = format!("exec {}", command_of("dotset-bans.service"));
    let _firewalls =
        [&server, &web].map(|host| Process::spawn(&mut as_account(host, MIRROR, &firewall)));
    let fail2ban = start_fail2ban(&web);
    // In a process namespace, so that the script's pipeline ends with it.
    let unban = format!(
        "exec unshare --pid --fork --kill-child {}",
        command_of("dotset-unban.service")
    );
    let _unban = Process::spawn(&mut as_account(&web, ROOT, &unban));

    let offend = |jail: &str, address: &str| {
        let log = fs::File::options()
            .append(true)
            .open(web.device.scratch().join("log"));
        writeln!(log.unwrap(), "{jail} {address}").unwrap();
    };
    let until_blocked = |address: &str, is_blocked| {
        until("the firewalls follow", [&server, &web], |host| {
            rules(host).contains("dotset_bans") && rules(host).contains(address) == is_blocked
        })
    };
    let until_logged = |words: &str| until(words, [&web], |_| fail2ban.stderr().contains(words));
    let bans = || founder.ok(&["list", "bans", "--long"]);

    offend("hour", OFFENDER);
    until_blocked(OFFENDER, true);
    until("the ban names its host and jail", [&founder], |_| {
        bans().contains(" web ") && bans().ends_with(" hour\n")
    });

    // A short ban that runs out leaves the same host's longer one.
    offend("brief", OFFENDER);
    until_logged(&format!("[brief] Unban {OFFENDER}"));
    offend("brief", "203.0.113.8");
    until_blocked("203.0.113.8", true);
    until_blocked("203.0.113.8", false);
    until_blocked(OFFENDER, true);

    // An unban on another device reaches fail2ban, so the next offence bans again.
    founder.ok(&["remove", "bans", OFFENDER]);
    until_logged(&format!("[hour] Unban {OFFENDER}"));
    until_blocked(OFFENDER, false);
    offend("hour", OFFENDER);
    until_blocked(OFFENDER, true);

    // fail2ban's own unban leaves another device's ban.
    founder.ok(&["add", "bans", OFFENDER, "--ttl", "30d"]);
    founder.ok(&["wait"]);
    Process::spawn(&mut as_account(
        &web,
        ROOT,
        &format!("fail2ban-client unban {OFFENDER}"),
    ))
    .finish()
    .ok();
    until("only the founder's is left", [&founder], |_| {
        !bans().contains(" web ") && bans().contains(" founder ")
    });
    until_blocked(OFFENDER, true);

    offend("ever", "2001:DB8::9");
    until_blocked("2001:db8::9", true);
    until("that ban is for good", [&founder], |_| {
        bans().contains(" never ")
    });
    assert!(
        !fail2ban.stderr().contains("ERROR"),
        "{}",
        fail2ban.stderr()
    );
}
