//! The script language.

use dotset::lab::{KernelKind, Lab, Policy, Script};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use crate::{frames, lab, run, script};

#[test]
fn a_bad_script_gets_its_line_and_cause() {
    for (text, cause) in [
        ("add x at A", "starts by naming its replicas"),
        ("replicas", "1 to 16 replicas"),
        ("replicas A A", "two replicas are named A"),
        ("replicas A, B", "cannot name a replica"),
        ("replicas A;replicas B", "already named"),
        ("replicas A;kernel fast", "compact, tombstone, state"),
        (
            "replicas A;policy grow-only;policy add-wins",
            "already chosen",
        ),
        (
            "replicas A;add x at A;kernel state",
            "before the first step",
        ),
        ("replicas A;;# note;frob x", "\"frob\" is no step"),
        ("replicas A;add x y at A", "`add MEMBER at A`"),
        ("replicas A;add x at Z", "no replica \"Z\""),
        ("replicas A;add \"x at A", "never closed"),
        ("replicas A;add \"\" at A", "cannot be empty"),
        (
            "replicas A;add \x1b[2J at A",
            "\\u{1b}[2J\" holds a control",
        ),
        ("replicas A B;deliver m0 to B", "expected m1"),
        ("replicas A B;deliver m1 to B", "no write has sent it"),
        ("replicas A B;add x at A;deliver m1 to A", "its author"),
        (
            "replicas A B;add x at A;drop m1 copy1 to B",
            "no `duplicate`",
        ),
        (
            "replicas A B;add x at A;drop m1 to B;duplicate m1 to B",
            "already delivered",
        ),
        (
            "replicas A B;add x at A;partition B A;deliver m1 to B",
            "partitioned",
        ),
        ("replicas A B;partition A B;merge B into A", "partitioned"),
        ("replicas A B;merge A into A", "two different replicas"),
        ("replicas A;restore A", "`save A` first"),
        ("replicas A A2;save A;restore A", "rename A2"),
        ("replicas A;put k v at A", "needs `policy multi-value`"),
        ("replicas A;policy multi-value;add x at A", "only `put"),
        ("replicas A;policy grow-only;remove x at A", "grow-only"),
        (
            "replicas A;policy two-phase;remove x at A;add x at A",
            "never takes it back",
        ),
        ("replicas A;expect members at A x", "write `expect"),
        ("replicas A;expect live at A: x", "MEMBER=A:1"),
        ("replicas A;expect removed at A: 1", "a tag such as"),
        ("replicas A;expect violated: 5", "from 1 to 4"),
    ] {
        let error = run(text).expect_err(text);
        assert_eq!(error.line, text.split(';').count(), "{text}");
        assert!(error.cause.contains(cause), "{text}: {error}");
    }
}

#[test]
fn each_kind_of_expect_can_fail_and_says_what_it_found() {
    let story = "replicas A B;add x at A;add y at A;remove y at A";
    for (expect, cause) in [
        ("members at A:", "members at A: expected none, found x"),
        ("live at A: x=A:2", "live at A: expected x=A:2, found x=A:1"),
        (
            "removed at B: A:2",
            "removed at B: expected A:2, found none",
        ),
        ("maxima at A: A:1", "maxima at A: expected A:1, found A:2"),
        ("values at A: x=1", "values at A: expected x=1, found none"),
        ("converged: yes", "converged: expected yes, found no"),
        ("violated: 3 1", "violated: expected 1 3, found none"),
    ] {
        let failures = run(&format!("{story};expect {expect}")).unwrap();
        let failures: Vec<_> = failures.iter().map(ToString::to_string).collect();
        assert_eq!(failures, [format!("line 5: {cause}")]);
    }
}

#[test]
fn a_violation_fails_the_script_unless_an_expect_after_it_names_it() {
    let story = "replicas A;kernel state;save A;add x at A;restore A;add y at A";
    let failures = run(story).unwrap();
    assert_eq!(
        failures[0].to_string(),
        "line 6: invariant 1 (Unique tags) fails at step 4: A made A:1 a second time"
    );
    assert_eq!(run(&format!("{story};expect violated: 1")), Ok(vec![]));
    let too_early = story.replace("save A", "expect violated: 1;save A");
    assert_eq!(run(&too_early).unwrap().len(), 2);
}

#[test]
fn copies_are_numbered_per_recipient_and_never_reused() {
    let text = "replicas A B C;add x at A;partition A B;duplicate m1 to B;drop m1 copy1 to B;\
                duplicate m1 to B;duplicate m1 to C";
    let lab = lab(KernelKind::Compact, Policy::AddWins, None);
    let last = frames(&lab, &script(text).unwrap()).pop().unwrap();
    let queue: Vec<_> = last
        .queue
        .iter()
        .map(|m| (&*m.message, &*m.to, m.blocked))
        .collect();
    let expected = [
        ("m1", "B", true),
        ("m1 copy2", "B", true),
        ("m1", "C", false),
        ("m1 copy1", "C", false),
    ];
    assert_eq!(queue, expected);
}

#[test]
fn each_restore_gives_compact_a_new_writer() {
    let text = "replicas A;add x at A;save A;restore A;add y at A;restore A;add z at A;\
                expect live at A: z=A3:1 x=A:1";
    assert_eq!(run(text), Ok(vec![]));
}

#[test]
fn a_quoted_word_holds_spaces_quotes_and_hashes() {
    let text =
        r##"replicas A;add "a \"#b\" =\\" at A # note;expect live at A: "a \"#b\" =\\"=A:1"##;
    assert_eq!(run(text), Ok(vec![]));
    assert_eq!(run(&script(text).unwrap().to_string()), Ok(vec![]));
}

#[test]
fn a_value_holds_commas_and_a_key_equals_signs() {
    let puts = r#"replicas A;policy multi-value;put city "Paris, France" at A;put =a=b c at A"#;
    let expecting = |values| run(&format!("{puts};expect values at A: {values}")).unwrap();
    assert_eq!(expecting(r#""city=Paris, France" =a=b=c"#), []);
    assert_eq!(expecting("city=Paris =a=b=c").len(), 1);
    assert_eq!(expecting(r#""city=Paris, France" =a=b=d"#).len(), 1);
}

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    let clean = include_str!("../../examples/beacon.lab").replace("\r\n", "\n");
    let expected: Script = clean.parse().unwrap();
    for ending in ["\r\n", "\r", " \t\n"] {
        let saved = format!("\u{feff}{}", clean.replace('\n', ending));
        assert_eq!(saved.parse().as_ref(), Ok(&expected), "{ending:?}");
    }
}

#[test]
fn each_limit_admits_its_own_value_and_refuses_one_more() {
    type OfSize = fn(usize) -> String;
    let texts: [(usize, OfSize); 5] = [
        (Script::MAX_STEPS, |n| {
            format!("replicas A{}", ";save A".repeat(n))
        }),
        (Script::MAX_EXPECTS, |n| {
            format!("replicas A{}", ";expect violated:".repeat(n))
        }),
        (Script::MAX_WORD_LEN, |n| {
            format!("replicas A;add {} at A", "x".repeat(n))
        }),
        (Script::MAX_BYTES, |n| {
            format!("replicas A{}", "#".repeat(n - 10))
        }),
        (Script::MAX_REPLICAS, |n| {
            (0..n).fold("replicas".into(), |s, i| format!("{s} R{i}"))
        }),
    ];
    for (limit, text) in texts {
        assert_eq!(run(&text(limit)), Ok(vec![]));
        let error = run(&text(limit + 1)).unwrap_err();
        assert!(error.cause.contains(&limit.to_string()), "{error}");
    }
}

/// Lines that are mostly right, so that scripts get past the parser and into trouble.
fn line() -> impl Strategy<Value = String> {
    let plausible = [
        "(add|remove) [xy] at [AB]",
        "put [xy] [uv] at [AB]",
        "(deliver|drop|duplicate) m[1-3]( copy[12])? to [AB]",
        "(save|restore) [AB]|(partition|heal) A B|merge (A into B|B into A)",
        "expect (members|live|removed|maxima|values) at A:( [x=A:1,\"]{1,6}){0,2}",
        "(add|deliver m|drop m1 copy|expect|flaw)[ -~é\u{0}\u{2028}]{0,12}( (at|to) A)?",
    ];
    select(plausible.to_vec()).prop_flat_map(|pattern| pattern)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_line_runs_and_prints_back_or_is_blamed_by_its_number(
        setup in select(vec![
            "policy remove-wins", "policy two-phase", "policy multi-value", "kernel state",
            "kernel tombstone;flaw wrap-counter", "kernel tombstone;flaw remove-by-range",
        ]),
        lines in prop::collection::vec(line(), 0..30),
    ) {
        let mut text = format!("replicas A B;{setup}");
        let lab = Lab::builtin(script(&text).unwrap().setup()).unwrap();
        for line in lines {
            let longer = format!("{text};{}", line.replace(';', ""));
            match script(&longer).and_then(|script| lab.run(&script)) {
                Ok(_) => text = longer,
                Err(error) => prop_assert_eq!(error.line, longer.split(';').count()),
            }
        }
        let original = script(&text).unwrap();
        let printed: Script = original.to_string().parse().unwrap();
        let shown = |script| frames(&lab, script).iter().map(ToString::to_string).collect::<String>();
        prop_assert_eq!(shown(&printed), shown(&original));
        prop_assert_eq!(printed.to_string(), original.to_string());
    }
}
