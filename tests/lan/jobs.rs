//! Jobs and members' addresses where they need a real network: NAT, a power cut, thirty hosts.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use crate::{
    fleet::idle_rate,
    machine::{BINARY, Machine, group, start_all, until, within},
    network::{Addressing, Lan},
    support::{Caller, Serving, eventually},
};

fn guest_of(hub: &Machine, lan: &Lan, name: &str) -> Machine {
    Machine::join(lan, name, &hub.ok(&["invite", name, "--read", "bans"]))
}

fn passes_check(machine: &Machine) -> bool {
    machine.status()["needs_attention"] == false
}

fn has_current_jobs(machine: &Machine, count: usize) -> bool {
    let jobs = machine.device.json(&["jobs"]);
    let jobs = jobs.as_array().unwrap().iter();
    jobs.filter(|job| job["state"] == "current").count() == count
}

#[test]
#[ignore = "needs root"]
fn a_guest_spares_the_nat_address_of_an_admin_that_it_never_meets_and_follows_a_move() {
    let internet = Lan::new(Addressing::Ipv4);
    let mut hub = Machine::found(&internet, "hub");
    hub.start(&[]);
    let mut guest = guest_of(&hub, &internet, "guest");
    let mut other = hub.invite(&internet, "other");
    guest.start(&[]);
    other.start(&[]);
    let router = internet.host();
    let nat_address = router.ipv4();
    let home = router.with_host_behind_nat();
    // A member dials no guest, and a guest cannot dial through the router.
    let admin = hub.device.invite_with("admin", &["--admin"]);
    let mut serve = home.command(BINARY);
    let _admin = Serving::start(serve.arg("--dir").arg(&admin.dir).arg("serve"));

    let mut firewall = Caller::connect(&guest.device);
    let mut expected = vec![
        format!("admin {nat_address}"),
        format!("hub {}", hub.host.ipv4()),
        format!("other {}", other.host.ipv4()),
    ];
    let started = Instant::now();
    eventually("all members are spared", || firewall.spared() == expected);
    within(10, "a guest spares an admin behind NAT", started.elapsed());
    assert!(!guest.neighbours().contains(&"admin".into()));

    other.host.change_address();
    expected.push(format!("other {}", other.host.ipv4()));
    let started = Instant::now();
    eventually("both are spared", || firewall.spared() == expected);
    within(30, "and a member's new address", started.elapsed());
}

#[test]
#[ignore = "needs root"]
fn the_hubs_check_fails_when_a_guest_with_a_job_loses_power_and_not_when_a_laptop_does() {
    let lan = Lan::new(Addressing::Ipv4);
    let mut hub = Machine::found(&lan, "hub");
    hub.start(&[]);
    let (mut host, mut laptop) = (guest_of(&hub, &lan, "host"), hub.invite(&lan, "laptop"));
    host.start(&[]);
    laptop.start(&["--roaming"]);
    let _jobs = [&host, &laptop].map(|machine| {
        let mut job = Caller::connect(&machine.device);
        job.report("loader", "current");
        job
    });
    until("both jobs are known", [&hub], |hub| {
        has_current_jobs(hub, 2) && passes_check(hub)
    });

    laptop.power_off();
    until("the laptop is gone", [&hub], |hub| {
        assert!(passes_check(hub), "{}", hub.ok(&["status"]));
        hub.problem_with("laptop") == "unreachable"
    });
    host.power_off();
    let took = until("the host is missed", [&hub], |hub| !passes_check(hub));
    within(30, "the check fails after a guest's power cut", took);
    println!("{}", hub.ok(&["status"]));
}

#[test]
#[ignore = "needs root"]
fn busy_jobs_on_thirty_hosts_add_little_traffic_and_the_hub_misses_a_distant_host() {
    let lan = Lan::new(Addressing::Ipv4);
    let names: [String; 30] = std::array::from_fn(|number| format!("peer{number:02}"));
    let mut all = group(&lan, names.each_ref().map(String::as_str));
    start_all(&mut all, &[]);
    until("nothing needs attention", &all, passes_check);
    let without_jobs = idle_rate(&all);
    println!("a peer of thirty sends at most {without_jobs} bytes a second");
    let mut callers = all
        .each_ref()
        .map(|machine| Caller::connect(&machine.device));
    let mut report = |state| {
        for caller in &mut callers {
            for name in ["dotset", "/etc/nginx/deny.conf", "/etc/dnsmasq.d/ads"] {
                caller.report(name, state);
            }
        }
    };
    report("current");
    until("all know of all jobs", &all, |machine| {
        has_current_jobs(machine, 90) && passes_check(machine)
    });

    // The jobs report as if a ban came every second. The bans' own traffic is left out.
    let is_measured = AtomicBool::new(false);
    let rate = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_measured.load(Relaxed) {
                report("behind");
                report("current");
                thread::sleep(Duration::from_secs(1));
            }
        });
        let rate = idle_rate(&all);
        is_measured.store(true, Relaxed);
        rate
    });
    println!("a peer of thirty with three busy jobs sends at most {rate} bytes a second");

    let near = all[0].neighbours();
    let far = (1..30).find(|&it| !near.contains(&all[it].name)).unwrap();
    all[far].power_off();
    let took = until("it is missed", &all[..1], |hub| !passes_check(hub));
    within(30, "the check fails after a distant power cut", took);
    // The busiest peer's rate also moves with its number of neighbours.
    assert!(rate < without_jobs + 1000);
}
