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

#[test]
fn init_takes_a_later_certificate_and_the_authoritys_key_and_never_an_earlier_one() {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    let device = Device::blank();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    device.file("ca.pem", authority.pem());
    device.file("ca.key", authority.key().serialize_pem());
    for year in [2200, 2300] {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, "nas");
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        device.file(
            &format!("{year}.pem"),
            params.signed_by(&key, &authority).unwrap().pem(),
        );
        device.file(&format!("{year}.key"), key.serialize_pem());
    }
    for (year, more, said) in [
        (2200, "", "is set up as nas"),
        (2300, "", "renewed certificate"),
        (2200, "", "nothing changed"),
        (2200, " --ca-key ca.key", "may now invite"),
        (2300, "", "nothing changed"),
    ] {
        let files = format!("--ca ca.pem --cert {year}.pem --key {year}.key{more}");
        let outcome = init(&device, device.scratch(), &files);
        assert!(
            outcome.code == Some(0) && outcome.stderr.contains(said),
            "{files}: {outcome:?}"
        );
    }
    device.ok(&["invite", "laptop"]);
}

#[test]
#[ignore = "needs openssl"]
fn a_guest_of_your_own_authority_syncs_and_takes_a_new_grant_from_a_new_certificate() {
    let (pki, nas, kiosk) = (
        tempfile::tempdir().unwrap(),
        Device::blank(),
        Device::blank(),
    );
    let issue = |recipe: &str, name: &str, grant: &str| {
        let mut sh = Command::new("sh");
        sh.args(["-c", recipe, "sh"]).arg(pki.path()).arg(name);
        Process::spawn(sh.env("GRANT", grant)).finish().ok();
    };
    let reading =
        |set| format!(r#"{{"read": ["{set}"], "add": ["bans"], "write": [], "quota": 9}}"#);
    let join = || {
        init(
            &kiosk,
            pki.path(),
            "--ca ca.pem --cert kiosk.pem --key kiosk.key",
        )
    };
    let recipe = include_str!("../../certs/issue.sh");
    issue(recipe, "nas", "");
    issue(recipe, "kiosk", &reading("old"));
    init(&nas, pki.path(), "--ca ca.pem --cert nas.pem --key nas.key").ok();
    join().ok();
    nas.ok(&["add", "old", "in-old"]);
    nas.ok(&["add", "new", "in-new"]);
    let nas_peer = nas.serve(&[]);
    let sync = || {
        let peer = kiosk.serve(&["--peer", &nas_peer.address.to_string()]);
        kiosk.ok(&["wait"]);
        peer.stop();
    };
    sync();
    assert!(kiosk.list("old") == ["in-old"] && !kiosk.any_file_holds("in-new"));
    kiosk.ok(&["add", "bans", "unsent"]);

    let later = recipe.replace("-days 3650", "-days 3651");
    issue(
        &later.replace(r#"new_key "./$name.key""#, ""),
        "kiosk",
        &reading("new"),
    );
    join().ok();
    sync();
    assert!(kiosk.list("new") == ["in-new"] && !kiosk.any_file_holds("in-old"));
    assert_eq!(
        [nas.list("bans"), nas.list("old")],
        [["unsent"], ["in-old"]]
    );
}
