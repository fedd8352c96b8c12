//! Drawn runs pass, planted flaws do not, and the bugs that were found stay fixed.

use std::{collections::BTreeSet, fs, ops::Range, path::Path};

use dotset::{
    chaos::{Flaw, Invariant, Mishap, Plan, Schedule, Stats, Workload},
    faults::FaultSpec,
};

use crate::plan;

#[track_caller]
pub fn pass(plan: &Plan, seeds: Range<u64>) -> Stats {
    let mut stats = Stats::default();
    for seed in seeds {
        let outcome = plan.schedule(seed).unwrap().run();
        assert_eq!(outcome.violation, None, "seed {seed} of {plan:?}");
        stats += outcome.stats;
    }
    stats
}

#[track_caller]
pub fn run(schedule: &str) -> Stats {
    let outcome = schedule.parse::<Schedule>().unwrap().run();
    assert_eq!(outcome.violation, None);
    outcome.stats
}

#[test]
fn short_runs_pass_and_meet_every_kind_of_trouble() {
    let stats = pass(&plan(|plan| plan.ops = Some(30)), 0..200);
    assert!(stats.mishaps.keys().eq(Mishap::ALL), "{stats:?}");
    let faults = stats.faults;
    let counts = [
        faults.dropped,
        faults.duplicated,
        faults.delayed,
        faults.replayed,
        faults.blocked,
    ];
    assert!(counts.iter().all(|&count| count > 100), "{stats:?}");
    assert!(
        stats.waits > 500 && stats.expired > 0 && stats.merged_to_no_effect > 0,
        "{stats:?}"
    );
    assert!(stats.announced > 100 && stats.asked_for > 10, "{stats:?}");
}

#[test]
fn runs_that_the_seed_alone_decides_pass() {
    pass(&Plan::default(), 200..230);
}

#[test]
fn repair_alone_converges() {
    let no_pushes = plan(|plan| {
        plan.ops = Some(40);
        plan.faults = "drop=1,only=push".parse().ok();
    });
    assert!(pass(&no_pushes, 0..20).faults.dropped > 500);
}

#[test]
fn wrong_clocks_retire_nothing_before_its_time() {
    let clocks = plan(|plan| {
        plan.ops = Some(40);
        plan.workload = Some(Workload::Expiry);
        plan.mishaps = Some(vec![Mishap::Clock, Mishap::Partition]);
    });
    let stats = pass(&clocks, 0..30);
    assert!(
        stats.expired > 50 && stats.mishaps[&Mishap::Clock] > 50,
        "{stats:?}"
    );
}

#[test]
fn a_group_too_large_for_a_full_mesh_converges_after_a_third_die() {
    let large = plan(|plan| {
        plan.peers = Some(48);
        plan.ops = Some(20);
        plan.faults = Some(FaultSpec::default());
        plan.mishaps = Some(vec![Mishap::Kill]);
    });
    let stats = pass(&large, 0..1);
    assert_eq!(stats.mishaps[&Mishap::Kill], 16);
    assert!(
        stats.most_connections <= 16 && stats.most_hops > 1,
        "{stats:?}"
    );
}

#[test]
fn a_large_group_gets_one_copy_of_each_write_and_names_on_its_other_links() {
    let write = |number: u8| {
        format!(
            "{}ms {} add s m{number}\n",
            500 + 5 * u32::from(number),
            char::from(b'A' + number % 26)
        )
    };
    let writes: String = (0..60).map(write).collect();
    let stats = run(&format!(
        "dotset-chaos 1\npeers 40\ntopology mesh\nlatency 20ms\n{writes}"
    ));
    assert_eq!((stats.arrivals, stats.asked_for), (60 * 39, 0));
    assert!(
        stats.copies < stats.arrivals * 3 / 2 && stats.announced > stats.arrivals,
        "{stats:?}"
    );
}

#[test]
fn a_seed_repeats_and_another_differs() {
    let run = |seed| Plan::default().schedule(seed).unwrap().run();
    assert_eq!(run(5), run(5));
    assert_ne!(run(5), run(6));
}

#[test]
fn each_flaw_in_storing_and_syncing_is_caught() {
    assert_caught_shrunk_and_replayed(&[
        (Flaw::ReuseWriter, Invariant::UniqueDots),
        (Flaw::ForgetRemoved, Invariant::RemovedStayRemoved),
        (Flaw::NoRepair, Invariant::Convergence),
        (Flaw::EarlyAck, Invariant::Durability),
        (Flaw::BorrowName, Invariant::Provenance),
        (Flaw::NoDisk, Invariant::TruthfulWait),
        (Flaw::WriteWhenIdle, Invariant::Silence),
    ]);
}

#[test]
fn each_flaw_that_tears_a_batch_is_caught() {
    assert_caught_shrunk_and_replayed(&[
        (Flaw::RemovalsFirst, Invariant::WholeBatches),
        (Flaw::UnnamedPushes, Invariant::WholeBatches),
        (Flaw::NamesFromDigests, Invariant::WholeBatches),
        (Flaw::ForgetHeads, Invariant::WholeBatches),
        (Flaw::NoParking, Invariant::WholeBatches),
        (Flaw::NoSnapshot, Invariant::WholeBatches),
        (Flaw::NoStaging, Invariant::WholeBatches),
        (Flaw::KeepAnyStaging, Invariant::WholeBatches),
    ]);
}

#[test]
fn each_flaw_about_guests_is_caught() {
    assert_caught_shrunk_and_replayed(&[
        (Flaw::GuestRetiresOthers, Invariant::Rights),
        (Flaw::DotsByName, Invariant::Rights),
        (Flaw::TakeUnseenRemovals, Invariant::Rights),
        (Flaw::KeepStore, Invariant::Views),
        (Flaw::KeepFirstEntry, Invariant::Convergence),
        (Flaw::SkipGuestsHeads, Invariant::WholeBatches),
        (Flaw::SkipGuestsBatches, Invariant::WholeBatches),
        (Flaw::NoQuota, Invariant::Quota),
        (Flaw::WithholdWrites, Invariant::Views),
    ]);
}

fn assert_caught_shrunk_and_replayed(flaws: &[(Flaw, Invariant)]) {
    for &(flaw, invariant) in flaws {
        let flawed = plan(|plan| {
            plan.flaw = Some(flaw);
            // It takes a pass that is cut short, and another neighbour that lacks its batches.
            plan.peers = (flaw != Flaw::KeepAnyStaging).then_some(3);
            // Dropping a step redraws each later message's fate, which can keep a race long.
            plan.faults = (flaw == Flaw::DotsByName).then(Default::default);
        });
        let mut schedules = (0..100).map(|seed| flawed.schedule(seed).unwrap());
        let failing = schedules.find(|it| {
            it.run()
                .violation
                .is_some_and(|found| found.invariant == invariant)
        });
        let saved = failing
            .unwrap_or_else(|| panic!("{flaw} passed"))
            .shrink()
            .to_string();

        let replayed: Schedule = saved.parse().unwrap();
        let violation = replayed.run().violation.unwrap();
        assert!(replayed.step_count() <= 20, "{saved}");
        assert_eq!(violation.invariant, invariant, "{saved}");
        assert!(violation.dot.is_some(), "{violation}");

        let mended: Schedule = saved.replace(&format!("flaw {flaw}"), "").parse().unwrap();
        assert_eq!(mended.run().violation, None, "{saved}");
    }
}

#[test]
fn a_guest_that_lied_is_judged_again_once_it_has_a_new_key_or_an_empty_disk() {
    for fresh_start in ["regrant add=s", "wipe"] {
        let schedule = format!(
            "dotset-chaos 1\npeers 2\nguest add=s\nflaw withhold-writes\n\
             0s C faults drop=1,only=push\n1s C lie 7\n2s C {fresh_start}\n3s C add s x"
        );
        let violation = schedule.parse::<Schedule>().unwrap().run().violation;
        assert_eq!(violation.unwrap().invariant, Invariant::Views);
        run(&schedule.replace("flaw withhold-writes", ""));
    }
}

#[test]
fn only_members_are_cloned() {
    let clones = plan(|plan| {
        (plan.peers, plan.guests) = (Some(2), Some(2));
        plan.mishaps = Some(vec![Mishap::Clone]);
    });
    let text: String = (0..20)
        .map(|seed| clones.schedule(seed).unwrap().to_string())
        .collect();
    let steps = text.lines().filter(|line| line.contains(" clone "));
    let pairs: BTreeSet<_> = steps
        .filter_map(|line| Some(line.split_once(' ')?.1))
        .collect();
    assert_eq!(pairs, BTreeSet::from(["A clone B", "B clone A"]));
}

#[test]
fn two_clocks_that_are_wrong_alike_do_erase_and_the_judge_sees_it() {
    let schedule =
        "dotset-chaos 1\npeers 3\n0s C add-for 1h s x\n1s A clock +365d\n1s B clock +365d";
    let violation = schedule
        .parse::<Schedule>()
        .unwrap()
        .run()
        .violation
        .unwrap();
    assert_eq!(
        (violation.invariant, violation.dot.as_deref()),
        (Invariant::Expiry, Some("C:1"))
    );
}

#[test]
fn the_schedules_of_fixed_bugs_pass() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/chaos/schedules");
    let paths: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(!paths.is_empty());
    for path in paths {
        let schedule: Schedule = fs::read_to_string(&path).unwrap().parse().unwrap();
        assert_eq!(schedule.run().violation, None, "{}", path.display());
    }
}
