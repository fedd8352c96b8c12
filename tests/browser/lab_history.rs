//! The lab's history: in the address, in a file, and after going back.

use dotset::lab::{Lab, Script};

use crate::{
    engine::{Engine, in_both_browsers},
    page::{LEFT, Page, RIGHT},
};

in_both_browsers!(
    a_reload_or_a_link_brings_the_history_back,
    going_back_keeps_the_steps_that_were_made_by_hand,
    a_flaws_story_downloads_as_a_script_that_passes_and_loads_again,
);

fn a_reload_or_a_link_brings_the_history_back(engine: Engine) {
    let page = Page::open(engine);
    page.press(&RIGHT.repeat(3));
    page.choose("kernel", "state");
    page.add("B", &["50% é & \"more\" #+"]);
    let script = page.text("#script");
    let link = page.browser.eval("location.href");
    let is_back = || {
        page.browser
            .wait_for("document.querySelector('#progress').textContent === 'step 4'");
        assert_eq!(page.text("#script"), script);
        assert_eq!(page.value("#kernel"), "state");
    };
    page.browser.reload();
    is_back();

    page.choose("story", "growth");
    page.browser.go_back();
    is_back();

    page.choose("story", "growth");
    page.browser.go_to(link.as_str().unwrap());
    is_back();
    page.browser.assert_no_errors();

    page.browser
        .go_to(&link.as_str().unwrap().replace("beacon", "typo"));
    page.reload();
    assert!(page.text("#error").contains("the story typo"));
    page.click("#next");
    assert_eq!(page.text("#progress"), "step 1 of 10");
}

fn a_flaws_story_downloads_as_a_script_that_passes_and_loads_again(engine: Engine) {
    let page = Page::open(engine);
    page.choose("story", "flaw-remove-by-value");
    page.press(&RIGHT.repeat(6));
    page.click("#download");
    let text = page.browser.downloaded("history.lab");
    let script: Script = text.parse().unwrap();
    assert_eq!(
        Lab::builtin(script.setup()).unwrap().run(&script),
        Ok(vec![])
    );

    let as_notepad_saves = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = as_notepad_saves.encode_utf16().flat_map(u16::to_le_bytes);
    page.browser.upload("#file", &utf16.collect::<Vec<_>>());
    page.browser.wait_for("location.hash.includes('script=')");
    page.reload();
    assert_eq!(page.text("#title, #progress"), "Your script step 6 of 6");
    assert_eq!(page.text("#script"), text);

    page.browser
        .upload("#file", b"replicas A B\n\ndeliver m1 to B");
    page.browser.wait_for(
        "document.querySelector('#error').textContent.includes('line 3: m1 is not queued')",
    );
    assert_eq!(page.text("#script"), text);
}

fn going_back_keeps_the_steps_that_were_made_by_hand(engine: Engine) {
    let page = Page::open(engine);
    for story in ["free-2", "beacon"] {
        page.choose("story", story);
        page.add("A", &["a", "b", "c"]);
        page.take("deliver m1 to B");
        let script = page.text("#script");
        page.click("#title");
        for count in [2, 4] {
            page.press(&LEFT.repeat(count));
            assert!(
                page.text("#progress")
                    .starts_with(&format!("step {}", 4 - count))
            );
            page.follow(&page.link());
            page.press(&RIGHT.repeat(count));
            assert_eq!(page.text("#script"), script, "{story}");
        }
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_browsers_back_button_returns_the_steps_that_another_step_replaced() {
    let page = Page::open(Engine::Chromium);
    page.add("A", &["a", "b"]);
    let script = page.text("#script");
    page.click("#back");
    page.click("#back");
    assert_eq!(page.text("#next"), "Redo: add a at A");
    page.browser.screenshot("lab-redo");
    page.click("#rejoin");
    assert_eq!(page.members(), ["beacon", ""]);

    page.browser.go_back();
    page.browser
        .wait_for("document.querySelector('#next').textContent.startsWith('Redo')");
    // The same step by hand replaces nothing.
    page.add("A", &["a"]);
    page.click("#next");
    assert_eq!(page.text("#script"), script);
}
