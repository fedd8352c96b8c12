use std::{fs, os::unix::fs::PermissionsExt};

use super::*;
use crate::trust::{
    invite::{Place, Ticket, text},
    lineage::HandOver,
};

#[test]
fn an_invite_keeps_its_structure() {
    let credentials = Credentials {
        authority: Blob(b"CA".into()),
        chain: Certificate(vec![Blob(b"leaf".into())]),
        key: Blob(b"k".into()),
        authority_key: Some(Blob(b"K".into())),
        contacts: vec![contact()],
    };
    let body = b"\x02CA\x01\x04leaf\x01k\x01\x01K\x01\x01a\xac\x02\x01\x00\xc0\x00\x02\x01\xd4\x39";
    assert_eq!(postcard::to_stdvec(&credentials).unwrap(), body);
    assert_eq!(
        text::wrap(text::Form::Offline, b"abc"),
        "dotset1-AAADYWJjungWvw"
    );
}

#[test]
fn an_invite_that_works_once_keeps_its_structure() {
    let group: GroupId = "61".repeat(16).parse().unwrap();
    let place = |device| Place {
        name: name(device),
        addresses: contact().addresses,
    };
    let ticket = Ticket {
        group,
        successor: Some(AuthorityId::first_of("62".repeat(16).parse().unwrap())),
        name: name("w"),
        generation: 300,
        access: Access::Guest(reading("dns").with_quota(5)),
        secret: Blob(b"s".into()),
        inviter: place("a"),
        others: vec![place("b")],
    };
    let body = b"aaaaaaaaaaaaaaaa\x01bbbbbbbbbbbbbbbb\x01w\xac\x02\x02\x01\x03dns\0\0\x05\x01s\
        \x01a\x01\x00\xc0\x00\x02\x01\xd4\x39\x01\x01b\x01\x00\xc0\x00\x02\x01\xd4\x39";
    let line = Invite(Offer::Ticket(ticket)).to_string();
    assert!(line.starts_with("dotset3-"));
    assert_eq!(line, text::wrap(text::Form::Once, body));
}

#[test]
fn the_authority_signs_the_same_bytes_in_every_release() {
    let group = "61".repeat(16).parse().unwrap();
    let key = DeviceKey {
        name: name("a"),
        generation: 2,
        id: Blob(vec![9]),
    };
    let (name, serial, grant) = (name("a"), 3, Grant::default().with_quota(5));
    let golden: [(_, &[u8]); 5] = [
        (
            Ruling::EarlierKey(key.clone()),
            b"dotset earlier key 1\0aaaaaaaaaaaaaaaa\x01a\x02\x01\x09",
        ),
        (
            Ruling::Revoked(name.clone()),
            b"dotset revocation 1\0aaaaaaaaaaaaaaaaa",
        ),
        (
            Ruling::Replaced(key.clone()),
            b"dotset replacement 1\0aaaaaaaaaaaaaaaa\x01a\x02\x01\x09",
        ),
        (
            Ruling::Granted {
                name,
                serial,
                grant,
            },
            b"dotset grant 1\0aaaaaaaaaaaaaaaa\x01a\x03\0\0\0\x05",
        ),
        (
            Ruling::Admitted {
                key: key.clone(),
                access: Access::Admin,
            },
            b"dotset admission 1\0aaaaaaaaaaaaaaaa\x01a\x02\x01\x09\x01",
        ),
    ];
    for (ruling, statement) in golden {
        assert_eq!(ruling.statement(group), statement);
    }
    assert_eq!(
        HandOver::statement(group, &Blob(vec![7]), &key),
        b"dotset hand-over 1\0aaaaaaaaaaaaaaaa\x01\x07\x01a\x02\x01\x09"
    );
}

#[test]
fn a_pasted_invite_parses_and_a_cut_or_changed_one_is_named_as_such() {
    let founder = absent_founder().0;
    for options in [InviteOptions::default(), InviteOptions::default().offline()] {
        check_pasting(&invite(&founder, "b", options));
    }
}

fn check_pasting(invite: &Invite) {
    let line = invite.to_string();
    assert!(
        line.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    );
    let pasted = format!("\u{feff} {}\r\n  {}\n", &line[..40], &line[40..]);
    assert_eq!(pasted.parse::<Invite>().unwrap().to_string(), line);
    for end in "dotset1-".len()..line.len() {
        assert!(matches!(
            line[..end].parse::<Invite>(),
            Err(Error::InviteCut)
        ));
    }
    let changed = format!("{}AAAAAAAA{}", &line[..50], &line[58..]);
    for damaged in [changed, format!("{line}é"), format!("{line}AAAA")] {
        assert!(matches!(
            damaged.parse::<Invite>(),
            Err(Error::InviteDamaged)
        ));
    }
    assert!(matches!(
        "dotset4-x".parse::<Invite>(),
        Err(Error::InviteTooNew)
    ));
    assert!(matches!("hello".parse::<Invite>(), Err(Error::NotAnInvite)));
    let shown = format!("{invite:?}");
    assert!(
        shown.contains("name: \"b\"") && shown.ends_with(".. }))"),
        "{shown}"
    );
}

#[test]
fn an_identity_is_private_on_disk_and_a_damaged_or_newer_one_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    assert!(Identity::load(dir.path()).unwrap().is_none());
    let identity = Identity::found(name("a")).unwrap();
    identity.save(dir.path()).unwrap();
    let loaded = Identity::load(dir.path()).unwrap().unwrap();
    assert!(loaded.group() == identity.group() && loaded.is_admin());

    let mode = |path| {
        fs::metadata(dir.path().join(path))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!((mode("keys"), mode("keys/identity.json")), (0o700, 0o600));
    let path = dir.path().join("keys/identity.json");
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, &text[..text.len() / 2]).unwrap();
    assert!(matches!(
        Identity::load(dir.path()),
        Err(Error::FileDamaged { .. })
    ));
    fs::write(&path, r#"{"version": 5}"#).unwrap();
    assert!(matches!(
        Identity::load(dir.path()),
        Err(Error::FileTooNew { version: 5, .. })
    ));
}

#[test]
fn a_stopped_peer_invites_with_its_last_address_and_revokes_durably() {
    let dir = tempfile::tempdir().unwrap();
    let identity = Identity::found(name("a")).unwrap();
    let open = || Roster::open(identity.clone(), Some(dir.path())).unwrap();
    let listen = "127.0.0.1:4242".parse().unwrap();
    let running = open();
    running.set_listen(listen);
    running.save().unwrap();
    assert_eq!(invited(&open(), "b").addresses_of(&name("a")), [listen]);
    open().revoke(&name("b"), false).unwrap();
    assert_eq!(open().revoked(), [name("b")]);
}

#[test]
fn an_error_never_passes_on_a_certificates_control_characters() {
    let error = Err::<(), _>("\x1b[31mdotset\n").explain("bad").unwrap_err();
    assert_eq!(error.to_string(), "bad (\u{fffd}[31mdotset\u{fffd})");
}

/// The files are never to be made again. Their admin has revoked a member and an admin, given a
/// guest another grant, and made an invite of each kind, which works until 2127.
#[test]
fn what_was_stored_after_a_hand_over_opens_whole() {
    let stored = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/rotated");
    let identity = |device| Identity::load(&stored.join(device)).unwrap().unwrap();
    let read = |file| fs::read_to_string(stored.join(file)).unwrap();
    let admin =
        Roster::from_backup(identity("admin"), read("admin/roster.json").as_bytes()).unwrap();
    assert_eq!(
        String::from_utf8(admin.to_file()).unwrap(),
        read("admin/roster.json")
    );
    assert!(admin.identity().is_admin() && admin.revoked() == ["lost", "second"].map(name));

    let web = Roster::open(identity("web"), None).unwrap();
    let grant = reading("dns").with(Right::Add, "bans").unwrap();
    assert_eq!(admin.judge(&presented(&web)), Ok(Access::Guest(grant)));
    let roaming = holding(&read("offline-invite").parse().unwrap());
    assert_eq!(admin.judge(&presented(&roaming)), Ok(Access::Member));
    let waiting = Roster::open(identity("waiting"), None).unwrap();
    assert_eq!(ask(&waiting, &admin), None);
    let late = holding(&read("invite").parse().unwrap());
    assert_eq!(ask(&late, &admin), Some(JoinObstacle::Used));
}
