//! The bytes of every message, as `docs/protocol.md` gives them.

use std::sync::Arc;

use super::set;
use crate::{
    crdt::{DecodeError, Delta, Dot, ExactState, Replica, Span, Timestamp, Writer},
    sync::{
        Message, WaitId,
        message::{Answer, Ask, AskId, Digest, Item, Maker, Place, PushName, TreeMessage},
    },
};

const WRITER: Writer = Writer::new(0x0807_0605_0403_0201);
const ID: AskId = AskId {
    number: 300,
    attempt: 1,
};

fn bytes(hex: &str) -> Vec<u8> {
    let digits: String = hex.split_whitespace().collect();
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

#[track_caller]
fn assert_golden(message: Message, hex: &str) {
    let encoded: String = message
        .encode()
        .unwrap()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    assert_eq!(encoded, hex.replace(' ', ""));
    assert_eq!(Message::decode(&bytes(hex)), Ok(message));
}

/// Every kind of entry, and one removed dot.
fn sample() -> Replica {
    let (set, admins) = (set(), "adm:remove-wins".parse().unwrap());
    let mut replica = Replica::new(WRITER);
    replica.add(&set, "gone").unwrap();
    replica.remove(&set, "gone").unwrap();
    for _ in 0..2 {
        replica.add(&set, "a").unwrap();
        replica
            .add_until(&set, "b", Timestamp::from_millis(1000))
            .unwrap();
    }
    for _ in 0..2 {
        replica.remove(&admins, "c").unwrap();
    }
    replica
}

fn span(start: u64, end: u64) -> Span {
    Span {
        start: Dot::new(WRITER, start),
        end: Dot::new(WRITER, end),
    }
}

#[test]
fn digest() {
    let replica = sample();
    let idle = Digest {
        fingerprint: replica.fingerprint(),
        rank: replica.rank(),
        nonce: None,
        echo: None,
        clock: None,
    };
    assert_golden(
        Message::Digest(idle),
        "00 8522cddf113711684c302ffb430815f2 08 00 00 00",
    );
    let full = Digest {
        nonce: Some(WaitId(5)),
        echo: Some(WaitId(6)),
        clock: Some(Timestamp::from_millis(1000)),
        ..idle
    };
    assert_golden(
        Message::Digest(full),
        "00 8522cddf113711684c302ffb430815f2 08 0105 0106 01e807",
    );
}

#[test]
fn push() {
    assert_golden(
        Message::Push(Maker::Sender, Arc::new(sample().state())),
        "01 00 02 0373657400 0361646d01 \
         01 0102030405060708 02 \
         020004 020061 0a04e80300000000000062 020161 0a05e80300000000000062 \
         000102 020263 020363 \
         01 0102030405060708 00 01 0100",
    );
}

#[test]
fn ask() {
    let scattered = [1, 3, 5, 9]
        .map(|counter| Dot::new(WRITER, counter))
        .into_iter()
        .collect();
    let exact = ExactState {
        seen: (1..10).map(|counter| Dot::new(WRITER, counter)).collect(),
        removed: scattered,
    };
    let fingerprint = sample().fingerprint();
    let items = vec![
        Item {
            span: Span {
                start: Span::ALL.start,
                ..span(0, 64)
            },
            fingerprint,
            exact: Some(exact),
        },
        Item {
            span: Span {
                end: Span::ALL.end,
                ..span(64, 0)
            },
            fingerprint,
            exact: None,
        },
    ];
    assert_golden(
        Message::Ask(Ask {
            id: ID,
            since: None,
            items,
        }),
        "02 ac0201 00 02 \
         00 02010203040506070840 8522cddf113711684c302ffb430815f2 \
         01 010102030405060708 00010108 010102030405060708 0101021501 \
         00 03 8522cddf113711684c302ffb430815f2 00",
    );
}

#[test]
fn answer() {
    let answer = Answer {
        id: ID,
        again: vec![span(1, 2), span(5, 6)],
        rest: vec![Span::ALL],
        delta: Delta::default(),
    };
    assert_golden(
        Message::Answer(answer),
        "03 ac0201 02 02010203040506070801 0102 0105 0106 01 0003 000000",
    );
}

#[test]
fn neighbours_and_blocked() {
    assert_golden(
        Message::Neighbours(vec!["a".parse().unwrap(), "bc".parse().unwrap()]),
        "04 02 0161 026263",
    );
    assert_golden(Message::Blocked(true), "05 01");
}

#[test]
fn a_bad_frame_is_a_typed_error() {
    let invalid = DecodeError::Invalid;
    for (hex, error) in [
        ("", DecodeError::Malformed),
        ("7f", DecodeError::Malformed),
        ("04 01 011b", DecodeError::Malformed),
        ("01 00 ffffffffffffffff7f", DecodeError::Malformed),
        ("05 01 00", DecodeError::TrailingBytes(1)),
        (
            "03 0000 01 0109 0102 00 000000",
            invalid("a range that ends before it starts"),
        ),
        (
            "03 0000 02 0101 0109 0102 0103 00 000000",
            invalid("ranges that overlap or are out of order"),
        ),
        (
            "01 00 00 00 01 0102030405060708 00 01 ffffffffffffffffff01 00",
            invalid("a counter past the maximum"),
        ),
        (
            "01 00 00 01 0102030405060708 01 010001 0100 00",
            invalid("an unnamed set"),
        ),
        ("01 00 01 013a00 00 00", invalid("a bad set name")),
    ] {
        assert_eq!(Message::decode(&bytes(hex)), Err(error), "{hex}");
    }
}

#[test]
fn an_ask_since_a_rank() {
    let ask = Ask {
        id: ID,
        since: Some(300),
        items: Vec::new(),
    };
    assert_golden(Message::Ask(ask), "02 ac0201 01ac02 00");
}

#[test]
fn a_push_that_names_its_origin() {
    let push = |source| Message::Push(source, Arc::default());
    assert_golden(
        push(Maker::Device("ab".parse().unwrap())),
        "01 01 026162 000000",
    );
    assert_golden(push(Maker::Expiry), "01 02 000000");
}

#[test]
fn a_notice_to_a_guest() {
    assert_golden(Message::TakenBack(300), "06 ac02");
}

#[test]
fn the_messages_of_the_tree() {
    let place = |place, is_child| {
        Message::Tree(TreeMessage::Place {
            place,
            is_child,
            sent_at: 300,
        })
    };
    let (root, depth) = (WRITER.bits(), 3);
    assert_golden(
        place(Some(Place { root, depth }), true),
        "07 00 01 0102030405060708 03 01 ac02",
    );
    assert_golden(place(None, false), "07 00 00 00 ac02");
    assert_golden(
        Message::Tree(TreeMessage::Heard { sent_at: 300 }),
        "07 01 ac02",
    );
    let names = vec![
        PushName::of(&Delta::default()),
        PushName::of(&sample().state()),
    ];
    assert_golden(
        Message::Tree(TreeMessage::Have(names)),
        "07 02 02 0000000000000000 25b9b6ed4d1a36ba",
    );
    assert_golden(
        Message::Tree(TreeMessage::Want(vec![PushName(1)])),
        "07 03 01 0100000000000000",
    );
    assert_golden(Message::Tree(TreeMessage::Want(Vec::new())), "07 03 00");

    let flood = Message::Tree(TreeMessage::Have(vec![PushName(0); 1025]));
    let refusal = DecodeError::Invalid("too many names of pushes");
    assert_eq!(Message::decode(&flood.encode().unwrap()), Err(refusal));
}
