//! Links to the lab's page that are cut off, damaged, or too long to make.

use crate::{
    engine::{Engine, in_both_browsers},
    page::Page,
};

in_both_browsers!(
    a_script_too_long_for_a_link_outlasts_a_reload_and_the_back_button,
    steps_that_the_browser_first_refuses_to_keep_are_kept_later,
);

const DAMAGED: &str = "This link is cut off or damaged. The page shows the part that can be read.";

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_cut_off_link_shows_its_whole_steps_and_says_that_it_is_cut() {
    let page = Page::open(Engine::Chromium);
    page.choose("story", "free-2");
    page.add("A", &["a", "b", "c d"]);
    let link = page.link();
    for (end, members) in [("%22c+", "a b"), ("add+b+at+A%0", "a"), ("&th", "")] {
        page.follow(&link[..link.find(end).unwrap() + end.len()]);
        assert_eq!(page.text("#error"), DAMAGED, "{end}");
        assert_eq!(page.members()[0], members, "{end}");
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_link_written_by_hand_is_read_as_far_as_it_makes_sense() {
    let page = Page::open(Engine::Chromium);
    let home = page.link();
    for (parts, progress, error) in [
        ("story=beacon&kernel=state&at=2&then=save+A", "step 3", ""),
        ("story=beacon&at=2&then=save+A%0Aadd+x+a", "step 3", DAMAGED),
        ("story=beacon&at=2&kernel=tomb", "step 2 of 10", DAMAGED),
        ("story=beacon&then=drop+m1+to+B", "step 0 of 10", DAMAGED),
        ("story=beacon&at=two", "step 0 of 10", DAMAGED),
        (
            "script=repl",
            "step 0 of 10",
            "This link is cut off or damaged, and its script cannot be read.",
        ),
    ] {
        page.follow(&format!("{home}#{parts}"));
        assert_eq!(page.text("#progress"), progress, "{parts}");
        assert_eq!(page.text("#error"), error, "{parts}");
    }
}

fn a_script_too_long_for_a_link_outlasts_a_reload_and_the_back_button(engine: Engine) {
    let page = Page::open(engine);
    let comments = format!("# {}\n", "é".repeat(449)).repeat(1000);
    let script = format!("replicas A B\nadd x at A\n{comments}");
    page.browser.upload("#file", script.as_bytes());
    let is_shown = "document.querySelector('#title').textContent === 'Your script'";
    page.browser.wait_for(is_shown);
    page.add("A", &["y"]);
    page.reload();
    assert_eq!(page.members(), ["x y", ""]);
    assert_eq!(page.text("#error"), "");
    assert!(
        page.text("#unlinked:not([hidden])")
            .contains("too long for a link")
    );

    page.choose("story", "growth");
    page.browser.go_back();
    page.browser.wait_for(is_shown);
    assert_eq!(page.members(), ["x y", ""]);

    page.follow(&page.link());
    assert!(page.text("#error").contains("too long for a link"));
}

fn steps_that_the_browser_first_refuses_to_keep_are_kept_later(engine: Engine) {
    let page = Page::open(engine);
    // As a browser does when the address changes very often.
    page.browser.eval("void (history.replaceState = () => {})");
    page.add("A", &["a", "b"]);
    page.browser.eval("delete history.replaceState");
    page.browser.wait_for("location.hash.includes('add+b')");
    page.reload();
    assert_eq!(page.members(), ["a b", ""]);
}
