//! A running guest takes another grant. Its links are made by hand, so that both ends can use any.

use std::{fs, sync::Arc};

use futures_util::{FutureExt, StreamExt};
use tempfile::TempDir;

use super::{DEADLINE, until};
use crate::{
    Event, Filter, Grant, InviteOptions, LogItem, Notice, Peer, Retention,
    Right::{self, Add, Read},
    Set,
    crdt::{Delta, Kind, Replica, Write, Writer},
    peer::{StandingUpdate, driver::regrant::change_grant, start::succession},
    store::{GuestKey, Owner, Store, catch_up},
    sync::{Guest, LinkId},
};

struct Pair {
    member: Peer,
    guest: Peer,
    dir: TempDir,
}

fn grant(rights: &[(Right, &str)]) -> Grant {
    let with = |grant: Grant, &(right, name)| grant.with(right, name).unwrap();
    rights.iter().fold(Grant::default(), with)
}

fn set(peer: &Peer, name: &str) -> Set<str> {
    peer.strings(name).unwrap()
}

fn members(replica: &Replica, name: &str) -> Vec<String> {
    let members = replica.members(&name.parse().unwrap());
    let text = |member: &[u8]| String::from_utf8_lossy(member).into();
    members.iter().map(|it| text(it)).collect()
}

fn listed(peer: &Peer, name: &str) -> Vec<String> {
    peer.read(|replica| members(replica, name))
}

fn carry((from, out): (&Peer, &LinkId), (to, into): (&Peer, &LinkId)) {
    while let Some(frame) = (from.shared).with(|core, now| core.engine.poll_frame(out, now)) {
        let taken = (to.shared).with(|core, now| core.engine.handle_frame(into, &frame, now));
        taken.unwrap();
    }
}

impl Pair {
    /// The member has one member in each of `bans`, `dns` and `keys`.
    async fn start(rights: &[(Right, &str)], has_dir: bool) -> Self {
        let member = Peer::builder().name("admin").offline();
        let member = member.start().await.unwrap();
        for name in ["bans", "dns", "keys"] {
            set(&member, name).add("theirs").await.unwrap();
        }
        let invite = member.invite_with("g", InviteOptions::default().guest(grant(rights)));
        let mut guest = Peer::builder().offline().join(invite.await.unwrap());
        let dir = TempDir::new().unwrap();
        if has_dir {
            guest = guest.dir(dir.path()).history(Retention::default());
        }
        let guest = guest.start().await.unwrap();
        let pair = Self { member, guest, dir };
        pair.sync().await;
        pair
    }

    /// Returns the guest's end of the link, which stays open.
    async fn sync(&self) -> LinkId {
        let Self { member, guest, .. } = self;
        let (key_id, grant) = (
            guest.shared.roster.identity().author().key_id,
            guest.shared.grant(),
        );
        let known = Guest::new(guest.name().clone(), key_id, grant.unwrap());
        let open = |peer: &Peer, to: &Peer, known| {
            (peer.shared)
                .with(|core, now| core.open_link(to.name().clone(), known, Arc::default(), now))
        };
        let (down, up) = (open(member, guest, Some(known)), open(guest, member, None));
        let wait = guest.shared.with(|core, now| core.begin_wait(None, now));
        let (_, mut over) = wait.unwrap();
        until("the two are in sync", || {
            carry((member, &down), (guest, &up));
            carry((guest, &up), (member, &down));
            over.try_recv().is_ok()
        })
        .await;
        up
    }

    async fn change(&self, rights: &[(Right, &str)]) {
        change_grant(&self.guest.shared, grant(rights)).await;
    }

    async fn logged_sets(&self) -> Vec<String> {
        let log = self.guest.log(Filter::since(std::time::UNIX_EPOCH)).await;
        let items: Vec<_> = log.unwrap().collect().await;
        let sets = items.into_iter().filter_map(|item| match item {
            LogItem::Change(change) => Some(change.set.name().to_owned()),
            _ => None,
        });
        Vec::from_iter(sets.collect::<std::collections::BTreeSet<_>>())
    }

    /// Stops the guest, and opens its store under `grant`.
    async fn stored(&self, grant: &Grant) -> Replica {
        self.guest.shutdown().await.ok();
        let owner = Owner {
            group: self.guest.group().to_bytes(),
            guest: Some(GuestKey::new(
                self.guest.shared.roster.identity().author().key_id,
                grant,
            )),
        };
        Store::open(self.dir.path(), owner, Writer::new(1))
            .unwrap()
            .1
    }

    fn unsent(&self) -> String {
        fs::read_to_string(self.dir.path().join("unsent.jsonl")).unwrap_or_default()
    }
}

#[tokio::test]
async fn a_wider_grant_brings_its_sets_and_disturbs_no_other() {
    for has_dir in [true, false] {
        let pair = Pair::start(&[(Add, "bans")], has_dir).await;
        let (old_link, bans) = (pair.sync().await, set(&pair.guest, "bans"));
        bans.add("before").await.unwrap();
        let mut watch = bans.watch();
        watch.next().await;

        pair.change(&[(Add, "bans"), (Read, "dns")]).await;
        assert!(pair.guest.status().catching_up);
        assert_eq!(catch_up::is_marked(pair.dir.path()), has_dir);
        assert!(!(pair.guest.shared).with(|core, _| core.engine.has_frame(&old_link)));
        assert_eq!(listed(&pair.guest, "bans"), ["before", "theirs"]);
        bans.add("during").await.unwrap();

        pair.sync().await;
        assert!(!pair.guest.status().catching_up);
        assert_eq!(listed(&pair.guest, "dns"), ["theirs"]);
        assert_eq!(listed(&pair.member, "bans"), ["before", "during", "theirs"]);
        assert_eq!(watch.next().await, Some(Event::Added("during".into())));
        assert_eq!(watch.next().now_or_never(), None);
        until("the mark goes", || !catch_up::is_marked(pair.dir.path())).await;
    }
}

#[tokio::test]
async fn the_former_view_is_stored_until_a_member_has_brought_its_heads() {
    let wider = [(Read, "bans"), (Read, "dns")];
    for is_synced in [false, true] {
        let pair = Pair::start(&wider[..1], true).await;
        let bans = "bans".parse().unwrap();
        let declare = |kind| pair.member.write([Write::declare(&bans, kind)]);
        declare(Kind::Domain).await.unwrap();
        let before = pair.member.read(Replica::state);
        declare(Kind::Text).await.unwrap();
        set(&pair.member, "bans").remove("theirs").await.unwrap();
        pair.sync().await;
        pair.change(&wider).await;
        if is_synced {
            pair.sync().await;
        }

        // A member that is behind sends all that it has.
        let mut stored = pair.stored(&grant(&wider)).await;
        assert_eq!(stored.former_views.is_empty(), is_synced);
        let arrived = stored.merge(&before);
        let stale = stored.removed_in_former_views(arrived.new_dots());
        stored.merge(&Delta::new([], stale));
        assert!(members(&stored, "bans").is_empty());
        assert_eq!(members(&stored, "dns"), ["theirs"]);
        assert_eq!(stored.kind(&bans), Some(Kind::Text));
    }
}

#[tokio::test]
async fn a_narrower_grant_takes_its_sets_from_watchers_the_store_and_the_history() {
    let pair = Pair::start(&[(Add, "bans"), (Read, "keys")], true).await;
    let mut watch = set(&pair.guest, "keys").watch();
    watch.next().await;
    assert_eq!(pair.logged_sets().await, ["bans", "keys"]);

    pair.change(&[(Add, "bans")]).await;
    assert_eq!(watch.next().await, Some(Event::Removed("theirs".into())));
    assert!(pair.guest.strings("keys").is_err());
    assert!(pair.logged_sets().await.is_empty());
    set(&pair.guest, "bans").add("after").await.unwrap();
    assert_eq!(pair.logged_sets().await, ["bans"]);
    let stored = pair.stored(&grant(&[(Add, "bans")])).await;
    assert!(members(&stored, "keys").is_empty());
    assert_eq!(members(&stored, "bans"), ["after", "theirs"]);
}

#[tokio::test]
async fn another_quota_or_right_keeps_the_replica_and_the_history() {
    let pair = Pair::start(&[(Add, "bans")], true).await;
    set(&pair.guest, "bans").add("unsent").await.unwrap();
    let (digest, wider) = (
        pair.guest.digest(),
        grant(&[(Right::Write, "bans")]).with_quota(7),
    );
    change_grant(&pair.guest.shared, wider.clone()).await;
    assert!(pair.guest.digest() == digest && !pair.guest.status().catching_up);
    assert_eq!(pair.logged_sets().await, ["bans"]);
    set(&pair.guest, "bans").remove("theirs").await.unwrap();
    pair.sync().await;
    assert_eq!(listed(&pair.member, "bans"), ["unsent"]);
    assert_eq!(members(&pair.stored(&wider).await, "bans"), ["unsent"]);
}

#[tokio::test]
async fn a_forbidden_write_is_left_in_a_file_and_standings_never_lack_a_delivered_one() {
    let pair = Pair::start(&[(Add, "own")], true).await;
    let own = set(&pair.guest, "own");
    own.add("delivered").await.unwrap();
    pair.sync().await;
    own.add("unsent").await.unwrap();
    let mut standings = pair.guest.watch_standings(vec!["own".parse().unwrap()]);
    standings.next().await;

    pair.change(&[(Read, "own")]).await;
    assert!(pair.unsent().contains(r#""member":"unsent""#));
    standings.start_again();
    assert!(standings.next().now_or_never().is_none());
    pair.sync().await;
    let Some(StandingUpdate::Snapshot(sets)) = standings.next().await else {
        panic!("a snapshot follows");
    };
    assert_eq!(sets[0].1.members().len(), 1);
    assert_eq!(listed(&pair.member, "own"), ["delivered"]);
}

#[tokio::test]
async fn with_no_directory_a_forbidden_write_is_handed_to_the_app() {
    let pair = Pair::start(&[(Add, "own")], false).await;
    let own = set(&pair.guest, "own");
    own.add("unsent").await.unwrap();
    pair.change(&[(Read, "own")]).await;
    let is_told = || pair.guest.status().notices.contains(&Notice::LeftOver);
    assert!(is_told());
    assert_eq!(
        pair.guest.take_left_over(),
        [Write::add(own.id(), "unsent")]
    );
    assert!(!is_told());
}

#[tokio::test]
async fn a_failing_disk_is_tried_again_and_shows_no_hidden_history_meanwhile() {
    let pair = Pair::start(&[(Add, "bans"), (Add, "keys")], true).await;
    for name in ["bans", "keys"] {
        set(&pair.guest, name).add("unsent").await.unwrap();
    }
    let obstacle = pair.dir.path().join("unsent.new");
    fs::create_dir(&obstacle).unwrap();
    pair.change(&[(Add, "bans")]).await;
    let log = pair.guest.log(Filter::since(std::time::UNIX_EPOCH));
    assert!(log.await.is_err());
    pair.change(&[(Add, "bans"), (Read, "dns")]).await;

    fs::remove_dir(obstacle).unwrap();
    let has_healed = || pair.guest.shared.with(|core, _| core.disk_error.is_none());
    until("the disk takes writes", has_healed).await;
    assert!(pair.unsent().contains(r#""set":"keys""#));
    assert!(pair.logged_sets().await.is_empty());
    let stored = pair.stored(&grant(&[(Add, "bans"), (Read, "dns")])).await;
    assert_eq!(members(&stored, "bans"), ["theirs", "unsent"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_write_is_lost_or_repeated_while_the_grant_keeps_changing() {
    let pair = Pair::start(&[(Add, "bans")], true).await;
    let bans = set(&pair.guest, "bans");
    let writing = tokio::spawn(async move {
        for number in 0..100 {
            bans.add(&number.to_string()).await.unwrap();
        }
    });
    let changing = async {
        while !writing.is_finished() {
            pair.change(&[(Add, "bans"), (Read, "dns")]).await;
            pair.change(&[(Add, "bans")]).await;
        }
    };
    tokio::time::timeout(DEADLINE, changing).await.unwrap();
    writing.await.unwrap();
    pair.sync().await;
    assert_eq!(pair.member.read(Replica::entry_count), 103);
    let stored = pair.stored(&grant(&[(Add, "bans")])).await;
    assert_eq!(members(&stored, "bans").len(), 101);
}

#[tokio::test]
async fn a_start_takes_over_a_store_of_the_same_key_and_another_grant() {
    let pair = Pair::start(&[(Add, "bans")], true).await;
    pair.change(&[(Add, "bans"), (Add, "keys")]).await;
    pair.sync().await;
    for name in ["bans", "keys"] {
        set(&pair.guest, name).add("unsent").await.unwrap();
    }
    pair.guest.shutdown().await.unwrap();

    // The identity still has the first grant.
    let identity = &pair.guest.shared.roster.identity();
    succession::prepare(pair.dir.path(), Some(identity), identity.clone()).unwrap();
    let guest = Peer::builder()
        .dir(pair.dir.path())
        .offline()
        .start()
        .await
        .unwrap();
    let pair = Pair { guest, ..pair };
    assert_eq!(listed(&pair.guest, "bans"), ["theirs", "unsent"]);
    assert!(listed(&pair.guest, "keys").is_empty() && pair.unsent().contains("keys"));
    assert!(pair.logged_sets().await.is_empty());
    pair.sync().await;
    assert_eq!(listed(&pair.member, "bans"), ["theirs", "unsent"]);
}
