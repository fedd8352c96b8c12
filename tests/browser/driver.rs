//! Just enough WebDriver to use a page as a person would.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::engine::Engine;

/// The key under which WebDriver gives an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const DEADLINE: Duration = Duration::from_secs(120);

/// A child process that ends with the test.
pub struct Process(Child);

impl Process {
    /// Starts `command`, and waits for a line of its output that holds `marker`.
    /// Returns what follows the marker.
    pub fn start(command: &mut Command, marker: &'static str) -> (Self, String) {
        let child = command.stdout(Stdio::piped()).spawn();
        let mut process = Self(child.unwrap_or_else(|e| panic!("cannot start {command:?}: {e}")));
        let output = BufReader::new(process.0.stdout.take().unwrap());
        let (found, wait) = mpsc::channel();
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if let Some((_, rest)) = line.split_once(marker) {
                    let _ = found.send(rest.to_owned());
                }
            }
        });
        (process, wait.recv_timeout(DEADLINE).expect(marker))
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        let pid = nix::unistd::Pid::from_raw(self.0.id().try_into().unwrap());
        nix::sys::signal::kill(pid, signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An HTTP client for loopback, which takes any status as an answer.
pub fn http() -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(DEADLINE));
    config.build().into()
}

pub struct Browser {
    engine: Engine,
    session: String,
    _driver: Process,
    /// Holds the profile, and the downloads.
    home: TempDir,
}

impl Browser {
    pub fn open(engine: Engine, url: &str) -> Self {
        let home = TempDir::new().unwrap();
        let (driver, port) = engine.start_driver(home.path());
        let sessions = format!("http://127.0.0.1:{port}/session");
        let capabilities =
            json!({ "capabilities": { "alwaysMatch": engine.options(home.path()) } });
        let session = post(&sessions, capabilities);
        let browser = Self {
            engine,
            session: format!("{sessions}/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
            home,
        };
        browser.resize(1200, 900);
        browser.go_to(url);
        browser
    }

    pub fn go_to(&self, url: &str) {
        self.command("url", json!({ "url": url }));
    }

    pub fn reload(&self) {
        self.command("refresh", json!({}));
    }

    pub fn go_back(&self) {
        self.command("back", json!({}));
    }

    /// Firefox comes as near as its smallest window allows.
    pub fn resize(&self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        match self.engine {
            Engine::Chromium => self.devtools("Emulation.setDeviceMetricsOverride", size),
            Engine::Firefox => self.command("window/rect", size),
        };
    }

    pub fn fits_its_window(&self) -> bool {
        self.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth")
            == 0
    }

    /// Whether the middle of the element is on the screen, with nothing on top of it.
    pub fn is_in_view(&self, selector: &str) -> bool {
        let test = "(node => {
            const { x, y, width, height } = node.getBoundingClientRect();
            return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        })";
        self.eval(&format!(
            "{test}(document.querySelector({}))",
            json!(selector)
        )) == true
    }

    /// The value of a JavaScript expression. It fails if the page has opened a dialog.
    pub fn eval(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.command("execute/sync", json!({ "script": script, "args": [] }))
    }

    pub fn wait_for(&self, expression: &str) {
        eventually(expression, || (self.eval(expression) == true).then_some(()));
    }

    /// The text of each element that `selector` matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.eval(&format!("{all}.map(node => node.textContent)"))).unwrap()
    }

    pub fn click(&self, selector: &str) {
        self.command(&format!("element/{}/click", self.find(selector)), json!({}));
    }

    pub fn scroll_to(&self, selector: &str) {
        self.eval(&format!(
            "document.querySelector({}).scrollIntoView({{ block: 'center' }})",
            json!(selector)
        ));
    }

    /// Clicks at one place, with so many milliseconds between the clicks.
    pub fn click_repeatedly(&self, selector: &str, times: usize, gap: u32) {
        self.scroll_to(selector);
        let origin = json!({ ELEMENT: self.find(selector) });
        let [down, up] =
            ["pointerDown", "pointerUp"].map(|way| json!({ "type": way, "button": 0 }));
        let mut actions = vec![json!({ "type": "pointerMove", "origin": origin, "x": 0, "y": 0 })];
        let pause = json!({ "type": "pause", "duration": gap });
        actions.extend(vec![[down, up]; times].join(&pause));
        let mouse = json!({ "type": "pointer", "id": "mouse", "actions": actions });
        self.command("actions", json!({ "actions": [mouse] }));
    }

    /// Gives a file with this content to a file input.
    pub fn upload(&self, selector: &str, content: &[u8]) {
        let path = self.home.path().join("upload.lab");
        fs::write(&path, content).unwrap();
        self.command(
            &format!("element/{}/value", self.find(selector)),
            json!({ "text": path }),
        );
    }

    /// Presses keys, at whatever has the focus. Special keys go by their WebDriver codes.
    pub fn press(&self, keys: &str) {
        let stroke =
            |key: char| ["keyDown", "keyUp"].map(|way| json!({ "type": way, "value": key }));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.command("actions", json!({ "actions": [keyboard] }));
    }

    /// The text of a file that the page has offered, once it has arrived.
    pub fn downloaded(&self, name: &str) -> String {
        let read = || fs::read_to_string(self.home.path().join(name)).ok();
        eventually(name, || read().filter(|text| !text.is_empty()))
    }

    /// Fails on an exception, or a failed or blocked request. Only Chromium's driver reports them.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        if self.engine == Engine::Chromium {
            assert_eq!(
                self.command("se/log", json!({ "type": "browser" })),
                json!([])
            );
        }
    }

    /// Saves Chromium's whole page in both themes, if `DOTSET_SCREENSHOTS` names a directory.
    pub fn screenshot(&self, name: &str) {
        let Some(dir) =
            env::var_os("DOTSET_SCREENSHOTS").filter(|_| self.engine == Engine::Chromium)
        else {
            return;
        };
        let clip = self.eval(
            "{ x: 0, y: 0, scale: 1, width: innerWidth, height: document.documentElement.offsetHeight }",
        );
        for theme in ["dark", "light"] {
            let features = json!([{ "name": "prefers-color-scheme", "value": theme }]);
            self.devtools(
                "Emulation.setEmulatedMedia",
                json!({ "features": features }),
            );
            let request = json!({ "captureBeyondViewport": true, "clip": clip });
            let picture = self.devtools("Page.captureScreenshot", request);
            let png = data_encoding::BASE64.decode(picture["data"].as_str().unwrap().as_bytes());
            fs::write(
                Path::new(&dir).join(format!("{name}-{theme}.png")),
                png.unwrap(),
            )
            .unwrap();
        }
    }

    fn find(&self, selector: &str) -> String {
        let query = json!({ "using": "css selector", "value": selector });
        self.command("element", query)[ELEMENT]
            .as_str()
            .unwrap()
            .into()
    }

    fn devtools(&self, method: &str, params: Value) -> Value {
        self.command(
            "goog/cdp/execute",
            json!({ "cmd": method, "params": params }),
        )
    }

    fn command(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.session), body)
    }
}

impl Drop for Browser {
    /// A browser would outlive a driver that was only killed.
    fn drop(&mut self) {
        let _ = http().delete(&self.session).call();
    }
}

fn post(url: &str, body: Value) -> Value {
    let mut response = http().post(url).send_json(&body).unwrap();
    let mut answer: Value = response.body_mut().read_json().unwrap();
    assert!(
        response.status().is_success(),
        "{body}: {}",
        answer["value"]["message"]
    );
    answer["value"].take()
}

fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}
