//! Jobs: a check that passes means that every list is enforced. And the flags of `serve` that go with them.

use std::{
    fs,
    os::unix::net::{UnixDatagram, UnixStream},
};

use nix::{sys::signal::Signal, unistd::getegid};
use serde_json::{Value, json};

use crate::{
    fleet::{until_check, until_field},
    keys::{entry, has_notice},
    support::{Caller, DEADLINE, Device, Serving, eventually},
};

fn jobs(at: &Device) -> Vec<Value> {
    at.json(&["jobs"]).as_array().unwrap().clone()
}

/// Waits until `at` knows of exactly one job, in `state`.
#[track_caller]
fn until_state(at: &Device, state: &str) -> Value {
    let mut found = Vec::new();
    eventually(&format!("the job is {state}"), || {
        found = jobs(at);
        found.len() == 1 && found[0]["state"] == state && found[0]["away"] == false
    });
    found.remove(0)
}

fn check(device: &Device) -> Option<i32> {
    device.run(&["status", "--check"]).code
}

/// Starts a peer again where the others know it.
fn serve_at(device: &Device, earlier: Serving, args: &[&str]) -> Serving {
    let address = earlier.address.to_string();
    drop(earlier);
    Serving::start(device.command(&["serve", "--listen", &address]).args(args))
}

#[test]
fn a_guests_mirror_fails_stops_and_ends_at_a_member_that_it_does_not_reach() {
    let hub = Device::found("hub");
    let _hub = hub.serve(&[]);
    let far = hub.invite("far");
    let fars_peer = far.serve(&["--metrics", "127.0.0.1:0"]);
    let guest = hub.invite_with("guest", &["--read", "bans"]);
    let _guests_peer = guest.serve(&["--faults", "block=far"]);
    until_field(&far, "guest", "via", "hub");

    let (file, mended) = (guest.file("a \"file\"", ""), guest.scratch().join("mended"));
    let command = format!("test -e {}", mended.display());
    let start = || guest.spawn(&["mirror", "bans", &file, "--exec", &command, "--every", "1s"]);
    let mirror = start();
    let job = until_state(&far, "failing");
    assert_eq!(
        (&job["device"], &job["name"]),
        (&json!("guest"), &json!(file))
    );
    assert_eq!(
        (&job["at_ms"], &job["needs_attention"]),
        (&Value::Null, &json!(true))
    );
    let trouble = format!("the mirror {file} is failing: the command failed");
    assert!(guest.ok(&["status"]).contains(&format!("! {trouble}")));
    assert!(far.ok(&["status"]).contains(&format!("! guest: {trouble}")));
    let labels = format!("{{device=\"guest\",kind=\"mirror\",name={file:?}}}");
    let metrics = fars_peer.metrics();
    assert!(
        metrics.contains(&format!("dotset_job_failing{labels} 1")),
        "{metrics}"
    );
    assert!(metrics.contains("dotset_peer_hook_failing{peer=\"guest\"} 1"));

    fs::write(mended, "").unwrap();
    assert!(until_state(&far, "current")["at_ms"].is_u64());
    until_check(&hub, 0);
    mirror.terminate();
    until_state(&far, "stopped");
    until_check(&hub, 1);

    let mirror = start();
    until_state(&far, "current");
    mirror.signal(Signal::SIGINT);
    assert_eq!(mirror.finish().code, Some(130));
    assert!(jobs(&guest).is_empty());
    eventually("the job is gone", || jobs(&far).is_empty());
    until_check(&hub, 0);
}

#[test]
fn a_job_outlives_its_peer_and_registers_again_by_itself() {
    let device = Device::found("a");
    let peer = device.serve(&[]);
    let file = device.file("file", "");
    let mirror = device.spawn(&["mirror", "bans", &file]);
    until_state(&device, "current");
    device
        .run(&["mirror", "bans", &file])
        .fails_with("already running");
    device
        .run(&["jobs", "--forget", &file])
        .fails_with("already running");

    drop(peer);
    assert!(until_state(&device, "stopped")["at_ms"].is_u64());
    let peer = device.serve(&[]);
    until_state(&device, "current");
    assert_eq!(check(&device), Some(0));

    drop((mirror, peer));
    let peer = device.serve(&[]);
    assert_eq!(check(&device), Some(1));
    assert!(
        device
            .ok(&["status"])
            .contains("has stopped: start it again")
    );
    peer.stop();
    device
        .run(&["jobs", "--forget", "typo"])
        .fails_with("no job called typo");
    device.ok(&["jobs", "--forget", &file]);
    let _peer = device.serve(&[]);
    assert_eq!((jobs(&device), check(&device)), (vec![], Some(0)));
}

#[test]
fn an_interrupt_ends_a_job_while_its_peer_is_down() {
    let device = Device::found("a");
    let peer = device.serve(&[]);
    let mirror = device.spawn(&["mirror", "bans", &device.file("file", "")]);
    until_state(&device, "current");
    peer.stop();
    mirror.signal(Signal::SIGINT);
    mirror.finish();
    assert!(jobs(&device).is_empty());
}

#[test]
fn a_job_that_stays_behind_needs_attention_at_the_hub() {
    let hub = Device::found("hub");
    let _hub = hub.serve(&[]);
    let host = hub.invite("host");
    let _host = host.serve(&[]);
    let mut job = Caller::connect(&host);
    job.report("loader", "current");
    until_state(&hub, "current");
    job.report("loader", "behind");
    assert_eq!(until_state(&host, "behind")["needs_attention"], false);
    until_state(&hub, "behind");
    assert_eq!((check(&hub), check(&host)), (Some(1), Some(1)));
    job.report("loader", "current");
    until_check(&hub, 0);
}

#[test]
fn an_absent_guest_with_a_job_needs_attention_across_restarts_until_it_is_forgotten() {
    let hub = Device::found("hub");
    let peer = hub.serve(&[]);
    let [host, idle] = ["host", "idle"].map(|name| hub.invite_with(name, &["--read", "bans"]));
    let (hosts_peer, idle_peer) = (host.serve(&[]), idle.serve(&[]));
    let mut job = Caller::connect(&host);
    job.report("loader", "current");
    until_state(&hub, "current");
    until_field(&hub, "idle", "disk_failing", false);
    idle_peer.stop();
    until_field(&hub, "idle", "connected", false);
    assert_eq!(check(&hub), Some(0));

    hosts_peer.stop();
    until_check(&hub, 1);
    peer.stop();
    let _peer = hub.serve(&[]);
    let checked = hub.run(&["status", "--check"]);
    assert_eq!(checked.code, Some(1));
    assert!(
        checked
            .stdout
            .contains("! host: it has 1 job, and there is no current news")
    );
    hub.run(&["jobs", "--forget", "loader"])
        .fails_with("another device");
    hub.ok(&["forget", "host"]);
    assert_eq!((jobs(&hub), check(&hub)), (vec![], Some(0)));
}

#[test]
fn a_roaming_device_may_be_away_with_its_jobs_but_not_fail() {
    let hub = Device::found("hub");
    let peer = hub.serve(&[]);
    let laptop = hub.invite("laptop");
    let laptops_peer = laptop.serve(&["--roaming"]);
    let address = laptops_peer.address.to_string();
    let mut job = Caller::connect(&laptop);
    job.report("loader", "failing");
    until_state(&hub, "failing");
    assert_eq!(check(&hub), Some(1));

    laptops_peer.stop();
    until_check(&hub, 0);
    eventually("it is saved", || {
        fs::read_to_string(hub.dir.join("fleet.json")).is_ok_and(|text| text.contains("loader"))
    });
    let _peer = serve_at(&hub, peer, &["--peer", &address]);
    eventually("dialling has failed", || {
        entry(&hub, "laptop").unwrap()["problem"]["code"] == "unreachable"
    });
    let status = hub.run(&["status", "--check"]).ok();
    assert!(status.contains("laptop (roaming)") && status.contains("device away"));

    let _laptops_peer = laptop.serve(&[]);
    until_field(&hub, "laptop", "roaming", false);
}

#[test]
fn a_members_address_is_spared_at_a_guest_across_restarts_until_it_is_revoked() {
    let hub = Device::found("hub");
    let _hub = hub.serve(&[]);
    let admin = hub.invite("admin");
    let admins_peer = admin.serve(&[]);
    until_field(&hub, "admin", "connected", true);
    admins_peer.stop();
    let guest = hub.invite_with("guest", &["--read", "bans"]);
    let guests_peer = guest.serve(&[]);
    let spared = |device| Caller::connect(device).spared();
    let both = ["admin 127.0.0.1", "hub 127.0.0.1"];
    eventually("the guest is told", || spared(&guest) == both);
    assert!(spared(&hub).iter().all(|each| !each.starts_with("guest")));

    guests_peer.stop();
    let _guests_peer = guest.serve(&["--faults", "block=all"]);
    assert_eq!(spared(&guest), both);
    guest.ok(&["faults", "off"]);
    hub.ok(&["revoke", "admin"]);
    eventually("it is spared no more", || spared(&guest) == both[1..]);
}

#[test]
fn a_reader_reads_and_reports_its_own_jobs_and_nothing_else() {
    let device = Device::found("a");
    let _peer = device.serve(&["--reader-group", &getegid().to_string()]);
    device.ok(&["add", "bans", "x"]);
    Caller::connect(&device).report("theirs", "current");
    until_state(&device, "stopped");

    let mut reader = Caller::new(UnixStream::connect(device.dir.join("socket.read")).unwrap());
    for refused in [
        json!({"op": "add", "set": "bans", "members": ["y"]}),
        json!({"op": "clear", "set": "bans"}),
        json!({"op": "kind", "set": "bans", "kind": "ip"}),
        json!({"op": "faults", "spec": "drop=1"}),
        json!({"op": "undo", "since_ms": 0}),
        json!({"op": "assume_caught_up"}),
        json!({"op": "invite", "name": "b"}),
        json!({"op": "backup"}),
        json!({"op": "end_job", "name": "theirs"}),
        json!({"op": "job", "kind": "app", "name": "theirs", "sets": [], "state": "current"}),
    ] {
        assert_eq!(
            reader.call(refused.clone())["error"]["code"],
            "forbidden",
            "{refused}"
        );
    }
    reader.report("mine", "current");
    for allowed in [
        json!({"op": "list", "set": "bans"}),
        json!({"op": "kind", "set": "bans"}),
        json!({"op": "standings", "sets": ["bans"]}),
        json!({"op": "spared"}),
        json!({"op": "jobs"}),
        json!({"op": "end_job", "name": "mine"}),
    ] {
        assert!(reader.call(allowed.clone())["ok"].is_object(), "{allowed}");
    }
    assert_eq!(device.list("bans"), ["x"]);
    assert_eq!(until_state(&device, "stopped")["name"], "theirs");
}

#[test]
fn a_service_founds_no_group_and_signals_once_it_takes_commands() {
    let device = Device::blank();
    let serve = ["serve", "--listen", "127.0.0.1:0", "--existing"];
    device.run(&serve).fails_with("--existing founds no group");
    assert!(!device.dir.exists());

    device.ok(&["init"]);
    let path = device.scratch().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let _peer = crate::support::Process::spawn(device.command(&serve).env("NOTIFY_SOCKET", &path));
    let mut message = [0; 64];
    let length = manager.recv(&mut message).unwrap();
    assert_eq!(message[..length].trim_ascii(), b"READY=1");
    dotset::socket::connect(&device.dir).unwrap();
}

#[test]
fn rival_kinds_get_a_notice_until_one_is_declared() {
    let a = Device::found("a");
    let peer = a.serve(&[]);
    let b = a.invite("b");
    let declare = |device: &Device, kind| device.ok(&["kind", "bans", kind]);
    declare(&a, "ip");
    declare(&b, "domain");
    let _peers = (peer, b.serve(&[]));
    eventually("there is a notice", || has_notice(&a, "rival_kinds"));
    assert!(a.ok(&["status"]).contains("`dotset kind bans KIND`"));
    declare(&a, "ip");
    until_check(&b, 0);
}
