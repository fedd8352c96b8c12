//! `dotset lab run` and `dotset lab explore`.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

const BEACON: &str = include_str!("../../examples/beacon.lab");

#[derive(Debug, PartialEq)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

/// Runs `dotset lab ARGS` beside a file `s.lab` that holds `script`.
fn dotset_lab(args: &str, script: impl AsRef<[u8]>) -> Ran {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("s.lab"), script).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_dotset"));
    command.current_dir(&dir).arg("lab").args(args.split(' '));
    let output = command.output().unwrap();
    Ran {
        code: output.status.code().unwrap(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn run_prints_each_step_with_the_replicas_the_queue_and_the_invariants() {
    let ran = dotset_lab("run s.lab", BEACON);
    let sixth = "step 6: add beacon at B
  A  members: - | live: - | removed: A:1 | maxima: A:1 | stored: 1
  B  members: beacon | live: beacon=A:1,B:2 | removed: - | maxima: A:1 B:2 | stored: 2
  queue: m1 copy1 to B, m2 to B, m3 to A
  partitioned: A from B
  invariants: 1 yes, 2 yes, 3 yes, 4 yes, 5 no
";
    assert!(
        ran.out.contains(sixth) && ran.out.ends_with("s.lab: ok\n"),
        "{}",
        ran.out
    );
    assert_eq!(ran.code, 0);
}

#[test]
fn json_gives_the_frames() {
    let report: Value = serde_json::from_str(&dotset_lab("run --json s.lab", BEACON).out).unwrap();
    assert_eq!(report["passed"], true);
    assert_eq!(report["frames"].as_array().unwrap().len(), 10);
    assert_eq!(
        report["frames"][9]["replicas"][0]["live"][0]["tags"],
        json!(["B:2"])
    );
}

#[test]
fn quiet_prints_only_failures_and_flags_override_the_script() {
    let passed = dotset_lab("run --quiet s.lab", BEACON);
    assert_eq!((passed.code, &*passed.out, &*passed.err), (0, "", ""));
    for (flag, failure) in [
        (
            "--flaw discard-tombstones",
            "(Removed dots stay removed) fails at step 10: A:1",
        ),
        ("--kernel state", "expected beacon=B:2, found beacon=B:1"),
    ] {
        let failed = dotset_lab(&format!("run --quiet s.lab {flag}"), BEACON);
        assert!(
            failed.code == 1 && failed.out.contains(failure),
            "{failed:?}"
        );
    }
    let flawed = "replicas A\nkernel tombstone\nflaw remove-by-range\nadd x at A\nremove y at A";
    assert_eq!(dotset_lab("run s.lab", flawed).code, 1);
    assert_eq!(dotset_lab("run s.lab --flaw none", flawed).code, 0);
}

#[test]
fn a_script_that_cannot_run_exits_2_with_its_file_line_and_cause() {
    for (script, error) in [
        (
            &b"replicas A B\n\ndeliver m1 to B"[..],
            "s.lab:3: m1 is not queued to B",
        ),
        (
            b"replicas A\nadd caf\xe9 at A",
            "s.lab:2: this is not UTF-8",
        ),
        (
            b"replicas A\nflaw wrap-counter",
            "s.lab:2: the flaw wrap-counter breaks only",
        ),
        (
            b"replicas A\nkernel state\npolicy two-phase",
            "s.lab:3: the state kernel is add-wins",
        ),
        (b"", "s.lab:1: a script starts by naming its replicas"),
    ] {
        let ran = dotset_lab("run --json s.lab", script);
        assert!(
            ran.code == 2 && ran.out.is_empty() && ran.err.contains(error),
            "{ran:?}"
        );
    }
}

#[test]
fn a_missing_file_does_not_stop_the_others() {
    let ran = dotset_lab("run gone.lab s.lab", BEACON);
    assert!(ran.err.contains("gone.lab: cannot read it"), "{ran:?}");
    assert!(ran.code == 2 && ran.out.ends_with("s.lab: ok\n"), "{ran:?}");
}

#[test]
#[cfg(unix)]
fn an_endless_file_is_refused() {
    let ran = dotset_lab("run /dev/zero", "");
    assert!(
        ran.code == 2 && ran.err.contains("at most 1048576 bytes"),
        "{ran:?}"
    );
}

#[test]
fn a_script_saved_on_windows_runs_the_same() {
    let windows = format!("\u{feff}{}", BEACON.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = dotset_lab("run s.lab", BEACON);
    assert_eq!(dotset_lab("run s.lab", windows), clean);
    assert_eq!(dotset_lab("run s.lab", utf16), clean);
}

#[test]
fn what_explore_prints_is_a_script_that_fails() {
    let explored = dotset_lab("explore --flaw maxima-as-clock", "");
    assert_eq!(explored.code, 1);
    let replayed = dotset_lab("run --quiet s.lab", explored.out);
    assert!(
        replayed.code == 1 && replayed.out.contains("invariant 3"),
        "{replayed:?}"
    );
}

#[test]
fn a_maximum_is_a_sound_clock_under_fifo_delivery() {
    let explored = dotset_lab(
        "explore --flaw maxima-as-clock --delivery fifo --writes 3",
        "",
    );
    assert!(
        explored.code == 0 && explored.out.contains("delivery fifo"),
        "{explored:?}"
    );
}

#[test]
fn explore_exits_0_only_when_it_covered_everything() {
    // The start, and for an add at either replica, before and after it arrives.
    let covered = dotset_lab("explore --policy grow-only --writes 1", "");
    assert!(
        covered.code == 0 && covered.out.contains("all 5 states"),
        "{covered:?}"
    );
    let cut_short = dotset_lab("explore --max-states 10", "");
    assert!(
        cut_short.code == 2 && cut_short.err.contains("gave up"),
        "{cut_short:?}"
    );
}

#[test]
fn a_closed_pipe_does_not_turn_a_failure_into_a_pass() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut explore = std::process::Command::new(env!("CARGO_BIN_EXE_dotset"));
    explore.args(["lab", "explore", "--flaw", "remove-by-value"]);
    assert_eq!(explore.stdout(writer).status().unwrap().code(), Some(1));
}

#[test]
fn a_long_scripts_frames_come_with_a_note_and_last_prints_one() {
    let adds = (0..100).map(|number| format!("add {number:0250} at A\n"));
    let script = format!("replicas A B C D E F G H\n{}", adds.collect::<String>());
    assert!(
        dotset_lab("run --json s.lab", &script)
            .err
            .contains("--last")
    );
    let last = dotset_lab("run --json --last s.lab", &script);
    let report: Value = serde_json::from_str(&last.out).unwrap();
    assert_eq!(report["frames"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&report["frames"][0]["step"], &*last.err),
        (&json!(100), "")
    );
}
