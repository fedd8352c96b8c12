//! Five members and a guest, under faults, churn and restarts, for as long as `DOTSET_SOAK` says.
//! Each runs a mirror, and in each quarter a newcomer joins and is killed while it catches up.
//!
//! ```sh
//! DOTSET_SOAK=20m cargo test --release --test survive soak -- --ignored --nocapture
//! ```
//!
//! `DOTSET_SOAK_BINARY` names another build to run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    full_disk::long_list,
    is_staging, seeded, setting,
    support::{Device, Process, Serving, eventually},
};

const PEERS: usize = 6;
const GUEST: usize = 5;
const RIGHTS: &str = "--write owned* --write contested --add expiring --write pairs";
/// Each peer has this many keys of its own in a map.
const OWN_PAIRS: u32 = 20;
/// Each peer has this many keys of its own, so the last write to one decides it. They are few
/// enough to be all in use within the first quarter of a long run.
const OWN_KEYS: u32 = 200;
/// Keys that all peers add and remove at once.
const CONTESTED_KEYS: u32 = 100;
/// So many that a run levels off only if expired entries are retired.
const EXPIRING_KEYS: u32 = 200_000;
const MEMBERS_PER_WRITE: usize = 20;
const PACE: Duration = Duration::from_millis(100);
const SAMPLES: u32 = 40;
/// Expired entries pile up for five minutes, so a shorter run has no level half to compare with.
const LEVEL_AFTER: Duration = Duration::from_secs(16 * 60);
const FAULTS: [&str; 5] = [
    "drop=0.3,duplicate=0.2,delay=0ms..200ms",
    "drop=0.1,replay=0.02",
    "drop=1,only=push",
    "block=all",
    "off",
];

struct Peer {
    device: Device,
    serving: Option<Serving>,
}

impl Peer {
    fn blank() -> Self {
        Self {
            device: Device::blank(),
            serving: None,
        }
    }

    fn command(&self, args: &[&str]) -> Command {
        let binary: PathBuf = setting("DOTSET_SOAK_BINARY", env!("CARGO_BIN_EXE_dotset"));
        let mut command = Command::new(binary);
        command.arg("--dir").arg(&self.device.dir).args(args);
        command
    }

    fn ok(&self, args: &[&str]) -> String {
        Process::spawn(&mut self.command(args)).finish().ok()
    }

    fn list(&self, set: &str) -> BTreeSet<String> {
        self.ok(&["list", set]).lines().map(String::from).collect()
    }

    fn wait(&self, peers: &str) {
        self.ok(&["wait", "--peers", peers, "--timeout", "50s"]);
    }

    /// Each entry has the author and the note of the peer that its member names.
    fn check_notes(&self, set: &str) {
        let rows: Value = self.ok(&["list", set, "--long", "--json"]).parse().unwrap();
        for row in rows.as_array().unwrap() {
            let owner = row["member"].as_str().unwrap().split('/').nth(1).unwrap();
            let name = format!("peer-{owner}");
            assert_eq!(json!([row["by"], row["note"]]), json!([name, name]));
        }
    }

    fn status(&self) -> Value {
        self.ok(&["status", "--json"]).parse().unwrap()
    }

    fn start(&mut self, args: &[&str]) {
        self.start_under(FAULTS[0], args);
    }

    fn start_under(&mut self, faults: &str, args: &[&str]) {
        let mut serve = self.command(&["serve", "--listen", "127.0.0.1:0", "--faults", faults]);
        self.serving = Some(Serving::start(serve.args(args)));
    }

    fn usage(&self) -> Option<Usage> {
        let process = format!("/proc/{}", self.serving.as_ref()?.process.id());
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        let resident = status.split("VmRSS:").nth(1)?.split_whitespace().next()?;
        Some(Usage {
            resident_kib: resident.parse().unwrap(),
            store_kib: fs::metadata(self.device.dir.join("store")).unwrap().len() / 1024,
            descriptors: fs::read_dir(format!("{process}/fd")).unwrap().count() as u64,
            entries: self.status()["entries"].as_u64().unwrap(),
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    resident_kib: u64,
    store_kib: u64,
    descriptors: u64,
    entries: u64,
}

impl Usage {
    fn peak(samples: impl IntoIterator<Item = Self>) -> Self {
        samples.into_iter().fold(Self::default(), |a, b| Self {
            resident_kib: a.resident_kib.max(b.resident_kib),
            store_kib: a.store_kib.max(b.store_kib),
            descriptors: a.descriptors.max(b.descriptors),
            entries: a.entries.max(b.entries),
        })
    }
}

struct Soak {
    /// The first is never stopped, so that a leak has time to show.
    peers: Vec<Peer>,
    /// Each peer's mirror of `owned`, with its file. It is never started again.
    mirrors: Vec<(Process, String)>,
    rng: Rng,
    owned: BTreeSet<String>,
    pairs: BTreeMap<String, u32>,
    ever_contested: BTreeSet<String>,
    writes: u32,
    stops: u32,
    kills: u32,
}

impl Soak {
    fn start() -> Self {
        let mut peers: Vec<Peer> = Vec::new();
        for number in 0..PEERS {
            let name = format!("peer-{number}");
            let mut peer = Peer::blank();
            let mut invite = vec!["invite", &name];
            invite.extend(RIGHTS.split(' ').filter(|_| number == GUEST));
            match peers.first() {
                None => peer.start(&["--name", &name]),
                Some(founder) => peer.start(&["--join", founder.ok(&invite).trim()]),
            }
            peers.push(peer);
        }
        peers[0].ok(&["add", "keys", "hidden", "--note", "hidden"]);
        let bulk = peers[0].device.file("bulk", long_list("bulk"));
        peers[0].ok(&["add", "bulk", "--from", &bulk]);
        let mirror = |peer: &Peer| {
            let file = peer.device.file("mirrored", "");
            let mirror = Process::spawn(&mut peer.command(&["mirror", "owned", &file]));
            eventually("the job has begun", || peer.ok(&["jobs"]).contains(&file));
            (mirror, file)
        };
        Self {
            mirrors: peers.iter().map(mirror).collect(),
            peers,
            rng: seeded(),
            owned: BTreeSet::new(),
            pairs: BTreeMap::new(),
            ever_contested: BTreeSet::new(),
            writes: 0,
            stops: 0,
            kills: 0,
        }
    }

    /// At any peer, running or not.
    fn write(&mut self) {
        let at = self.rng.usize(..PEERS);
        let verb = if self.rng.bool() { "add" } else { "remove" };
        let name = format!("peer-{at}");
        self.writes += 1;
        if self.rng.u8(..5) == 0 {
            return self.write_pair(at, &name);
        }
        let (mut command, prefix, keys) = match self.rng.u8(..4) {
            0 => (vec![verb, "owned"], at, OWN_KEYS),
            1 => (vec![verb, "owned-rw:remove-wins"], at, OWN_KEYS),
            2 => (vec![verb, "contested"], 0, CONTESTED_KEYS),
            _ => (vec!["add", "expiring", "--ttl", "2s"], 0, EXPIRING_KEYS),
        };
        let set = command[1];
        if command[0] == "add" {
            command.extend(["--note", &name]);
        }
        let members: Vec<_> = (0..MEMBERS_PER_WRITE)
            .map(|_| format!("{set}/{prefix}/{}", self.rng.u32(..keys)))
            .collect();
        let mut command = self.peers[at].command(&command);
        Process::spawn(command.args(&members)).finish().ok();
        match (set, verb) {
            ("expiring", _) | ("contested", "remove") => {}
            ("contested", _) => self.ever_contested.extend(members),
            (_, "add") => self.owned.extend(members),
            _ => self.owned.retain(|member| !members.contains(member)),
        }
    }

    fn write_pair(&mut self, at: usize, name: &str) {
        let key = format!("pairs/{at}/{}", self.rng.u32(..OWN_PAIRS));
        if self.rng.u8(..4) == 0 {
            self.peers[at].ok(&["remove", "pairs:map", &key]);
            self.pairs.remove(&key);
        } else {
            self.peers[at].ok(&[
                "put",
                "pairs",
                &key,
                &self.writes.to_string(),
                "--note",
                name,
            ]);
            self.pairs.insert(key, self.writes);
        }
    }

    fn disturb(&mut self) {
        let at = self.rng.usize(..PEERS);
        let peer = &mut self.peers[at];
        if peer.serving.is_none() {
            peer.start(&[]);
        } else if at == 0 || self.rng.bool() {
            peer.ok(&["faults", self.rng.choice(FAULTS).unwrap()]);
        } else if self.rng.bool() {
            peer.serving.take().unwrap().stop();
            self.stops += 1;
        } else {
            peer.serving = None;
            self.kills += 1;
        }
    }

    /// Writes go on meanwhile. The newcomer hears only the first peer, slowly, until it is killed.
    fn enrol_and_revoke(&mut self, name: &str) {
        let mut newcomer = Peer::blank();
        let others = Vec::from_iter((1..PEERS).map(|number| format!("block=peer-{number}")));
        self.peers[0].ok(&["faults", "rate=50kB/s"]);
        let invite = self.peers[0].ok(&["invite", name]);
        newcomer.start_under(&others.join(","), &["--join", invite.trim()]);
        eventually("the newcomer is staging", || is_staging(&newcomer.status()));
        newcomer.serving = None;

        self.peers[0].ok(&["faults", FAULTS[0]]);
        newcomer.start(&[]);
        let bulk = self.peers[0].list("bulk");
        eventually("the newcomer has caught up", || {
            self.write();
            let shown = newcomer.list("bulk");
            assert!(shown.is_empty() || shown == bulk);
            !shown.is_empty()
        });
        self.peers[0].ok(&["revoke", name]);
    }

    fn check_against_the_record(&mut self) {
        for peer in &mut self.peers {
            if peer.serving.is_none() {
                peer.start(&[]);
            }
            peer.ok(&["faults", "off"]);
        }
        // No member waits for the guest, so it waits before them for its writes, and after for theirs.
        let (members, guest) = (&self.peers[..GUEST], &self.peers[GUEST]);
        guest.wait("5");
        members.iter().for_each(|member| member.wait("4"));
        guest.wait("5");
        let contested = self.peers[0].list("contested");
        assert!(contested.is_subset(&self.ever_contested));
        for peer in &self.peers {
            let owned = &peer.list("owned") | &peer.list("owned-rw:remove-wins");
            assert_eq!(&owned ^ &self.owned, BTreeSet::new());
            assert_eq!(peer.list("contested"), contested);
            assert_eq!(peer.status()["conflicts"], 0);
            eventually("all has expired", || peer.list("expiring").is_empty());
        }
        let pairs = self
            .pairs
            .iter()
            .map(|(key, value)| format!("{key}\t{value}"));
        let pairs = BTreeSet::from_iter(pairs);
        for peer in &self.peers {
            assert_eq!(peer.list("pairs:map"), pairs);
            peer.check_notes("pairs:map");
            peer.check_notes("owned");
        }
        eventually("the digests are equal, and the guest has its view", || {
            let digest = |peer: &Peer| peer.status()["digest"].to_string();
            let status = guest.status();
            let in_sync = status["peers"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["in_sync"] == true);
            in_sync.count() == members.len()
                && members.iter().map(digest).collect::<BTreeSet<_>>().len() == 1
        });
        assert!(members.iter().all(|member| member.list("keys").len() == 1));
        assert!(!guest.device.any_file_holds("hidden") && guest.status()["taken_back"] == 0);

        for (peer, (_, file)) in self.peers.iter().zip(&self.mirrors) {
            let owned = peer.ok(&["list", "owned"]);
            eventually("its mirror is whole", || {
                fs::read_to_string(file).unwrap() == owned
            });
        }
        eventually("the first peer knows that each job is current", || {
            let jobs: Value = self.peers[0].ok(&["jobs", "--json"]).parse().unwrap();
            let jobs = jobs.as_array().unwrap().iter();
            jobs.filter(|job| job["state"] == "current").count() == PEERS
        });

        // The first peer was never stopped, so its history has each put that still stands.
        let log = self.peers[0].ok(&["log", "pairs:map", "--since", "7d"]);
        assert!(pairs.iter().all(|pair| log.contains(&format!("{pair}\t"))));
    }
}

#[test]
#[ignore = "needs Linux and time"]
fn six_peers_level_off_and_lose_nothing() {
    let length: Duration = setting::<humantime::Duration>("DOTSET_SOAK", "5s").into();
    let disturb_every = (length / 20).min(Duration::from_secs(3));
    let (mut soak, mut started) = (Soak::start(), Instant::now());
    let (mut samples, mut disturbances) = (Vec::new(), 0);
    for sample in 1..=SAMPLES {
        if sample % (SAMPLES / 4) == 2 {
            let began = Instant::now();
            soak.enrol_and_revoke(&format!("newcomer-{sample}"));
            // Or a short run would have no time left for anything else.
            started += began.elapsed();
        }
        while started.elapsed() < length * sample / SAMPLES {
            soak.write();
            if started.elapsed() > disturb_every * disturbances {
                soak.disturb();
                disturbances += 1;
            }
            thread::sleep(PACE);
        }
        let steady = soak.peers[0].usage().expect("the first peer is running");
        let peak = Usage::peak(soak.peers.iter().filter_map(Peer::usage).chain([steady]));
        println!(
            "{:5.0?}: first {steady:?}, peak {peak:?}",
            started.elapsed()
        );
        samples.push(peak);
    }
    soak.check_against_the_record();
    println!(
        "{} writes, {} stops and {} kills left the {} members of the record",
        soak.writes,
        soak.stops,
        soak.kills,
        soak.owned.len()
    );

    let quarters = samples.chunks(samples.len() / 4);
    let peaks: Vec<_> = quarters.map(|part| Usage::peak(part.to_vec())).collect();
    let (second, last) = (peaks[1], peaks[3]);
    println!("the peaks of each quarter: {peaks:#?}");
    assert!(last.descriptors <= second.descriptors + 3);
    if length >= LEVEL_AFTER {
        assert!(last.entries <= second.entries * 5 / 4);
        assert!(last.resident_kib <= second.resident_kib * 5 / 4);
        assert!(last.store_kib <= second.store_kib * 5 / 4);
    }
}
