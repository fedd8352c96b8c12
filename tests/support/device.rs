use std::{
    ffi::OsStr,
    fs,
    io::{self, Cursor, Write},
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use serde_json::Value;
use tempfile::TempDir;

use super::{DEADLINE, Outcome, Process, eventually};

/// The binary, with none of the caller's settings.
pub fn dotset() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dotset"));
    for variable in [
        "DOTSET_DIR",
        "DOTSET_INVITE",
        "DOTSET_LOCK_TIMEOUT",
        "RUNTIME_DIRECTORY",
        "RUST_LOG",
    ] {
        command.env_remove(variable);
    }
    command
}

/// A device's directory, inside a scratch directory for a test's other files.
pub struct Device {
    pub dir: PathBuf,
    scratch: Arc<TempDir>,
}

/// A running `dotset serve`. Dropping it is a SIGKILL.
pub struct Serving {
    pub process: Process,
    pub address: SocketAddr,
}

impl Device {
    /// One whose directory does not exist yet.
    pub fn blank() -> Self {
        let scratch = TempDir::new().unwrap();
        Self {
            dir: scratch.path().join("device"),
            scratch: Arc::new(scratch),
        }
    }

    /// The device whose directory is `name`, in the same scratch directory.
    pub fn beside(&self, name: &str) -> Self {
        Self {
            dir: self.scratch().join(name),
            scratch: self.scratch.clone(),
        }
    }

    /// The founder of a new group.
    pub fn found(name: &str) -> Self {
        let device = Self::blank();
        device.ok(&["init", "--name", name]);
        device
    }

    /// A new device of this one's group. It knows this one's address if this one is running.
    pub fn invite(&self, name: &str) -> Self {
        self.invite_with(name, &[])
    }

    /// The same, with flags such as a guest's rights.
    pub fn invite_with(&self, name: &str, flags: &[&str]) -> Self {
        Self::blank().join(&self.ok(&[&["invite", name], flags].concat()))
    }

    /// Whether any file in its directory has `text` in it.
    pub fn any_file_holds(&self, text: &str) -> bool {
        fn holds(path: &Path, text: &str) -> bool {
            match fs::read_dir(path) {
                Ok(mut inside) => inside.any(|each| holds(&each.unwrap().path(), text)),
                Err(_) => {
                    fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
                }
            }
        }
        holds(&self.dir, text)
    }

    /// Sets this blank device up from an invite.
    pub fn join(self, invite: &str) -> Self {
        self.ok(&["init", "--join", invite.trim()]);
        self
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Writes a scratch file, and returns its path.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.scratch().join(name);
        fs::write(&path, contents).unwrap();
        path.to_str().unwrap().into()
    }

    pub fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = dotset();
        command.arg("--dir").arg(&self.dir).args(args);
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Outcome {
        self.spawn(args).finish()
    }

    #[track_caller]
    pub fn run_with_input(&self, args: &[&str], input: impl Into<Vec<u8>>) -> Outcome {
        Process::spawn_with_input(&mut self.command(args), Cursor::new(input.into())).finish()
    }

    /// Stdout, of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(args).ok()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[args, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.json(&["status"])
    }

    #[track_caller]
    pub fn list(&self, set: &str) -> Vec<String> {
        self.ok(&["list", set]).lines().map(String::from).collect()
    }

    /// Starts a peer on a free port of loopback, and waits until it takes commands.
    #[track_caller]
    pub fn serve(&self, args: &[&str]) -> Serving {
        Serving::start(
            self.command(&["serve", "--listen", "127.0.0.1:0"])
                .args(args),
        )
    }
}

impl Serving {
    /// Starts a `command` that runs `dotset serve`, and waits until it takes commands.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        let line = process.line();
        let address = line
            .strip_prefix("listening on ")
            .and_then(|address| address.parse().ok());
        Self {
            address: address.unwrap_or_else(|| panic!("{line:?} is not the readiness line")),
            process,
        }
    }

    /// Where a peer that was started with `--metrics` serves them.
    #[track_caller]
    pub fn metrics_address(&self) -> SocketAddr {
        eventually("the address is logged", || {
            self.process.stderr().contains("/metrics")
        });
        let log = self.process.stderr();
        let (_, rest) = log.split_once("http://").unwrap();
        rest.split_once('/').unwrap().0.parse().unwrap()
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        let mut http = TcpStream::connect(self.metrics_address()).unwrap();
        http.set_read_timeout(Some(DEADLINE)).unwrap();
        http.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        io::read_to_string(http).unwrap()
    }

    /// Stops the peer cleanly.
    #[track_caller]
    pub fn stop(self) {
        assert_eq!(
            self.process.terminate().ok(),
            "",
            "serve prints one line only"
        );
    }
}
