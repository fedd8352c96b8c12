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

const DEADLINE: Duration = Duration::from_secs(120);

/// Chromium has no business on the network while it shows a local page.
const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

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
    session: String,
    _driver: Process,
    /// Holds the profile, and the downloads.
    home: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let mut command = Command::new("chromedriver");
        let (driver, port) = Process::start(command.arg("--port=0"), "successfully on port ");
        let sessions = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
        let home = TempDir::new().unwrap();
        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}", home.path().display()));
        #[cfg(unix)]
        if nix::unistd::geteuid().is_root() {
            flags.push("--no-sandbox".into());
        }
        let binary = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .flat_map(|dir| ["chromium", "chromium-browser", "google-chrome"].map(|n| dir.join(n)))
            .find(|path| path.is_file())
            .expect("no chromium on PATH");
        let prefs = json!({ "download.default_directory": home.path() });
        let capabilities = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "binary": binary, "args": flags, "prefs": prefs },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        }}});
        let session = post(&sessions, capabilities);
        let browser = Self {
            session: format!("{sessions}/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
            home,
        };
        browser.resize(1200, 900);
        browser.command("url", json!({ "url": url }));
        browser
    }

    pub fn resize(&self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", size);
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

    /// The errors on the console since the last call: exceptions, failed and blocked requests.
    pub fn errors(&self) -> Vec<Value> {
        serde_json::from_value(self.command("se/log", json!({ "type": "browser" }))).unwrap()
    }

    /// Saves the whole page as `name`.png, if `DOTSET_SCREENSHOTS` names a directory.
    pub fn screenshot(&self, name: &str) {
        let Some(dir) = env::var_os("DOTSET_SCREENSHOTS") else {
            return;
        };
        let clip = self.eval(
            "{ x: 0, y: 0, scale: 1, width: innerWidth, height: document.documentElement.offsetHeight }",
        );
        let request = json!({ "captureBeyondViewport": true, "clip": clip });
        let picture = self.devtools("Page.captureScreenshot", request);
        let png = data_encoding::BASE64.decode(picture["data"].as_str().unwrap().as_bytes());
        fs::write(Path::new(&dir).join(format!("{name}.png")), png.unwrap()).unwrap();
    }

    fn find(&self, selector: &str) -> String {
        let found = self.command(
            "element",
            json!({ "using": "css selector", "value": selector }),
        );
        let id = found.as_object().and_then(|found| found.values().next());
        id.and_then(Value::as_str).unwrap().into()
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
    /// Chromium would outlive a driver that was only killed.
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
