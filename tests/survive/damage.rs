//! Files that are damaged, or from a later release, are refused with a way out and left alone.

use std::{collections::BTreeMap, fs};

use xxhash_rust::xxh3::xxh3_64;

use crate::support::Device;

const STORE: &str = "store";
const IDENTITY: &str = "keys/identity.json";
const ROSTER: &str = "roster.json";

fn used_device() -> Device {
    let device = Device::found("a");
    device.ok(&["add", "set", "a-precious-member"]);
    device.ok(&["invite", "b"]);
    device
}

fn contents(device: &Device) -> BTreeMap<&'static str, Option<Vec<u8>>> {
    let read = |file| (file, fs::read(device.dir.join(file)).ok());
    [STORE, IDENTITY, ROSTER].map(read).into()
}

#[track_caller]
fn assert_refused(device: &Device, file: &str, way_out: &str) {
    let before = contents(device);
    for command in ["serve --listen 127.0.0.1:0", "add set x", "init"] {
        let outcome = device.run(&command.split(' ').collect::<Vec<_>>());
        assert!(outcome.stderr.contains(file), "{outcome:?}");
        outcome.fails_with(way_out);
        assert!(contents(device) == before, "`{command}` changed a file");
    }
}

/// Asserts that the changed file is refused, and that putting it back mends all.
#[track_caller]
fn assert_change_refused(device: &Device, file: &str, way_out: &str, change: fn(&mut Vec<u8>)) {
    let path = device.dir.join(file);
    let original = fs::read(&path).unwrap();
    let mut changed = original.clone();
    change(&mut changed);
    assert!(changed != original);
    fs::write(&path, changed).unwrap();
    assert_refused(device, file, way_out);
    fs::write(&path, original).unwrap();
    assert_eq!(device.list("set"), ["a-precious-member"]);
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[at..at + old.len()].copy_from_slice(new);
    }
}

#[test]
fn an_empty_cut_or_zeroed_file_is_refused() {
    let device = used_device();
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 8),
        |bytes| bytes.fill(0),
    ];
    for file in [STORE, IDENTITY, ROSTER] {
        for damage in damages {
            assert_change_refused(&device, file, "from a backup", damage);
        }
    }
}

#[test]
fn a_store_with_one_changed_letter_is_refused() {
    assert_change_refused(&used_device(), STORE, "move it away", |bytes| {
        replace(bytes, b"precious", b"previous")
    });
}

#[test]
fn a_file_from_a_later_release_is_refused() {
    let device = used_device();
    assert_change_refused(&device, STORE, "upgrade", |bytes| {
        bytes[8] = u8::MAX;
        let hash = xxh3_64(&bytes[..28]);
        bytes[28..36].copy_from_slice(&hash.to_le_bytes());
    });
    assert_change_refused(&device, IDENTITY, "upgrade", |bytes| {
        replace(bytes, br#""version": 4"#, br#""version": 5"#)
    });
    assert_change_refused(&device, ROSTER, "upgrade", |bytes| {
        replace(bytes, br#""version": 2"#, br#""version": 3"#)
    });
}

#[test]
fn a_directory_that_lost_its_identity_is_not_given_that_of_a_new_group() {
    let device = used_device();
    fs::remove_file(device.dir.join(IDENTITY)).unwrap();
    assert_refused(&device, device.dir.to_str().unwrap(), "--join");
}

#[test]
fn a_device_that_lost_its_identity_joins_again_and_keeps_its_sets() {
    let founder = Device::found("a");
    let device = founder.invite("b");
    device.ok(&["add", "set", "only-here"]);
    fs::remove_file(device.dir.join(IDENTITY)).unwrap();

    let (before, stranger) = (contents(&device), Device::found("stranger"));
    device
        .run(&["init", "--join", stranger.ok(&["invite", "b"]).trim()])
        .fails_with("another group");
    assert!(contents(&device) == before);

    device.ok(&["init", "--join", founder.ok(&["invite", "b"]).trim()]);
    assert_eq!(device.list("set"), ["only-here"]);
}
