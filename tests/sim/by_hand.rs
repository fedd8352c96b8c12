//! What a story can do to real peers, and what their handles then show.

use std::{error::Error as StdError, time::Duration};

use dotset::{
    Error, Event, FeedItem, Grant, MapEvent, Right, crdt::Role, engine::Origin, sim::Simulation,
};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use crate::panic_of;

type Outcome = Result<(), Box<dyn StdError>>;

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn watchers_hear_of_a_write_after_exactly_the_latency() -> Outcome {
    let simulation = Simulation::new(2).latency(Duration::from_millis(40));
    let simulation = simulation.commit_time(Duration::from_millis(25));
    simulation.run(async |group| {
        let (here, there) = (group.peer(0), group.peer(1));
        let (set, map) = (here.typed::<u32>("s")?, here.string_map("m")?);
        let (mut members, mut pairs) = (
            there.typed::<u32>("s")?.watch(),
            there.string_map("m")?.watch(),
        );
        let mut feed = there.changes();
        tokio::join!(members.next(), pairs.next(), feed.next());

        let began = Instant::now();
        here.batch()
            .add(&set, &7)
            .put(&map, "k", "v")
            .commit()
            .await?;
        assert_eq!(began.elapsed(), Duration::from_millis(25));
        assert_eq!(members.next().await, Some(Event::Added(7)));
        assert_eq!(began.elapsed(), Duration::from_millis(40));
        assert_eq!(
            pairs.next().await,
            Some(MapEvent::Put("k".into(), "v".into()))
        );
        let Some(FeedItem::Batch(batch)) = feed.next().await else {
            panic!("a batch must follow the snapshot");
        };
        assert_eq!(batch.origin, Origin::Device(here.name().clone()));
        Ok(())
    })
}

#[test]
fn a_partition_shows_in_reads_waits_and_status() -> Outcome {
    Simulation::new(3).run(async |group| {
        let (alone, other) = (group.peer(0), group.peer(2));
        group.partition(&[0]);
        alone.string_map("m")?.put("k", "one").await?;
        other.string_map("m")?.put("k", "two").await?;
        let waited = alone.wait_for(1, MINUTE).await;
        assert!(matches!(waited, Err(Error::TimedOut { .. })), "{waited:?}");
        assert_eq!(other.string_map("m")?.get_all("k"), ["two"]);
        let connected = other.status().peers.into_iter().map(|it| it.connected);
        assert_eq!(connected.collect::<Vec<_>>(), [false, true]);

        group.heal();
        assert_eq!(alone.wait_for_all(MINUTE).await?.len(), 2);
        assert_eq!(other.string_map("m")?.get_all("k").len(), 2);
        Ok(())
    })
}

#[test]
fn a_muted_link_carries_writes_one_way() -> Outcome {
    Simulation::new(2).run(async |group| {
        let (muted, other) = (group.peer(0).strings("s")?, group.peer(1).strings("s")?);
        group.mute(0, 1);
        tokio::try_join!(muted.add("unheard"), other.add("heard"))?;
        sleep(MINUTE).await;
        assert_eq!((muted.len(), other.len()), (2, 1));
        Ok(())
    })
}

#[test]
fn a_crash_keeps_what_was_acknowledged_and_all_or_none_of_a_commit() -> Outcome {
    let kept_after_crash = |seed| {
        Simulation::new(1).seed(seed).run(async |group| {
            let set = group.peer(0).strings("s")?;
            let mut watch = set.watch();
            set.add("acknowledged").await?;
            assert!(set.add_all(["a", "b"]).now_or_never().is_none());
            assert!(set.add("queued").now_or_never().is_none());

            let restarted = group.restart(0).strings("s")?;
            assert!(matches!(set.add("late").await, Err(Error::ShutDown)));
            while watch.next().await.is_some() {}
            Ok::<_, Error>(restarted.members().join(" "))
        })
    };
    let mut kept = (0..12)
        .map(kept_after_crash)
        .collect::<Result<Vec<_>, _>>()?;
    kept.sort();
    kept.dedup();
    assert_eq!(kept, ["a acknowledged b", "acknowledged"]);
    Ok(())
}

#[test]
fn a_shutdown_saves_what_a_crash_would_lose() -> Outcome {
    Simulation::new(1).run(async |group| {
        let set = group.peer(0).strings("s")?;
        assert!(set.add("a").now_or_never().is_none() && set.add("b").now_or_never().is_none());
        group.peer(0).shutdown().await?;
        assert_eq!(group.restart(0).strings("s")?.members(), ["a", "b"]);
        Ok(())
    })
}

#[test]
fn a_failed_commit_refuses_writes_until_the_disk_recovers() -> Outcome {
    Simulation::new(1).run(async |group| {
        let set = group.peer(0).strings("s")?;
        group.fail_next_commit(0);
        assert!(matches!(set.add("a").await, Err(Error::Store(_))));
        assert!(group.peer(0).status().disk_error.is_some());
        sleep(MINUTE).await;
        Ok(set.add("b").await?)
    })
}

#[test]
fn a_wiped_peer_catches_up_through_faults() -> Outcome {
    Simulation::new(2).run(async |group| {
        group.peer(1).typed::<u32>("s")?.add_all(0..3000).await?;
        group.converge().await;
        group.set_faults("drop=0.5");
        let wiped = group.wipe(1);
        assert!(wiped.status().catching_up && wiped.sets().is_empty());
        wiped.wait_for_all(10 * MINUTE).await?;
        assert_eq!(wiped.typed::<u32>("s")?.len(), 3000);
        assert!(!wiped.status().catching_up && group.stats().faults.dropped > 0);
        Ok(())
    })
}

#[test]
fn deadlines_and_stamps_go_by_each_simulated_clock() -> Outcome {
    Simulation::new(2).run(async |group| {
        let (right, early) = (group.peer(0), group.peer(1));
        let (set, written_at) = (right.strings("s")?, right.now());
        assert_eq!(written_at.as_millis(), 1_767_225_600_000);
        let batch = right.batch().add_for(&set, "x", 10 * MINUTE);
        batch.stamped().commit().await?;
        group.converge().await;
        let entry = early.strings("s")?.entries().remove(0);
        assert_eq!(entry.stamp.unwrap().at(), written_at);

        group.set_clock_ahead(1, 10 * MINUTE);
        assert!(set.contains("x") && !early.strings("s")?.contains("x"));
        sleep(10 * MINUTE).await;
        assert!(!set.contains("x"));
        group.set_clock_behind(1, MINUTE);
        assert_eq!(right.now().since(group.restart(1).now()), MINUTE);
        Ok(())
    })
}

#[test]
fn a_guest_holds_and_writes_only_what_it_is_granted() -> Outcome {
    let grant = Grant::default().with(Right::Read, "news")?;
    let simulation = Simulation::new(2).guest(grant.with(Right::Add, "reports")?);
    simulation.run(async |group| {
        let (member, guest) = (group.peer(0), group.peer(2));
        member.strings("news")?.add("public").await?;
        member.strings("secrets")?.add("private").await?;
        guest.strings("reports")?.add("seen").await?;
        assert!(guest.strings("news")?.add("forged").await.is_err());
        assert!(guest.strings("secrets").is_err());

        group.crash(2);
        group.converge().await;
        assert_eq!(group.peer(2).strings("news")?.members(), ["public"]);
        assert!(group.peer(2).strings_by_id(&"secrets".parse()?).is_empty());
        let author = member.strings("reports")?.entries().remove(0).by.unwrap();
        assert_eq!((&*author.name, author.role), ("C", Role::Guest));
        Ok(())
    })
}

#[test]
fn mistakes_in_a_story_name_their_cause() {
    let told = |message: String, words| assert!(message.contains(words), "{message}");
    let pair = Simulation::new(2).time_limit(MINUTE);
    told(
        panic_of(|| pair.run(async |group| group.crash(2))),
        "no peer 2",
    );
    told(
        panic_of(|| pair.run(async |group| group.set_faults("block=Z"))),
        "\"Z\"",
    );
    told(
        panic_of(|| pair.run(async |_| std::future::pending().await)),
        "after 1m",
    );
    told(
        panic_of(|| Simulation::new(18).run(async |_| ())),
        "1 to 17",
    );
    told(
        panic_of(|| pair.run(async |_| pair.run(async |_| ()))),
        "#[test]",
    );
    let uses_a_crashed_peer = || {
        pair.run(async |group| {
            group.crash(0);
            group.peer(0);
        });
    };
    told(panic_of(uses_a_crashed_peer), "is down");
    let has_a_failing_task =
        || pair.run(async |_| drop(tokio::spawn(async { panic!("oops") }).await));
    told(panic_of(has_a_failing_task), "a panic in a task: oops");
}

#[test]
fn devices_that_only_read_stay_in_sync_at_any_pace_of_writes() -> Outcome {
    let grant = Grant::default().with(Right::Read, "s")?;
    let simulation = Simulation::new(3)
        .guest(grant)
        .latency(Duration::from_millis(20));
    simulation.run(async |group| {
        let sets = [
            group.peer(0).typed::<u32>("s")?,
            group.peer(0).typed("hidden")?,
        ];
        for pause in [10, 150, 700, 5000] {
            group.converge().await;
            for number in 0..40 {
                sets[number as usize % 2].add(&number).await?;
                for _ in 0..10 {
                    sleep(Duration::from_millis(pause / 10)).await;
                    for reader in 1..4 {
                        let others = group.peer(reader).status().peers;
                        let behind = others.iter().find(|it| it.connected && !it.in_sync);
                        assert!(
                            behind.is_none(),
                            "{reader}, write {number} at {pause} ms: {behind:?}"
                        );
                    }
                }
            }
        }
        Ok(())
    })
}
