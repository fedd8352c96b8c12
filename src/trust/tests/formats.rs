use std::{fs, os::unix::fs::PermissionsExt};

use super::*;

#[test]
fn an_invite_keeps_its_structure() {
    let credentials = Credentials {
        authority: Blob(b"CA".into()),
        chain: vec![Blob(b"leaf".into())],
        key: Blob(b"k".into()),
        authority_key: Some(Blob(b"K".into())),
        contacts: vec![contact()],
    };
    let body = b"\x02CA\x01\x04leaf\x01k\x01\x01K\x01\x01a\xac\x02\x01\x00\xc0\x00\x02\x01\xd4\x39";
    assert_eq!(postcard::to_stdvec(&credentials).unwrap(), body);
    assert_eq!(invite::wrap(b"abc"), "dotset1-AAADYWJjungWvw");
}

#[test]
fn a_pasted_invite_parses_and_a_cut_or_changed_one_is_named_as_such() {
    let invite = absent_founder()
        .0
        .invite(name("b"), &InviteOptions::default())
        .unwrap();
    let line = invite.to_string();
    assert!(
        line.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    );
    let pasted = format!("\u{feff} {}\r\n  {}\n", &line[..80], &line[80..]);
    assert_eq!(pasted.parse::<Invite>().unwrap().to_string(), line);
    for end in "dotset1-".len()..line.len() {
        assert!(matches!(
            line[..end].parse::<Invite>(),
            Err(Error::InviteCut)
        ));
    }
    let changed = format!("{}AAAAAAAA{}", &line[..100], &line[108..]);
    for damaged in [changed, format!("{line}é"), format!("{line}AAAA")] {
        assert!(matches!(
            damaged.parse::<Invite>(),
            Err(Error::InviteDamaged)
        ));
    }
    assert!(matches!(
        "dotset3-x".parse::<Invite>(),
        Err(Error::InviteTooNew)
    ));
    assert!(matches!("hello".parse::<Invite>(), Err(Error::NotAnInvite)));
    let shown = format!(
        "Invite(Identity {{ name: \"b\", group: {:?}, admin: false, .. }})",
        invite.group()
    );
    assert_eq!(format!("{invite:?}"), shown);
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
    fs::write(&path, r#"{"version": 4}"#).unwrap();
    assert!(matches!(
        Identity::load(dir.path()),
        Err(Error::FileTooNew { version: 4, .. })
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
    open().revoke(&name("b")).unwrap();
    assert_eq!(open().revoked(), [name("b")]);
}

#[test]
fn an_error_never_passes_on_a_certificates_control_characters() {
    let error = Err::<(), _>("\x1b[31mdotset\n").explain("bad").unwrap_err();
    assert_eq!(error.to_string(), "bad (\u{fffd}[31mdotset\u{fffd})");
}
