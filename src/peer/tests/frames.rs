//! Frames that are wrong, and frames that are right but extreme.

use super::*;
use crate::{crdt::Span, sync::Message};

/// The counters from here on are the names of batches.
const FIRST_NAME: u64 = 1 << 63;
const LAST_COUNTER: u64 = FIRST_NAME - 1;

fn push_entry(writer: u64, counter: u64, member: &[u8]) -> Vec<u8> {
    let (sets, body) = (vec![("set", 0u8)], [&[0], member].concat());
    let live = vec![(writer.to_le_bytes(), vec![(counter, 0u8, vec![body])])];
    frame((PUSH, sets, live, NONE))
}

fn push_removal(dots: impl Serialize) -> Vec<u8> {
    frame((PUSH, NONE, NONE, dots))
}

fn bad_frames() -> Vec<(&'static str, Vec<u8>, &'static str)> {
    let counter = |counter: u64| (1u8, counter);
    let ask = |spans: Vec<(u64, u64)>| {
        let item = |(start, end)| (counter(start), counter(end), 0u8, [0u8; 16]);
        let items: Vec<_> = spans.into_iter().map(item).collect();
        frame((ASK, (1u8, 0u8), PRESENT, items))
    };
    let many_spans = (0..257).map(|start| (start, start + 1)).collect();
    let (malformed, past) = ("cut short or malformed", "past the maximum");
    vec![
        ("empty", vec![], malformed),
        ("garbage", vec![0xff; u16::MAX.into()], malformed),
        ("unknown-kind", vec![12], malformed),
        ("cut", push_entry(1, 1, b"x")[..12].into(), malformed),
        ("boastful", frame((PUSH, u64::MAX)), malformed),
        ("trailing", vec![5, 0, 0], "stray bytes"),
        ("long-entry", push_entry(1, 1, &[0; 40_000]), "oversize"),
        ("long-ask", ask(many_spans), "oversize"),
        ("crowd", frame((4u8, vec!["a"; 257])), "too many"),
        ("inverted", ask(vec![(9, 3)]), "ends before it starts"),
        ("overlapping", ask(vec![(1, 9), (3, 12)]), "overlap"),
        ("last-dot", push_entry(1, u64::MAX, b"x"), past),
        ("long-run", push_removal(run(1, 0, u64::MAX)), past),
        ("wrapping", push_removal(run(1, u64::MAX - 1, 5)), past),
        ("live-name", push_entry(1, FIRST_NAME, b"x"), "name"),
        ("bare-name", push_removal(run(1, LAST_COUNTER, 1)), "name"),
        (
            "last-name",
            frame((9u8, vec![([1u8; 8], u64::MAX)])),
            malformed,
        ),
        (
            "wrong-part",
            frame((11u8, [0u8; 8], 0u8, 1u8, vec![5u8, 0])),
            "do not fit",
        ),
    ]
}

#[tokio::test]
async fn a_bad_frame_closes_only_its_own_connection_and_status_says_why() {
    let group = Group::start().await;
    for (name, frame, reason) in bad_frames() {
        let (mut mock, before) = (group.mock(name).await, group.victim.digest());
        let too_late = push_entry(2, 1, b"after the bad frame");
        mock.sender.send(&[frame, too_late]).await.ok();
        group.assert_accused(name, &mock, reason).await;
        assert_eq!(group.victim.digest(), before, "{name}");
        group.assert_syncs(name).await;
    }
}

#[tokio::test]
async fn a_stream_that_ends_inside_a_frame_is_misbehaviour() {
    let group = Group::start().await;
    let mut mock = group.mock("mock").await;
    mock.raw_stream().write_all(&[255, 255, 1]).await.unwrap();
    mock.raw_stream().finish().unwrap();
    group.assert_accused("mock", &mock, "inside a frame").await;
    group.assert_syncs("after").await;
}

#[tokio::test]
async fn an_answer_about_spans_that_were_not_asked_is_misbehaviour() {
    let group = Group::start().await;
    let mut mock = group.mock("mock").await;
    mock.sender.send(&[boastful_digest()]).await.unwrap();
    let ask = loop {
        if let Ok(Message::Ask(ask)) = Message::decode(&mock.receiver.recv().await.unwrap()) {
            break ask;
        }
    };
    assert_eq!(ask.items[0].span, Span::ALL);
    let all = vec![(0u8, 3u8)];
    let opening = (0u8, 0u8, [1u8; 16], NONE, NONE, true, 0u8, NONE);
    let all_twice = frame((3u8, ask.id, opening, &all, &all, [NONE; 3]));
    mock.sender.send(&[all_twice]).await.unwrap();
    group.assert_accused("mock", &mock, "asked").await;
    group.assert_syncs("after").await;
}

#[tokio::test]
async fn the_greatest_counters_and_ranges_are_merged_stored_and_repaired() {
    let group = Group::start().await;
    let set = group.victim.strings("set").unwrap();
    let writer = || group.victim.read(|replica| replica.writer().bits());
    let mut mock = group.mock("mock").await;
    set.add("kept").await.unwrap();

    let first_writer = writer();
    let most = Some(u64::MAX);
    let standing = (NONE, u64::MAX, most, true, most, NONE);
    let frames = [
        push_entry(first_writer, LAST_COUNTER, b"own"),
        push_entry(u64::MAX, LAST_COUNTER, b"last"),
        push_removal(run(u64::MAX, 0, LAST_COUNTER - 1)),
        push_removal(run(0, 0, LAST_COUNTER)),
        push_removal(run(1, 0, LAST_COUNTER)),
        ask_for_all(u64::MAX, run(first_writer, 0, LAST_COUNTER)),
        frame((DIGEST, [0xffu8; 16], u64::MAX, false, most, Some(standing))),
        push_entry(2, 0, b"zero"),
    ];
    mock.sender.send(&frames).await.unwrap();
    until("the frames are merged", || set.contains("zero")).await;
    set.add("removed with its writer").await.unwrap();
    assert_ne!(writer(), first_writer);

    let all_of_its_writer = push_removal(run(writer(), 0, LAST_COUNTER));
    mock.sender.send(&[all_of_its_writer]).await.unwrap();
    until("that is merged", || set.len() == 4).await;
    set.add("later").await.unwrap();
    group.assert_syncs("after").await;
    group.honest.wait_for(1, DEADLINE).await.unwrap();

    group.victim.shutdown().await.unwrap();
    let reopened = on_loopback().dir(group.dir.path()).start().await.unwrap();
    let invite = reopened.invite("newcomer").await.unwrap();
    group.honest.shutdown().await.unwrap();
    let newcomer = on_loopback().join(invite).start().await.unwrap();
    newcomer.wait_for(1, DEADLINE).await.unwrap();
    for peer in [&group.honest, &reopened, &newcomer] {
        let members = peer.strings("set").unwrap().members();
        assert_eq!(members, ["kept", "last", "later", "own", "zero"]);
        assert_eq!(peer.digest(), group.victim.digest());
    }
}
