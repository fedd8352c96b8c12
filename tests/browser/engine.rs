//! Starting each browser, headless and kept off the network.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::driver::Process;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Chromium,
    Firefox,
}

/// Makes an ignored test in each browser of every function that is named.
macro_rules! in_both_browsers {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs chromium and chromedriver"]
            fn in_chromium() {
                super::$test($crate::engine::Engine::Chromium);
            }

            #[test]
            #[ignore = "needs firefox and geckodriver"]
            fn in_firefox() {
                super::$test($crate::engine::Engine::Firefox);
            }
        }
    )*};
}
pub(crate) use in_both_browsers;

impl Engine {
    /// Returns the driver and its port.
    pub fn start_driver(self, home: &Path) -> (Process, String) {
        let (driver, port) = match self {
            Self::Chromium => Process::start(
                Command::new("chromedriver").arg("--port=0"),
                "successfully on port ",
            ),
            Self::Firefox => {
                let mut command = Command::new("geckodriver");
                command
                    .args(["--port=0", "--websocket-port=0"])
                    .env("HOME", home);
                Process::start(&mut command, "Listening on 127.0.0.1:")
            }
        };
        (driver, port.trim_end_matches('.').into())
    }

    /// Downloads go to `home`.
    pub fn options(self, home: &Path) -> Value {
        match self {
            Self::Chromium => json!({
                "goog:chromeOptions": {
                    "binary": on_path(&["chromium", "chromium-browser", "google-chrome"]),
                    "args": chromium_flags(home),
                    "prefs": { "download.default_directory": home },
                },
                "goog:loggingPrefs": { "browser": "SEVERE" },
            }),
            // Its driver has already turned off updates, telemetry and the like.
            Self::Firefox => json!({ "moz:firefoxOptions": {
                "binary": on_path(&["firefox-esr", "firefox"]),
                "args": ["-headless"],
                "prefs": {
                    "browser.download.dir": home,
                    "browser.download.folderList": 2,
                    "network.captive-portal-service.enabled": false,
                    "network.connectivity-service.enabled": false,
                    "network.dns.disabled": true,
                    "network.proxy.type": 0,
                    "network.trr.mode": 5,
                },
            }}),
        }
    }
}

fn chromium_flags(home: &Path) -> Vec<String> {
    let flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ];
    let mut flags = flags.map(String::from).to_vec();
    flags.push(format!("--user-data-dir={}", home.display()));
    #[cfg(unix)]
    if nix::unistd::geteuid().is_root() {
        flags.push("--no-sandbox".into());
    }
    flags
}

fn on_path(names: &[&str]) -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .flat_map(|dir| names.iter().map(move |name| dir.join(name)))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("no {} on PATH", names[0]))
}
