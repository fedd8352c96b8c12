//! Undo at its edges, on real peers in virtual time.

use std::time::Duration;

use dotset::{
    Filter, Grant, LogItem, Peer, Retention, Undone,
    crdt::Timestamp,
    sim::{Group, Simulation},
};
use tokio::time::sleep;

const HOUR: Duration = Duration::from_secs(3600);

fn three() -> Simulation {
    let simulation = Simulation::new(3).latency(Duration::from_millis(50));
    simulation
        .history(Retention::default())
        .time_limit(100 * HOUR)
}

fn always() -> Filter {
    Filter::since(Timestamp::default())
}

fn by(peer: &Peer) -> Filter {
    always().by(peer.name().clone())
}

async fn peers<const N: usize>(group: &Group) -> [Peer; N] {
    settle(group).await;
    std::array::from_fn(|index| group.peer(index))
}

/// Until no pass is under way, which could bring a later write ahead of its push.
async fn settle(group: &Group) {
    group.converge().await;
    sleep(Duration::from_secs(2)).await;
}

async fn put(peer: &Peer, value: &str) -> dotset::Committed {
    let map = peer.string_map("m").unwrap();
    peer.batch().put(&map, "k", value).commit().await.unwrap()
}

async fn delete(peer: &Peer) -> dotset::Committed {
    let map = peer.string_map("m").unwrap();
    peer.batch().remove_key(&map, "k").commit().await.unwrap()
}

fn values(peer: &Peer) -> Vec<String> {
    peer.string_map("m").unwrap().get_all("k")
}

#[test]
fn two_devices_are_undone_in_either_order_or_together() {
    for order in [&[&[1][..], &[2]][..], &[&[2], &[1]], &[&[1, 2]]] {
        three().run(async |group| {
            let peers: [_; 3] = peers(group).await;
            for (peer, value) in peers.iter().zip(["good", "bad3", "bad4"]) {
                put(peer, value).await;
                settle(group).await;
            }
            for devices in order {
                let names = devices.iter().map(|&it: &usize| peers[it].name().clone());
                let filter = names.fold(always(), Filter::by);
                group.restart(0).undo(filter).await.unwrap();
                settle(group).await;
            }
            assert_eq!(values(&peers[2]), ["good"], "{order:?}");
        });
    }
}

#[test]
fn a_busy_guest_does_not_come_between_two_undos() {
    let grant = Grant::default().with(dotset::Right::Add, "junk").unwrap();
    let small = Retention::default().max_bytes(400_000);
    three().guest(grant).history(small).run(async |group| {
        let [hub, web3, web4, guest] = peers(group).await;
        for (peer, value) in [(&hub, "good"), (&web3, "bad3"), (&web4, "bad4")] {
            put(peer, value).await;
            settle(group).await;
        }
        for (round, culprit) in [web4, web3].iter().enumerate() {
            let junk = (0..24).map(|it| format!("{round}-{it:0500}"));
            guest.strings("junk").unwrap().add_all(junk).await.unwrap();
            settle(group).await;
            hub.undo(by(culprit)).await.unwrap();
        }
        assert!(matches!(logged(&hub, by(&guest)).await[0], LogItem::Gap(_)));
        assert_eq!(values(&hub), ["good"]);
    });
}

#[test]
fn retiring_a_devices_entries_first_does_not_keep_the_old_value_away() {
    three().run(async |group| {
        let [hub, web3] = peers(group).await;
        for (peer, value) in [(&hub, "good"), (&web3, "bad")] {
            put(peer, value).await;
            settle(group).await;
        }
        let map = hub.string_map("m").unwrap();
        let retired = hub.remove_by(map.id().as_ref(), web3.name().as_str());
        assert_eq!(retired.await.unwrap(), 1);
        hub.undo(by(&web3)).await.unwrap();
        assert_eq!(values(&hub), ["good"]);
    });
}

#[test]
fn a_write_that_another_may_share_is_left_and_counted() {
    three().run(async |group| {
        let [hub, web3] = peers(group).await;
        for peer in [&web3, &hub] {
            peer.strings("g:grow-only").unwrap().add("x").await.unwrap();
            peer.strings("t:two-phase")
                .unwrap()
                .remove("x")
                .await
                .unwrap();
            settle(group).await;
        }
        let (digest, undone) = (hub.digest(), hub.undo(by(&web3)).await.unwrap());
        assert_eq!((undone.maybe_shared, hub.digest()), (2, digest));
        assert_eq!(hub.undo(always()).await.unwrap().retired, 2);
    });
}

#[test]
fn a_value_that_another_device_removed_at_the_same_time_stays_away() {
    for is_apart in [false, true] {
        three().run(async |group| {
            let [ann, bob] = peers(group).await;
            put(&ann, "old").await;
            settle(group).await;
            if is_apart {
                group.partition(&[0]);
                sleep(Duration::from_secs(60)).await;
            }
            delete(&bob).await;
            let edit = put(&ann, "new").await;
            sleep(Duration::from_secs(600)).await;
            settle(group).await;
            let undone = ann.undo(edit).await.unwrap();
            assert_eq!(values(&ann), [""; 0]);
            let expected = if is_apart { [0, 1] } else { [1, 0] };
            assert_eq!([undone.left, undone.maybe_removed], expected);
        });
    }
}

#[test]
fn a_guests_write_that_several_members_took_is_no_sign_of_a_hidden_removal() {
    let grant = Grant::default().with(dotset::Right::Add, "s").unwrap();
    let simulation = Simulation::new(4).latency(Duration::from_millis(50));
    let simulation = simulation.guest(grant).history(Retention::default());
    simulation.run(async |group| {
        let [hub, culprit, .., guest] = peers::<5>(group).await;
        put(&hub, "good").await;
        settle(group).await;
        delete(&culprit).await;
        settle(group).await;
        group.crash(0);
        for member in ["a", "b", "c"] {
            guest.strings("s").unwrap().add(member).await.unwrap();
            sleep(Duration::from_secs(60)).await;
        }
        settle(group).await;
        group.peer(0).undo(by(&culprit)).await.unwrap();
        assert_eq!(values(&group.peer(0)), ["good"]);
    });
}

#[test]
fn a_restored_value_loses_to_one_that_was_put_meanwhile() {
    three().run(async |group| {
        let [ann, bob] = peers(group).await;
        put(&ann, "old").await;
        settle(group).await;
        group.partition(&[0]);
        put(&bob, "newer").await;
        ann.undo(delete(&ann).await).await.unwrap();
        assert_eq!(values(&ann), ["old"]);
        settle(group).await;
        assert_eq!([&values(&ann)[0], &values(&bob)[0]], ["newer"; 2]);
    });
}

#[test]
fn a_corrected_clock_moves_the_past_or_is_reported() {
    const DAY: Duration = Duration::from_secs(86_400);
    let last_hour = |was_ahead: bool| -> (Vec<String>, Undone) {
        let alone = Simulation::new(1).history(Retention::default());
        alone.time_limit(DAY).run(async |group| {
            match was_ahead {
                true => group.set_clock_ahead(0, DAY),
                false => group.set_clock_behind(0, DAY),
            }
            let peer = group.restart(0);
            let set = peer.strings("s").unwrap();
            set.add("two hours ago").await.unwrap();
            sleep(2 * HOUR).await;
            set.add("just before").await.unwrap();
            group.set_clock_ahead(0, Duration::ZERO);
            set.add("just after").await.unwrap();
            let since = Filter::since(peer.now().saturating_sub(HOUR));
            let undone = peer.undo(since).await.unwrap();
            (set.members(), undone)
        })
    };
    for (was_ahead, left) in [
        (true, &["two hours ago"][..]),
        (false, &["just before", "two hours ago"]),
    ] {
        let (members, undone) = last_hour(was_ahead);
        let steps = undone.clock_steps.iter().map(|it| (it.by, it.is_forward));
        assert_eq!(members, left);
        assert_eq!(Vec::from_iter(steps), [(DAY, !was_ahead)]);
    }
}

async fn logged(peer: &Peer, filter: Filter) -> Vec<LogItem> {
    let (mut log, mut items) = (peer.log(filter).await.unwrap(), Vec::new());
    while let Some(item) = log.next().await {
        items.push(item);
    }
    items
}

#[test]
fn a_guest_pushes_out_only_its_own_past() {
    let grant = || Grant::default().with(dotset::Right::Write, "s").unwrap();
    let small = Retention::default().max_bytes(400_000);
    let simulation = Simulation::new(2).guest(grant()).guest(grant());
    simulation.history(small).run(async |group| {
        let [hub, sleeper, flooder, honest] = peers(group).await;
        let long = |round: usize| (0..20).map(move |it| format!("{round}-{it:0500}"));
        let [hubs, floods, honests] = [&hub, &flooder, &honest].map(|it| it.strings("s").unwrap());
        // Enough to fill the members' part of the history.
        for round in 0..40 {
            hubs.add_all(long(round)).await.unwrap();
            hubs.clear().await.unwrap();
        }
        hubs.add("the hub's").await.unwrap();
        honests.add("the guest's").await.unwrap();
        settle(group).await;
        let others = || by(&hub).by(honest.name().clone());
        let before = [
            logged(&hub, others()).await,
            logged(&sleeper, others()).await,
        ];
        assert!(matches!(before[0][0], LogItem::Gap(_)) && before[0].len() > 400);

        floods.remove("the hub's").await.unwrap();
        for round in 0..60 {
            // In the later rounds the second member hears of the flood by repair.
            for is_adding in [true, false] {
                if round >= 30 {
                    group.partition(&[1]);
                }
                match is_adding {
                    true => floods.add_all(long(round)).await.unwrap(),
                    false => floods.remove_all(long(round)).await.unwrap(),
                }
                sleep(Duration::from_secs(1)).await;
                group.converge().await;
            }
        }
        floods.add("junk").await.unwrap();
        settle(group).await;
        let after = [
            logged(&hub, others()).await,
            logged(&sleeper, others()).await,
        ];
        assert!(after == before);

        let undone = hub.undo(by(&flooder)).await.unwrap();
        assert!(undone.gaps.iter().any(|gap| gap.is_of_one_guest));
        assert_eq!(hubs.members(), ["the guest's", "the hub's"]);

        // Nor does it cost anything else to clean up after it.
        let before = logged(&hub, others()).await;
        for round in 0..30 {
            floods.add_all(long(round)).await.unwrap();
        }
        settle(group).await;
        let undone = hub.undo(by(&flooder)).await.unwrap();
        let rest = hub.remove_by(hubs.id(), flooder.name().as_str()).await;
        assert!(undone.maybe_in_gap > 0 && rest.unwrap() == undone.maybe_in_gap);
        let after = logged(&hub, others()).await;
        let changes = |items: Vec<_>| {
            items
                .into_iter()
                .filter(|it| matches!(it, LogItem::Change(_)))
        };
        let kept = changes(before).zip(changes(after)).take(400);
        assert_eq!(kept.filter(|(old, new)| old == new).count(), 400);
    });
}
