//! Holds the register's history to Porcupine's check of linearizability.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use dotset::chaos::{Call, History, Mishap, Protocol, Rules, Trial};
use dotset_register::{Op, Register};
use porcupine_rs::{Model, Operation};

/// A register on one machine.
#[derive(Clone)]
struct Sequential;

/// An operation, with its result.
#[derive(Clone, Debug)]
enum Access {
    Read(u32),
    Wrote(u32),
}

impl Model for Sequential {
    type State = u32;
    type Op = Access;
    type Metadata = ();

    fn init() -> u32 {
        0
    }

    fn step(&held: &u32, access: &Access) -> (bool, u32) {
        match *access {
            Access::Read(value) => (value == held, held),
            Access::Wrote(value) => (true, value),
        }
    }
}

/// A write that was never acknowledged may take effect at any later time. If nobody read its
/// value, it changes no verdict, and leaving it out keeps the search short.
fn is_linearizable(history: &History<Op>) -> bool {
    let calls = history.calls();
    let seen: BTreeSet<u32> = calls.iter().filter_map(Call::result).collect();
    let nanos = |time: Duration| time.as_nanos() as i64;
    let operation = |call: &Call<Op>| {
        let op = match call.op {
            Op::Read => Access::Read(call.result()?),
            Op::Write(value) => Access::Wrote(*seen.get(&value)?),
        };
        Some(Operation::<Sequential> {
            op,
            call_time: nanos(call.at),
            return_time: call.acknowledged_at.map_or(i64::MAX, nanos),
            client_id: None,
            metadata: None,
        })
    };
    porcupine_rs::check_operations(&calls.iter().filter_map(operation).collect::<Vec<_>>())
}

fn trial<const WRITES_BACK: bool>() -> Trial<Rules<Register<WRITES_BACK>>> {
    let trial = Register::trial(|rng| match rng.u8(..3) {
        0 => Op::Write(rng.u32(1..)),
        _ => Op::Read,
    });
    let check = |_: &(), history: &_| assert!(is_linearizable(history), "a read is stale");
    trial.check(check).seeds(0..1000)
}

#[test]
fn the_register_is_linearizable_and_makes_progress() {
    let report = trial::<true>().run();
    assert_eq!(report.violation(), None, "{report}");
    assert!(report.stats().mishaps[&Mishap::Crash] > 500, "{report}");
    println!("{report}");
}

#[test]
fn a_stale_read_is_caught_and_shrunk_to_a_run_that_the_register_passes() {
    let report = trial::<false>().run();
    let violation = report.violation().expect("a stale read");
    assert!(violation.detail.contains("a read is stale"), "{report}");
    println!("{report}");

    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stale-read.chaos");
    fs::write(&file, report.schedule()).unwrap();
    trial::<true>().replay(&file).assert();
}
