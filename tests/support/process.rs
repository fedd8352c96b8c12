use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, mpsc},
    thread::{self, JoinHandle},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{DEADLINE, eventually};

/// A child process whose output is collected as it comes.
pub struct Process {
    child: Child,
    stdout: mpsc::Receiver<String>,
    stderr: Arc<Mutex<String>>,
    stderr_reader: Option<JoinHandle<()>>,
}

/// How a process ended.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_input(command, std::io::empty())
    }

    pub fn spawn_with_input(command: &mut Command, mut input: impl Read + Send + 'static) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let mut stdin = child.stdin.take().unwrap();
        thread::spawn(move || std::io::copy(&mut input, &mut stdin).and_then(|_| stdin.flush()));
        let (sender, stdout) = mpsc::channel();
        read_lines(child.stdout.take().unwrap(), move |line| {
            drop(sender.send(line))
        });
        let stderr = Arc::new(Mutex::new(String::new()));
        let log = stderr.clone();
        let reader = read_lines(child.stderr.take().unwrap(), move |line| {
            log.lock().unwrap().push_str(&line)
        });
        Self {
            child,
            stdout,
            stderr,
            stderr_reader: Some(reader),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The next line of stdout, without its end.
    #[track_caller]
    pub fn line(&self) -> String {
        match self.stdout.recv_timeout(DEADLINE) {
            Ok(line) => line.trim_end_matches('\n').into(),
            Err(error) => panic!(
                "no line on stdout ({error}); stderr has:\n{}",
                self.stderr()
            ),
        }
    }

    /// All of stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id().try_into().unwrap()), signal).unwrap();
    }

    /// Waits for the end. The outcome has the lines of stdout that were not yet taken.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        eventually("the process ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        self.stderr_reader.take().unwrap().join().unwrap();
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout.iter().collect(),
            stderr: self.stderr(),
        }
    }

    /// Sends SIGTERM, and waits for the end.
    #[track_caller]
    pub fn terminate(self) -> Outcome {
        self.signal(Signal::SIGTERM);
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            eprintln!("process {} wrote to stderr:\n{}", self.id(), self.stderr());
        }
    }
}

fn read_lines(
    pipe: impl Read + Send + 'static,
    mut each: impl FnMut(String) + Send + 'static,
) -> JoinHandle<()> {
    thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), String::new());
        while pipe.read_line(&mut line).expect("the output is UTF-8") > 0 {
            each(std::mem::take(&mut line));
        }
    })
}

impl Outcome {
    /// Stdout, of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Asserts exit code 2, and an error that has `words` in it.
    #[track_caller]
    pub fn fails_with(&self, words: &str) {
        assert!(
            self.code == Some(2) && self.stderr.contains(words),
            "expected an error with {words:?}, got {self:?}"
        );
    }
}
