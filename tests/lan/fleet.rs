//! What `status` says of devices that it has no connection to, and what that costs.

use std::{
    fs,
    time::{Instant, SystemTime},
};

use serde_json::Value;

use crate::{
    machine::{BINARY, Machine, group, start_all, until, until_meshed},
    network::{Addressing, Lan},
    support::{Device, Serving, eventually},
};

const IDLE_SECONDS: u64 = 30;

fn devices(device: &Device) -> Vec<Value> {
    device.status()["peers"].as_array().unwrap().clone()
}

/// The names of the devices that are connected, or reached through one that is.
fn reached(machine: &Machine) -> Vec<Value> {
    let is_reached = |device: &Value| device["connected"] == true || device["via"].is_string();
    let devices = devices(&machine.device).into_iter().filter(is_reached);
    devices.map(|device| device["name"].clone()).collect()
}

/// The most that any of `machines` sends in a second, averaged over [`IDLE_SECONDS`].
pub fn idle_rate(machines: &[Machine]) -> u64 {
    let sent = |machine: &Machine| {
        let bytes = machine.status()["udp_bytes_sent"].as_u64().unwrap();
        (bytes, Instant::now())
    };
    let before: Vec<_> = machines.iter().map(sent).collect();
    std::thread::sleep(std::time::Duration::from_secs(IDLE_SECONDS));
    let rates = machines.iter().map(sent).zip(before);
    let rates = rates.map(|(now, then)| (now.0 - then.0) / (now.1 - then.1).as_secs());
    rates.max().unwrap()
}

#[test]
#[ignore = "needs root"]
fn two_devices_behind_nat_are_reached_through_the_hub_until_one_stops() {
    let internet = Lan::new(Addressing::Ipv4);
    let mut hub = Machine::found(&internet, "hub");
    hub.start(&[]);
    let homes = [(); 2].map(|()| internet.host().with_host_behind_nat());
    let [a, b] = ["a", "b"].map(|name| hub.device.invite(name));
    let [_a, peer_b] = [(&a, &homes[0]), (&b, &homes[1])].map(|(device, home)| {
        let mut serve = home.command(BINARY);
        Serving::start(serve.arg("--dir").arg(&device.dir).arg("serve"))
    });
    for device in [&a, &b] {
        eventually("it has given up dialling, and nothing is wrong", || {
            let other = &devices(device)[0];
            other["problem"]["code"] == "indirect"
                && other["via"] == "hub"
                && device.run(&["status", "--check"]).code == Some(0)
        });
    }
    println!("{}", a.ok(&["status"]));

    peer_b.stop();
    eventually("the other is missed", || {
        let checked = a.run(&["status", "--check"]);
        checked.code == Some(1) && checked.stdout.contains("not heard from since")
    });
    println!("{}", a.ok(&["status"]));
}

#[test]
#[ignore = "needs root"]
fn each_half_of_thirty_knows_which_devices_it_has_lost() {
    let lan = Lan::new(Addressing::Ipv4);
    let names: [String; 30] = std::array::from_fn(|number| format!("peer{number:02}"));
    let mut all = group(&lan, names.each_ref().map(String::as_str));
    start_all(&mut all, &[]);
    let until_each_reaches = |part: &[Machine]| {
        until("each reaches exactly its part", part, |machine| {
            let others = part.iter().filter(|other| other.name != machine.name);
            reached(machine).iter().eq(others.map(|other| &other.name))
        })
    };
    until_each_reaches(&all);
    assert!(all[0].ok(&["status"]).contains("reached through peer"));
    until("nothing needs attention", &all, |machine| {
        machine.status()["needs_attention"] == false
    });

    let (left, right) = all.split_at(15);
    let pairs = |half| -> Vec<_> {
        let hosts = || <[Machine]>::iter(half).map(|machine| &machine.host);
        hosts().flat_map(|a| hosts().map(move |b| (a, b))).collect()
    };
    lan.allow_only(&[pairs(left), pairs(right)].concat());
    let took = until_each_reaches(left) + until_each_reaches(right);
    println!("both halves of 30 know of the cut: {took:.2?}");
    let checked = all[0].run(&["status", "--check"]);
    assert_eq!(checked.code, Some(1));
    assert!(checked.stdout.matches("not heard from since").count() >= 15);

    lan.heal();
    // A half meets the other when it next swaps a neighbour, which this does not wait for.
    all[0].stop();
    let far = all[29].host.ipv4();
    all[0].start(&["--peer", &far]);
    let took = until("all reach all again", &all, |machine| {
        reached(machine).len() == 29
    });
    println!("and of its end: {took:.2?}");
}

#[test]
#[ignore = "needs root"]
fn an_idle_group_of_five_sends_under_a_kilobyte_a_second_and_writes_no_file() {
    let lan = Lan::new(Addressing::Ipv4);
    let mut all = group(&lan, ["a", "b", "c", "d", "e"]);
    start_all(&mut all, &[]);
    until_meshed(&all);
    let last_write = |machine: &Machine| {
        let files = fs::read_dir(&machine.device.dir).unwrap();
        let times = files.filter_map(|file| file.ok()?.metadata().ok()?.modified().ok());
        times.max().unwrap()
    };
    until("the start is over", &all, |machine| {
        last_write(machine)
            .elapsed()
            .is_ok_and(|age| age.as_secs() >= 5)
    });
    let started = SystemTime::now();
    let rate = idle_rate(&all);
    println!("an idle peer of five sends at most {rate} bytes a second");
    assert!(rate < 1000);
    assert!(all.iter().all(|machine| last_write(machine) < started));
}
