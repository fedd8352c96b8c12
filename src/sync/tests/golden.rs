//! The bytes of every message, as `docs/formats.md` gives them.

use std::sync::Arc;

use super::set;
use crate::{
    crdt::{
        DecodeError, Delta, Dot, ExactState, Heads, Order, Replica, Run, Span, Timestamp, Writer,
    },
    sync::{
        Holdback, Mark, Message,
        message::{
            Answer, Ask, AskId, Basis, Digest, Item, Maker, Offer, Opening, Place, Push, Reading,
            Standing, TreeMessage, into_frames,
        },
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

/// The third batch of `WRITER`.
fn head() -> Heads {
    Dot::name(WRITER, 2).into_iter().collect()
}

#[test]
fn digest() {
    let replica = sample();
    let idle = Digest {
        fingerprint: replica.fingerprint(),
        rank: replica.rank(),
        is_newcomer: false,
        clock: None,
        standing: None,
    };
    assert_golden(
        Message::Digest(idle.clone()),
        "00 8522cddf113711684c302ffb430815f2 08 00 00 00",
    );
    let standing = Standing {
        heads: head(),
        offered: 4,
        mark: Some(Mark(5)),
        is_urgent: true,
        echo: Some(Mark(6)),
        holdback: Some(Holdback::UnseenEntry),
    };
    let full = Digest {
        is_newcomer: true,
        clock: Some(Timestamp::from_millis(1000)),
        standing: Some(standing),
        ..idle
    };
    assert_golden(
        Message::Digest(full),
        "00 8522cddf113711684c302ffb430815f2 08 01 01e807 01 01010203040506070802 04 0105 01 0106 0102",
    );
}

#[test]
fn push() {
    let other: Heads = Dot::name(Writer::new(9), 0).into_iter().collect();
    let names = [1, 2]
        .into_iter()
        .flat_map(|n| Dot::name(WRITER, n))
        .collect();
    let order = Order::between(&other, &names, &head());
    assert_golden(
        Message::Push(Push {
            maker: Maker::Sender,
            order,
            delta: Arc::new(sample().state()),
        }),
        "01 00 01 090000000000000000 00 01 010203040506070802 01 01 \
         02 0373657400 0361646d01 \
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
    let fingerprint = Some(sample().fingerprint());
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
            of: Reading::Snapshot(Mark(5)),
            items,
        }),
        "02 ac0201 0105 02 \
         00 02010203040506070840 018522cddf113711684c302ffb430815f2 \
         010102030405060708 00010108 010102030405060708 0101021501 \
         00 03 008522cddf113711684c302ffb430815f2",
    );
}

#[test]
fn answer() {
    let answer = Answer {
        id: ID,
        basis: Basis::AsAsked,
        again: vec![span(1, 2), span(5, 6)],
        rest: vec![Span::ALL],
        delta: Delta::default(),
    };
    assert_golden(
        Message::Answer(answer),
        "03 ac0201 01 02 02010203040506070801 0102 0105 0106 01 0003 000000",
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
        (
            "01 00 0000 00 00 01 0102030405060708 00 01 80808080808080808001 00",
            invalid("a batch's name among its dots"),
        ),
        ("7f", DecodeError::Malformed),
        ("04 01 011b", DecodeError::Malformed),
        ("01 00 0000 ffffffffffffffff7f", DecodeError::Malformed),
        ("05 01 00", DecodeError::TrailingBytes(1)),
        (
            "03 0000 01 01 0109 0102 00 000000",
            invalid("a range that ends before it starts"),
        ),
        (
            "03 0000 01 02 0101 0109 0102 0103 00 000000",
            invalid("ranges that overlap or are out of order"),
        ),
        (
            "01 00 0000 00 00 01 0102030405060708 00 01 ffffffffffffffffff01 00",
            invalid("a counter past the maximum"),
        ),
        (
            "01 00 0000 00 01 0102030405060708 01 010001 0100 00",
            invalid("an unnamed set"),
        ),
        ("01 00 0000 01 013a00 00 00", invalid("a bad set name")),
    ] {
        assert_eq!(Message::decode(&bytes(hex)), Err(error), "{hex}");
    }
}

#[test]
fn the_start_of_a_pass() {
    let of = Reading::Present {
        heads: head(),
        staged_after: Heads::default(),
    };
    assert_golden(
        Message::Ask(Ask {
            id: ID,
            of,
            items: Vec::new(),
        }),
        "02 ac0201 00 01010203040506070802 00 00",
    );
    let opening = Opening {
        snapshot: Mark(5),
        fingerprint: sample().fingerprint(),
        heads: head(),
        overtaken: Heads::default(),
        covers_staged: true,
        offered: 4,
        removals: [Dot::new(WRITER, 3)].into_iter().collect(),
    };
    assert_golden(
        Message::Answer(Answer::empty(ID, Basis::New(opening.into()))),
        "03 ac0201 00 05 8522cddf113711684c302ffb430815f2 01010203040506070802 00 01 04 \
         01 0102030405060708 00 01 0300 00 00 000000",
    );
    assert_golden(
        Message::Answer(Answer::empty(ID, Basis::Expired)),
        "03 ac0201 02 00 00 000000",
    );
}

#[test]
fn a_push_that_names_its_maker() {
    let push = |maker| {
        Message::Push(Push {
            maker,
            order: Order::default(),
            delta: Arc::default(),
        })
    };
    assert_golden(
        push(Maker::Device("ab".parse().unwrap())),
        "01 01 026162 0000 000000",
    );
    assert_golden(push(Maker::Expiry), "01 02 0000 000000");
    assert_golden(push(Maker::Unknown), "01 03 0000 000000");
}

#[test]
fn a_lost_push_an_offer_and_a_part() {
    let names = head().iter().map(|name| Run::from(name).into()).collect();
    assert_golden(Message::Want(names), "08 01 010203040506070802 00");
    assert_golden(Message::Gone(head()), "09 01 010203040506070802");
    let offer = Offer {
        follows: 3,
        last: 5,
        after: head(),
        delta: Arc::default(),
    };
    assert_golden(
        Message::Offer(offer),
        "0a 03 05 01010203040506070802 000000",
    );
    let parts = into_frames(vec![7; 101], 100);
    let hash = xxhash_rust::xxh3::xxh3_64(&[7; 101]).to_le_bytes();
    assert_eq!(
        parts[1],
        [&[0x0b], &hash[..], &[1, 2, 23], &[7; 23]].concat()
    );
}

#[test]
fn a_notice_to_a_guest() {
    assert_golden(Message::Refused(300), "06 ac02");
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
    assert_golden(
        Message::Tree(TreeMessage::Have(head())),
        "07 02 01 010203040506070802",
    );
    assert_golden(Message::Tree(TreeMessage::Graft), "07 03");
}
