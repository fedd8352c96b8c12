//! The history's files: their bytes, their limits, and what damage costs.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use data_encoding::HEXLOWER;
use tempfile::TempDir;

use super::{
    Archive, Filter, LogItem, Retention,
    block::{Arrival, Block, Checkpoint, Record},
    segments::{Blocks, Position, Segments},
};
use crate::{
    Builder, Peer,
    crdt::{Delta, Dot, DotSet, Entry, Fingerprint, Moves, Replica, Run, Timestamp, Writer},
    sync::{Changes, Engine, Now, Origin, Settings},
};

const GAP: &str = "(gap)";

fn builder(dir: &TempDir) -> Builder {
    Peer::builder().dir(dir.path()).name("a").offline()
}

/// One run, which adds each member by itself.
async fn run(builder: Builder, members: &[impl AsRef<str>]) {
    let peer = builder.start().await.unwrap();
    for member in members {
        peer.strings("s")
            .unwrap()
            .add(member.as_ref())
            .await
            .unwrap();
    }
    peer.shutdown().await.unwrap();
}

/// The members in the log, with [`GAP`] for each gap.
async fn logged(dir: &TempDir) -> Vec<String> {
    let peer = builder(dir).start().await.unwrap();
    let mut log = peer.log(Filter::since(Timestamp::default())).await.unwrap();
    let mut members = Vec::new();
    while let Some(item) = log.next().await {
        members.push(match item {
            LogItem::Change(change) => String::from_utf8_lossy(&change.member).into(),
            LogItem::Gap(_) => GAP.into(),
        });
    }
    peer.shutdown().await.unwrap();
    members
}

fn segments(dir: &TempDir) -> Vec<PathBuf> {
    let files = fs::read_dir(dir.path().join("history")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().is_none()).collect();
    paths.sort();
    paths
}

#[test]
fn a_segment_has_these_bytes() {
    let block = || {
        let entries = |counter, member: &[u8]| {
            vec![(
                Dot::new(Writer::new(7), counter),
                Entry::plain(&"s".parse().unwrap(), member),
            )]
        };
        let checkpoint = |at| Checkpoint {
            state: Fingerprint::default(),
            at: Timestamp::from_millis(at),
        };
        let name = || "b".parse().unwrap();
        let empty = |arrival| Record {
            at: Timestamp::from_millis(2),
            arrival,
            inserted: Vec::new(),
            removed: Vec::new(),
            replaced: Vec::new(),
        };
        let full = Record {
            inserted: entries(3, b"new"),
            removed: entries(2, b"gone"),
            replaced: entries(1, b"old"),
            ..empty(Arrival::Device(name()))
        };
        let others = [
            Arrival::Local,
            Arrival::Undo,
            Arrival::Via(name()),
            Arrival::Expiry,
        ]
        .map(empty);
        let records = [full].into_iter().chain(others).collect();
        Block {
            before: checkpoint(1),
            after: checkpoint(3),
            records,
        }
    };
    let dir = TempDir::new().unwrap();
    let history = dir.path().join("history");
    let mut written = Segments::open(history.clone(), Retention::default());
    written.append(&block().into_bytes()).unwrap();
    let golden = "\
        646f7473657420686973746f727920310a9b0000008c1039ecfdfd30de000000000000000000000000000000\
        000100000000000000000000000000000000030502020162010173000107000000000000000103000104006e\
        65770001017300010700000000000000010200010500676f6e65000101730001070000000000000001010001\
        04006f6c64000200000000000000000000020100000000000000000002030162000000000000000000020400\
        0000000000000000";
    assert_eq!(
        HEXLOWER.encode(&fs::read(&segments(&dir)[0]).unwrap()),
        golden
    );
    let read = Blocks::between(
        &history,
        Position::default(),
        written.end(),
        Timestamp::default(),
    );
    let read: Vec<_> = read
        .map(|bytes| Block::from_bytes(&bytes, Timestamp::default()))
        .collect();
    assert_eq!(read, [Some(block())]);
}

#[tokio::test]
async fn its_files_are_private_and_its_limits_have_these_bytes() {
    let dir = TempDir::new().unwrap();
    run(builder(&dir).history(Retention::default()), &["x"]).await;
    let (history, limits) = (
        dir.path().join("history"),
        dir.path().join("history/retention.json"),
    );
    for path in [&history, &limits, &segments(&dir)[0]] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
    assert_eq!(
        String::from_iter(fs::read_to_string(limits).unwrap().split_whitespace()),
        r#"{"version":1,"max_age":{"secs":2592000,"nanos":0},"max_bytes":256000000}"#
    );
}

#[tokio::test]
async fn what_it_missed_is_a_gap_whatever_the_cause() {
    let dir = TempDir::new().unwrap();
    run(builder(&dir), &["before it began"]).await;
    run(builder(&dir).history(Retention::default()), &["a"]).await;
    let backup = fs::read(dir.path().join("store")).unwrap();

    let (history, aside) = (dir.path().join("history"), dir.path().join("aside"));
    fs::rename(&history, &aside).unwrap();
    run(builder(&dir), &["while the history was off"]).await;
    fs::rename(&aside, &history).unwrap();
    assert_eq!(logged(&dir).await, [GAP, "a", GAP]);

    run(builder(&dir), &["b", "cut short by a kill"]).await;
    let last = File::options()
        .write(true)
        .open(segments(&dir).pop().unwrap())
        .unwrap();
    last.set_len(last.metadata().unwrap().len() - 1).unwrap();
    run(builder(&dir), &["c"]).await;
    fs::write(dir.path().join("store"), backup).unwrap();
    run(builder(&dir), &["d"]).await;
    assert_eq!(logged(&dir).await, [GAP, "a", GAP, "b", GAP, "c", GAP, "d"]);
}

#[tokio::test]
async fn damage_to_any_byte_shows_as_a_gap_and_invents_nothing() {
    let dir = TempDir::new().unwrap();
    // With no limit on age, both blocks share a segment.
    run(
        builder(&dir).history(Retention::default().max_age(Duration::MAX)),
        &["a", "b"],
    )
    .await;
    let [path] = &segments(&dir)[..] else {
        panic!("expected one segment");
    };
    let whole = fs::read(path).unwrap();
    for at in (0..whole.len()).step_by(7) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0xff;
        fs::write(path, damaged).unwrap();
        let members = logged(&dir).await;
        assert!(members == [GAP] || members == ["a", GAP], "{members:?}");
    }
    fs::write(path.with_file_name("retention.json"), "{").unwrap();
    run(builder(&dir), &["c"]).await;
    assert_eq!(logged(&dir).await, ["a", GAP, "c"]);
}

#[tokio::test]
async fn the_oldest_goes_at_either_limit() {
    const LIMIT: u64 = 20_000;
    let dir = TempDir::new().unwrap();
    let members: Vec<_> = (0..60).map(|number| format!("{number:01000}")).collect();
    run(
        builder(&dir).history(Retention::default().max_bytes(LIMIT)),
        &members[..30],
    )
    .await;
    run(builder(&dir), &members[30..]).await;
    let sizes = segments(&dir)
        .into_iter()
        .map(|path| fs::metadata(path).unwrap().len());
    assert!((LIMIT * 9 / 10..=LIMIT).contains(&sizes.sum()));
    let kept = logged(&dir).await;
    assert!(kept[0] == GAP && members.ends_with(&kept[1..]));

    let long_ago = SystemTime::now() - Duration::from_secs(31 * 86_400);
    for path in segments(&dir).iter().rev().skip(1) {
        File::open(path).unwrap().set_modified(long_ago).unwrap();
    }
    assert_eq!(logged(&dir).await, [GAP, &members[59]]);
    assert_eq!(segments(&dir).len(), 1);
}

#[test]
fn a_removal_that_a_pass_brought_is_recorded_under_its_known_remover() {
    let (dir, replica) = (TempDir::new().unwrap(), Replica::new(Writer::new(1)));
    let (_, (mut recorder, _)) = Archive::open(dir.path(), Retention::default(), &replica).unwrap();
    let dot = |counter| Dot::new(Writer::new(7), counter);
    let entry = |counter| (dot(counter), Entry::plain(&"s".parse().unwrap(), b"x"));
    let name = |name: &str| name.parse().unwrap();
    let mut recorded = |is_catching_up| {
        let mut pass = Changes {
            origin: Origin::Via(name("relay")),
            members: Vec::new(),
            keys: Vec::new(),
            moves: Moves {
                inserted: Vec::new(),
                retired: vec![entry(1), entry(2)],
            },
            removers: vec![(name("culprit"), DotSet::from_iter([Run::from(dot(2))]))],
        };
        recorder.record(&mut pass, &replica, Timestamp::default(), is_catching_up);
        let block = recorder.cut(&replica, Timestamp::default()).block.unwrap();
        Vec::from_iter(block.records.into_iter().map(|it| (it.arrival, it.removed)))
    };
    assert_eq!(
        recorded(false),
        [
            (Arrival::Via(name("relay")), vec![entry(1)]),
            (Arrival::Device(name("culprit")), vec![entry(2)])
        ]
    );
    assert_eq!(
        recorded(true),
        [(Arrival::FirstSync(name("relay")), vec![entry(1), entry(2)])]
    );
}

#[test]
fn a_first_name_leaves_no_gap_and_an_unchanged_state_no_block() {
    let mut old = Replica::new(Writer::new(1));
    let entry = Entry::plain(&"s".parse().unwrap(), b"x");
    old.merge(&Delta::new(
        [(Dot::new(Writer::new(7), 1), entry)],
        DotSet::default(),
    ));
    let (dir, unnamed) = (TempDir::new().unwrap(), old.fingerprint());
    let (mut archive, (mut recorder, history)) =
        Archive::open(dir.path(), Retention::default(), &old).unwrap();
    let now = Now {
        monotonic: Duration::ZERO,
        wall: Timestamp::default(),
    };
    let mut engine = Engine::with_replica(old, Settings::default(), Box::new(|| 2), now);
    archive.handle_commit(recorder.cut(engine.replica(), now.wall), true);
    engine.open_link("b".parse().unwrap(), now);
    for _ in 0..2 {
        archive.handle_commit(recorder.cut(engine.replica(), now.wall), true);
    }
    archive.close();

    let (named, end) = (
        engine.replica().fingerprint(),
        history.progress.borrow().end,
    );
    assert_ne!(named, unnamed);
    let blocks = Blocks::between(&history.dir, Position::default(), end, now.wall);
    let blocks = blocks.map(|bytes| Block::from_bytes(&bytes, now.wall).unwrap());
    let steps = blocks.map(|block| (block.before.state, block.after.state, block.records));
    assert_eq!(Vec::from_iter(steps), [(unnamed, named, Vec::new())]);
}
