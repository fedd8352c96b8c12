//! The lab's menus for the kernel, the policy and the flaw.

use crate::{
    engine::{Engine, in_both_browsers},
    page::{DOWN, Page, RIGHT, UP},
};

in_both_browsers!(the_arrow_keys_pass_every_policy_and_lose_no_step);

fn the_arrow_keys_pass_every_policy_and_lose_no_step(engine: Engine) {
    let page = Page::open(engine);
    page.choose("story", "revoke-add-wins");
    page.press(&RIGHT.repeat(6));
    let before = page.text("#script, #happened");
    page.browser
        .eval("document.querySelector('#policy').focus()");
    for policy in ["remove-wins", "two-phase", "grow-only"] {
        page.press(DOWN);
        assert_eq!(page.value("#policy"), policy);
        assert_eq!(page.text("#error"), "");
    }
    page.reload();
    assert_eq!(page.text("#progress"), "step 2 of 6");
    assert_eq!(page.text("#halt code"), "remove mallory at A");
    page.browser.screenshot("lab-halt");

    page.browser
        .eval("document.querySelector('#policy').focus()");
    page.press(DOWN);
    assert_eq!(page.value("#policy"), "multi-value");
    page.press(&UP.repeat(4));
    assert_eq!(page.text("#script, #happened"), before);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_choice_that_another_displaced_does_not_come_back() {
    let page = Page::open(Engine::Chromium);
    for (story, policy) in [
        ("free-2", "multi-value"),
        ("multi-value", "multi-value"),
        ("free-3", "grow-only"),
    ] {
        page.choose("story", story);
        page.choose("policy", policy);
        page.choose("kernel", "tombstone");
        page.add("A", &["x"]);
        page.choose("kernel", "compact");
        assert_eq!(page.setup(), ["compact", "add-wins", "none"], "{story}");
        assert_eq!(page.members(), ["x", ""], "{story}");
    }
    page.choose("flaw", "wrap-counter");
    page.choose("kernel", "state");
    page.add("A", &["y"]);
    page.choose("kernel", "tombstone");
    assert_eq!(page.setup(), ["tombstone", "add-wins", "none"]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn choosing_a_setup_and_then_the_first_again_loses_nothing() {
    let page = Page::open(Engine::Chromium);
    page.press(&RIGHT.repeat(3));
    let seen = || page.text("#script, #happened");
    let before = seen();
    for (menu, other, first) in [
        ("policy", "remove-wins", "add-wins"),
        ("policy", "multi-value", "add-wins"),
        ("flaw", "wrap-counter", "none"),
        ("kernel", "state", "tombstone"),
    ] {
        page.choose(menu, other);
        page.reload();
        assert_ne!(seen(), before, "{other}");
        page.choose(menu, first);
        assert_eq!(seen(), before, "{other}");
    }
}
