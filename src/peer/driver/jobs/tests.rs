use std::fs;

use super::*;

const GOLDEN: &str = r#"{
  "version": 1,
  "jobs": [
    {
      "kind": "app",
      "name": "loader",
      "sets": [
        "bans"
      ],
      "except": [],
      "last_success_ms": 2000,
      "reader": {
        "uid": 61200,
        "is_temporary": true
      }
    }
  ]
}"#;

fn at(seconds: u64) -> Now {
    Now {
        monotonic: Duration::from_secs(seconds),
        wall: Timestamp::from_millis(1000 * seconds),
    }
}

fn loader() -> JobDescription {
    JobDescription::new("loader", ["bans"])
}

fn reader(uid: u32, is_temporary: bool) -> Option<Reader> {
    Some(Reader { uid, is_temporary })
}

/// Its state here, its state as the group is told, and whether it needs attention.
fn look(jobs: &Jobs, seconds: u64) -> (JobState, JobState, bool) {
    let job = jobs.list(at(seconds)).remove(0);
    let (state, needs_attention) = (job.health.state, job.health.needs_attention);
    (state, job.into_news().state, needs_attention)
}

#[test]
fn the_file_has_its_golden_bytes_and_is_written_only_for_what_lasts() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(FILE_NAME);
    let jobs = Jobs::open(dir.path()).unwrap();
    jobs.start(loader(), reader(61200, true), at(1)).unwrap();
    jobs.note_success("loader", at(2));
    jobs.save().unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), GOLDEN);

    let jobs = Jobs::open(dir.path()).unwrap();
    assert_eq!(look(&jobs, 0), (JobState::Stopped, JobState::Stopped, true));
    fs::remove_file(&path).unwrap();
    jobs.start(loader(), reader(61200, true), at(3)).unwrap();
    jobs.note_failure("loader", "no");
    jobs.note_success("loader", at(4));
    jobs.note_stopped("loader");
    jobs.save().unwrap();
    assert!(!path.exists());
    jobs.save_all().unwrap();
    let later = GOLDEN.replace("2000", "4000");
    assert_eq!(fs::read_to_string(&path).unwrap(), later);
}

#[test]
fn being_behind_needs_attention_once_it_has_lasted_and_only_a_success_ends_a_trouble() {
    use JobState::*;
    let jobs = Jobs::default();
    jobs.start(loader(), None, at(0)).unwrap();
    assert_eq!(look(&jobs, 14), (Behind, Behind, false));
    assert_eq!(look(&jobs, 15), (Behind, Behind, true));

    jobs.note_success("loader", at(20));
    jobs.note_behind("loader", at(100));
    jobs.note_behind("loader", at(110));
    assert_eq!(look(&jobs, 114), (Behind, Current, false));
    assert_eq!(look(&jobs, 115), (Behind, Behind, true));

    jobs.note_failure("loader", "no");
    jobs.note_behind("loader", at(120));
    assert_eq!(look(&jobs, 120), (Failing, Failing, true));
    jobs.note_stopped("loader");
    jobs.start(loader(), None, at(121)).unwrap();
    assert_eq!(look(&jobs, 121), (Behind, Behind, true));
    jobs.note_success("loader", at(122));
    assert_eq!(look(&jobs, 999), (Current, Current, false));
}

#[test]
fn a_success_counts_only_for_the_same_sets() {
    let jobs = Jobs::default();
    let success_after_starting = |description| {
        jobs.start(description, None, at(0)).unwrap();
        let last = jobs.list(at(0))[0].last_success;
        jobs.note_success("loader", at(1));
        jobs.note_stopped("loader");
        last.is_some()
    };
    assert!(!success_after_starting(loader()));
    assert!(success_after_starting(loader()));
    assert!(!success_after_starting(JobDescription::new(
        "loader",
        ["bnas"]
    )));
}

#[test]
fn a_reader_takes_up_only_its_own_job_or_one_whose_uid_was_lent_as_its_own_is() {
    for (owner, next, may_take) in [
        (None, reader(5, true), false),
        (reader(5, false), reader(6, true), false),
        (reader(5, true), reader(6, false), false),
        (reader(5, false), reader(5, false), true),
        (reader(5, true), reader(6, true), true),
        (reader(5, false), None, true),
    ] {
        let jobs = Jobs::default();
        jobs.start(loader(), owner, at(0)).unwrap();
        jobs.note_stopped("loader");
        assert!(jobs.forget("loader", reader(6, true)).is_err());
        let taken = jobs.start(loader(), next, at(0));
        assert_eq!(taken.is_ok(), may_take, "{owner:?} {next:?}");
    }
}

#[test]
fn jobs_are_bounded_in_number_and_size() {
    let jobs = Jobs::default();
    let start = |name: String| jobs.start(JobDescription::new(name, ["bans"]), None, at(0));
    assert_eq!(start("x".repeat(40_000)), Err(JobError::TooMany));
    assert_eq!(start("a\x1b[2J".into()), Err(JobError::NotPlain));
    (0..MAX_JOBS).for_each(|number| start(number.to_string()).unwrap());
    assert_eq!(start("more".into()), Err(JobError::TooMany));
    jobs.note_stopped("0");
    assert_eq!(start("0".into()), Ok(()));
}
