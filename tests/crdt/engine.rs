//! The public engine, with no feature of the crate: a transport and a disk of one's own.

use std::time::Duration;

use dotset::{
    crdt::{SetId, Timestamp, Write},
    engine::{Engine, Event, LinkId, Now, Settings},
    faults::{Faults, Traffic},
};

const STEP: Duration = Duration::from_millis(10);

fn set() -> SetId {
    "set".parse().unwrap()
}

fn add(number: u32) -> Write {
    Write::add(&set(), format!("{number:024}"))
}

fn remove(number: u32) -> Write {
    Write::remove(&set(), format!("{number:024}"))
}

fn at(elapsed: Duration) -> Now {
    Now::new(
        elapsed,
        Timestamp::from_millis(1_800_000_000_000).saturating_add(elapsed),
    )
}

struct Device {
    engine: Engine,
    link: LinkId,
    disk: Vec<Vec<u8>>,
    outbox: Faults<Vec<u8>>,
}

impl Device {
    fn open(disk: Vec<Vec<u8>>, seed: u64, faults: &str, now: Now) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut engine =
            Engine::open(&disk, Settings::default(), move || rng.u64(..), now).unwrap();
        let link = engine.open_link("other".parse().unwrap(), now);
        let outbox = Faults::new(faults.parse().unwrap(), seed);
        Self {
            engine,
            link,
            disk,
            outbox,
        }
    }

    /// Returns the bytes that it sent.
    fn step(&mut self, other: &mut Self, now: Now) -> usize {
        let (to, mut sent) = ("other".parse().unwrap(), 0);
        if self.engine.poll_timeout() <= now.monotonic {
            self.engine.handle_timeout(now);
        }
        if let Some(commit) = self.engine.poll_commit() {
            self.disk.push(commit.to_bytes());
            self.engine.handle_saved(now);
        }
        while let Some(frame) = self.engine.poll_frame(&self.link, now) {
            sent += frame.len();
            self.outbox
                .send(&to, frame, Traffic::repair(0), now.monotonic);
        }
        while let Some(frame) = self.outbox.poll(&to, now.monotonic) {
            other.engine.handle_frame(&other.link, &frame, now).unwrap();
        }
        sent
    }
}

/// Runs until `done`, and returns the bytes sent both ways.
fn run(
    a: &mut Device,
    b: &mut Device,
    elapsed: &mut Duration,
    mut done: impl FnMut(&mut Device, &Device) -> bool,
) -> usize {
    let (deadline, mut bytes) = (*elapsed + Duration::from_secs(300), 0);
    while !done(a, b) {
        assert!(*elapsed < deadline);
        *elapsed += STEP;
        bytes += a.step(b, at(*elapsed)) + b.step(a, at(*elapsed));
    }
    bytes
}

fn agree(a: &mut Device, b: &Device) -> bool {
    a.engine.replica().fingerprint() == b.engine.replica().fingerprint()
}

#[test]
fn one_add_and_one_remove_behind_scattered_removes_cost_little() {
    let (mut elapsed, start) = (Duration::ZERO, at(Duration::ZERO));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut numbers: Vec<_> = (0..20_000).collect();
    rng.shuffle(&mut numbers);
    let mut first = Engine::new(Settings::default(), move || rng.u64(..), start);
    first
        .write(&(0..20_000).map(add).collect::<Vec<_>>(), start)
        .unwrap();
    let removes: Vec<_> = numbers.drain(..10_000).map(remove).collect();
    first.write(&removes, start).unwrap();
    let before = vec![first.snapshot().to_bytes()];
    first
        .write(&[add(20_000), remove(numbers[0])], start)
        .unwrap();

    let mut a = Device::open(vec![first.snapshot().to_bytes()], 2, "off", start);
    let mut b = Device::open(before, 3, "off", start);
    let bytes = run(&mut a, &mut b, &mut elapsed, agree);
    assert_eq!(
        b.engine.replica().fingerprint(),
        first.replica().fingerprint()
    );
    println!("{bytes} bytes");
    assert!(bytes <= 1500, "{bytes}");
}

#[test]
fn engines_converge_over_a_bad_channel_and_reopen_from_their_commits_in_any_order() {
    let faults = "drop=0.3,duplicate=0.3,delay=0ms..300ms";
    let mut elapsed = Duration::ZERO;
    let [mut a, mut b] = [1, 2].map(|seed| Device::open(Vec::new(), seed, faults, at(elapsed)));
    for round in 0..200 {
        let device = if round % 2 == 0 { &mut a } else { &mut b };
        let adds = (round * 20..(round + 1) * 20).map(add);
        let writes: Vec<_> = adds.chain([remove(round * 20)]).collect();
        device.engine.write(&writes, at(elapsed)).unwrap();
        let mut steps = 0..3;
        run(&mut a, &mut b, &mut elapsed, |_, _| steps.next().is_none());
    }
    let wait = a.engine.begin_wait(None, at(elapsed));
    run(
        &mut a,
        &mut b,
        &mut elapsed,
        |a, _| matches!(a.engine.poll_event(), Some(Event::WaitOver(over, _)) if over == wait),
    );
    assert!(agree(&mut a, &b));

    for mut disk in [a.disk, b.disk] {
        fastrand::Rng::with_seed(1).shuffle(&mut disk);
        let reopened = Device::open(disk, 3, "off", at(elapsed)).engine;
        assert_eq!(
            reopened.replica().fingerprint(),
            a.engine.replica().fingerprint()
        );
        assert_eq!(reopened.replica().member_count(&set()), 3800);
    }
}

#[test]
fn a_commit_has_fixed_bytes_and_another_version_is_refused() {
    let now = at(Duration::ZERO);
    let mut engine = Engine::new(Settings::default(), || 1, now);
    let [x, y] = ["x", "y"].map(|member| Write::add(&set(), member));
    engine
        .write(&[x, y, Write::remove(&set(), "x")], now)
        .unwrap();
    let writer = b"\x01\0\0\0\0\0\0\0";
    let delta = [
        &b"\x01\x03set\0\x01"[..],
        writer,
        b"\x01\x02\0\x01\x02\0y\x01",
        writer,
        b"\0\x01\x01\0",
    ]
    .concat();
    let ledger = [&b"\x04\x01\0\x01"[..], writer, b"\0\0\x01\x01\0"].concat();
    let golden = [&ledger[..], &delta, b"\xe0\xc7\x48\xab\x02\x33\x69\x13"].concat();
    assert_eq!(engine.poll_commit().unwrap().to_bytes(), golden);
    let version_1 = [&[1], &delta[..]].concat();
    let reopened = Engine::open([version_1], Settings::default(), || 2, now).unwrap();
    assert!(reopened.replica().contains(&set(), "y"));
    assert_eq!(reopened.replica().entry_count(), 1);
    let refusal = Engine::open([[9]], Settings::default(), || 1, now).unwrap_err();
    assert!(refusal.to_string().contains("version"), "{refusal}");
}

#[test]
fn a_guests_commit_has_fixed_bytes() {
    let (now, mut settings) = (at(Duration::ZERO), Settings::default());
    let grant = dotset::Grant::default().with(dotset::Right::Write, "set");
    settings.grant = Some(grant.unwrap().with_quota(5));
    let mut engine = Engine::new(settings.clone(), || 1, now);
    engine
        .write(&[Write::add(&set(), "x"), Write::remove(&set(), "x")], now)
        .unwrap();
    let one_dot = b"\x01\x01\0\0\0\0\0\0\0\0\x01\x01\0";
    let grant = b"\0\0\x01\x03set\x05";
    let golden = [
        &b"\x04\x01\0\0\x01\x01"[..],
        grant,
        one_dot,
        b"\0\0\0\0",
        one_dot,
        b"\xbd\x74\x87\x30\x6d\x8d\xd1\x4d",
    ]
    .concat();
    assert_eq!(engine.poll_commit().unwrap().to_bytes(), golden);
    let version_2 = [&[2], &grant[..], one_dot, b"\0\0", one_dot].concat();
    let open = |saved| Engine::open([saved], settings.clone(), || 2, now).unwrap();
    let snapshot = engine.snapshot().to_bytes();
    assert_eq!(open(&golden).snapshot().to_bytes(), snapshot);
    // Version 2 has no serial number, so that and the checksum differ.
    let rest = 2..snapshot.len() - 8;
    let upgraded = open(&version_2).snapshot().to_bytes();
    assert_eq!(upgraded[rest.clone()], snapshot[rest]);
}
