//! The disk fails, or the power goes, at each step of a store's life.

use std::io::ErrorKind;

use fastrand::Rng;

use super::{test_disk::Fault, *};
use crate::crdt::Fingerprint;

/// One commit of a script.
struct Stage {
    commit: Commit,
    /// Follows a failure of `commit`: it covers the same dots, and later writes too.
    retry: Commit,
    before: Fingerprint,
    after: Fingerprint,
    after_retry: Fingerprint,
}

/// A first commit, one that grows the file, one entry, a wide remove, and a second writer.
fn script() -> Vec<Stage> {
    let changes: [fn(&mut Author) -> &mut Author; 6] = [
        |author| author.add(0..70),
        |author| {
            for number in 0..6 {
                author.write(&Write::add(&beacons(), [number; 15_000]));
            }
            author.add(70..300)
        },
        |author| author.add(300..301),
        |author| {
            for number in 0..6 {
                author.write(&Write::remove(&beacons(), [number; 15_000]));
            }
            author.remove(30..260)
        },
        |author| {
            author.replica.set_writer(Writer::new(2));
            author.add(0..10)
        },
        |author| author.remove(0..1),
    ];
    let mut author = Author::new();
    let stage = |change: fn(&mut Author) -> &mut Author| {
        let before = author.replica.fingerprint();
        let mut later = Author {
            replica: change(&mut author).replica.clone(),
            unsaved: author.unsaved.clone(),
        };
        Stage {
            commit: author.commit(),
            retry: later.add(900..902).commit(),
            before,
            after: author.replica.fingerprint(),
            after_retry: later.replica.fingerprint(),
        }
    };
    changes.map(stage).into()
}

/// The script, run until its first failure, or else to its end and through closing the store.
struct Outcome<'a> {
    disk: TestDisk,
    failed: Option<(Store, &'a Stage)>,
}

fn run<'a>(script: &'a [Stage], empty: &TestDisk, fault: Fault) -> Outcome<'a> {
    let disk = empty.after_kill();
    let (mut store, _) = open(&disk).unwrap();
    disk.state().steps = 0;
    disk.state().fault = fault;
    let failed = script
        .iter()
        .find(|stage| match store.commit(&stage.commit) {
            Ok(()) => false,
            Err(Error::Io {
                kind: ErrorKind::StorageFull,
                ..
            }) => true,
            Err(error) => panic!("{fault:?} was reported as: {error}"),
        });
    let failed = failed.map(|stage| (store, stage));
    Outcome { disk, failed }
}

fn at_each_step(fault: fn(usize) -> Fault, mut check: impl FnMut(Outcome, &[Stage], Fault)) {
    let (script, empty) = (script(), new_disk());
    let steps = run(&script, &empty, Fault::None).disk.state().steps;
    let mut failed_commits = 0;
    for fault in (0..steps).map(fault) {
        let outcome = run(&script, &empty, fault);
        failed_commits += usize::from(outcome.failed.is_some());
        check(outcome, &script, fault);
    }
    println!("{steps} steps, of which {failed_commits} failed a commit");
    assert!(failed_commits > 5 * script.len());
}

fn state_of(disk: &TestDisk, fault: Fault) -> Fingerprint {
    let (_, replica) = open(disk).unwrap_or_else(|error| panic!("{fault:?}: {error}"));
    replica.fingerprint()
}

#[test]
fn a_retry_is_durable_after_a_failure_at_any_step() {
    for fault in [Fault::Once, Fault::From] {
        at_each_step(fault, |Outcome { disk, failed }, script, fault| {
            let Some((mut store, stage)) = failed else {
                let last = script.last().unwrap().after;
                return assert_eq!(state_of(&disk.after_power_cut(), fault), last);
            };
            let state = state_of(&disk.after_kill(), fault);
            assert!([stage.before, stage.after].contains(&state), "{fault:?}");
            if let Fault::From(_) = fault {
                assert!(store.commit(&stage.retry).is_err());
            }
            disk.state().fault = Fault::None;
            store.commit(&stage.retry).unwrap();
            assert_eq!(state_of(&disk.after_power_cut(), fault), stage.after_retry);
        });
    }
}

#[test]
fn a_power_cut_at_any_step_keeps_every_acknowledged_commit() {
    let mut rng = Rng::with_seed(1);
    at_each_step(Fault::From, |Outcome { disk, failed }, script, fault| {
        let torn = [(); 4].map(|()| disk.after_torn_power_cut(&mut rng));
        for remains in torn.into_iter().chain([disk.after_power_cut()]) {
            let (mut store, replica) = open(&remains).unwrap_or_else(|e| panic!("{fault:?}: {e}"));
            let state = replica.fingerprint();
            let Some((_, stage)) = failed else {
                assert_eq!(state, script.last().unwrap().after, "{fault:?}");
                continue;
            };
            assert!([stage.before, stage.after].contains(&state), "{fault:?}");
            store.commit(&stage.retry).unwrap();
            assert_eq!(
                state_of(&remains.after_power_cut(), fault),
                stage.after_retry
            );
        }
    });
}

#[test]
fn what_was_loaded_after_a_kill_survives_a_power_cut() {
    at_each_step(Fault::From, |Outcome { disk, failed }, _, fault| {
        drop(failed);
        disk.state().fault = Fault::None;
        let loaded = state_of(&disk, fault);
        assert_eq!(state_of(&disk.after_power_cut(), fault), loaded);
    });
}

#[test]
fn a_second_power_cut_at_any_step_of_recovery_loses_nothing() {
    let (script, mut rng) = (script(), Rng::with_seed(2));
    let disk = new_disk();
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&script[0].commit).unwrap();
    store.commit(&script[1].commit).unwrap();
    let (crashed, stage) = (disk.after_power_cut(), &script[2..3]);
    for fault in (0..).map(Fault::From) {
        let Outcome { disk, failed } = run(stage, &crashed, fault);
        if failed.is_none() {
            return println!("recovery and a commit pass at {fault:?}");
        }
        let state = state_of(&disk.after_torn_power_cut(&mut rng), fault);
        assert!(
            [stage[0].before, stage[0].after].contains(&state),
            "{fault:?}"
        );
    }
}

#[test]
fn a_failed_read_while_opening_is_not_taken_for_damage_or_for_less_data() {
    let (script, disk) = (script(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&script[0].commit).unwrap();
    store.commit(&script[1].commit).unwrap();
    let healthy = disk.after_power_cut();
    open(&healthy).unwrap();
    let steps = healthy.state().steps;
    for step in 0..steps {
        let disk = disk.after_power_cut();
        disk.state().fault = Fault::Once(step);
        match open(&disk) {
            Ok((_, replica)) => assert_eq!(replica.fingerprint(), script[1].after),
            Err(error) => assert!(matches!(error, Error::Io { .. }), "{step}: {error}"),
        }
    }
    println!("{steps} steps of opening");
}

#[test]
fn a_crashed_store_opens_on_a_full_disk_and_saves_once_there_is_room() {
    let (mut author, disk) = (Author::new(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&author.add(0..100).commit()).unwrap();

    let disk = disk.after_kill();
    disk.state().fault = Fault::Full;
    let (mut store, replica) = open(&disk).unwrap();
    assert_eq!(replica.state(), author.replica.state());

    let commit = author.add(100..200).commit();
    let message = store.commit(&commit).unwrap_err().to_string();
    assert!(message.contains("data/store") && message.contains("make room"));

    disk.state().fault = Fault::None;
    store.commit(&commit).unwrap();
    let (_, replica) = open(&disk.after_power_cut()).unwrap();
    assert_eq!(replica.state(), author.replica.state());
}
