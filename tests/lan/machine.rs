//! A host with a device on it, and ways to wait for several of them.

use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    network::{Host, Lan},
    support::{DEADLINE, Device, Outcome, Process, Serving},
};

pub const BINARY: &str = env!("CARGO_BIN_EXE_dotset");
const POLL: Duration = Duration::from_millis(100);

pub struct Machine {
    /// First, so that the peer ends before its directory and its host go.
    pub peer: Option<Serving>,
    pub name: String,
    pub device: Device,
    pub host: Host,
}

impl Machine {
    /// One whose directory does not exist yet.
    pub fn blank(lan: &Lan, name: &str) -> Self {
        Self {
            peer: None,
            name: name.into(),
            device: Device::blank(),
            host: lan.host(),
        }
    }

    pub fn found(lan: &Lan, name: &str) -> Self {
        let machine = Self::blank(lan, name);
        machine.ok(&["init", "--name", name]);
        machine
    }

    pub fn join(lan: &Lan, name: &str, invite: &str) -> Self {
        let machine = Self::blank(lan, name);
        machine.ok(&["init", "--join", invite.trim()]);
        machine
    }

    pub fn invite(&self, lan: &Lan, name: &str) -> Self {
        Self::join(lan, name, &self.ok(&["invite", name]))
    }

    /// For a machine that may be unable to reach this one.
    pub fn invite_offline(&self, lan: &Lan, name: &str) -> Self {
        Self::join(lan, name, &self.ok(&["invite", name, "--offline"]))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.host.command(BINARY);
        command
            .env_remove("DOTSET_INVITE")
            .arg("--dir")
            .arg(&self.device.dir)
            .args(args);
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Outcome {
        Process::spawn(&mut self.command(args)).finish()
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(args).ok()
    }

    /// Starts the peer on its default address, and waits until it takes commands.
    #[track_caller]
    pub fn start(&mut self, args: &[&str]) {
        self.peer = Some(Serving::start(self.command(&["serve"]).args(args)));
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.peer.take().unwrap().stop();
    }

    /// No goodbye leaves, and nothing answers for the host afterwards.
    pub fn power_off(&mut self) {
        self.host.unplug();
        self.peer = None;
    }

    pub fn add(&self, member: &str) {
        self.ok(&["add", "set", member]);
    }

    pub fn members(&self) -> Vec<String> {
        self.device.list("set")
    }

    pub fn has(&self, member: &str) -> bool {
        self.members().iter().any(|each| each == member)
    }

    pub fn status(&self) -> Value {
        self.device.status()
    }

    /// The names of the devices that it is connected to.
    pub fn neighbours(&self) -> Vec<String> {
        let status = self.status();
        let peers = status["peers"].as_array().unwrap().iter();
        let connected = peers.filter(|peer| peer["connected"] == true);
        connected
            .map(|peer| peer["name"].as_str().unwrap().into())
            .collect()
    }

    /// The code of what `status` finds wrong with a device, or else the empty string.
    pub fn problem_with(&self, name: &str) -> String {
        let status = self.status();
        let peer = status["peers"]
            .as_array()
            .unwrap()
            .iter()
            .find(|peer| peer["name"] == name);
        peer.and_then(|peer| peer["problem"]["code"].as_str())
            .unwrap_or_default()
            .into()
    }

    pub fn has_notice(&self, code: &str) -> bool {
        self.status()["notices"]
            .as_array()
            .unwrap()
            .iter()
            .any(|notice| notice["code"] == code)
    }
}

/// A founder and the devices that it invited, none of them running.
pub fn group<const N: usize>(lan: &Lan, names: [&str; N]) -> [Machine; N] {
    let mut machines = vec![Machine::found(lan, names[0])];
    for name in &names[1..] {
        machines.push(machines[0].invite_offline(lan, name));
    }
    machines.try_into().ok().unwrap()
}

pub fn start_all(machines: &mut [Machine], args: &[&str]) {
    machines.iter_mut().for_each(|machine| machine.start(args));
}

/// Waits until `holds` is true of each machine in one round, and says how long that took.
#[track_caller]
pub fn until<'a>(
    claim: &str,
    machines: impl IntoIterator<Item = &'a Machine> + Copy,
    mut holds: impl FnMut(&Machine) -> bool,
) -> Duration {
    let started = Instant::now();
    while !machines.into_iter().all(&mut holds) {
        if started.elapsed() > DEADLINE {
            let reports: Vec<_> = machines
                .into_iter()
                .map(|each| each.ok(&["status"]))
                .collect();
            panic!("it never came true that {claim}:\n{}", reports.join("\n"));
        }
        thread::sleep(POLL);
    }
    started.elapsed()
}

/// Waits until every machine has exactly `members`.
#[track_caller]
pub fn until_all_have<'a>(
    machines: impl IntoIterator<Item = &'a Machine> + Copy,
    members: &[impl AsRef<str>],
) -> Duration {
    let mut members: Vec<_> = members.iter().map(AsRef::as_ref).collect();
    members.sort_unstable();
    until("all have the same members", machines, |machine| {
        machine.members() == members
    })
}

/// Waits until every machine is connected to as many devices as there are other machines.
#[track_caller]
pub fn until_meshed<'a>(machines: impl IntoIterator<Item = &'a Machine> + Copy) -> Duration {
    let others = machines.into_iter().count() - 1;
    until("all are connected", machines, |machine| {
        machine.neighbours().len() == others
    })
}

/// Prints a measured time, and holds it to its limit.
#[track_caller]
pub fn within(limit_seconds: u64, what: &str, took: Duration) {
    println!("{what}: {took:.2?} (limit {limit_seconds} s)");
    assert!(
        took <= Duration::from_secs(limit_seconds),
        "{what} took {took:.2?}"
    );
}
