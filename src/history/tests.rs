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
    Archive, Filter, LogItem, Retention, Shelf,
    keeper::Keeper,
    lane::Lane,
    record::{Arrival, Fact, Moved, Record, Step, UndoMark},
};
use crate::{
    Builder, Peer,
    crdt::{Dot, DotSet, Entry, Fingerprint, Moves, Replica, Run, Timestamp, Writer},
    sync::{Changes, Origin, Removals},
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
    let mut paths: Vec<_> = paths
        .filter(|path| path.extension().is_none() && !path.ends_with("head"))
        .collect();
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

#[test]
fn its_files_have_these_names_and_bytes() {
    let (name, at) = (|| "b".parse().unwrap(), Timestamp::from_millis(1 << 30));
    let dot = Dot::new(Writer::new(7), 3);
    let moved = || Moved {
        entries: vec![(dot, Entry::plain(&"s".parse().unwrap(), b"new"))],
        notes: vec![(dot.into(), "why".into())],
    };
    let mark = UndoMark {
        scope: (Filter::since(at).set("s".parse().unwrap()).member("x"))
            .by(name())
            .via(name())
            .scope,
        serials: std::iter::once(4..5).collect(),
        chose_all: true,
        unsure_of: [name()].into(),
        reverses: Some(6),
        from: 3,
        gaps: [2].into(),
    };
    let main = vec![
        Fact::Moved(Arrival::Local, Step::Inserted, moved()),
        Fact::Moved(Arrival::Undo(9), Step::Replaced, Moved::default()),
        Fact::Moved(Arrival::Expiry, Step::Removed, Moved::default()),
        Fact::RemovedAgain(Arrival::Merge, [Run::from(dot)].into_iter().collect()),
        Fact::HiddenRemoval(Arrival::Via(name())),
        Fact::HiddenRemoval(Arrival::FirstSync(name())),
        Fact::Undo(mark.into()),
        Fact::ClockStep(-5),
        Fact::Gap(Some(at)),
    ];
    let by_guest = |step| vec![Fact::Moved(Arrival::Device(name()), step, moved())];
    let dir = TempDir::new().unwrap();
    let shelf = Shelf::Dir(dir.path().into());
    let mut keeper = Keeper::open(shelf, Retention::default(), Fingerprint::default(), at);
    for (lane, facts) in [
        (Lane::Main, main),
        (Lane::Own(name()), by_guest(Step::Inserted)),
        (Lane::Removals(name()), by_guest(Step::Removed)),
        (
            Lane::Retired(name()),
            vec![Fact::Moved(Arrival::Retraction, Step::Removed, moved())],
        ),
    ] {
        let records = ((1 << 40)..).zip(facts);
        let records = records.map(|(serial, fact)| Record { serial, at, fact });
        keeper.append(&lane, records.collect(), at).unwrap();
    }
    keeper.settle(at);
    let line = |file: std::io::Result<fs::DirEntry>| {
        let file = file.unwrap();
        let bytes = HEXLOWER.encode(&fs::read(file.path()).unwrap());
        format!("{} {bytes}\n", file.file_name().display())
    };
    let mut files = Vec::from_iter(fs::read_dir(dir.path()).unwrap().map(line));
    files.sort();
    assert_eq!(
        files.concat(),
        include_str!("../../tests/golden/history.txt")
    );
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
    let (replica, now) = (Replica::new(Writer::new(1)), Timestamp::default());
    let (_, (mut recorder, _)) =
        Archive::open(Shelf::in_memory(), Retention::default(), &replica, now);
    let dot = |counter| Dot::new(Writer::new(7), counter);
    let entry = |counter| (dot(counter), Entry::plain(&"s".parse().unwrap(), b"x"));
    let name = |name: &str| name.parse().unwrap();
    let mut recorded = |is_catching_up| {
        let mut pass = Changes {
            origin: Origin::Via(name("relay")),
            moves: Moves {
                inserted: Vec::new(),
                retired: vec![entry(1), entry(2)],
            },
            removals: Removals {
                makers: vec![(name("culprit"), DotSet::from_iter([Run::from(dot(2))]))],
                ..Removals::default()
            },
            ..Changes::none()
        };
        recorder.record(&mut pass, &replica, is_catching_up);
        let removal = |(_, record): (_, Record<Moved>)| match record.fact {
            Fact::Moved(arrival, Step::Removed, moved) => (arrival, moved.entries),
            other => panic!("{other:?}"),
        };
        Vec::from_iter(recorder.cut(&replica).records.into_iter().map(removal))
    };
    assert_eq!(
        recorded(false),
        [
            (Arrival::Device(name("culprit")), vec![entry(2)]),
            (Arrival::Via(name("relay")), vec![entry(1)]),
        ]
    );
    assert_eq!(
        recorded(true),
        [(Arrival::FirstSync(name("relay")), vec![entry(1), entry(2)])]
    );
}

#[tokio::test]
async fn a_file_that_is_lost_shows_as_a_gap() {
    let dir = TempDir::new().unwrap();
    let members = ["a", "b", "c", "d"].map(|it| it.repeat(400));
    let small = Retention::default().max_bytes(20_000);
    run(builder(&dir).history(small), &members).await;
    let paths = segments(&dir);
    fs::remove_file(&paths[1]).unwrap();
    fs::remove_file(&paths[3]).unwrap();
    assert_eq!(logged(&dir).await, [&members[0], GAP, &members[2], GAP]);
}
