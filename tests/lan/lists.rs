//! From a download to nftables, nginx and dnsmasq, by the commands that the docs give.

use std::{fs, path::Path};

use crate::{
    machine::{BINARY, Machine, until},
    network::{Addressing, Host, Lan},
    support::{Outcome, Process},
};

/// The line of a page of the docs that has `words`, for a list on this machine and with less waiting.
fn documented(page: &str, words: &str) -> String {
    let page = fs::read_to_string(format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let line = page.lines().find(|line| line.contains(words)).unwrap();
    line.replace("https://lists.example", "http://127.0.0.1")
        .replace("/run/", "")
        .replace("/etc/dnsmasq.d/", "")
        .replace("--every 1m", "--every 1s")
        .replace("systemctl restart dnsmasq", "echo written")
}

fn spawn(machine: &Machine, script: &str) -> Process {
    let bin = Path::new(BINARY).parent().unwrap().display();
    let mut shell = machine.host.command("sh");
    shell
        .current_dir(machine.device.scratch())
        .env("no_proxy", "*");
    shell.env("PATH", format!("{bin}:/usr/sbin:/usr/bin:/sbin:/bin"));
    Process::spawn(
        shell
            .env("DOTSET_DIR", &machine.device.dir)
            .args(["-c", script]),
    )
}

fn run(machine: &Machine, script: &str) -> Outcome {
    spawn(machine, script).finish()
}

/// The HTTP status that `from` gets, which is 000 if its packets are dropped.
fn status_for(from: &Host, server: &str) -> String {
    from.sh(&format!(
        "curl -s --noproxy '*' -m 2 -o /dev/null -w '%{{http_code}}' http://{server}/page || true"
    ))
}

/// A running peer, and nginx, which serves `www` with these directives.
fn web_server(lan: &Lan, directives: &str) -> Machine {
    let mut server = Machine::found(lan, "server");
    server.start(&[]);
    fs::create_dir(server.device.scratch().join("www")).unwrap();
    server.device.file("www/page", "");
    let settings = format!(
        "daemon off; master_process off; pid pid; events {{}}
         http {{ access_log off; server {{ listen 80; root www; {directives} }} }}"
    );
    server.device.file("nginx.conf", settings);
    server
}

fn start_nginx(server: &Machine) -> Process {
    let nginx = spawn(server, "exec nginx -e stderr -p $PWD -c nginx.conf");
    until("nginx serves", [server], |_| {
        status_for(&server.host, "127.0.0.1") == "200"
    });
    nginx
}

#[test]
#[ignore = "needs root, nftables, nginx and curl"]
fn an_error_page_a_cut_download_a_flush_and_private_ranges_do_no_harm() {
    let lan = Lan::new(Addressing::Ipv4);
    let (server, attacker, colleague) = (web_server(&lan, ""), lan.host(), lan.host());
    server.host.sh("ip address add 192.168.7.1/24 dev eth0");
    colleague.sh("ip address add 192.168.7.2/24 dev eth0");
    let _nginx = start_nginx(&server);
    let download = documented("lists.md", "dotset replace drop");
    let publish = |list: &str| {
        server.device.file("www/drop.txt", list);
        run(&server, &download)
    };
    let mut lines: Vec<_> = (0..100)
        .map(|n| format!("203.0.113.{} ; REF", 2 * n))
        .collect();
    lines.extend([
        "192.168.0.0/16".into(),
        "127.0.0.0/8".into(),
        attacker.ipv4(),
    ]);
    publish(&lines.join("\n")).ok();
    let mirror = documented("lists.md", "dotset mirror drop");
    let _mirror = spawn(&server, &format!("exec {mirror}"));
    let until_only_the_attacker_is_blocked = || {
        until("the list is in force", [&server], |server| {
            server
                .host
                .sh("nft list ruleset")
                .contains(&attacker.ipv4())
        });
        assert_eq!(status_for(&attacker, &server.host.ipv4()), "000");
        until("the LAN is served", [&server], |_| {
            status_for(&colleague, "192.168.7.1") == "200"
        });
    };
    until_only_the_attacker_is_blocked();

    publish("<!DOCTYPE html>\n<p>Try again later").fails_with("web page");
    publish("404: Not Found").fails_with("web page");
    publish("").fails_with("--allow-empty");
    publish(&lines[..40].join("\n")).fails_with("63 of the 103 members");
    fs::remove_file(server.device.scratch().join("www/drop.txt")).unwrap();
    assert!(run(&server, &download).stderr.contains("404"));
    assert_eq!(server.device.list("drop").len(), lines.len());

    server.host.sh("nft flush ruleset");
    until_only_the_attacker_is_blocked();
}

#[test]
#[ignore = "needs root, nginx, dnsmasq and curl"]
fn nginx_refuses_a_banned_address_and_dnsmasq_a_listed_name() {
    let lan = Lan::new(Addressing::Ipv4);
    let (server, attacker) = (web_server(&lan, "include deny.conf;"), lan.host());
    let hostile = [
        "198.51.100.9; allow all",
        "x.example/\nconf-file=/missing",
        "#",
    ];
    server.ok(&[&["add", "bans", &attacker.ipv4()], &hostile[..]].concat());
    let mirror = "exec dotset mirror bans deny.conf --format nginx --exec 'echo written'";
    assert_eq!(spawn(&server, mirror).line(), "written");
    let _nginx = start_nginx(&server);
    until("the attacker is refused", [&server], |_| {
        status_for(&attacker, &server.host.ipv4()) == "403"
    });

    let list = "127.0.0.1 localhost\n0.0.0.0 Ads.Example\n";
    server.device.file("www/hosts.txt", list);
    let download = documented("recipes.md", "dotset replace ads");
    run(&server, &download).ok();
    server.ok(&[&["add", "ads"], &hostile[..]].concat());
    server.ok(&["add", "allowed", "cdn.ads.example", "--as", "domain"]);
    let mirror = format!("exec {}", documented("recipes.md", "dotset mirror ads"));
    assert_eq!(spawn(&server, &mirror).line(), "written");
    let _resolvers = [
        "-C /dev/null -p 5300 --address=/example/198.51.100.1",
        "-C ads.conf --server=127.0.0.1#5300",
    ]
    .map(|flags| spawn(&server, &format!("exec dnsmasq -d -R -h {flags}")));
    server.device.file("resolv.conf", "nameserver 127.0.0.1\n");
    let resolves = |name: &str| {
        let script = format!("mount -n --bind resolv.conf /etc/resolv.conf && getent hosts {name}");
        run(&server, &script).stdout.starts_with("198.51.100.1")
    };
    until("other names resolve", [&server], |_| {
        resolves("shop.example") && resolves("cdn.ads.example")
    });
    assert!(!resolves("ads.example") && !resolves("t.ads.example"));
}
