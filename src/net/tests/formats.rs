use super::*;
use crate::net::{
    control::{ControlMessage, Farewell, Hello},
    peer_address::PeerAddress,
};

#[test]
fn control_messages_have_the_documented_bytes() {
    let hello = Hello {
        run: *b"12345678",
        serial: 2,
        addresses: contact().addresses,
    };
    let revocation = Revocation {
        name: name("a"),
        signature: Blob(vec![7, 8]),
    };
    let replacement = Replacement {
        key: DeviceKey {
            name: name("a"),
            generation: 2,
            id: Blob(vec![9]),
        },
        signature: Blob(vec![7, 8]),
    };
    let farewell = Farewell::Excluded(Exclusion::Replaced(vec![replacement.clone()]));
    assert_eq!(
        farewell.encode(),
        (6u32.into(), b"\x01\x01a\x02\x01\x09\x02\x07\x08".into())
    );
    let golden: [(_, &[u8]); 13] = [
        (
            ControlMessage::EarlierKey(crate::trust::EarlierKey(vec![Blob(vec![7, 8])])),
            b"\x0a\x01\x02\x07\x08",
        ),
        (
            sighting_of("a"),
            b"\x09\x00\x01a\xac\x02\x00\x01\x03\x0a\x00\x050.2.0\x01\x00\
              \x01\x03\x01j\x01\x01s\x00\x02\x01\x01\x02no\x01\x01\x07",
        ),
        (
            ControlMessage::Fleet(FleetMessage::HealthWanted(name("a"))),
            b"\x09\x01\x01a",
        ),
        (
            ControlMessage::Fleet(FleetMessage::Address(crate::sync::MemberAddress {
                name: name("a"),
                address: [192, 0, 2, 1].into(),
                age_seconds: 5,
            })),
            b"\x09\x02\x01a\x00\xc0\x00\x02\x01\x05",
        ),
        (
            ControlMessage::Hello(hello),
            b"\x0012345678\x02\x01\x00\xc0\x00\x02\x01\xd4\x39",
        ),
        (
            ControlMessage::Revocation(revocation),
            b"\x01\x01a\x02\x07\x08",
        ),
        (ControlMessage::Ready, b"\x02"),
        (
            ControlMessage::Contact(contact()),
            b"\x03\x01a\xac\x02\x01\x00\xc0\x00\x02\x01\xd4\x39",
        ),
        (
            ControlMessage::Moved(vec!["[::1]:1".parse().unwrap()]),
            b"\x04\x01\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x01",
        ),
        (ControlMessage::Twin, b"\x05"),
        (
            ControlMessage::Access(KnownAccess {
                name: name("a"),
                generation: 1,
                access: Access::Guest(crate::Grant::default().with_quota(5)),
            }),
            b"\x08\x01a\x01\x02\0\0\0\x05",
        ),
        (
            ControlMessage::Replacement(replacement),
            b"\x06\x01a\x02\x01\x09\x02\x07\x08",
        ),
        (
            ControlMessage::Forgetting(Forgetting {
                name: name("a"),
                version: 300,
            }),
            b"\x07\x01a\xac\x02",
        ),
    ];
    for (message, bytes) in golden {
        assert_eq!(message.encode(), bytes);
        assert_eq!(ControlMessage::decode(bytes).unwrap(), message);
        assert!(ControlMessage::decode(&bytes[..bytes.len() - 1]).is_err());
    }
    assert!(ControlMessage::decode(b"\x63anything").is_err());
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
