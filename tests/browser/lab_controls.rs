//! The lab's controls, used in haste.

use dotset::lab::Script;

use crate::{
    engine::{Engine, in_both_browsers},
    page::{ENTER, ESCAPE, Page, RIGHT, TAB},
};

in_both_browsers!(
    members_typed_in_a_row_stay_apart,
    a_double_click_acts_once,
    each_unhurried_click_at_one_place_acts,
    a_value_may_hold_a_comma_and_a_key_an_equals_sign,
    the_arrow_key_steps_the_story_that_was_just_picked,
);

const FIELD: &str = "[data-key='member A']";

fn members_typed_in_a_row_stay_apart(engine: Engine) {
    let page = Page::open(engine);
    page.choose("story", "free-2");
    page.add("A", &["apple", "pear"]);
    assert_eq!(
        page.browser.texts("#replica-A .members bdi"),
        ["apple", "pear"]
    );
    assert_eq!(page.value(FIELD), "");

    let too_long = "x".repeat(257);
    page.browser
        .eval("document.activeElement.value = 'x'.repeat(257)");
    page.press(ENTER);
    assert_eq!(page.value(FIELD), too_long, "a refusal gives the text back");
    page.click("#reset");
    assert_eq!(page.value(FIELD), "");
}

fn a_double_click_acts_once(engine: Engine) {
    let page = Page::open(engine);
    page.choose("story", "free-2");
    page.add("A", &["a", "b", "c", "d"]);
    for (taken, control) in (5..).zip([
        "drop m1 to B",
        "deliver m2 to B",
        r#"remove "a" at A"#,
        "link A B",
    ]) {
        double_click(&page, &format!("[data-key='{control}']"));
        assert_eq!(page.text("#progress"), format!("step {taken}"), "{control}");
        assert_eq!(page.text("#error"), "", "{control}");
    }
}

/// On a busy machine the driver's clicks can come too far apart to be a double click. It then starts again.
fn double_click(page: &Page, selector: &str) {
    let before = page.link();
    let listen =
        "(window.clicks = [], addEventListener('click', e => clicks.push(e.timeStamp), true))";
    let was_quick = (0..20).any(|_| {
        page.follow(&before);
        page.browser.eval(listen);
        page.browser.click_repeatedly(selector, 2, 50);
        page.settle();
        page.browser.eval("clicks[1] - clicks[0] < 280") == true
    });
    assert!(was_quick, "the driver never made a double click");
}

fn each_unhurried_click_at_one_place_acts(engine: Engine) {
    let page = Page::open(engine);
    // On a phone, a delivery makes the cards above the queue taller, and the rows differ in height.
    for (width, story, verb) in [(1200, "free-2", "drop"), (390, "beacon", "deliver")] {
        page.browser.resize(width, 900);
        page.choose("story", story);
        let members = [1, 120, 30, 200].map(|length| "x".repeat(length));
        page.add("A", &members.each_ref().map(String::as_str));
        page.browser
            .click_repeatedly(&format!("[data-key='{verb} m1 to B']"), 4, 350);
        page.settle();
        assert_eq!(
            page.text("#progress, #queue"),
            "step 8 The queue is empty.",
            "{verb}"
        );
    }
}

fn a_value_may_hold_a_comma_and_a_key_an_equals_sign(engine: Engine) {
    let page = Page::open(engine);
    page.choose("story", "multi-value");
    for (at, value) in [("A", "Paris, France"), ("B", "Rome")] {
        page.take(&format!("key {at}"));
        page.press(&["a=b", TAB, value, ENTER].concat());
    }
    page.take("deliver m2 to A");
    page.reload();
    assert_eq!(
        page.browser.texts("#replica-A .members bdi"),
        ["a=b", "Paris, France", "Rome"]
    );
    page.browser.screenshot("lab-values");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_refusal_speaks_of_the_page_and_keeps_typed_text_as_it_is() {
    let page = Page::open(Engine::Chromium);
    page.choose("story", "free-2");
    page.choose("policy", "two-phase");
    page.add("A", &["`x` y"]);
    page.click("#replica-A .chip button");
    for (typed, error) in [
        (
            "`x` y",
            "“`x` y” was removed, and a two-phase set never takes it back.",
        ),
        (
            "a\tb",
            "The text holds a tab or another control character. Take it out.",
        ),
        ("  ", "Type something other than spaces."),
        (
            &"é".repeat(129),
            "The text has 258 bytes, and the most is 256. Shorten it.",
        ),
    ] {
        page.take("member A");
        page.browser
            .eval(&format!("document.activeElement.value = {typed:?}"));
        page.press(ENTER);
        assert_eq!(page.text("#error"), error);
        assert_eq!(page.value(FIELD), typed.trim());
    }
    page.browser.screenshot("lab-refusal");

    let longest = format!("replicas A\n{}", "save A\n".repeat(Script::MAX_STEPS));
    page.browser.upload("#file", longest.as_bytes());
    page.browser.wait_for("location.hash.includes('script=')");
    page.take("save A");
    assert!(
        page.text("#error")
            .starts_with("This history is as long as")
    );
}

fn the_arrow_key_steps_the_story_that_was_just_picked(engine: Engine) {
    let page = Page::open(engine);
    page.choose("story", "growth");
    page.browser
        .eval("document.querySelector('#story').focus()");
    page.press(RIGHT);
    assert_eq!(page.value("#story"), "growth");
    assert_eq!(page.text("#progress"), "step 1 of 10");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn on_a_phone_the_invariants_stay_beside_next_and_the_focus_stays_in_view() {
    let page = Page::open(Engine::Chromium);
    page.browser.resize(390, 740);
    page.choose("story", "flaw-wrap-counter");
    page.press(&RIGHT.repeat(6));
    assert_eq!(page.text("#lights .no"), "1 ✕");

    page.browser
        .eval("document.querySelector(\"[data-key='drop m5 to B']\").focus()");
    page.press(ENTER);
    for selector in ["#next", "#lights", "[data-key='drop m6 to B']:focus"] {
        assert!(page.browser.is_in_view(selector), "{selector}");
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_partition_is_drawn_for_its_own_link_alone() {
    let page = Page::open(Engine::Chromium);
    page.choose("story", "free-3");
    page.take("link A C");
    page.add("B", &["x"]);
    page.take("deliver m1 to C");
    page.click("#glossary summary");
    page.browser.screenshot("lab-three");
    assert_eq!(page.text("#diagram .cut"), "A ↔ C cut");
    let top = |selector| {
        page.browser
            .eval(&format!("document.querySelector('{selector}').getBBox().y"))
            .as_f64()
    };
    assert!(top("#diagram .cut") > top("#diagram .lane.hue-2"));
}

#[cfg(unix)]
#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_error_can_be_dismissed_and_a_slow_or_stopped_server_shows() {
    use nix::sys::signal::Signal;

    let page = Page::open(Engine::Chromium);
    page.take("restore A");
    assert_eq!(
        page.text("#error"),
        "A has no backup yet. Press Save first."
    );
    page.click("#dismiss");
    assert!(!page.browser.is_in_view("#toast"));

    page.server.signal(Signal::SIGSTOP);
    page.browser.click("#next");
    page.browser
        .wait_for("getComputedStyle(document.querySelector('#slow')).visibility === 'visible'");
    page.server.signal(Signal::SIGKILL);
    page.settle();
    assert!(page.browser.is_in_view("#toast") && !page.browser.is_in_view("#slow"));
    assert!(page.text("#error").starts_with("The lab has stopped."));
    page.press(ESCAPE);
    assert_eq!(page.text("#error"), "");
}
