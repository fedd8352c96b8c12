//! `dotset lab`, and the server behind it.

use dotset::lab::{Lab, Script};
use serde_json::Value;

use crate::{
    driver::http,
    engine::{Engine, in_both_browsers},
    page::{ENTER, LEFT, Page, RIGHT, TAB, serve},
};

in_both_browsers!(the_beacon_story_shows_the_right_tags_at_each_of_its_ten_steps);

fn the_beacon_story_shows_the_right_tags_at_each_of_its_ten_steps(engine: Engine) {
    let page = Page::open(engine);
    let live_after_each_step = [
        ["A:1", ""],
        ["A:1", ""],
        ["A:1", "A:1"],
        ["A:1", "A:1"],
        ["", "A:1"],
        ["", "A:1 B:2"],
        ["", "A:1 B:2"],
        ["", "B:2"],
        ["B:2", "B:2"],
        ["B:2", "B:2"],
    ];
    for (step, live) in (1..).zip(live_after_each_step) {
        assert!(page.text("#predict").ends_with('?'), "before step {step}");
        page.click("#next");
        assert_eq!(page.text("#progress"), format!("step {step} of 10"));
        assert_eq!(page.live(), live, "after step {step}");
        let converged = if step == 10 { "yes" } else { "no" };
        assert_eq!(page.invariants(), format!("yes yes yes yes {converged}"));
        if step == 8 {
            page.browser.screenshot("lab");
        }
    }
    assert_eq!(page.browser.texts("#diagram .arrow.message").len(), 4);

    page.click("#back");
    assert_eq!(page.text("#queue .tag"), "m1 copy1");
    page.click("#reset");
    assert_eq!(page.live(), ["", ""]);
    page.browser.assert_no_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn discarding_tombstones_revives_a_dot_while_the_members_stay_the_same() {
    let page = Page::open(Engine::Chromium);
    page.choose("flaw", "discard-tombstones");
    (0..9).for_each(|_| page.click("#next"));
    assert_eq!(page.text("#invariant-4 .badge"), "yes");
    assert_eq!(page.members(), ["beacon", "beacon"]);

    page.click("#next");
    assert_eq!(page.text("#invariant-4 .badge"), "no");
    assert_eq!(page.members(), ["beacon", "beacon"]);
    assert_eq!(page.live(), ["B:2", "A:1 B:2"]);
    let verdict = page.text("#invariant-4");
    assert!(verdict.contains("Removed tags stay removed"), "{verdict}");
    assert!(verdict.contains("Step 10: A:1"), "{verdict}");
    page.browser.screenshot("lab-flaw");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_member_that_looks_like_markup_stays_text_and_survives_a_download() {
    let page = Page::open(Engine::Chromium);
    for member in ["<img src=x onerror=alert(1)>", r#"a "b" \ # c"#] {
        page.click("#reset");
        page.add("A", &[member]);
        page.take("deliver m1 to B");
        assert_eq!(page.members(), [member, member]);
        assert!(page.browser.texts("main img").is_empty());
    }
    page.click("#replica-B .chip button");
    assert_eq!(page.members()[1], "");

    page.click("#download");
    let script: Script = page.browser.downloaded("history.lab").parse().unwrap();
    let mut run = Lab::builtin(script.setup()).unwrap().start(&script);
    while run.advance().unwrap() {}
    assert_eq!(run.frame().step, 3);
    assert_eq!(run.frame().replicas[0].members, [r#"a "b" \ # c"#]);
    page.browser.assert_no_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_keyboard_alone_steps_a_story_and_keeps_its_place() {
    let page = Page::open(Engine::Chromium);
    page.press(&[RIGHT, RIGHT, RIGHT, LEFT].concat());
    assert_eq!(page.text("#progress"), "step 2 of 10");

    let focus = || page.browser.eval("document.activeElement.dataset.key");
    let reached = (0..40).any(|_| {
        page.press(TAB);
        focus() == "deliver m1 to B"
    });
    assert!(reached, "Tab never reaches the queue");
    page.press(ENTER);
    assert_eq!(page.live(), ["A:1", "A:1"]);
    assert_eq!(focus(), "deliver m1 copy1 to B");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn free_play_works_at_phone_width_and_a_refusal_loses_nothing() {
    let page = Page::open(Engine::Chromium);
    page.browser.resize(390, 740);
    page.choose("story", "free-3");
    page.choose("policy", "remove-wins");
    page.add("A", &[&"long".repeat(20)]);
    page.take("duplicate m1 to B");
    page.take("drop m1 to B");
    page.take("link A B");
    page.take("deliver m1 copy1 to B");
    assert_eq!(
        page.text("#error"),
        "A and B are partitioned. Heal their link first."
    );
    assert_eq!(page.live(), ["A:1", ""]);

    page.take("link A B");
    page.take("deliver m1 copy1 to B");
    page.click("#replica-B .chip button");
    page.take("merge B into A");
    assert_eq!(page.text("#error"), "");
    assert_eq!(page.live(), ["B:1 remove", "B:1 remove"]);
    assert!(page.browser.fits_its_window());
    page.browser.screenshot("lab-phone");

    page.choose("policy", "grow-only");
    assert!(page.text("#halt").contains("before step 7"));
    assert!(page.browser.fits_its_window());
    page.browser.screenshot("lab-phone-halt");
    page.choose("policy", "remove-wins");
    assert_eq!(page.live(), ["B:1 remove", "B:1 remove"]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn every_story_plays_to_its_end_at_phone_width() {
    let page = Page::open(Engine::Chromium);
    page.browser.resize(360, 740);
    page.press(&RIGHT.repeat(6));
    page.browser.screenshot("lab-phone-story");
    for story in 1..=page.browser.texts("#story option:enabled").len() {
        page.click(&format!("#story option:nth-child({story})"));
        page.browser
            .eval("document.querySelector('#story').focus()");
        page.press(&RIGHT.repeat(12));
        let title = page.text("#title");
        assert!(page.browser.fits_its_window(), "{title}");
        assert!(
            title.starts_with("Free play") || page.text("#next") == "The end",
            "{title}"
        );
    }
    page.browser.assert_no_errors();
}

#[test]
fn the_page_offers_every_example() {
    let (_server, url) = serve();
    let mut response = http().get(format!("{url}/catalog")).call().unwrap();
    let catalog: Value = response.body_mut().read_json().unwrap();
    let stories = catalog["stories"].as_array().unwrap();
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    for path in examples.map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let is_offered = stories.iter().any(|story| story["name"] == name);
        assert_eq!(
            is_offered,
            path.extension() == Some("lab".as_ref()),
            "{name}"
        );
    }
}

#[test]
fn the_server_refuses_what_is_past_a_limit_and_carries_on() {
    let (_server, url) = serve();
    let run = |body: &[u8]| {
        let mut response = http().post(format!("{url}/run")).send(body).unwrap();
        let answer: Value = response.body_mut().read_json().unwrap();
        (response.status().as_u16(), answer["error"].to_string())
    };
    let too_many_steps = format!("replicas A\n{}", "save A\n".repeat(Script::MAX_STEPS + 1));
    for (body, status, cause) in [
        (
            &vec![b'#'; Script::MAX_BYTES + 1][..],
            413,
            "at most 1048576 bytes",
        ),
        (too_many_steps.as_bytes(), 422, "at most 2000 steps"),
        (b"replicas \xff", 400, "UTF-8"),
        (b"replicas A B\nadd x at A", 200, "null"),
    ] {
        let answer = run(body);
        assert!(answer.0 == status && answer.1.contains(cause), "{answer:?}");
    }
}
