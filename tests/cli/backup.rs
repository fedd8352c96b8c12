//! `backup` and `init --restore`.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
};

use ring::digest::{SHA256, digest};

use crate::{
    hosts,
    support::{Device, Outcome, eventually, without_authors},
};

const GOLDEN: &[u8] = include_bytes!("../golden/backup-v1");
/// The bytes of the magic, the version and the length.
const HEADER_LEN: usize = 24;

fn back_up(device: &Device) -> String {
    let file = device.scratch().join("backup").to_str().unwrap().to_owned();
    device.ok(&["backup", &file]);
    file
}

fn restored(file: &str) -> Device {
    let device = Device::blank();
    device.ok(&["init", "--restore", file]);
    device
}

fn refusal(bytes: &[u8]) -> Outcome {
    let device = Device::blank();
    let outcome = device.run_with_input(&["init", "--restore", "-"], bytes);
    assert!(!device.dir.exists(), "{outcome:?}");
    outcome
}

/// A backup around `body`, with a right length and checksum.
fn sealed(version: u16, body: &[u8]) -> Vec<u8> {
    let length = (HEADER_LEN + body.len() + 32) as u64;
    let header = [
        &b"dotset backup\n"[..],
        &version.to_be_bytes(),
        &length.to_be_bytes(),
    ];
    let summed = [&header.concat(), body].concat();
    [&summed, digest(&SHA256, &summed).as_ref()].concat()
}

fn body(backup: &[u8]) -> &[u8] {
    &backup[HEADER_LEN..backup.len() - 32]
}

/// The keys, the roster, whether it is catching up, unsent writes, and the state.
fn parts(backup: &[u8]) -> (&[u8], &[u8], bool, &[u8], &[u8]) {
    postcard::from_bytes(body(backup)).unwrap()
}

#[test]
fn a_backup_under_steady_writes_restores_elsewhere_and_syncs() {
    let a = Device::found("a");
    let peer = a.serve(&[]);
    let b = a.invite("b");
    let _b = b.serve(&[]);
    a.ok(&["invite", "lost"]);
    a.ok(&["revoke", "lost"]);
    a.ok(&["add", "bans", "lifted-later", "--note", "why"]);
    a.ok(&["wait"]);

    let (members, written) = (hosts(0..5000), AtomicUsize::new(0));
    let goal = AtomicUsize::new(members.len());
    let (file, before) = thread::scope(|scope| {
        scope.spawn(|| {
            while let at = written.load(SeqCst)
                && at < goal.load(SeqCst)
            {
                a.run_with_input(
                    &["add", "set", "--from", "-"],
                    members[at..at + 10].join("\n"),
                )
                .ok();
                written.store(at + 10, SeqCst);
            }
        });
        eventually("writes flow", || written.load(SeqCst) >= 50);
        let before = written.load(SeqCst);
        let file = back_up(&a);
        goal.fetch_min(written.load(SeqCst) + 30, SeqCst);
        (file, before)
    });
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
    a.ok(&["remove", "bans", "lifted-later"]);
    a.ok(&["wait"]);
    peer.stop();

    let again = restored(&file);
    let kept = again.list("set");
    assert!(kept.len() >= before && kept.len().is_multiple_of(10) && members.starts_with(&kept));
    assert!(again.ok(&["list", "bans", "--long"]).ends_with(" why\n"));
    again.run(&["invite", "lost"]).fails_with("revoked");
    again.ok(&["add", "bans", "new"]);
    let _again = again.serve(&[]);
    again.ok(&["wait"]);
    for device in [&again, &b] {
        assert_eq!(device.list("set"), members[..written.load(SeqCst)]);
        assert_eq!(device.list("bans"), ["new"]);
    }
}

#[test]
fn a_guests_backup_restores_only_as_that_guest() {
    let admin = Device::found("admin");
    let _admin = admin.serve(&[]);
    admin.ok(&["add", "keys", "hidden"]);
    admin.ok(&["add", "bans", "lifted-offline"]);
    let guest = Device::blank().join(&admin.ok(&["invite", "guest", "--write", "bans"]));
    let peer = guest.serve(&[]);
    guest.ok(&["wait"]);
    peer.stop();
    guest.ok(&["remove", "bans", "lifted-offline"]);
    guest.ok(&["add", "bans", "made-offline"]);
    let file = back_up(&guest);

    let [guests, admins] = [&file, &back_up(&admin)].map(|file| fs::read(file).unwrap());
    let mut mixed = parts(&admins);
    mixed.4 = parts(&guests).4;
    refusal(&sealed(1, &postcard::to_stdvec(&mixed).unwrap())).fails_with("not those of its keys");

    let again = restored(&file);
    assert_eq!(again.status()["grant"], guest.status()["grant"]);
    let _again = again.serve(&[]);
    again.ok(&["wait"]);
    assert_eq!(admin.list("bans"), ["made-offline"]);
    assert_eq!(admin.list("keys"), ["hidden"]);
}

#[test]
fn a_device_that_had_not_caught_up_has_not_after_a_restore() {
    let joined = Device::found("a").invite("b");
    assert_eq!(restored(&back_up(&joined)).status()["catching_up"], true);
}

#[test]
fn the_first_format_still_restores_and_the_second_has_its_fields() {
    let device = restored(&Device::blank().file("golden", GOLDEN));
    let export = device.ok(&["export"]);
    assert_eq!(
        without_authors(&export).lines().collect::<Vec<_>>(),
        [
            r#"{"set":"bans","member":"203.0.113.7"}"#,
            r#"{"set":"roles:map","member":"web","value":"front"}"#
        ]
    );
    let status = device.status();
    assert!(status["name"] == "golden" && status["admin"] == true);
    assert_eq!(status["peers"][0]["problem"]["code"], "revoked");
    let again = fs::read(back_up(&device)).unwrap();
    let (mut expected, written) = (parts(GOLDEN), parts(&again));
    // The identity, the roster and the state have versions of their own.
    (expected.0, expected.1, expected.4) = (written.0, written.1, written.4);
    assert_eq!(restored(&back_up(&device)).ok(&["export"]), export);
    assert!(again == sealed(2, &postcard::to_stdvec(&expected).unwrap()));
}

#[test]
fn a_file_that_is_cut_damaged_or_something_else_is_refused_with_the_cause() {
    for length in [0, 5, 20, 100, GOLDEN.len() - 1] {
        refusal(&GOLDEN[..length]).fails_with("cut short");
    }
    for at in [15, HEADER_LEN, GOLDEN.len() / 2, GOLDEN.len() - 1] {
        let mut flipped = GOLDEN.to_vec();
        flipped[at] ^= 1;
        refusal(&flipped).fails_with("checksum does not match");
    }
    refusal(&[GOLDEN, b"\r\n"].concat()).fails_with("longer than");
    refusal(b"{\"set\":\"an export\"}\n").fails_with("does not start as a dotset backup");
    refusal(&sealed(3, body(GOLDEN))).fails_with("later release");
    refusal(&sealed(1, b"\x01x\0\0\0\0")).fails_with("keys cannot be read");
}

#[test]
fn nothing_but_an_earlier_backup_is_overwritten() {
    let device = Device::found("a");
    device.ok(&["add", "set", "x"]);
    back_up(&device);
    let file = back_up(&device);
    device.ok(&["add", "set", "y"]);
    let store = device.dir.join("store");
    let mistakes = [
        (&["backup", store.to_str().unwrap()][..], "is no backup"),
        (&["init", "--restore", &file], "already holds a device"),
    ];
    for (args, cause) in mistakes {
        device.run(args).fails_with(cause);
    }
    assert_eq!(device.list("set"), ["x", "y"]);
}
