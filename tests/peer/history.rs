//! Finding out who did what, and undoing it.

use std::{collections::BTreeMap, time::SystemTime};

use dotset::{
    DeviceName, Error, Filter, LogItem, Logged, LoggedChange, Retention, Undone, crdt::Timestamp,
};
use tempfile::TempDir;

use super::*;

const DAY: Duration = Duration::from_secs(86_400);

fn name(text: &str) -> DeviceName {
    text.parse().unwrap()
}

fn always() -> Filter {
    Filter::since(Timestamp::default())
}

/// A moment after every change so far, and before all that follow.
async fn boundary() -> Filter {
    let now = || Timestamp::from(SystemTime::now());
    let last = now();
    until("the clock moves on", || now() > last).await;
    Filter::since(now())
}

async fn changes(peer: &Peer, filter: Filter) -> Vec<Logged> {
    let (mut log, mut changes) = (peer.log(filter).await.unwrap(), Vec::new());
    while let Some(item) = log.next().await {
        match item {
            LogItem::Change(change) => changes.push(change),
            other => panic!("{other:?}"),
        }
    }
    changes
}

fn counts(undone: Undone) -> [usize; 4] {
    assert_eq!(undone.gaps, []);
    [
        undone.retired,
        undone.restored,
        undone.left,
        undone.unattributed,
    ]
}

/// Each member or key, with its value if it has one, and its latest deadline.
fn held(peer: &Peer) -> BTreeMap<String, (String, Option<Timestamp>)> {
    let mut bans = peer.strings("bans").unwrap().entries();
    bans.sort_by_key(|ban| (ban.deadline.is_none(), ban.deadline));
    let bans = bans
        .into_iter()
        .map(|ban| (ban.item, (String::new(), ban.deadline)));
    let roles = peer.string_map("roles").unwrap().entries().into_iter();
    bans.chain(roles.map(|role| (role.item.0, (role.item.1, role.deadline))))
        .collect()
}

/// An honest device, a culprit, and a witness with a history.
struct Fleet {
    honest: Peer,
    culprit: Peer,
    witness: Peer,
    dir: TempDir,
}

impl Fleet {
    /// In a chain, the witness hears of the culprit only through the honest device.
    async fn start(is_chain: bool) -> Self {
        let (honest, dir) = (
            on_loopback().name("honest").start().await.unwrap(),
            TempDir::new().unwrap(),
        );
        let mut culprit = on_loopback().join(honest.invite("culprit").await.unwrap());
        if is_chain {
            culprit = culprit.faults("block=witness".parse().unwrap());
        }
        let witness = on_loopback().join(honest.invite("witness").await.unwrap());
        let witness = witness.dir(dir.path()).history(Retention::default());
        let (culprit, witness) = (
            culprit.start().await.unwrap(),
            witness.start().await.unwrap(),
        );
        let fleet = Self {
            honest,
            culprit,
            witness,
            dir,
        };
        let (bans, roles) = (
            fleet.honest.strings("bans").unwrap(),
            fleet.honest.string_map("roles").unwrap(),
        );
        let mut batch = fleet.honest.batch().note("seen in the logs");
        for (member, days) in numbered(0..2000).zip(1..) {
            batch = batch.add_for(&bans, &member, days * DAY);
        }
        batch = batch
            .put(&roles, "overwritten", "web")
            .put_for(&roles, "removed", "db", DAY);
        batch
            .put(&roles, "put again", "old")
            .commit()
            .await
            .unwrap();
        fleet.honest.wait_for(2, DEADLINE).await.unwrap();
        // A pass that still ran could bring the culprit's removes ahead of their push, as "via".
        fleet.settle().await;
        for peer in [&fleet.witness, &fleet.culprit] {
            let neighbours = if is_chain { 1 } else { 2 };
            peer.wait_for(neighbours, DEADLINE).await.unwrap();
        }
        fleet.honest.wait_for(2, DEADLINE).await.unwrap();
        fleet
    }

    async fn attack(&self) {
        let (bans, roles) = (
            self.culprit.strings("bans").unwrap(),
            self.culprit.string_map("roles").unwrap(),
        );
        bans.clear().await.unwrap();
        bans.add_all(numbered(1999..6999)).await.unwrap();
        let batch = self
            .culprit
            .batch()
            .put(&roles, "overwritten", "evil")
            .put(&roles, "new", "evil");
        batch
            .remove_key(&roles, "removed")
            .remove_key(&roles, "put again")
            .commit()
            .await
            .unwrap();
    }

    async fn settle(&self) {
        let digests = || [&self.honest, &self.culprit, &self.witness].map(Peer::digest);
        until("all agree", || {
            digests().windows(2).all(|pair| pair[0] == pair[1])
        })
        .await;
    }

    async fn wake_witness(&mut self) {
        self.witness = on_loopback().dir(self.dir.path()).start().await.unwrap();
        self.settle().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_restart_the_log_names_the_culprit_and_undo_leaves_what_was_honest() {
    for is_chain in [false, true] {
        let mut fleet = Fleet::start(is_chain).await;
        let (mut honest, since) = (held(&fleet.honest), boundary().await);
        fleet.attack().await;
        fleet.settle().await;
        let bans = fleet.honest.strings("bans").unwrap();
        let shared = numbered(5000..5001).next().unwrap();
        bans.add_all(["later", &shared]).await.unwrap();
        fleet
            .honest
            .string_map("roles")
            .unwrap()
            .put("put again", "new")
            .await
            .unwrap();
        honest.extend(
            [("later", ""), (&shared, ""), ("put again", "new")]
                .map(|(key, value)| (key.into(), (value.into(), None))),
        );
        fleet.settle().await;
        fleet.witness.shutdown().await.unwrap();
        fleet.wake_witness().await;

        let culprit = since.by(name("culprit"));
        let logged = changes(&fleet.witness, culprit.clone().set(bans.id().clone())).await;
        let count = |change| {
            logged
                .iter()
                .filter(|logged| logged.change == change)
                .count()
        };
        assert_eq!(
            [count(LoggedChange::Removed), count(LoggedChange::Added)],
            [2000, 5000]
        );

        let before = fleet.witness.digest();
        let planned = fleet.witness.plan_undo(culprit.clone()).await.unwrap();
        assert_eq!(fleet.witness.digest(), before);
        let undone = fleet.witness.undo(culprit.clone()).await.unwrap();
        assert_eq!([planned, undone].map(counts), [[5002, 2002, 1, 0]; 2]);
        fleet.settle().await;
        for peer in [&fleet.honest, &fleet.culprit, &fleet.witness] {
            assert!(held(peer) == honest, "{} holds something else", peer.name());
        }
        let restored = bans.entries().remove(0);
        assert_eq!(&*restored.by.unwrap().name, "witness");
        assert_eq!(
            restored.stamp.unwrap().note(),
            Some("restored; was by honest: seen in the logs")
        );

        let after = fleet.witness.digest();
        assert_eq!(
            counts(fleet.witness.undo(culprit).await.unwrap())[..2],
            [0, 0]
        );
        assert_eq!(fleet.witness.digest(), after);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_device_that_slept_knows_who_added_and_by_whom_the_removes_came() {
    let mut fleet = Fleet::start(true).await;
    let (honest, since) = (held(&fleet.honest), boundary().await);
    fleet.witness.shutdown().await.unwrap();
    fleet.attack().await;
    fleet.culprit.wait_for(1, DEADLINE).await.unwrap();
    fleet.wake_witness().await;

    let logged = changes(&fleet.witness, since.clone()).await;
    assert_eq!(logged.len(), 5002 + 2002);
    for Logged {
        change, by, via, ..
    } in logged
    {
        match change {
            LoggedChange::Removed => assert_eq!((by, via), (None, Some(name("honest")))),
            _ => assert_eq!((by, via), (Some(name("culprit")), None)),
        }
    }
    let undone = fleet
        .witness
        .undo(since.clone().by(name("culprit")))
        .await
        .unwrap();
    assert_eq!(undone.neighbours, [name("honest")].into());
    assert_eq!(counts(undone), [5002, 0, 0, 2003]);
    let undone = fleet.witness.undo(since.via(name("honest"))).await.unwrap();
    assert_eq!(counts(undone), [0, 2003, 0, 0]);
    fleet.settle().await;
    assert!(held(&fleet.honest) == honest);
}

async fn alone(dir: &TempDir) -> Peer {
    let builder = Peer::builder()
        .dir(dir.path())
        .name("a")
        .offline()
        .expiry_grace(Duration::ZERO);
    builder.history(Retention::default()).start().await.unwrap()
}

#[tokio::test]
async fn undoing_everything_since_a_moment_works_under_each_policy_and_twice() {
    let dir = TempDir::new().unwrap();
    let peer = alone(&dir).await;
    let sets =
        ["s", "s:remove-wins", "s:two-phase", "s:grow-only"].map(|set| peer.strings(set).unwrap());
    let export = || sets.each_ref().map(|set| peer.export(set.id()));
    for set in &sets {
        set.add_all(["removed", "repeated"]).await.unwrap();
    }
    for set in &sets[..3] {
        set.remove("refused").await.unwrap();
    }
    let before = export();
    for drops in [false, true] {
        let since = boundary().await;
        for set in &sets {
            set.add_all(["new", "repeated"]).await.unwrap();
            // Each policy takes some of these.
            set.remove("removed").await.ok();
            set.add("refused").await.ok();
            if drops {
                peer.drop_set(set.id()).await.unwrap();
                set.add("repeated").await.unwrap();
            }
        }
        peer.undo(since.clone()).await.unwrap();
        assert_eq!(export(), before);
        let digest = peer.digest();
        peer.undo(since).await.unwrap();
        assert_eq!(peer.digest(), digest);
    }
}

#[tokio::test]
async fn a_followed_log_has_the_past_then_notes_and_expiries_and_ends_with_its_peer() {
    let dir = TempDir::new().unwrap();
    let peer = alone(&dir).await;
    let set = peer.strings("s").unwrap();
    set.add("past").await.unwrap();
    let mut log = peer.follow_log(always()).await.unwrap();
    let batch = peer
        .batch()
        .note("why")
        .add_for(&set, "brief", Duration::from_millis(200));
    batch.commit().await.unwrap();
    for expected in [
        (LoggedChange::Added, Some(name("a")), None),
        (LoggedChange::Added, Some(name("a")), Some("why".into())),
        (LoggedChange::Expired, None, None),
    ] {
        let Some(LogItem::Change(logged)) =
            tokio::time::timeout(DEADLINE, log.next()).await.unwrap()
        else {
            panic!("expected {expected:?}");
        };
        assert_eq!((logged.change, logged.by, logged.note), expected);
    }
    peer.shutdown().await.unwrap();
    assert_eq!(log.next().await, None);
}

#[tokio::test]
async fn history_is_off_until_asked_for_and_turning_it_off_deletes_it() {
    let dir = TempDir::new().unwrap();
    let builder = Peer::builder().dir(dir.path()).name("a").offline();
    let starts = [
        (builder.clone(), false),
        (builder.clone().history(Retention::default()), true),
        (builder.clone(), true),
        (builder.no_history(), false),
    ];
    for (builder, has_history) in starts {
        let peer = builder.start().await.unwrap();
        assert_eq!(
            !matches!(peer.log(always()).await, Err(Error::NoHistory)),
            has_history
        );
        assert_eq!(dir.path().join("history").exists(), has_history);
        peer.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn an_undo_whose_window_holds_only_an_earlier_undo_changes_nothing() {
    let dir = TempDir::new().unwrap();
    let peer = alone(&dir).await;
    let set = peer.strings("s").unwrap();
    set.add("mistake").await.unwrap();
    let later = boundary().await;
    peer.undo(always()).await.unwrap();
    assert_eq!(counts(peer.undo(later).await.unwrap()), [0; 4]);
    assert!(set.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wider_undo_takes_back_what_a_narrower_one_restored() {
    let fleet = Fleet::start(false).await;
    let (honest, wide) = (held(&fleet.honest), boundary().await);
    let bans = fleet.culprit.strings("bans").unwrap();
    let roles = fleet.culprit.string_map("roles").unwrap();
    bans.add("evil").await.unwrap();
    roles.put("overwritten", "evil").await.unwrap();
    fleet.settle().await;
    let narrow = boundary().await;
    bans.remove("evil").await.unwrap();
    roles.put("overwritten", "worse").await.unwrap();
    fleet.settle().await;
    for since in [narrow, wide] {
        fleet.witness.undo(since.by(name("culprit"))).await.unwrap();
    }
    assert!(held(&fleet.witness) == honest);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_another_device_has_added_and_lifted_since_is_left_and_counted() {
    let fleet = Fleet::start(false).await;
    let member = numbered(0..1).next().unwrap();
    let since = boundary().await;
    let [culprits, bans] = [&fleet.culprit, &fleet.honest].map(|it| it.strings("bans").unwrap());
    culprits.remove(&member).await.unwrap();
    fleet.settle().await;
    bans.add_for(&member, DAY / 24).await.unwrap();
    fleet.settle().await;
    bans.remove_mine(&member).await.unwrap();
    fleet.settle().await;
    let undone = fleet.witness.undo(since.by(name("culprit"))).await.unwrap();
    assert_eq!(counts(undone), [0, 0, 1, 0]);
}

#[tokio::test]
async fn a_peer_with_no_directory_undoes_one_batch_and_that_undo() {
    let builder = Peer::builder().name("a").offline();
    let peer = builder.history(Retention::default()).start().await.unwrap();
    let (set, map) = (peer.strings("s").unwrap(), peer.string_map("m").unwrap());
    let put = |member, value| {
        peer.batch()
            .add(&set, member)
            .put(&map, "k", value)
            .commit()
    };
    put("first", "1").await.unwrap();
    let second = put("second", "2").await.unwrap();
    set.add("third").await.unwrap();
    let shown = || format!("{} {}", set.members().join(" "), map.get("k").unwrap());

    let mut change = second;
    for expected in ["first third 1", "first second third 2"].repeat(3) {
        let undone = peer.undo(change.clone()).await.unwrap();
        assert_eq!(shown(), expected);
        assert_eq!(counts(peer.undo(change).await.unwrap()), [0; 4]);
        change = undone.committed;
    }
    let note = map.entries().remove(0).stamp.unwrap();
    assert_eq!(note.note(), Some("restored; was by a"));

    let other = Peer::builder()
        .name("b")
        .offline()
        .history(Retention::default());
    let other = other.start().await.unwrap();
    let (theirs, mut log) = (
        other.strings("s").unwrap(),
        peer.follow_log(always()).await.unwrap(),
    );
    let foreign = other.batch().add(&theirs, "x").commit().await.unwrap();
    assert_eq!(counts(peer.undo(foreign).await.unwrap()), [0; 4]);
    peer.shutdown().await.unwrap();
    while log.next().await.is_some() {}
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newcomer_does_not_undo_its_first_sync() {
    let founder = on_loopback().name("founder").start().await.unwrap();
    let bans = founder.strings("bans").unwrap();
    bans.add_all(["old", "older"]).await.unwrap();
    let dir = TempDir::new().unwrap();
    let newcomer = on_loopback().join(founder.invite("newcomer").await.unwrap());
    let newcomer = newcomer.dir(dir.path()).history(Retention::default());
    let newcomer = newcomer.start().await.unwrap();
    newcomer.wait_for(1, DEADLINE).await.unwrap();
    bans.add("new").await.unwrap();
    founder.wait_for(1, DEADLINE).await.unwrap();
    let undone = newcomer.undo(always()).await.unwrap();
    assert_eq!((undone.retired, undone.from_first_sync), (1, 2));
}

#[tokio::test]
async fn a_merged_remove_has_no_author_and_a_dropped_mark_is_logged() {
    let dir = TempDir::new().unwrap();
    let peer = alone(&dir).await;
    let (set, keys) = (
        peer.strings("s").unwrap(),
        peer.strings("k:two-phase").unwrap(),
    );
    set.add("x").await.unwrap();
    keys.remove("revoked").await.unwrap();
    let mut elsewhere = dotset::crdt::Replica::new(dotset::crdt::Writer::new(1));
    elsewhere.merge(&peer.state());
    let since = boundary().await;
    let (removal, _) = elsewhere
        .write(&dotset::crdt::Write::remove(set.id(), "x"))
        .unwrap();
    peer.merge(&removal).await.unwrap();
    peer.drop_set(keys.id()).await.unwrap();
    let logged = changes(&peer, since).await.into_iter();
    assert_eq!(
        Vec::from_iter(logged.map(|logged| (logged.change, logged.by))),
        [
            (LoggedChange::Removed, None),
            (LoggedChange::Unmarked, Some(name("a")))
        ]
    );
}
