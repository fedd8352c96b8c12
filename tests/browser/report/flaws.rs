//! The page of each planted flaw shows the dot that it blames, and what caused the violation.

use dotset::chaos::Flaw;

use super::Report;
use crate::engine::{Engine, in_both_browsers};

in_both_browsers!(each_flaw_has_its_dot_marked_and_its_cause_drawn);

/// The words that two rows begin with.
struct Cause {
    /// The message that led to the violation. A peer that goes wrong by itself needs none.
    message: Option<&'static str>,
    /// The row that it is found in, unless a check at the end finds it.
    found_in: Option<&'static str>,
}

fn arrival(row: &'static str) -> Cause {
    earlier(row, Some(row))
}

fn earlier(message: &'static str, found_in: Option<&'static str>) -> Cause {
    let message = Some(message);
    Cause { message, found_in }
}

fn step(row: &'static str) -> Cause {
    Cause {
        message: None,
        found_in: Some(row),
    }
}

/// A small schedule that the flaw fails, with `;` between its lines.
fn case(flaw: Flaw) -> (&'static str, Cause) {
    const TWO_WRITERS: &str = "peers 2; 10ms A add s x; 15ms A wipe; 15ms B add s y";
    match flaw {
        Flaw::ReuseWriter => (
            "peers 2; 10ms A add s x; 15ms A wipe; 16ms A add s y",
            step("A add s y"),
        ),
        Flaw::ForgetRemoved => (
            "peers 2; 10ms A add s x; 20ms A remove s x; 100ms A crash",
            step("A start"),
        ),
        Flaw::NoRepair => (
            "peers 2; 10ms B add s x; 12ms B wipe",
            earlier("A gets B’s request for repair", None),
        ),
        Flaw::EarlyAck => ("peers 2; 10ms A add s x; 15ms A wipe", step("A wipe")),
        Flaw::RemovalsFirst => (
            "peers 2; 10ms B put k x old; 20ms A put k x new",
            arrival("B gets A’s push"),
        ),
        Flaw::BorrowName => ("peers 2; 10ms B wipe; 11ms B add s x", step("B add s x")),
        Flaw::GuestRetiresOthers => (
            "peers 2; guest add=s; 10ms A add s x; 100ms C remove s x",
            step("C remove s x"),
        ),
        Flaw::DotsByName => (
            "seed 3; peers 2; guest read=s,add=t,quota=5; 10ms B put k m20 v0; 20ms C lie 165920; \
             30ms C regrant add=k,write=t; 40ms C lie 728481",
            earlier("B gets C’s forged offer", Some("B gets C’s repair")),
        ),
        Flaw::TakeUnseenRemovals => (
            "peers 2; guest add=s,read=t; 10ms B put k m2 v1; 20ms C lie 386741",
            arrival("B gets C’s forged offer"),
        ),
        Flaw::KeepStore => (
            "peers 2; guest quota=50; 10ms B add s x; 107ms C regrant read=s",
            earlier("C gets B’s push", None),
        ),
        Flaw::KeepFirstEntry => (
            "peers 2; guest add=t; 10ms C lie-twice 1",
            earlier("A gets C’s forged offer", None),
        ),
        Flaw::NoQuota => (
            "peers 2; guest add=s,quota=1; 20ms C add s x; 40ms C add s y",
            arrival("A gets C’s offer"),
        ),
        Flaw::WithholdWrites => (
            "peers 2; guest add=s; 0ms faults drop=1; 10ms C add s x",
            earlier("A gets C’s repair", None),
        ),
        Flaw::NoDisk => (
            "peers 2; 10ms A add s x",
            earlier("B gets A’s push", Some("A ends its wait")),
        ),
        Flaw::WriteWhenIdle => ("peers 2", earlier("B gets A’s push", None)),
        Flaw::UnnamedPushes | Flaw::NoParking | Flaw::NamesFromDigests => {
            (TWO_WRITERS, arrival("A gets B’s push"))
        }
        Flaw::ForgetHeads => (
            "peers 2; 10ms B add s x; 100ms B crash; 110ms B start; 120ms A wipe; 120ms B add s y",
            arrival("A gets B’s push"),
        ),
        Flaw::NoSnapshot => (
            "seed 3; peers 3; exact-bytes 64; 10ms B put k m43 v0; 20ms A put k m26 v49; \
             30ms partition B; 40ms A faults rate=300/s; 50ms C faults rate=2000/s; \
             60ms B put k m26 v122; 70ms A put k m1 v123; 80ms partition A; 90ms heal; \
             100ms C mute B; 860ms A faults off",
            arrival("C gets A’s repair"),
        ),
        Flaw::NoStaging => (
            "peers 2; frame-bytes 100; 10ms A put k m11 v0; 15ms A wipe",
            arrival("A gets B’s repair"),
        ),
        Flaw::KeepAnyStaging => (
            "seed 1; peers 4; topology star; frame-bytes 300; 0ms faults drop=0.3; \
             9ms C add s:two-phase m1; 15ms D put k m1 v3; 25ms D restore; 35ms partition B C D; \
             35ms A add s:remove-wins m0; 45ms heal; 1045ms A restore",
            arrival("C gets A’s repair"),
        ),
        Flaw::SkipGuestsHeads => (
            "peers 2; guest write=s; topology mesh; 10ms partition B C; 20ms A add s x; \
             30ms heal; 40ms C add s y",
            arrival("B gets C’s offer"),
        ),
        Flaw::SkipGuestsBatches => (
            "peers 2; guest add=s; 100ms C add s x; 200ms C faults drop=1; 210ms C add s y; \
             220ms C faults off; 220ms C add s z",
            arrival("A gets C’s offer"),
        ),
        _ => panic!("{flaw} needs a schedule here"),
    }
}

pub fn schedule(flaw: Flaw) -> String {
    format!("flaw {flaw}; {}", case(flaw).0)
}

/// For each row with an implicated arrow that ends on its node and begins on its sender's node,
/// the row's words. The rows' own classes are not trusted.
const RED_ARROWS: &str = "(() => {
    const rows = [...document.querySelectorAll('#diagram li:has(.node)')];
    const rowAt = (x, y) => rows.find(row => {
        const node = row.querySelector('.node').getBoundingClientRect();
        return Math.hypot(node.x + node.width / 2 - x, node.y + node.height / 2 - y) < 2;
    })?.querySelector('span').textContent ?? '';
    return [...document.querySelectorAll('#diagram line.implicated')].flatMap(line => {
        const { x, y } = line.ownerSVGElement.getBoundingClientRect();
        const from = rowAt(x + line.x1.baseVal.value, y + line.y1.baseVal.value);
        const to = rowAt(x + line.x2.baseVal.value, y + line.y2.baseVal.value);
        return to.includes(` ${from.split(' ')[0]}’s `) ? [to] : [];
    });
})()";

fn each_flaw_has_its_dot_marked_and_its_cause_drawn(engine: Engine) {
    let mut report = Report::replay(engine, "peers 2");
    for &flaw in Flaw::ALL {
        report.replay_next(&schedule(flaw));
        let (browser, shrunk) = (&report.browser, &report.found["failure"]["shrunk"]);
        let rows = browser.texts("#diagram li > span");
        let context = format!("{flaw}: {shrunk} {rows:#?}");
        let dot = shrunk["dot"].as_str().expect(&context);
        let marks = browser.texts("#diagram li mark:not(.other)");
        let is_blamed = |mark: &String| mark.strip_prefix(['+', '−']) == Some(dot);
        assert!(
            !marks.is_empty() && marks.iter().all(is_blamed),
            "{context}"
        );
        assert!(report.text("#finding").contains(dot), "{context}");
        report.assert_no_debug_text();

        let (cause, shaded) = (case(flaw).1, report.text("#diagram li.cause > span"));
        assert_eq!(shaded.is_empty(), cause.found_in.is_none(), "{context}");
        assert!(
            shaded.starts_with(cause.found_in.unwrap_or("")),
            "{context}"
        );
        for width in [1200, 390] {
            browser.resize(width, 900);
            browser.screenshot(&format!("chaos-{flaw}-{width}"));
            report.assert_nothing_is_cut();
            if let Some(words) = cause.message {
                let arrows: Vec<String> = serde_json::from_value(browser.eval(RED_ARROWS)).unwrap();
                let is_drawn = arrows.iter().any(|row| row.starts_with(words));
                assert!(is_drawn, "{arrows:?} at {width} px, {context}");
            }
        }
    }
}
