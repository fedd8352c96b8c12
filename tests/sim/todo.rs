//! The to-do example's own data layer through partitions and crashes.

use dotset::chaos::{Invariant, Mishap};
use tempfile::TempDir;

use crate::{
    panic_of,
    todo_example::{list::List, trial},
};

#[test]
fn a_tick_and_a_rename_both_stay() -> Result<(), dotset::Error> {
    dotset::sim::Simulation::new(3).run(async |group| {
        let (desk, phone) = (List::open(&group.peer(0))?, List::open(&group.peer(1))?);
        let id = desk.add("milk").await?;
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
    assert!((2..=10).contains(&steps.count()), "{text}");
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
