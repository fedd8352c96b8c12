//! `init` with your own authority, by the recipe in `certs/README.md`.

use std::{path::Path, process::Command};

use crate::support::{Device, Outcome, Process};

fn init(device: &Device, pki: &Path, files: &str) -> Outcome {
    let mut init = device.command(&["init"]);
    Process::spawn(init.args(files.split(' ')).current_dir(pki)).finish()
}

#[test]
#[ignore = "needs openssl"]
fn the_recipe_makes_devices_that_sync_and_only_the_authoritys_key_invites() {
    let (pki, nas, laptop) = (
        tempfile::tempdir().unwrap(),
        Device::blank(),
        Device::blank(),
    );
    let mut recipe = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/certs/issue.sh"));
    Process::spawn(recipe.arg(pki.path()).args(["nas", "laptop"]))
        .finish()
        .ok();

    init(
        &nas,
        pki.path(),
        "--ca ca.pem --cert nas.pem --key laptop.key",
    )
    .fails_with("key does not go");
    init(
        &nas,
        pki.path(),
        "--ca ca.pem --cert nas.pem --key nas.key --ca-key ca.key",
    )
    .ok();
    init(
        &laptop,
        pki.path(),
        "--ca ca.pem --cert laptop.pem --key laptop.key",
    )
    .ok();
    // `init` has copied what it needs.
    pki.close().unwrap();

    let first = nas.serve(&[]);
    let _second = laptop.serve(&["--peer", &first.address.to_string()]);
    laptop.run(&["invite", "phone"]).fails_with("authority key");
    let phone = nas.invite("phone");
    let _third = phone.serve(&[]);

    laptop.ok(&["add", "banned", "203.0.113.7"]);
    assert_eq!(laptop.status()["name"], "laptop");
    laptop.ok(&["wait", "--peers", "2"]);
    assert_eq!(
        [nas.list("banned"), phone.list("banned")],
        [["203.0.113.7"]; 2]
    );
}
