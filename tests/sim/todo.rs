//! The to-do example's own data layer through partitions and crashes.

use std::time::Duration;

use dotset::chaos::{Invariant, Mishap};
use tempfile::TempDir;

use crate::{
    panic_of,
    todo_example::{
        list::{List, is_synced},
        trial,
    },
};

#[test]
fn a_tick_and_a_rename_both_stay() -> Result<(), dotset::Error> {
    dotset::sim::Simulation::new(3).run(async |group| {
        let (desk, phone) = (List::open(&group.peer(0))?, List::open(&group.peer(1))?);
        let id = desk.add("milk", false).await?;
        group.converge().await;

        group.partition(&[1]);
        desk.rename(&id, "oat milk").await?;
        phone.set_done(&id, true).await?;
        let phone = List::open(&group.restart(1))?;

        group.converge().await;
        let item = &phone.items()[0];
        assert!(item.done && item.titles == ["oat milk"]);
        Ok(())
    })
}

#[test]
fn a_removal_holds_against_a_rename_and_two_renames_are_both_shown() -> Result<(), dotset::Error> {
    dotset::sim::Simulation::new(2).run(async |group| {
        let (desk, phone) = (List::open(&group.peer(0))?, List::open(&group.peer(1))?);
        let (milk, tea) = (desk.add("milk", false).await?, desk.add("tea", true).await?);
        let (shower, mut shown) = tokio::sync::watch::channel((0, false));
        tokio::spawn(desk.clone().follow(move |items, is_synced| {
            shower.send_replace((items.iter().map(|it| it.titles.len()).sum(), is_synced));
        }));
        let mut comes_to_show = async |view: (usize, bool)| {
            let wait =
                tokio::time::timeout(Duration::from_secs(60), shown.wait_for(|it| *it == view));
            assert!(wait.await.is_ok(), "never shown: {view:?}");
        };
        comes_to_show((2, true)).await;

        group.partition(&[1]);
        desk.remove(&tea).await?;
        phone.rename(&tea, "green tea").await?;
        phone.rename(&milk, "soy milk").await?;
        desk.rename(&milk, "oat milk").await?;
        comes_to_show((1, false)).await;

        group.converge().await;
        comes_to_show((2, true)).await;
        assert!(phone.items() == desk.items() && phone.items().len() == 1);
        Ok(())
    })
}

#[test]
fn a_write_is_unsent_after_a_restart_until_another_device_has_it() -> Result<(), dotset::Error> {
    dotset::sim::Simulation::new(2).run(async |group| {
        group.converge().await;
        group.partition(&[1]);
        List::open(&group.peer(1))?.add("milk", false).await?;
        let [desk, phone] = [0, 1].map(|peer| group.restart(peer));
        assert!(phone.status().unsent && !desk.status().unsent);

        group.converge().await;
        phone.wait_for(1, Duration::from_secs(60)).await?;
        assert!(is_synced(&phone.status()));
        Ok(())
    })
}

#[test]
fn undo_and_redo_walk_through_each_state_on_every_device() -> Result<(), dotset::Error> {
    let simulation = dotset::sim::Simulation::new(2).history(Default::default());
    simulation.run(async |group| {
        let (desk, phone) = (List::open(&group.peer(0))?, List::open(&group.peer(1))?);
        let mut states = vec![desk.items()];
        let id = desk.add("milk", false).await?;
        states.push(desk.items());
        desk.rename(&id, "oat milk").await?;
        states.push(desk.items());
        desk.remove(&id).await?;
        states.push(desk.items());

        for _ in 0..2 {
            for state in states.iter().rev().skip(1) {
                assert!(desk.undo().await?);
                group.converge().await;
                assert_eq!(&phone.items(), state);
            }
            assert!(!desk.undo().await?);
            for state in &states[1..] {
                assert!(desk.redo().await?);
                group.converge().await;
                assert_eq!(&phone.items(), state);
            }
            assert!(!desk.redo().await?);
        }
        Ok(())
    })
}

#[test]
fn the_list_survives_partitions_and_crashes() {
    let (seeds, mishaps) = (8, [Mishap::Partition, Mishap::Crash]);
    let report = trial::<true>().mishaps(mishaps).seeds(0..seeds).run();
    println!("{report}");
    let stats = report.stats();
    assert_eq!((report.violation(), stats.converged_runs), (None, seeds));
    assert!(mishaps.iter().all(|mishap| stats.mishaps[mishap] >= seeds));
    assert!(stats.acknowledged > stats.operations / 2);
}

#[test]
fn a_record_in_two_batches_is_found_shrunk_and_replayed() {
    let dir = TempDir::new().unwrap();
    let message = panic_of(|| trial::<false>().ops(30).output_dir(dir.path()).assert());
    for words in ["seed ", "half a record", " do {\"Log\":", ".replay("] {
        assert!(message.contains(words), "{message}");
    }

    let name = "todo-a_record_in_two_batches_is_found_shrunk_and_replayed.chaos";
    let saved = dir.path().join(name);
    let text = std::fs::read_to_string(&saved).unwrap();
    let steps = text.lines().filter(|it| it.starts_with(char::is_numeric));
    assert!((1..=10).contains(&steps.count()), "{text}");
    let again = trial::<false>().replay(&saved).run();
    assert_eq!(again.violation().unwrap().invariant, Invariant::Check);
    trial::<true>().replay(&saved).assert();
}

#[test]
fn a_kept_failure_still_replays() {
    let kept = "tests/sim/half-a-record.chaos";
    let report = trial::<false>().replay(kept).run();
    assert!(report.violation().unwrap().detail.contains("half a record"));
    trial::<true>().replay(kept).assert();
}
