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
        successors: Vec::new(),
        admission: None,
    };
    let revocation = SignedRuling {
        ruling: Ruling::Revoked(name("a")),
        signature: Blob(vec![7, 8]),
        earlier_signature: Some(Blob(vec![9])),
    };
    let farewell = Farewell::Excluded(Exclusion(vec![revocation.clone()]));
    assert_eq!(
        farewell.encode(),
        (3u32.into(), b"\x01\x00\x01a\x02\x07\x08\x01\x01\x09".into())
    );
    let certificate = Certificate(vec![Blob(vec![7, 8])]);
    let golden: [(_, &[u8]); 14] = [
        (
            ControlMessage::EarlierKey(certificate.clone()),
            b"\x08\x01\x02\x07\x08",
        ),
        (
            ControlMessage::Record(Record::Certificate(certificate)),
            b"\x01\x02\x01\x02\x07\x08",
        ),
        (
            ControlMessage::JoinAnswer(3, JoinObstacle::Used.into()),
            b"\x0b\x03\x01\x06\x00",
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
            b"\x0012345678\x02\x01\x00\xc0\x00\x02\x01\xd4\x39\x00\x00",
        ),
        (
            ControlMessage::Record(Record::Ruling(revocation)),
            b"\x01\x01\x00\x01a\x02\x07\x08\x01\x01\x09",
        ),
        (ControlMessage::EndOfRecords(Vec::new()), b"\x02\x00"),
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
            ControlMessage::Grant(crate::Grant::default().with_quota(5)),
            b"\x06\0\0\0\x05",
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
