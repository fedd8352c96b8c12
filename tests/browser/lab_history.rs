//! The lab's history: in the address, in a file, and across a change of setup.

use dotset::lab::{Lab, Script};

use crate::{
    engine::{Engine, in_both_browsers},
    page::{Page, RIGHT},
};

in_both_browsers!(
    a_reload_or_a_link_brings_the_history_back,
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
    page.browser.reload();
    page.settle();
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
    page.browser
        .wait_for("location.hash.startsWith('#script=')");
    page.browser.reload();
    page.settle();
    assert_eq!(page.text("#title, #progress"), "Your script step 6 of 6");
    assert_eq!(page.text("#script"), text);

    page.browser
        .upload("#file", b"replicas A B\n\ndeliver m1 to B");
    page.browser.wait_for(
        "document.querySelector('#error').textContent.includes('line 3: m1 is not queued')",
    );
    assert_eq!(page.text("#script"), text);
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
        page.browser.reload();
        page.settle();
        assert_ne!(seen(), before, "{other}");
        page.choose(menu, first);
        assert_eq!(seen(), before, "{other}");
    }
}
