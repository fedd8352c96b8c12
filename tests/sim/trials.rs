//! What a trial catches in an app, unasked and asked.

use std::{cell::Cell, error::Error, io::Write, time::Duration};

use dotset::{
    Grant, Peer, Right, Set,
    chaos::{Invariant, Mishap, Trial},
    sim::{App, Rules},
};
use futures_util::FutureExt;

use crate::panic_of;

const NONE: u8 = 0;
const DOES_NOT_AWAIT: u8 = 1;
const COUNTS_IN_MEMORY: u8 = 2;
const TASK_PANICS: u8 = 3;
const HANGS: u8 = 4;
const NEVER_STARTS: u8 = 5;
const ALWAYS_FAILS: u8 = 6;
const TWO_BATCHES: u8 = 7;
const NEVER_RESTS: u8 = 8;
const GUEST_GOES_MUTE: u8 = 9;

/// Puts each number in a public set and, if it may, in a private one.
struct Numbers<const MISTAKE: u8> {
    peer: Peer,
    public: Set<u32>,
    private: Set<u32>,
    own_adds: Cell<usize>,
}

#[derive(Debug, PartialEq)]
struct Read {
    public: Vec<u32>,
    private: Vec<u32>,
    own_adds: usize,
}

impl<const MISTAKE: u8> App for Numbers<MISTAKE> {
    type Op = u32;
    type Read = Read;

    async fn start(peer: Peer) -> Result<Self, Box<dyn Error>> {
        if MISTAKE == NEVER_STARTS {
            return Err("no licence".into());
        }
        if MISTAKE == GUEST_GOES_MUTE && peer.name().as_str() == "C" {
            let peer = peer.clone();
            // Again and again, since the trial ends all faults.
            tokio::spawn(async move {
                loop {
                    peer.set_faults("drop=1".parse().unwrap());
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            });
        }
        // A start that writes, and a heartbeat that never stops.
        let online = peer.strings("online")?;
        online
            .add_for(peer.name().as_str(), Duration::from_secs(9))
            .await?;
        let name = peer.name().clone();
        tokio::spawn(async move {
            while online
                .add_for(name.as_str(), Duration::from_secs(9))
                .await
                .is_ok()
            {
                let pause = if MISTAKE == NEVER_RESTS { 80 } else { 3000 };
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
        });
        Ok(Self {
            public: peer.typed("public")?,
            private: peer.typed_by_id(&"private".parse()?),
            own_adds: Cell::new(0),
            peer,
        })
    }

    async fn operate(&self, number: u32) -> Result<(), Box<dyn Error>> {
        match MISTAKE {
            DOES_NOT_AWAIT => {
                return Ok(self.public.add(&number).now_or_never().unwrap_or(Ok(()))?);
            }
            COUNTS_IN_MEMORY => self.own_adds.update(|count| count + 1),
            TASK_PANICS => drop(tokio::spawn(async { panic!("oops") })),
            HANGS => std::future::pending().await,
            ALWAYS_FAILS => return Err("no luck".into()),
            TWO_BATCHES => self.private.add(&number).await?,
            _ => {}
        }
        let mut batch = self.peer.batch().add(&self.public, &number);
        if self.peer.check_readable(self.private.id()).is_ok() {
            batch = batch.add(&self.private, &number);
        }
        batch.commit().await?;
        Ok(())
    }

    fn read(&self) -> Read {
        Read {
            public: self.public.members(),
            private: self.private.members(),
            own_adds: self.own_adds.get(),
        }
    }
}

fn trial<const MISTAKE: u8>() -> Trial<Rules<Numbers<MISTAKE>>> {
    let trial = Numbers::trial(|rng| rng.u32(..1000)).peers(2).ops(10);
    trial.check(|read, history| {
        let lost = history.acknowledged().find(|it| !read.public.contains(it));
        assert_eq!(lost, None, "lost");
    })
}

#[track_caller]
fn assert_caught<A: App>(trial: Trial<Rules<A>>, invariant: Invariant, words: &str) {
    let report = trial.run();
    let violation = report.violation().expect("it must fail");
    assert_eq!(violation.invariant, invariant, "{report}");
    assert!(violation.detail.contains(words), "{report}");
    assert!(report.step_count() <= 10, "{report}");
}

#[test]
fn a_sound_app_with_a_guest_passes_the_usual_mishaps() {
    let grant = Grant::default().with(Right::Add, "public").unwrap();
    let report = trial::<NONE>()
        .guest(grant.with(Right::Write, "online").unwrap())
        .check_guests(|read, history| {
            assert_eq!(read.private, [0; 0]);
            assert!(history.acknowledged().all(|it| read.public.contains(it)));
        })
        .seeds(0..12)
        .run();
    assert_eq!(report.violation(), None, "{report}");
    assert!(
        report.schedule().contains("\nguest "),
        "{}",
        report.schedule()
    );
    assert_eq!(report.stats().converged_runs, 12);
}

#[test]
fn a_check_of_guests_is_held_against_them() {
    let grant = Grant::default().with(Right::Write, "*").unwrap();
    let trial = trial::<NONE>().guest(grant);
    let trial = trial.check_guests(|read, _| assert!(read.private.is_empty(), "leaked"));
    assert_caught(trial, Invariant::Check, "leaked");
}

#[test]
fn an_app_converges_though_disks_are_lost() {
    let mishaps = [Mishap::Wipe, Mishap::Restore, Mishap::Clone, Mishap::Kill];
    let trial = Numbers::<NONE>::trial(|rng| rng.u32(..1000));
    trial.peers(3).ops(10).mishaps(mishaps).seeds(0..6).assert();
}

#[test]
fn a_guest_must_converge_even_after_a_disk_was_lost() {
    fn replay<const MISTAKE: u8>() -> Option<Invariant> {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let schedule = "dotset-chaos 1\ntests app\npeers 2\nguest write=*\n1s B wipe\n2s C do 1";
        file.write_all(schedule.as_bytes()).unwrap();
        let trial = Numbers::<MISTAKE>::trial(|rng| rng.u32(..1000));
        let report = trial.replay(file.path()).run();
        report.violation().map(|violation| violation.invariant)
    }
    assert_eq!(replay::<NONE>(), None);
    assert_eq!(replay::<GUEST_GOES_MUTE>(), Some(Invariant::Convergence));
}

#[test]
fn success_reported_before_the_disk_has_the_write_is_caught() {
    let trial = trial::<DOES_NOT_AWAIT>().mishaps([Mishap::Crash]);
    assert_caught(trial, Invariant::Check, "lost");
}

#[test]
fn a_state_that_only_a_watcher_sees_is_caught() {
    let trial = trial::<TWO_BATCHES>().mishaps([]).faults("off");
    let trial = trial.seeds(0..2);
    trial.assert();
    let trial = trial.always(|read, _| assert_eq!(read.public, read.private, "torn"));
    assert_caught(trial, Invariant::Check, "torn");
}

#[test]
fn an_app_that_diverges_panics_or_hangs_is_caught_unasked() {
    assert_caught(
        trial::<COUNTS_IN_MEMORY>(),
        Invariant::Convergence,
        "and B reads",
    );
    assert_caught(trial::<TASK_PANICS>(), Invariant::Conduct, "oops");
    assert_caught(
        trial::<HANGS>(),
        Invariant::Conduct,
        "still in an operation",
    );
    assert_caught(trial::<NEVER_STARTS>(), Invariant::Conduct, "no licence");
}

#[test]
fn a_trial_in_which_every_operation_fails_is_no_pass() {
    let message = panic_of(|| trial::<ALWAYS_FAILS>().seeds(0..2).assert());
    assert!(message.contains("no operation succeeded"), "{message}");
}

#[test]
fn an_app_whose_sets_are_never_equal_passes_once_its_reads_are() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let schedule = "dotset-chaos 1\ntests app\npeers 2\nlatency 100ms\n0ms A do 1\n";
    file.write_all(schedule.as_bytes()).unwrap();
    let report = trial::<NEVER_RESTS>().replay(file.path()).run();
    assert_eq!(report.violation(), None, "{report}");
    assert!(
        report.stats().slowest_convergence.as_secs() >= 60,
        "{report}"
    );
}

#[test]
fn a_file_with_what_only_dotsets_own_runs_have_is_refused() {
    for (line, words) in [("bandwidth 4000", "no setting"), ("0ms C lie 1", "no step")] {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        write!(file, "dotset-chaos 1\npeers 2\nguest read=s\n{line}").unwrap();
        let message = panic_of(|| trial::<NONE>().replay(file.path()).assert());
        assert!(message.contains(words), "{message}");
    }
}
