//! Revoking an admin, and replacing the authority.

use std::fs;

use serde_json::json;

use crate::{
    keys::{entry, has_notice},
    support::{Device, Serving, eventually},
};

fn serve_to(device: &Device, peer: &Serving) -> Serving {
    device.serve(&["--peer", &peer.address.to_string()])
}

/// A new device that has synced once, and is stopped.
fn joined(admin: &Device, name: &str, flags: &[&str]) -> Device {
    let device = admin.invite_with(name, flags);
    let peer = device.serve(&[]);
    device.ok(&["wait"]);
    peer.stop();
    device
}

fn has_problem(at: &Device, name: &str, code: &str) -> bool {
    entry(at, name).is_some_and(|device| device["problem"]["code"] == code)
}

#[test]
fn a_revoked_admin_and_all_that_it_signs_afterwards_are_refused() {
    let founder = Device::found("founder");
    let founders_peer = founder.serve(&[]);
    let hub = joined(&founder, "hub", &[]);
    let guest = joined(&founder, "web", &["--add", "bans"]);
    let thief = joined(&founder, "thief", &["--admin"]);
    founder.ok(&["add", "keys", "hidden"]);
    founder.ok(&["add", "bans", "old", "--note", "why"]);
    guest.ok(&["add", "bans", "written while off"]);
    let (group, log) = (founder.status()["group"].clone(), founder.ok(&["log"]));

    let revoked = founder.run(&["revoke", "thief"]);
    assert!(revoked.stderr.contains("new authority"), "{revoked:?}");
    revoked.ok();
    assert!(has_notice(&founder, "only_admin"));
    let hubs_peer = serve_to(&hub, &founders_peer);
    hub.ok(&["wait"]);
    founders_peer.stop();
    // From here on, the hub has only its own disk to go by.
    hubs_peer.stop();
    let hubs_peer = hub.serve(&[]);

    let minted = thief.invite_with("minted", &["--offline"]);
    let twin = thief.invite_with("founder", &["--offline"]);
    thief.ok(&["grant", "web", "--write", "*"]);
    thief.ok(&["revoke", "hub"]);
    for intruder in [&minted, &twin] {
        intruder.ok(&["add", "bans", "planted"]);
        let _peer = serve_to(intruder, &hubs_peer);
        eventually("it is refused", || {
            intruder.ok(&["status"]).contains("was not kept")
        });
        assert!(intruder.list("keys").is_empty());
    }
    let thiefs_peer = thief.serve(&[]);
    // The guest hears the thief's grant and revocation first, and then meets the hub.
    let guests_peer = serve_to(&guest, &thiefs_peer);
    eventually("it has the thief's grant", || {
        guest.status()["grant"]["write"] == json!(["*"])
    });
    guests_peer.stop();
    thiefs_peer.stop();
    let _guests_peer = serve_to(&guest, &hubs_peer);
    guest.ok(&["wait", "--timeout", "50s"]);
    assert_eq!(guest.status()["grant"]["write"], json!([]));
    assert!(!guest.any_file_holds("hidden"));

    let _thiefs_peer = serve_to(&thief, &hubs_peer);
    eventually("the thief is told", || has_notice(&thief, "revoked"));
    assert!(entry(&hub, "minted").is_none() && !has_notice(&hub, "revoked"));
    assert_eq!(hub.list("bans"), ["old", "written while off"]);
    let old = &hub.json(&["list", "bans", "--long"])[0];
    assert_eq!(json!([old["by"], old["note"]]), json!(["founder", "why"]));
    assert_eq!(
        (&hub.status()["group"], founder.ok(&["log"])),
        (&group, log)
    );
}

#[test]
fn with_a_doubtful_name_revoke_names_rotate_which_takes_a_decision_on_each() {
    let founder = Device::found("founder");
    let _founders_peer = founder.serve(&[]);
    let (off, stray) = (joined(&founder, "off", &[]), joined(&founder, "stray", &[]));
    let second = founder.invite_with("second", &["--admin"]);
    let seconds_peer = second.serve(&[]);
    second.ok(&["wait"]);
    second.ok(&["invite", "unused"]);

    second
        .run(&["revoke", "founder"])
        .fails_with("dotset rotate");
    assert!(has_notice(&second, "rotation_due") && has_problem(&second, "founder", "revoked"));
    let plan = second.ok(&["rotate", "--dry-run"]);
    assert_eq!(plan.matches("doubtful").count(), 2, "{plan}");
    second.run(&["rotate", "--keep", "off"]).fails_with("stray");
    let rotation = second.json(&["rotate", "--keep", "off", "--drop", "stray"]);
    assert_eq!(rotation["void_invites"], json!(["unused"]));
    assert!(!has_notice(&second, "rotation_due"));

    // A device that the new authority invited tells one that has never heard of that authority.
    let new = second.invite("new");
    let news_peer = new.serve(&[]);
    new.ok(&["wait"]);
    seconds_peer.stop();
    let _offs_peer = serve_to(&off, &news_peer);
    off.ok(&["wait"]);
    assert_eq!(entry(&off, "second").unwrap()["role"], "admin");

    stray.ok(&["add", "own", "kept"]);
    let strays_peer = serve_to(&stray, &news_peer);
    eventually("it is told", || {
        stray.ok(&["status"]).contains("was not kept")
    });
    strays_peer.stop();
    let _seconds_peer = serve_to(&second, &news_peer);
    let _strays_peer = stray.serve(&["--join", second.ok(&["invite", "stray", "--member"]).trim()]);
    eventually("it is back", || second.list("own") == ["kept"]);
}

#[test]
fn rival_hand_overs_are_reported_and_a_fresh_invite_is_the_way_out() {
    let first = Device::found("first");
    let firsts_peer = first.serve(&[]);
    let hub = joined(&first, "hub", &[]);
    let second = joined(&first, "second", &["--admin"]);
    first.ok(&["rotate"]);
    second.ok(&["rotate", "--keep", "first", "--keep", "hub"]);
    firsts_peer.stop();
    let seconds_peer = second.serve(&[]);
    let hubs_peer = serve_to(&hub, &seconds_peer);
    hub.ok(&["add", "own", "from the other side"]);
    hub.ok(&["wait"]);

    let firsts_peer = first.serve(&[]);
    hubs_peer.stop();
    let hubs_peer = serve_to(&hub, &firsts_peer);
    for (at, other) in [(&first, "hub"), (&hub, "first")] {
        eventually("both report it", || {
            has_problem(at, other, "rival_authority")
        });
        assert_eq!(at.run(&["status", "--check"]).code, Some(1));
    }
    assert!(first.list("own").is_empty());

    hubs_peer.stop();
    seconds_peer.stop();
    let _peers = [(&hub, "hub"), (&second, "second")]
        .map(|(device, name)| device.serve(&["--join", first.ok(&["invite", name]).trim()]));
    first.ok(&["wait", "--peers", "2", "--timeout", "50s"]);
    assert_eq!(first.list("own"), ["from the other side"]);
    for device in [&first, &hub, &second] {
        eventually("all is well", || {
            device.run(&["status", "--check"]).code == Some(0)
        });
    }
    assert_eq!(second.status()["admin"], false);
    drop(firsts_peer);
}

#[test]
fn a_backup_takes_a_device_back_from_a_thief_that_revoked_its_admin() {
    let admin = Device::found("admin");
    let admins_peer = admin.serve(&[]);
    let (member, thief) = (
        joined(&admin, "member", &[]),
        joined(&admin, "thief", &["--admin"]),
    );
    let (backup, restored) = (admin.file("backup", ""), Device::blank());
    admin.ok(&["backup", &backup]);
    admins_peer.stop();
    thief.run(&["revoke", "admin"]).fails_with("dotset rotate");
    thief.ok(&["rotate", "--keep", "member"]);
    let thiefs_peer = thief.serve(&[]);
    let members_peer = serve_to(&member, &thiefs_peer);
    member.ok(&["wait"]);
    members_peer.stop();

    restored.ok(&["init", "--restore", &backup]);
    let _restoreds_peer = restored.serve(&[]);
    restored.ok(&["revoke", "thief"]);
    member.ok(&["add", "keys", "new"]);
    let _members_peer = member.serve(&["--join", restored.ok(&["invite", "member"]).trim()]);
    assert_eq!(member.json(&["wait"])["synced"], json!(["admin"]));
    assert_eq!(
        (restored.list("keys").len(), thief.list("keys").len()),
        (1, 0)
    );
}

#[test]
fn an_admin_that_is_restored_from_before_its_rotation_says_that_it_lacks_the_key() {
    let admin = Device::found("admin");
    let admins_peer = admin.serve(&[]);
    let member = admin.invite("member");
    let members_peer = member.serve(&[]);
    member.ok(&["wait"]);
    let (backup, restored) = (admin.file("backup", ""), Device::blank());
    admin.ok(&["backup", &backup]);
    admin.ok(&["rotate"]);
    admin.ok(&["revoke", "after", "--unseen"]);
    eventually("it has heard", || entry(&member, "after").is_some());
    admins_peer.stop();

    restored.ok(&["init", "--restore", &backup]);
    let _restoreds_peer = serve_to(&restored, &members_peer);
    eventually("it says so", || has_notice(&restored, "authority_key_lost"));
}

#[test]
fn a_revoked_admins_own_hand_over_is_reported_until_it_is_forgotten() {
    let founder = Device::found("founder");
    let founders_peer = founder.serve(&[]);
    let thief = joined(&founder, "thief", &["--admin"]);
    founder.ok(&["revoke", "thief"]);
    thief.ok(&["rotate", "--keep", "founder"]);
    let _thiefs_peer = serve_to(&thief, &founders_peer);
    eventually("it is reported", || has_notice(&founder, "rival_authority"));
    assert_eq!(founder.run(&["status", "--check"]).code, Some(1));
    founder.ok(&["forget", "thief"]);
    founder.ok(&["status", "--check"]);
}

#[test]
fn an_authority_of_your_own_hands_over_to_another_of_your_own() {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    let (nas, laptop) = (Device::blank(), Device::blank());
    let authority = |file: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, file);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = nas.file(&format!("{file}.key"), authority.key().serialize_pem());
        (nas.file(file, authority.pem()), key, authority)
    };
    let ((old_ca, old_key, old), (new_ca, new_key, new)) = (authority("old"), authority("new"));
    let set_up = |device: &Device,
                  name: &str,
                  year,
                  ca: &str,
                  issuer: &CertifiedIssuer<_>,
                  more: &[&str]| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let cert = device.file("cert", params.signed_by(&key, issuer).unwrap().pem());
        let key = device.file("key", key.serialize_pem());
        device.run(&[&["init", "--ca", ca, "--cert", &cert, "--key", &key], more].concat())
    };
    let thief = Device::blank();
    set_up(&nas, "nas", 2200, &old_ca, &old, &["--ca-key", &old_key]).ok();
    set_up(
        &thief,
        "thief",
        2200,
        &old_ca,
        &old,
        &["--ca-key", &old_key],
    )
    .ok();
    set_up(&laptop, "laptop", 2200, &old_ca, &old, &[]).ok();
    let nas_peer = nas.serve(&[]);
    let sync = |device: &Device| {
        let peer = serve_to(device, &nas_peer);
        device.ok(&["wait"]);
        peer.stop();
    };
    [&thief, &laptop].into_iter().for_each(sync);

    nas.run(&["revoke", "thief"]).fails_with("dotset rotate");
    let rotate = |more: &[&str]| nas.run(&[&["rotate", "--keep", "laptop"], more].concat());
    rotate(&[]).fails_with("you must supply");
    rotate(&["--ca", &new_ca, "--ca-key", &old_key]).fails_with("does not go with");
    rotate(&["--ca", &old_ca, "--ca-key", &old_key]).fails_with("has not used");
    rotate(&["--ca", &new_ca, "--ca-key", &new_key]).ok();
    sync(&laptop);

    let identity = || fs::read(laptop.dir.join("keys/identity.json")).unwrap();
    let before = identity();
    set_up(&laptop, "laptop", 2300, &old_ca, &old, &[]).ok();
    assert!(identity() == before);
    let renewed = set_up(&laptop, "laptop", 2300, &new_ca, &new, &[]);
    assert!(renewed.stderr.contains("renewed"), "{renewed:?}");
    [&laptop, &nas.invite("phone")].into_iter().for_each(sync);
}
