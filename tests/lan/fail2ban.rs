//! fail2ban with the shipped action, on a guest that the recipes set up.

use std::{fs, io::Write};

use crate::{
    machine::{Machine, until, within},
    network::{Addressing, Lan},
    service::{CONTRIB, command_of},
    support::{Process, eventually},
};

const OFFENDER: &str = "203.0.113.7";
const JAILS: [(&str, &str); 4] = [
    ("hour", "bantime = 1h"),
    ("day", "bantime = 1d"),
    ("ever", "bantime = -1"),
    ("rising", "bantime = 6\nbantime.increment = true"),
];

/// Its jails read one log, in which each line names its jail.
struct Fail2ban<'a> {
    machine: &'a Machine,
    server: Process,
}

impl<'a> Fail2ban<'a> {
    /// The distribution's own settings, with the shipped files and these jails.
    fn configure(machine: &Machine) {
        let script = format!(
            "cp -r /etc/fail2ban .; rm fail2ban/jail.d/*; mkdir run/fail2ban
             cp {CONTRIB}/fail2ban/dotset.conf fail2ban/action.d"
        );
        machine.spawn_as_root(&script).finish().ok();
        let log = machine.device.file("log", "");
        let jail = |(name, settings)| {
            format!(
                "[{name}]\nenabled = true\nbackend = polling\nlogpath = {log}\nmaxretry = 1\nusedns = no\n\
                 banaction = nftables\nfilter = offence[jail={name}]\n{settings}\n"
            )
        };
        let shipped = fs::read_to_string(format!("{CONTRIB}/fail2ban/dotset.local")).unwrap();
        let sharing = JAILS.map(|(name, _)| shipped.replace("sshd", name));
        machine
            .device
            .file("fail2ban/jail.d/dotset.local", sharing.concat());
        let settings = "[DEFAULT]\nlogtarget = STDERR\ndbfile = /run/fail2ban/db\n";
        let filter = "[Definition]\ndatepattern = {NONE}\nfailregex = ^<jail> <ADDR>$\n";
        machine
            .device
            .file("fail2ban/jail.local", JAILS.map(jail).concat());
        machine.device.file("fail2ban/fail2ban.local", settings);
        machine
            .device
            .file("fail2ban/filter.d/offence.conf", filter);
    }

    fn start(machine: &'a Machine) -> Self {
        let server = machine.spawn_as_root("exec fail2ban-server -f -c $PWD/fail2ban start");
        eventually("fail2ban runs", || {
            server.stderr().matches("' started").count() == JAILS.len()
        });
        Self { machine, server }
    }

    fn offend(&self, jail: &str, address: &str) {
        let log = self.machine.device.scratch().join("log");
        writeln!(
            fs::File::options().append(true).open(log).unwrap(),
            "{jail} {address}"
        )
        .unwrap();
    }

    fn client(&self, args: &str) -> String {
        self.machine
            .spawn_as_root(&format!("fail2ban-client {args}"))
            .finish()
            .ok()
    }

    fn until_logged(&self, words: &str) {
        eventually(words, || self.server.stderr().contains(words));
    }

    fn blocks_locally(&self, address: &str) -> bool {
        let table = self
            .machine
            .host
            .sh("nft list table inet f2b-table 2>&1 || true");
        table.contains(address)
    }

    fn stop(self) {
        let log = self.server.terminate().stderr;
        assert!(!log.contains("ERROR"), "{log}");
    }
}

/// In a process namespace, so that the script's children end with it.
fn start_unban(machine: &Machine) -> Process {
    let command = command_of("dotset-unban.service");
    machine.spawn_as_root(&format!("exec unshare --pid --fork --kill-child {command}"))
}

fn hub_and_guest(lan: &Lan) -> (Machine, Machine) {
    let hub = Machine::hub(lan);
    let web = hub.enrol_server(lan, "web1");
    Fail2ban::configure(&web);
    (hub, web)
}

/// Waits until the hub's entries are by these devices and with these notes.
fn until_bans_are(hub: &Machine, expected: &[&str]) {
    until(&format!("the bans are {expected:?}"), [hub], |hub| {
        let entries = hub.device.json(&["list", "bans", "--long"]);
        let label = |entry: &serde_json::Value| {
            format!(
                "{} {}",
                entry["by"].as_str().unwrap(),
                entry["note"].as_str().unwrap_or("-")
            )
        };
        let mut labels = Vec::from_iter(entries.as_array().unwrap().iter().map(label));
        labels.sort();
        labels.dedup();
        labels == expected
    });
}

#[test]
#[ignore = "needs root and fail2ban"]
fn a_ban_is_local_and_shared_and_an_unban_lifts_just_its_own_even_after_a_restart() {
    let lan = Lan::new(Addressing::Ipv4);
    let (hub, mut web) = hub_and_guest(&lan);
    let _firewall = hub.start_firewall();
    let fail2ban = Fail2ban::start(&web);
    fail2ban.offend("hour", OFFENDER);
    until("the hub blocks it", [&hub], |hub| {
        hub.table().contains(OFFENDER)
    });
    assert!(fail2ban.blocks_locally(OFFENDER));
    fail2ban.offend("day", OFFENDER);
    until_bans_are(&hub, &["web1 day", "web1 hour"]);
    web.ok(&["add", "bans", OFFENDER, "--ttl", "30d"]);
    hub.ok(&["add", "bans", OFFENDER]);
    until_bans_are(&hub, &["hub -", "web1 -", "web1 day", "web1 hour"]);

    fail2ban.offend("hour", &hub.host.ipv4());
    fail2ban.until_logged(&format!("Ignore {} by command", hub.host.ipv4()));

    fail2ban.stop();
    let fail2ban = Fail2ban::start(&web);
    fail2ban.until_logged(&format!("[day] Restore Ban {OFFENDER}"));
    fail2ban.until_logged(&format!("[hour] Restore Ban {OFFENDER}"));
    // fail2ban logs a restored ban before it runs the actions, and until then an unban runs none.
    // A jail bans in order, and keeps track of each family by itself.
    fail2ban.offend("day", "2001:db8:7::1");
    fail2ban.offend("hour", "2001:db8:7::2");
    until("both jails have gone on", [&hub], |hub| {
        hub.device.list("bans").len() == 3
    });
    hub.ok(&["remove", "bans", "2001:db8:7::1", "2001:db8:7::2"]);
    fail2ban.client(&format!("set day unbanip {OFFENDER}"));
    until_bans_are(&hub, &["hub -", "web1 -", "web1 hour"]);
    fail2ban.client(&format!("unban {OFFENDER}"));
    until_bans_are(&hub, &["hub -", "web1 -"]);
    fail2ban.stop();

    // With the peer down, the local ban holds at once, and the shared one follows.
    web.stop();
    let fail2ban = Fail2ban::start(&web);
    fail2ban.offend("ever", "2001:DB8:7::9");
    eventually("it is banned here", || {
        fail2ban.blocks_locally("2001:db8:7::9") && web.device.list("bans").len() == 2
    });
    fail2ban.stop();
    web.start_service();
    until("the hub blocks it", [&hub], |hub| {
        hub.table().contains("2001:db8:7::9")
    });
}

#[test]
#[ignore = "needs root and fail2ban"]
fn a_removal_reaches_fail2ban_and_neither_an_expiry_nor_an_undone_removal_does() {
    let lan = Lan::new(Addressing::Ipv4);
    let (hub, web) = hub_and_guest(&lan);
    let (fail2ban, unban) = (Fail2ban::start(&web), start_unban(&web));

    // The shared ban expires while fail2ban still holds the address.
    fail2ban.offend("hour", "198.51.100.1");
    until_bans_are(&hub, &["web1 hour"]);
    hub.ok(&["add", "bans", "198.51.100.1", "--ttl", "2s"]);
    web.ok(&["wait"]);
    web.ok(&["remove", "bans", "198.51.100.1", "--mine"]);
    until_bans_are(&hub, &[]);
    fail2ban.offend("hour", OFFENDER);
    until_bans_are(&hub, &["web1 hour"]);
    hub.ok(&["remove", "bans", OFFENDER]);
    eventually("the removal is passed on", || {
        !fail2ban.blocks_locally(OFFENDER)
    });
    assert!(fail2ban.blocks_locally("198.51.100.1"));

    // An offender's record outlives its ban, so the next one is longer.
    fail2ban.offend("rising", OFFENDER);
    until_bans_are(&hub, &["web1 rising"]);
    fail2ban.offend("rising", OFFENDER);
    fail2ban.until_logged(&format!("[rising] Unban {OFFENDER}"));
    fail2ban.offend("rising", OFFENDER);
    fail2ban.until_logged(&format!("[rising] Increase Ban {OFFENDER}"));

    let many = Vec::from_iter((1..=224).map(|n| format!("198.18.0.{n}")));
    fail2ban.client(&format!("set day banip {}", many.join(" ")));
    until("all are shared", [&hub], |hub| {
        hub.ok(&["list", "bans"]).matches("198.18.").count() == 224
    });
    drop(unban);
    hub.ok(&["clear", "bans"]);
    hub.ok(&["undo", "--by", "hub", "--since", "1h"]);
    hub.ok(&["remove", "bans", &many[0], &many[223]]);
    web.ok(&["wait"]);
    let _unban = start_unban(&web);
    let took = until("both are unbanned", [&web], |_| {
        fail2ban.server.stderr().matches("[day] Unban").count() >= 2
    });
    within(10, "two removals among 224 that were undone", took);
    assert_eq!(
        fail2ban.client("get day banned").matches("198.18.").count(),
        222
    );
    fail2ban.stop();
}
