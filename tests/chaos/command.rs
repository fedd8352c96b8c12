//! `dotset chaos`, as a process.

use std::{
    fs,
    path::Path,
    process::{Command, Output, Stdio},
};

use serde_json::Value;

fn command(dir: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dotset"));
    command
        .current_dir(dir)
        .arg("chaos")
        .args(args.split_whitespace());
    command
}

#[track_caller]
fn chaos(dir: &Path, args: &str, code: i32) -> Output {
    let output = command(dir, args).output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{args}: {output:?}");
    output
}

fn json(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn the_same_arguments_print_the_same_bytes() {
    let dir = tempfile::tempdir().unwrap();
    for (args, code) in [
        ("--runs 12 --ops 30", 0),
        ("--runs 12 --ops 30 --flaw early-ack --json", 1),
    ] {
        assert_eq!(
            chaos(dir.path(), args, code).stdout,
            chaos(dir.path(), args, code).stdout
        );
    }
}

#[test]
fn json_counts_the_runs_and_the_faults_that_were_pinned() {
    let dir = tempfile::tempdir().unwrap();
    let args = "--runs 3 --ops 20 --faults drop=0.3,delay=5ms --mishaps none --json";
    let found = json(&chaos(dir.path(), args, 0));
    for (field, number) in [
        ("runs", 3),
        ("violations", 0),
        ("operations", 60),
        ("duplicated", 0),
    ] {
        assert_eq!(found[field], number, "{field}");
    }
    assert!(found["dropped"].as_u64() > Some(0) && found["delayed"].as_u64() > Some(0));
    assert_eq!(found["mishaps"], serde_json::json!({}));
}

#[test]
fn a_failure_repeats_by_its_command_and_by_its_saved_schedule() {
    let dir = tempfile::tempdir().unwrap();
    let args = "--runs 20 --ops 30 --flaw reuse-writer --mishaps wipe,crash --faults off --json --save bug.chaos";
    let failure = &json(&chaos(dir.path(), args, 1))["failure"];
    assert_eq!(failure["invariant"], "unique-dots");

    let repeat = failure["repeat"]
        .as_str()
        .unwrap()
        .strip_prefix("dotset chaos")
        .unwrap();
    assert_eq!(
        &json(&chaos(dir.path(), &format!("{repeat} --json"), 1))["failure"],
        failure
    );
    let text = String::from_utf8(chaos(dir.path(), repeat, 1).stdout).unwrap();
    for field in ["invariant", "dot", "repeat"] {
        assert!(text.contains(failure[field].as_str().unwrap()), "{text}");
    }

    let saved = fs::read_to_string(dir.path().join("bug.chaos")).unwrap();
    let as_notepad_saves = format!("\u{feff}{}", saved.replace('\n', "\r\n"));
    let utf16: Vec<_> = as_notepad_saves
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    fs::write(dir.path().join("utf16.chaos"), utf16).unwrap();
    for file in ["bug.chaos", "utf16.chaos"] {
        let replayed = json(&chaos(dir.path(), &format!("--replay {file} --json"), 1));
        assert_eq!(replayed["failure"]["detail"], failure["shrunk"]["detail"]);
    }
}

#[test]
fn a_closed_pipe_does_not_hide_a_violation() {
    let dir = tempfile::tempdir().unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = command(dir.path(), "--runs 20 --ops 30 --flaw early-ack");
    assert_eq!(
        command
            .stdout(writer)
            .stderr(Stdio::null())
            .status()
            .unwrap()
            .code(),
        Some(1)
    );
}

#[test]
fn what_cannot_be_run_is_an_error_that_names_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("newer"), "dotset-chaos 2").unwrap();
    fs::write(dir.path().join("huge"), vec![b'\n'; 9 << 20]).unwrap();
    for (args, cause) in [
        ("--peers 1001", "2 to 1000 peers"),
        ("--ops 1000000", "at most 10000 operations"),
        ("--runs 0", "--runs"),
        ("--seed 18446744073709551615 --runs 2", "lower --seed"),
        ("--flaw typo", "early-ack"),
        ("--faults block=laptop", "\"laptop\""),
        ("--quic --peers 100", "at most 17 peers"),
        ("--replay missing", "cannot replay missing"),
        ("--replay newer", "upgrade dotset"),
        ("--replay huge", "at most 8 MiB"),
        ("--replay newer --peers 3", "cannot be used with"),
        (
            "--seed 1 --ops 5 --report missing/page.html",
            "cannot write missing/page.html",
        ),
    ] {
        let stderr = String::from_utf8(chaos(dir.path(), args, 2).stderr).unwrap();
        assert!(stderr.contains(cause), "{args}: {stderr}");
    }
}

#[test]
fn the_summary_says_how_many_runs_converged_and_rounds_no_time_down() {
    let dir = tempfile::tempdir().unwrap();
    let args = "--runs 8 --peers 3 --ops 10 --faults drop=0.2 --mishaps none --flaw no-repair";
    let found = json(&chaos(dir.path(), &format!("{args} --json"), 1));
    assert!(found["converged_runs"].as_u64() < Some(8), "{found}");

    let args = "--runs 3 --peers 3 --ops 10 --faults drop=1 --mishaps none --topology chain";
    let millis = &json(&chaos(dir.path(), &format!("{args} --json"), 0))["slowest_convergence_ms"];
    let text = String::from_utf8(chaos(dir.path(), args, 0).stdout).unwrap();
    let claim = format!("3 of 3 runs within {millis} ms");
    assert!(text.replace(',', "").contains(&claim), "{claim}: {text}");
}

#[test]
fn a_report_never_overwrites_a_schedule_and_shows_how_to_replay_one() {
    let dir = tempfile::tempdir().unwrap();
    let schedule = "dotset-chaos 1\npeers 2\n";
    fs::write(dir.path().join("it's"), schedule).unwrap();
    for args in [
        "--replay it's --report ./it's",
        "--seed 1 --save new --report ./new",
    ] {
        let stderr = String::from_utf8(chaos(dir.path(), args, 2).stderr).unwrap();
        assert!(stderr.contains("would overwrite"), "{args}: {stderr}");
    }
    assert_eq!(
        fs::read_to_string(dir.path().join("it's")).unwrap(),
        schedule
    );

    for flag in ["", " --quic"] {
        chaos(dir.path(), &format!("--replay it's --report page{flag}"), 0);
        let page = fs::read_to_string(dir.path().join("page"))
            .unwrap()
            .replace("&#39;", "'");
        assert!(
            page.contains(&format!(r"dotset chaos --replay 'it'\''s'{flag}<")),
            "{page}"
        );
        assert!(page.contains("1 run passed") && page.contains(r#"id="messages""#));
        assert_eq!(page.contains(r#"id="chart""#), flag.is_empty());
    }
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_the_runs() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("old"), "kept").unwrap();
    for files in ["--save missing/bug --report old", "--save new --report ."] {
        let output = chaos(dir.path(), &format!("--seed 1 --ops 5 {files}"), 2);
        assert!(output.stdout.is_empty(), "{output:?}");
    }
    assert_eq!(fs::read_to_string(dir.path().join("old")).unwrap(), "kept");
    assert!(!dir.path().join("new").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn a_schedule_that_finds_the_disk_full_does_not_cost_the_report() {
    let dir = tempfile::tempdir().unwrap();
    let output = chaos(
        dir.path(),
        "--seed 1 --ops 5 --save /dev/full --report page",
        2,
    );
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.contains("cannot write /dev/full"), "{stderr}");
    assert!(dir.path().join("page").exists());
}

#[test]
fn split_runs_have_their_own_time_and_their_seeds_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let pins = "--peers 5 --ops 4 --topology chain --mishaps kill --faults drop=0.5";
    let found = |args: &str| json(&chaos(dir.path(), &format!("{pins} {args} --json"), 0));
    let all = found("--runs 30");
    let seeds = all["split_seeds"].as_array().unwrap();
    assert!(
        !seeds.is_empty() && all["split_runs"] == seeds.len(),
        "{all}"
    );
    let slowest = seeds.iter().map(|seed| {
        let one = found(&format!("--seed {seed}"));
        assert_eq!(one["split_runs"], 1);
        one["slowest_convergence_ms"].as_u64().unwrap()
    });
    let slowest = slowest.max().unwrap();
    assert_ne!(all["slowest_convergence_ms"], slowest);

    let text =
        String::from_utf8(chaos(dir.path(), &format!("{pins} --runs 30"), 0).stdout).unwrap();
    let split = text
        .lines()
        .find(|line| line.starts_with("  split"))
        .unwrap();
    let claim = format!("agreed within {slowest} ms of the last fault (seed");
    assert!(split.replace(',', "").contains(&claim), "{claim}: {split}");
    assert!(
        split.ends_with(&format!(" {})", seeds.last().unwrap())),
        "{split}"
    );
}
