//! A guest's invite and directory, as release 2 made them. The files are never to be made again.
//!
//! The guest had a replaced key, caught up with its admin, and then made two writes offline.

use std::{fs, path::PathBuf};

use data_encoding::HEXLOWER;
use tempfile::TempDir;

use crate::{
    Grant, Invite, Peer, Right,
    crdt::{Role, Span},
};

const FILES: [&str; 3] = ["keys/identity.json", "roster.json", "store"];

fn golden(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/golden/guest", file]
        .iter()
        .collect()
}

fn grant() -> Grant {
    let rights = [
        (Right::Write, "bans"),
        (Right::Read, "dns*"),
        (Right::Add, "seen"),
    ];
    let with = |grant: Grant, (right, name)| grant.with(right, name).unwrap();
    rights
        .into_iter()
        .fold(Grant::default().with_quota(300), with)
}

/// The guests' usage, and the extension with the grant.
fn has_a_guests_fields(invite: &Invite) -> bool {
    const ARC: &str = "2a864886f71401be40937a81aa63dd5581b63a818c0682ea1e84e8fc2785d0be65";
    let json = br#"{"read":["dns*"],"add":["seen"],"write":["bans"],"quota":300}"#;
    let certificate = HEXLOWER.encode(&invite.identity().credentials().chain.0[0].0);
    [
        format!("0603551d25042630240622{ARC}01"),
        format!("0622{ARC}02043f043d{}", HEXLOWER.encode(json)),
    ]
    .iter()
    .all(|field| certificate.contains(field))
}

#[tokio::test]
async fn a_guests_invite_and_identity_file_hold_the_same_credentials() {
    let line = fs::read_to_string(golden("invite")).unwrap();
    let invite: Invite = line.parse().unwrap();
    assert_eq!(
        invite.to_string(),
        line.trim().replacen("dotset2-", "dotset1-", 1)
    );
    assert_eq!(invite.grant(), Some(&grant()));
    assert_eq!(invite.identity().key().generation, 1);
    assert!(has_a_guests_fields(&invite));

    let stored = crate::trust::Identity::load(&golden("")).unwrap().unwrap();
    let bytes = |it: &crate::trust::Identity| crate::crdt::encode(it.credentials());
    assert_eq!(bytes(&stored), bytes(&invite.identity()));

    let admin = Peer::builder()
        .name("admin")
        .offline()
        .start()
        .await
        .unwrap();
    let options = crate::InviteOptions::default().guest(grant()).offline();
    assert!(has_a_guests_fields(
        &admin.invite_with("kiosk", options).await.unwrap()
    ));
}

#[tokio::test]
async fn a_guests_directory_opens_whole_and_takes_writes() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("keys")).unwrap();
    for file in FILES {
        fs::copy(golden(file), dir.path().join(file)).unwrap();
    }
    let guest = Peer::builder()
        .dir(dir.path())
        .existing()
        .offline()
        .start()
        .await
        .unwrap();
    let bans = guest.strings("bans").unwrap();
    let rows = bans.entries().into_iter().map(|entry| {
        let (by, stamp) = (entry.by.unwrap(), entry.stamp.unwrap());
        (
            format!("{} by {}: {}", entry.item, by.name, stamp.note().unwrap()),
            by.role,
        )
    });
    assert_eq!(
        Vec::from_iter(rows),
        [
            ("own by kiosk: why".into(), Role::Guest),
            ("theirs by admin: scan".into(), Role::Admin)
        ]
    );
    assert_eq!(
        guest.string_map("dns").unwrap().get("nas").unwrap(),
        "192.0.2.7"
    );
    let own_removals = guest.read(|replica| replica.own_removals().within(Span::ALL).count());
    assert_eq!(own_removals, 1);

    // The roster has the replacement of this guest's earlier key, and has forgotten a device.
    let mut earlier = guest.shared.roster.identity().key().clone();
    earlier.generation = 0;
    assert!(!guest.is_revoked() && guest.shared.roster.exclusion_of(&earlier).is_some());
    let devices = guest.status().peers.into_iter();
    let devices = devices.map(|device| (device.name.to_string(), device.role));
    assert_eq!(
        Vec::from_iter(devices),
        [("admin".into(), Some(Role::Admin))]
    );

    bans.add("later").await.unwrap();
    guest.shutdown().await.unwrap();
}
