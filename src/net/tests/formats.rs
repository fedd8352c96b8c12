use std::{fs, os::unix::fs::PermissionsExt};

use super::*;
use crate::net::{
    address::{Contact, PeerAddress},
    authority::{Blob, Revocation},
    control::{Hello, Message},
    identity::Credentials,
};

fn contact() -> Contact {
    Contact {
        name: name("a"),
        version: 300,
        addresses: vec!["192.0.2.1:7380".parse().unwrap()],
    }
}

#[test]
fn control_messages_keep_their_bytes_and_may_grow() {
    let hello = Hello {
        run: *b"12345678",
        serial: 2,
        addresses: contact().addresses,
    };
    let revocation = Revocation {
        name: name("a"),
        signature: Blob(vec![7, 8]),
    };
    let golden: [(_, &[u8]); 7] = [
        (
            Message::Hello(hello),
            b"\x0012345678\x02\x01\x00\xc0\x00\x02\x01\xd4\x39",
        ),
        (Message::Revocation(revocation), b"\x01\x01a\x02\x07\x08"),
        (Message::Ready, b"\x02"),
        (
            Message::Contact(contact()),
            b"\x03\x01a\xac\x02\x01\x00\xc0\x00\x02\x01\xd4\x39",
        ),
        (
            Message::Moved(vec!["[::1]:1".parse().unwrap()]),
            b"\x04\x01\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x01",
        ),
        (Message::Twin, b"\x05"),
        (
            Message::Features(vec!["sync-2".into()]),
            b"\x06\x01\x06sync-2",
        ),
    ];
    for (message, bytes) in golden {
        assert_eq!(message.encode(), bytes);
        assert_eq!(
            Message::decode(&[bytes, b"later"].concat()).unwrap(),
            Some(message)
        );
        assert!(Message::decode(&bytes[..bytes.len() - 1]).is_err());
    }
    assert_eq!(Message::decode(b"\x63anything").unwrap(), None);
}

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
    let invite = absent_founder().0.invite(name("b"), false).unwrap();
    let line = invite.to_string();
    println!("{} characters", line.len());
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
        "dotset2-x".parse::<Invite>(),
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
    assert!(loaded.group() == identity.group() && loaded.is_admin() && loaded.is_founder());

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
    fs::write(&path, r#"{"version": 2}"#).unwrap();
    assert!(matches!(
        Identity::load(dir.path()),
        Err(Error::FileTooNew { version: 2, .. })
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
    assert_eq!(open().devices()[0].problem, Some(Problem::Revoked));
}

#[test]
fn a_peer_is_a_host_with_or_without_a_port() {
    let parse = |text: &str| text.parse::<PeerAddress>().map(|peer| peer.to_string());
    for (text, meant) in [
        ("nas", "nas:7380"),
        ("nas.lan:1", "nas.lan:1"),
        ("192.0.2.1", "192.0.2.1:7380"),
        ("::1", "[::1]:7380"),
        ("[::1]", "[::1]:7380"),
        ("[::1]:9", "[::1]:9"),
    ] {
        assert_eq!(parse(text).unwrap(), meant);
    }
    for text in ["", ":1", "nas:", "nas:70000", "quic://nas", "a b"] {
        assert!(matches!(parse(text), Err(Error::InvalidPeer(_))), "{text}");
    }
}

#[test]
fn a_notice_survives_json() {
    let notices = vec![
        Notice::Refused {
            problem: Problem::AnotherDevice {
                address: LOOPBACK,
                name: name("a"),
            },
        },
        Notice::AnotherGroupNearby {
            group: founded("a").identity().group(),
            address: LOOPBACK,
        },
    ];
    let json = serde_json::to_string(&notices).unwrap();
    assert_eq!(serde_json::from_str::<Vec<Notice>>(&json).unwrap(), notices);
}

#[test]
fn an_error_never_passes_on_a_certificates_control_characters() {
    use crate::net::error::Explain;
    let error = Err::<(), _>("\x1b[31mdotset\n").explain("bad").unwrap_err();
    assert_eq!(error.to_string(), "bad (\u{fffd}[31mdotset\u{fffd})");
}
