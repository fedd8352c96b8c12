//! SIGKILL at random moments: every acknowledged write is there, and the directory always opens.
//!
//! `DOTSET_KILLS` is how many kills the tests here make between them.

use std::{
    collections::BTreeSet,
    fs,
    io::{BufRead, BufReader, Write},
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    is_staging, seeded, setting,
    support::{Device, Process, eventually},
};

const TESTS: usize = 15;
const ATTEMPTS_PER_KILL: usize = 100;
/// More than one commit's worth.
const BULK: usize = 12_000;
const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

/// Calls `attempt` with moments within `length`, until this test has had its share of kills.
/// An attempt returns whether its kill cut anything short, and only those count.
pub fn at_random_moments(length: Duration, mut attempt: impl FnMut(Duration) -> bool) {
    let wanted = setting::<usize>("DOTSET_KILLS", "16").div_ceil(TESTS);
    let mut rng = seeded();
    let kills = (0..wanted * ATTEMPTS_PER_KILL)
        .filter(|_| attempt(length.mul_f64(rng.f64())))
        .take(wanted)
        .count();
    assert_eq!(kills, wanted, "the kills keep missing their moment");
    println!("{kills} kills, within {length:.0?} of the start");
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    let _kept = work();
    started.elapsed()
}

/// Returns what the process had printed, if it was still running.
pub fn kill_after(moment: Duration, process: Process) -> Option<String> {
    thread::sleep(moment);
    process.signal(Signal::SIGKILL);
    let outcome = process.finish();
    match outcome.code {
        None => Some(outcome.stdout),
        Some(_) => {
            outcome.ok();
            None
        }
    }
}

fn members(device: &Device, set: &str) -> BTreeSet<String> {
    device.list(set).into_iter().collect()
}

/// The members of the set `bulk`, and a file from which to import them.
fn bulk(device: &Device) -> (BTreeSet<String>, String) {
    let members: BTreeSet<_> = (0..BULK).map(|number| format!("host-{number}")).collect();
    let record = |member| format!("{}\n", json!({ "set": "bulk", "member": member }));
    let file = device.file("bulk", members.iter().map(record).collect::<String>());
    (members, file)
}

/// An admin with a set that no guest here may read, and which must outlast all that one does.
fn admin_with_keys(name: &str) -> Device {
    let admin = Device::found(name);
    admin.ok(&["add", "keys", "hidden"]);
    admin
}

/// The members of `set` and the keys of `set:map`. Each must have itself for its note and its value.
fn noted(device: &Device) -> BTreeSet<String> {
    let rows = ["set:add-wins", "set:map"].map(|set| device.json(&["list", set, "--long"]));
    let member = |row: &Value| {
        let is_whole =
            row["note"] == row["member"] && row.get("value").is_none_or(|it| *it == row["note"]);
        assert!(is_whole && row["by"].is_string(), "{row}");
        row["member"].as_str().unwrap().to_owned()
    };
    rows.iter()
        .flat_map(|rows| rows.as_array().unwrap())
        .map(member)
        .collect()
}

/// Adds, puts and removes until the peer is gone. Returns the member whose write was left unanswered.
fn write_until_cut(device: &Device, round: u32, record: &mut BTreeSet<String>) -> Option<String> {
    let mut socket = BufReader::new(dotset::socket::connect(&device.dir).ok()?);
    (0..).find_map(|number| {
        let (op, member) = match record.first() {
            Some(oldest) if number % 3 == 2 => ("remove", oldest.clone()),
            _ if number % 3 == 1 => ("put", format!("{round}/{number}/key")),
            _ => ("add", format!("{round}/{number}")),
        };
        let set = if member.ends_with("key") { "set:map" } else { "set:add-wins" };
        let request = match op {
            "add" => json!({ "op": op, "set": set, "members": [member], "note": member }),
            "put" => json!({ "op": op, "set": set, "pairs": [{ "key": member, "value": member }], "note": member }),
            _ => json!({ "op": op, "set": set, "members": [member] }),
        };
        let mut reply = String::new();
        let sent = socket.get_mut().write_all(format!("{request}\n").as_bytes());
        if sent.and_then(|()| socket.read_line(&mut reply)).is_err() || !reply.ends_with('\n') {
            return Some(member);
        }
        assert!(reply.parse::<Value>().unwrap()["ok"].is_object(), "{reply}");
        match op {
            "remove" => record.remove(&member),
            _ => record.insert(member),
        };
        None
    })
}

/// `check` is given what the device holds after each kill.
fn kill_amid_writes(device: &Device, mut check: impl FnMut(&BTreeSet<String>)) {
    let (mut record, mut round) = (BTreeSet::new(), 0);
    at_random_moments(Duration::from_millis(300), |moment| {
        let peer = device.serve(&[]);
        round += 1;
        let unanswered = thread::scope(|scope| {
            scope.spawn(|| kill_after(moment, peer.process));
            write_until_cut(device, round, &mut record)
        });
        let found = noted(device);
        for member in found.symmetric_difference(&record) {
            assert_eq!(Some(member), unanswered.as_ref());
        }
        record = found;
        check(&record);
        unanswered.is_some() && !record.is_empty()
    });
}

#[test]
fn a_peer_killed_amid_writes_keeps_every_acknowledged_one() {
    kill_amid_writes(&Device::found("a"), |_| {});
}

/// The link is cut while it writes, so its removals reach the admin only by its own record of them.
#[test]
fn a_guest_killed_amid_writes_hands_every_acknowledged_one_to_a_member() {
    let admin = admin_with_keys("admin");
    let _admins_peer = admin.serve(&["--faults", "block=all"]);
    let guest = admin.invite_with("guest", &["--write", "set"]);
    kill_amid_writes(&guest, |record| {
        admin.ok(&["faults", "off"]);
        let guests_peer = guest.serve(&[]);
        guest.ok(&["wait", "--timeout", "50s"]);
        guests_peer.stop();
        admin.ok(&["faults", "block=all"]);
        assert_eq!((&noted(&admin), admin.list("keys").len()), (record, 1));
    });
}

#[test]
fn a_member_killed_while_it_becomes_a_guest_exports_its_writes_and_keeps_nothing_hidden() {
    let (admin, mut own) = (admin_with_keys("admin"), BTreeSet::new());
    let _admins_peer = admin.serve(&[]);
    let mut prepare = || {
        let name = format!("device-{}", own.len());
        let device = admin.invite(&name);
        let peer = device.serve(&[]);
        device.ok(&["wait", "--timeout", "50s"]);
        peer.stop();
        device.ok(&["add", "set", &name]);
        let invite = admin.ok(&["invite", &name, "--replace", "--add", "set"]);
        own.insert(name);
        (device, invite, own.clone())
    };
    let finish = |device: &Device, invite: &str| {
        let peer = device.serve(&["--join", invite]);
        device.ok(&["import", device.dir.join("unsent.jsonl").to_str().unwrap()]);
        device.ok(&["wait", "--timeout", "50s"]);
        peer.stop();
    };
    let (rehearsal, invite, _) = prepare();
    let length = timed(|| rehearsal.ok(&["init", "--join", &invite]));
    finish(&rehearsal, &invite);
    at_random_moments(length, |moment| {
        let (device, invite, own) = prepare();
        let killed = kill_after(moment, device.spawn(&["init", "--join", &invite]));
        finish(&device, &invite);
        assert_eq!((members(&admin, "set"), admin.list("keys").len()), (own, 1));
        assert!(!device.any_file_holds("hidden"));
        killed.is_some()
    });
}

#[test]
fn a_killed_offline_add_loses_no_earlier_one() {
    let (device, mut acknowledged) = (Device::found("a"), BTreeSet::new());
    let length = timed(|| device.ok(&["add", "set", "first"]));
    at_random_moments(length, |moment| {
        let member = acknowledged.len().to_string();
        device.ok(&["add", "set", &member]);
        acknowledged.insert(member);
        let killed = kill_after(moment, device.spawn(&["add", "set", "doomed"]));
        assert!(members(&device, "set").is_superset(&acknowledged));
        killed.is_some()
    });
}

/// `import_and_kill` returns whether the import was cut short.
fn kill_imports(import_and_kill: impl Fn(&Device, &[&str], Duration) -> bool) {
    let rehearsal = Device::found("a");
    let (all, file) = bulk(&rehearsal);
    let import = ["import", &file];
    at_random_moments(timed(|| rehearsal.ok(&import)), |moment| {
        let device = Device::found("a");
        device.ok(&["add", "set", "earlier"]);
        let cut_short = import_and_kill(&device, &import, moment);
        assert_eq!(device.list("set"), ["earlier"]);
        if cut_short {
            assert!(members(&device, "bulk").is_subset(&all));
            device.ok(&import);
        }
        assert!(members(&device, "bulk") == all);
        cut_short
    });
}

#[test]
fn a_killed_offline_import_can_be_repeated() {
    kill_imports(|device, import, moment| kill_after(moment, device.spawn(import)).is_some());
}

#[test]
fn an_import_whose_peer_is_killed_either_fails_or_is_whole() {
    kill_imports(|device, import, moment| {
        let peer = device.serve(&[]);
        let import = device.spawn(import);
        kill_after(moment, peer.process);
        import.finish().code != Some(0)
    });
}

/// `invite` makes a newcomer of the source's group, by its name.
fn kill_first_syncs(invite: impl Fn(&Device, &str) -> Device) {
    let source = admin_with_keys("source");
    source.ok(&["put", "set", "key", "key", "--note", "key"]);
    let (all, file) = bulk(&source);
    source.ok(&["import", &file]);
    let (mut serving, mut newcomers) = (Some(source.serve(&[])), BTreeSet::new());
    let finish_sync = |device: &Device| device.ok(&["wait", "--timeout", "50s"]);
    let rehearsal = invite(&source, "rehearsal");
    let length = timed(|| (rehearsal.serve(&[]), finish_sync(&rehearsal)));

    at_random_moments(length, |moment| {
        let name = format!("newcomer-{}", newcomers.len());
        let newcomer = invite(&source, &name);
        newcomer.ok(&["add", "newcomers", &name]);
        newcomers.insert(name);
        let syncing = newcomer.serve(&[]);
        if newcomers.len() % 2 == 0 {
            kill_after(moment, serving.take().unwrap().process);
            syncing.stop();
        } else {
            kill_after(moment, syncing.process);
        }
        let cut_short = newcomer.list("bulk").len() < BULK;

        let address = serving.get_or_insert_with(|| source.serve(&[])).address;
        let again = newcomer.serve(&["--peer", &address.to_string()]);
        finish_sync(&newcomer);
        again.stop();
        for device in [&source, &newcomer] {
            assert!(members(device, "bulk") == all);
            assert_eq!(members(device, "newcomers"), newcomers);
            assert_eq!(Vec::from_iter(noted(device)), ["key"]);
        }
        assert_eq!(source.list("keys"), ["hidden"]);
        cut_short
    });
}

#[test]
fn a_first_sync_with_either_end_killed_loses_nothing_on_either_side() {
    kill_first_syncs(Device::invite);
}

#[test]
fn a_guests_first_sync_with_either_end_killed_loses_nothing_on_either_side() {
    let rights = ["--read", "bulk", "--read", "set", "--add", "newcomers"];
    kill_first_syncs(|source, name| source.invite_with(name, &rights));
}

#[test]
fn a_peer_killed_amid_a_staged_catch_up_gives_its_job_all_or_nothing_and_remembers_it() {
    let (source, mut count) = (Device::found("source"), 0);
    source.ok(&["import", &bulk(&source).1]);
    let (all, _source) = (source.ok(&["list", "bulk"]), source.serve(&[]));
    let mut start_staging = || {
        count += 1;
        source.ok(&["faults", "rate=20kB/s"]);
        let device = source.invite(&format!("device-{count}"));
        let (peer, file) = (device.serve(&[]), device.file("mirrored", "old\n"));
        let mirror = device.spawn(&["mirror", "bulk", &file, "--exec", "wc -l <$DOTSET_FILE"]);
        eventually("its job waits", || mirror.stderr().contains("caught up"));
        eventually("it is staging", || is_staging(&device.status()));
        source.ok(&["faults", "off"]);
        (device, peer, mirror, file)
    };
    let length = {
        let (_device, _peer, mirror, _) = start_staging();
        timed(|| mirror.line())
    };
    at_random_moments(length, |moment| {
        let (device, peer, mirror, file) = start_staging();
        kill_after(moment, peer.process);
        let cut_short = device.list("bulk").len() < BULK;
        let jobs = device.json(&["jobs"]);
        let mut jobs = jobs.as_array().unwrap().iter();
        assert!(jobs.any(|job| job["name"] == file && job["state"] == "stopped"));

        let _again = device.serve(&[]);
        assert_eq!(mirror.line().trim(), BULK.to_string());
        assert!(fs::read_to_string(&file).unwrap() == all);
        device.ok(&["wait", "--peers", "1", "--timeout", "50s"]);
        assert!(
            mirror
                .terminate()
                .stdout
                .lines()
                .all(|it| it.trim() == BULK.to_string())
        );
        cut_short
    });
}

#[test]
fn a_killed_init_can_be_repeated() {
    at_random_moments(timed(|| Device::found("a")), |moment| {
        let (device, init) = (Device::blank(), ["init", "--name", "a"]);
        let killed = kill_after(moment, device.spawn(&init));
        device.ok(&init);
        device.ok(&["add", "set", "x"]);
        assert_eq!(device.list("set"), ["x"]);
        killed.is_some()
    });
}

#[test]
fn a_peer_killed_while_it_founds_a_group_starts_again_as_its_admin() {
    let rehearsal = Device::blank();
    at_random_moments(timed(|| rehearsal.serve(&[])), |moment| {
        let device = Device::blank();
        let printed = kill_after(moment, device.spawn(&SERVE));
        let _again = device.serve(&[]);
        device.ok(&["add", "set", "x"]);
        device.ok(&["invite", "second"]);
        printed.unwrap().is_empty()
    });
}

#[test]
fn a_peer_killed_while_it_joins_starts_again_and_finds_the_group() {
    let (founder, rehearsal, mut joined) = (Device::blank(), Device::blank(), 0);
    let _founder = founder.serve(&[]);
    founder.ok(&["add", "set", "x"]);
    let invite = founder.ok(&["invite", "rehearsal"]);
    let length = timed(|| rehearsal.serve(&["--join", invite.trim()]));
    at_random_moments(length, |moment| {
        joined += 1;
        let invite = founder.ok(&["invite", &format!("device-{joined}")]);
        let (device, join) = (Device::blank(), ["--join", invite.trim()]);
        let printed = kill_after(moment, device.spawn(&[&SERVE[..], &join].concat()));
        // Once the directory has an identity, the invite must not be needed again.
        let is_set_up = device.dir.join("keys/identity.json").exists();
        let again = device.serve(if is_set_up { &[] } else { &join });
        device.ok(&["wait", "--timeout", "50s"]);
        assert_eq!(device.list("set"), ["x"]);
        again.stop();
        printed.unwrap().is_empty()
    });
}

#[test]
fn an_enrolment_with_either_end_killed_lets_one_key_in_and_no_second() {
    let admin = Device::found("admin");
    let (mut serving, mut count) = (Some(admin.serve(&[])), 0);
    let rehearsal = admin.invite("rehearsal");
    let length = timed(|| (rehearsal.serve(&[]), rehearsal.ok(&["wait"])));
    at_random_moments(length, |moment| {
        count += 1;
        let name = format!("device-{count}");
        let invite = admin.ok(&["invite", &name]);
        let racers = [(); 2].map(|()| Device::blank().join(&invite));
        racers[0].ok(&["add", "early", &name]);
        let joining = racers[0].spawn(&SERVE);
        if count % 2 == 0 {
            kill_after(moment, serving.take().unwrap().process);
            drop(joining);
        } else {
            kill_after(moment, joining);
        }
        let was_used = admin.status()["invites"] == json!([]);
        let cut_short = !admin.list("early").contains(&name);

        // The second machine asks first, and may win only if the first had not.
        let address = serving.get_or_insert_with(|| admin.serve(&[])).address;
        let waits = [1, 0].map(|racer| {
            let _peer = racers[racer].serve(&["--peer", &address.to_string()]);
            racers[racer].run(&["wait", "--timeout", "50s"]).code == Some(0)
        });
        assert!(waits == [false, true] || (waits == [true, false] && !was_used));
        assert_eq!(admin.list("early").contains(&name), waits[1]);
        assert!(racers[0].list("early").contains(&name));
        cut_short
    });
}

#[test]
fn a_killed_rotation_leaves_an_admin_whose_devices_go_on() {
    let admin = Device::found("admin");
    let member = admin.invite_with("member", &["--offline"]);
    let length = timed(|| admin.ok(&["rotate"]));
    at_random_moments(length, |moment| {
        let killed = kill_after(moment, admin.spawn(&["rotate"]));
        let peer = admin.serve(&[]);
        assert_eq!(admin.status()["admin"], true);
        let _members_peer = member.serve(&["--peer", &peer.address.to_string()]);
        member.ok(&["wait", "--timeout", "50s"]);
        killed.is_some()
    });
}
