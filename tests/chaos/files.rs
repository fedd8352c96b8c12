//! Saved schedules, and plans that cannot be run.

use dotset::chaos::{InvalidPlan, Plan, Schedule, Topology};

use crate::plan;

const HEAD: &str = "dotset-chaos 1\npeers 3\n";

/// Every setting and every step of version 1.
const VERSION_1: &str = "\
dotset-chaos 1
seed 9
peers 3
topology chain
latency 5ms
disk 60ms
notice 3s
frame-bytes 300
exact-bytes 16
queue-bytes 500
grace 500ms
flaw early-ack

0ms faults drop=0.3,delay=0s..200ms
1ms A add s x y
2ms B add-for 4s s:remove-wins x
3ms A remove s x
4ms partition A B
5ms heal
6ms A wait
7ms A faults rate=300/s
8ms A mute B
9ms B crash
10ms B start
11ms B backup
12ms B restore
13ms B clone A
14ms B wipe
15ms B fail-commit
16ms B clock +365d
17ms B clock -10s
18ms C kill
";

#[test]
fn version_1_reads_and_writes_back_with_its_defaults_spelled_out() {
    assert_eq!(
        VERSION_1.parse::<Schedule>().unwrap().to_string(),
        VERSION_1.replace("grace", "tree-above 17\ngrace")
    );
}

#[test]
fn every_drawn_schedule_reads_back_as_it_was() {
    for seed in 0..200 {
        let schedule = Plan::default().schedule(seed).unwrap();
        assert!(schedule.to_string().parse() == Ok(schedule), "seed {seed}");
    }
}

#[test]
fn an_editor_does_not_change_a_schedule() {
    let edited = format!(
        "\u{feff}# mine\r\n{}",
        VERSION_1
            .replace(' ', " \t")
            .replace('\n', "  # why\r\n\r\n")
    );
    assert_eq!(edited.trim_end().parse(), VERSION_1.parse::<Schedule>());
}

#[test]
fn a_bad_schedule_is_refused_with_its_line_and_cause() {
    let step = |line: &str| format!("{HEAD}{line}");
    for (text, cause) in [
        (String::new(), "line 1: this is no schedule"),
        ("{\"peers\": 3}".into(), "line 1: this is no schedule"),
        (
            "dotset-chaos 2\npeers 3".into(),
            "line 1: this schedule has version \"2\"",
        ),
        ("dotset-chaos 1\n0ms heal".into(), "`peers 3` must follow"),
        (
            "dotset-chaos 1\npeers 1000000".into(),
            "line 2: \"1000000\" is no whole number from 2 to 1000",
        ),
        (
            "dotset-chaos 1\npeers 100".into(),
            "at most 17 peers: use mesh",
        ),
        (step("peers 4"), "line 3: peers is given twice"),
        (step("latency 0ms"), "line 3: \"0ms\" is no time from 1ms"),
        (
            step("topology torus"),
            "no topology \"torus\": choose from full, chain",
        ),
        (step("colour red"), "neither a setting"),
        (step("9h heal"), "is no time from 0s to 900s"),
        (step("5ms heal\n4ms heal"), "line 4: this step is earlier"),
        (step("5ms"), "`PEER ACT`"),
        (step("5ms D crash"), "\"D\" is no peer: they are A to C"),
        (step("5ms A explode"), "nothing that a peer can do"),
        (step("5ms A add s"), "one or more members"),
        (step("5ms A add s x x"), "all different"),
        (
            step("5ms A add s \u{1b}[2J"),
            "\"\\u{1b}[2J\" cannot be a member",
        ),
        (step("5ms A add s:lww x"), "is no policy"),
        (step("5ms A clock é"), "has a sign"),
        (step("5ms faults drop=2"), "a share from 0 to 1"),
        (step("5ms faults block=Z"), "the faults name \"Z\""),
        (step(&"5ms heal\n".repeat(50_001)), "at most 50000 steps"),
        (
            step(&"5ms A add s a b c d e f g h i j\n".repeat(20_001)),
            "at most 200000 members",
        ),
    ] {
        let error = text.parse::<Schedule>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_schedule_cut_anywhere_is_refused_or_runs() {
    for end in (0..VERSION_1.len()).step_by(7) {
        if let Ok(schedule) = VERSION_1[..end]
            .replace("flaw early-ack", "")
            .parse::<Schedule>()
        {
            assert_eq!(schedule.run().violation, None, "{schedule}");
        }
    }
}

#[test]
fn a_plan_beyond_the_limits_is_refused() {
    let refusal = |pin: fn(&mut Plan)| plan(pin).schedule(0).unwrap_err();
    assert_eq!(refusal(|plan| plan.peers = Some(1)), InvalidPlan::Peers(1));
    assert_eq!(
        refusal(|plan| plan.peers = Some(1001)),
        InvalidPlan::Peers(1001)
    );
    assert_eq!(
        refusal(|plan| plan.ops = Some(10_001)),
        InvalidPlan::Ops(10_001)
    );
    assert_eq!(
        refusal(|plan| plan.policies = Some(Vec::new())),
        InvalidPlan::NoPolicy
    );
    assert_eq!(
        refusal(|plan| (plan.peers, plan.topology) = (Some(18), Some(Topology::Ring))),
        InvalidPlan::Topology(Topology::Ring)
    );
}
