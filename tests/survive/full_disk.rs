//! A device on a small tmpfs.

use std::{
    env,
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use tempfile::TempDir;

use crate::{
    is_staging,
    support::{Device, Outcome, eventually},
};

const NO_SPACE: &str = "No space left on device";

/// Runs the calling test again in a mount namespace, so that its tmpfs cannot outlive it.
pub fn on_a_small_disk(test: impl FnOnce(&Path)) {
    if let Some(disk) = env::var_os("DOTSET_SMALL_DISK") {
        return test(disk.as_ref());
    }
    let disk = TempDir::new().unwrap();
    let mount = r#"mount -t tmpfs -o size=4m tmpfs "$DOTSET_SMALL_DISK" && exec "$@""#;
    let output = Command::new("unshare")
        .args(["--mount", "sh", "-c", mount, "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", thread::current().name().unwrap()])
        .env("DOTSET_SMALL_DISK", disk.path())
        .output()
        .unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

pub fn device_on(disk: &Path) -> Device {
    let mut device = Device::blank();
    device.dir = disk.join("device");
    device
}

/// Takes all the room that is left, with a file to remove later.
pub fn fill(disk: &Path) -> PathBuf {
    let ballast = disk.join("ballast");
    let filled = io::copy(&mut io::repeat(1), &mut File::create(&ballast).unwrap());
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
    ballast
}

/// More than the store has spare room for.
pub fn long_list(prefix: &str) -> String {
    let line = |number| format!("{prefix}-{number:0250}\n");
    (0..1_000).map(line).collect()
}

#[test]
#[ignore = "needs root"]
fn a_peer_on_a_full_disk_refuses_writes_says_so_restarts_and_recovers() {
    on_a_small_disk(|disk| {
        let (roomy, full) = (Device::found("roomy"), device_on(disk));
        let _roomy = roomy.serve(&[]);
        let peer = full.serve(&["--join", roomy.ok(&["invite", "full"]).trim()]);
        full.ok(&["add", "set", "before"]);
        full.ok(&["wait"]);

        let ballast = fill(disk);
        let refused = full.run_with_input(&["add", "own", "--from", "-"], long_list("own"));
        assert!(refused.stderr.contains("make room"), "{refused:?}");
        refused.fails_with(NO_SPACE);
        let list = long_list("theirs");
        roomy
            .run_with_input(&["add", "theirs", "--from", "-"], &*list)
            .ok();

        let assert_full = || {
            eventually("reads go on", || full.ok(&["list", "theirs"]) == list);
            eventually("status says so", || full.ok(&["status"]).contains(NO_SPACE));
            eventually("the other device knows", || {
                let checked = roomy.run(&["status", "--check"]);
                checked.code == Some(1) && checked.stdout.contains("connected, disk failing")
            });
            full.run(&["add", "set", "refused"]).fails_with(NO_SPACE);
            assert_eq!(full.list("set"), ["before"]);
            let waited = full.run(&["wait"]);
            assert!(waited.stderr.contains("in memory only") && waited.stderr.contains(NO_SPACE));
            waited.ok();
            let waited = roomy.run(&["wait", "--timeout", "2s"]);
            assert!(waited.code == Some(1) && waited.stderr.contains("full"));
        };
        assert_full();

        peer.process.terminate().fails_with("were not saved");
        assert_eq!(full.list("set"), ["before"]);
        let peer = full.serve(&[]);
        assert_full();
        drop(peer);
        let peer = full.serve(&[]);
        assert_full();

        fs::remove_file(ballast).unwrap();
        roomy.ok(&["wait", "--timeout", "50s"]);
        assert!(full.status()["disk_error"].is_null());
        eventually("the other device knows", || {
            roomy.status()["peers"][0]["disk_failing"] == false
        });
        full.ok(&["add", "set", "later"]);
        drop(peer);
        assert_eq!(full.list("set"), ["before", "later"]);
        assert!(full.ok(&["list", "theirs"]) == list);
    });
}

#[test]
#[ignore = "needs root"]
fn a_join_a_staged_catch_up_and_a_job_each_meet_a_full_disk_and_end_once_there_is_room() {
    on_a_small_disk(|disk| {
        let (admin, list) = (Device::found("admin"), long_list("theirs"));
        admin
            .run_with_input(&["add", "theirs", "--from", "-"], &*list)
            .ok();
        let _admins_peer = admin.serve(&["--faults", "rate=20kB/s"]);
        let full = device_on(disk).join(&admin.ok(&["invite", "full"]));
        let notice = |code: &str| {
            let notices = full.status()["notices"].as_array().unwrap().clone();
            notices.into_iter().find(|notice| notice["code"] == code)
        };

        let ballast = fill(disk);
        let peer = full.serve(&[]);
        eventually("the join is held up", || {
            notice("not_joined").is_some_and(|it| it["cause"] == "disk_failing")
        });
        fs::remove_file(ballast).unwrap();
        eventually("it is staging", || is_staging(&full.status()));

        let (ballast, file) = (fill(disk), full.file("mirrored", "old\n"));
        let mirror = full.spawn(&["mirror", "theirs", &file]);
        eventually("the job is not saved", || {
            notice("jobs_not_saved").is_some()
        });
        assert!(full.list("theirs").is_empty(), "the disk filled too late");
        admin.ok(&["faults", "off"]);
        eventually("reads go on", || full.ok(&["list", "theirs"]) == list);
        eventually("the sets are not saved", || {
            full.status()["disk_error"].is_string()
        });
        eventually("the job goes on", || {
            fs::read_to_string(&file).unwrap() == list
        });

        fs::remove_file(ballast).unwrap();
        admin.ok(&["wait", "--timeout", "50s"]);
        eventually("the job is saved", || notice("jobs_not_saved").is_none());
        drop((peer, mirror));
        assert!(full.ok(&["list", "theirs"]) == list);
        assert_eq!(full.json(&["jobs"])[0]["name"], file);
    });
}

#[test]
#[ignore = "needs root"]
fn commands_without_a_peer_fail_on_a_full_disk_and_work_once_there_is_room() {
    on_a_small_disk(|disk| {
        let (device, ballast) = (device_on(disk), fill(disk));
        // Each round frees a page, so set-up fails at each of its files in turn.
        let ballast_file = File::options().write(true).open(&ballast).unwrap();
        let mut refusals = 0;
        loop {
            let init = device.run(&["init", "--name", "a"]);
            if init.code == Some(0) {
                break;
            }
            init.fails_with(NO_SPACE);
            refusals += 1;
            let length = ballast_file.metadata().unwrap().len();
            ballast_file.set_len(length - 4096).unwrap();
        }
        assert!(refusals >= 2);
        ballast_file.set_len(0).unwrap();
        device.ok(&["add", "set", "before"]);
        device.ok(&["invite", "b"]);

        fill(disk);
        let add = || device.run_with_input(&["add", "long", "--from", "-"], long_list("own"));
        add().fails_with(NO_SPACE);
        fill(disk);
        device.run(&["revoke", "b"]).fails_with(NO_SPACE);
        assert_eq!(device.list("set"), ["before"]);

        ballast_file.set_len(0).unwrap();
        add().ok();
        assert!(device.ok(&["list", "long"]) == long_list("own"));
    });
}

/// More pairs than the store has spare room for, with a note.
fn put_long_list(device: &Device) -> Outcome {
    let pairs = long_list("key").replace('\n', "\tvalue\n");
    device.run_with_input(&["put", "pairs", "--from", "-", "--note", "why"], pairs)
}

#[track_caller]
fn assert_has_long_list(device: &Device) {
    let rows = device.json(&["list", "pairs:map", "--long"]);
    let rows = rows.as_array().unwrap();
    assert!(
        rows.len() == 1_000
            && rows
                .iter()
                .all(|row| row["by"] == "guest" && row["note"] == "why")
    );
}

#[test]
#[ignore = "needs root"]
fn a_full_member_between_a_guest_and_another_member_promises_nothing_and_loses_nothing() {
    on_a_small_disk(|disk| {
        let full = device_on(disk);
        let fulls_peer = full.serve(&["--name", "full"]);
        let other = full.invite("other");
        let guest = full.invite_with("guest", &["--write", "pairs", "--read", "dns"]);
        let others_peer = other.serve(&["--faults", "block=guest"]);
        let guests_peer = guest.serve(&[]);
        other.ok(&["add", "keys", "hidden"]);
        other.ok(&["wait"]);
        guest.ok(&["wait"]);

        let ballast = fill(disk);
        put_long_list(&guest).ok();
        eventually("status says so", || full.ok(&["status"]).contains(NO_SPACE));
        other.ok(&["add", "dns", "unsaved"]);
        eventually("reads go on", || full.list("dns") == ["unsaved"]);
        assert_eq!(guest.run(&["wait", "--timeout", "2s"]).code, Some(1));
        assert!(guest.list("dns").is_empty());

        drop((fulls_peer, guests_peer));
        fs::remove_file(ballast).unwrap();
        // The disk may have filled before it had saved that address.
        let fulls_peer = full.serve(&["--peer", &others_peer.address.to_string()]);
        let _guests_peer = guest.serve(&["--peer", &fulls_peer.address.to_string()]);
        for device in [&full, &guest, &other] {
            device.ok(&["wait", "--timeout", "50s"]);
        }
        others_peer.stop();
        for member in [&full, &other] {
            assert_has_long_list(member);
            assert_eq!(member.list("keys"), ["hidden"]);
        }
        assert_eq!(guest.list("dns"), ["unsaved"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_guest_on_a_full_disk_takes_no_new_grant_until_its_writes_are_set_aside() {
    on_a_small_disk(|disk| {
        let admin = Device::found("admin");
        let _admins_peer = admin.serve(&[]);
        let guest = device_on(disk).join(&admin.ok(&["invite", "guest", "--write", "pairs"]));
        put_long_list(&guest).ok();
        let invite = admin.ok(&["invite", "guest", "--replace", "--write", "*"]);

        let ballast = fill(disk);
        guest.run(&["init", "--join", &invite]).fails_with(NO_SPACE);
        assert_has_long_list(&guest);

        fs::remove_file(ballast).unwrap();
        let _guests_peer = guest.serve(&["--join", &invite]);
        guest.ok(&["wait", "--timeout", "50s"]);
        assert_has_long_list(&admin);
    });
}
