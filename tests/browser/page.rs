//! The lab's page, as a test drives it.

use std::process::Command;

use serde_json::Value;

use crate::{
    driver::{Browser, Process},
    engine::Engine,
};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const LEFT: &str = "\u{e012}";
pub const UP: &str = "\u{e013}";
pub const RIGHT: &str = "\u{e014}";
pub const DOWN: &str = "\u{e015}";

pub fn serve() -> (Process, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dotset"));
    Process::start(command.arg("lab"), "listening on ")
}

pub struct Page {
    pub browser: Browser,
    pub server: Process,
}

impl Page {
    pub fn open(engine: Engine) -> Self {
        let (server, url) = serve();
        let browser = Browser::open(engine, &url);
        let page = Self { browser, server };
        page.settle();
        page
    }

    pub fn settle(&self) {
        let is_idle = "document.querySelector('main').ariaBusy === 'false'";
        self.browser.wait_for(is_idle);
    }

    pub fn click(&self, selector: &str) {
        self.browser.click(selector);
        self.settle();
    }

    pub fn press(&self, keys: &str) {
        self.browser.press(keys);
        self.settle();
    }

    /// Clicks the control for a line of script.
    pub fn take(&self, step: &str) {
        let control = format!("[data-key='{step}']");
        // The driver would take a control behind the phone's bar for one that is in view.
        self.browser.scroll_to(&control);
        self.click(&control);
    }

    pub fn choose(&self, menu: &str, value: &str) {
        self.click(&format!("#{menu} option[value='{value}']"));
    }

    pub fn reload(&self) {
        self.browser.reload();
        self.settle();
    }

    /// Opens a link as a new tab would, with nothing left of the page before.
    pub fn follow(&self, link: &str) {
        self.browser.go_to("about:blank");
        self.browser.go_to(link);
        self.settle();
    }

    pub fn link(&self) -> String {
        self.browser.eval("location.href").as_str().unwrap().into()
    }

    /// The kernel, the policy and the flaw.
    pub fn setup(&self) -> [Value; 3] {
        ["#kernel", "#policy", "#flaw"].map(|menu| self.value(menu))
    }

    pub fn text(&self, selector: &str) -> String {
        self.browser.texts(selector).join(" ")
    }

    pub fn live(&self) -> [String; 2] {
        ["A", "B"].map(|name| self.text(&format!("#replica-{name} .live .tag")))
    }

    pub fn members(&self) -> [String; 2] {
        ["A", "B"].map(|name| self.text(&format!("#replica-{name} .members bdi")))
    }

    pub fn invariants(&self) -> String {
        self.text("#invariants .badge")
    }

    /// Types at the replica's field, with no pause after Enter.
    pub fn add(&self, replica: &str, members: &[&str]) {
        // On a phone the field may be behind the controls, where the driver takes it to be in view.
        let field = format!("document.querySelector(\"[data-key='member {replica}']\")");
        self.browser
            .eval(&format!("{field}.scrollIntoView({{ block: 'center' }})"));
        self.take(&format!("member {replica}"));
        self.press(&(members.join(ENTER) + ENTER));
    }

    pub fn value(&self, selector: &str) -> Value {
        self.browser
            .eval(&format!("document.querySelector({selector:?}).value"))
    }
}
