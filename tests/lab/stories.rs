//! The scripts in `examples/`.

use std::{fs, path::Path};

use dotset::lab::{Flaw, KernelKind, Lab, Policy, Script};

use crate::{frames, lab};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

fn load(path: impl AsRef<Path>) -> Script {
    let text = fs::read_to_string(Path::new(EXAMPLES).join(path));
    text.unwrap().parse().unwrap()
}

#[test]
fn every_example_passes_and_prints_as_a_script_that_means_the_same() {
    let paths = fs::read_dir(EXAMPLES)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let scripts: Vec<_> = paths
        .filter(|path| path.extension() == Some("lab".as_ref()))
        .collect();
    assert!(scripts.len() >= 14);
    for path in scripts {
        let script = load(&path);
        let printed: Script = script.to_string().parse().unwrap();
        assert_eq!(printed.to_string(), script.to_string());
        for script in [script, printed] {
            let failures = Lab::builtin(script.setup()).unwrap().run(&script);
            assert_eq!(failures, Ok(vec![]), "{path:?}");
        }
    }
}

#[test]
fn the_beacon_survives_under_a_tag_that_depends_on_the_kernel() {
    for (kernel, tag) in [
        (KernelKind::Tombstone, "B:2"),
        (KernelKind::Compact, "B:1"),
        (KernelKind::State, "B:1"),
    ] {
        let frames = frames(&lab(kernel, Policy::AddWins, None), &load("beacon.lab"));
        assert_eq!(frames.len(), 10);
        for replica in &frames[9].replicas {
            assert_eq!(replica.members, ["beacon"]);
            assert_eq!(replica.live[0].tags, [tag]);
            assert_eq!(replica.removed, ["A:1"]);
            assert_eq!(replica.maxima, ["A:1", tag]);
        }
        assert!(frames[9].invariants.iter().all(|verdict| verdict.holds));
    }
}

#[test]
fn each_flaws_story_breaks_nothing_without_the_flaw() {
    for flaw in Flaw::ALL {
        let script = load(format!("flaw-{flaw}.lab"));
        for &kernel in KernelKind::ALL {
            let last = frames(&lab(kernel, Policy::AddWins, None), &script)
                .pop()
                .unwrap();
            assert!(
                last.invariants[..4].iter().all(|v| v.holds),
                "{flaw} {kernel}"
            );
        }
    }
}

#[test]
fn only_compact_stores_the_same_after_each_round_of_adding_and_removing() {
    for (kernel, expected) in [
        (KernelKind::Compact, [1, 1, 1, 3]),
        (KernelKind::Tombstone, [1, 2, 3, 6]),
        (KernelKind::State, [2, 4, 6, 9]),
    ] {
        let frames = frames(&lab(kernel, Policy::AddWins, None), &load("growth.lab"));
        let stored = [2, 4, 6, 9].map(|step| frames[step - 1].replicas[0].stored);
        assert_eq!(stored, expected, "{kernel}");
    }
}

#[test]
fn each_flaws_story_names_the_invariant_that_it_breaks_first() {
    for flaw in Flaw::ALL {
        let script = load(format!("flaw-{flaw}.lab"));
        let frames = frames(&Lab::builtin(script.setup()).unwrap(), &script);
        let mut verdicts = frames.iter().flat_map(|frame| &frame.invariants[..4]);
        let broken = verdicts.find(|verdict| !verdict.holds).unwrap().number;
        let text = fs::read_to_string(format!("{EXAMPLES}/flaw-{flaw}.lab")).unwrap();
        let intro = text.lines().take_while(|line| line.starts_with('#'));
        let intro: String = intro.map(|line| &line[1..]).collect();
        assert!(
            intro.ends_with(&format!("Watch invariant {broken}.")),
            "{flaw}"
        );
    }
}

#[test]
fn a_queued_message_says_what_it_carries_beyond_its_write() {
    let script = "replicas A B\nadd x at A\nremove y at A".parse().unwrap();
    for (kernel, flaw, more) in [
        (KernelKind::Compact, None, ""),
        (
            KernelKind::State,
            None,
            "; it also carries its author's whole state",
        ),
        (
            KernelKind::Tombstone,
            Some(Flaw::RemoveByValue),
            "; it also carries the member y, and erases every tag for it where it arrives",
        ),
    ] {
        let frames = frames(&lab(kernel, Policy::AddWins, flaw), &script);
        assert_eq!(
            frames[1].queue[1].summary,
            format!("remove y: changes nothing at A{more}")
        );
    }
}
