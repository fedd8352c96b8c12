//! From a seed to a schedule.

mod setup;

use std::time::Duration;

use fastrand::Rng;

use self::setup::{draw_faults, draw_grant, draw_policies, draw_setup, sets};
use super::{
    Flaw, Maps, Mishap, Plan, Schedule, Topology, Workload,
    kinds::Tested,
    operation::Operation,
    protocol::Monotonic,
    schedule::Setup,
    step::{Act, Batch, Healed, Op, PeerId, Skew, Step, Timed},
};
use crate::{
    crdt::{Member, Policy, SetId},
    device::Grant,
    faults::FaultSpec,
};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// However many operations there are, they take about this long at most.
const LONGEST_MILLIS: u64 = 60_000;
/// The most peers of a protocol that are given an operation after healing.
const MOST_HEALED: usize = 7;

/// Where a user's own operations come from.
#[derive(Clone, Copy)]
pub(super) struct Operations<'a> {
    pub tested: Tested,
    pub grants: &'a [Grant],
    pub draw: &'a dyn Fn(&mut Rng) -> Operation,
    /// The most that a protocol's monotonic clocks drift.
    pub drift_ppm: i32,
}

pub(super) fn draw(plan: &Plan, seed: u64, operations: Option<Operations>) -> Schedule {
    let rng = &mut Rng::with_seed(seed);
    // Everything is drawn, pinned or not, so that pinning one thing leaves the others as they were.
    let tested = operations.map_or(Tested::Sync, |own| own.tested);
    let mut setup = draw_setup(plan, tested, seed, rng);
    for grant in operations.iter().flat_map(|own| own.grants) {
        setup.add_guest(grant.clone());
    }
    let ops = plan.ops.unwrap_or(rng.u32(20..=200) as usize);
    let policies = plan.policies.clone().unwrap_or(draw_policies(rng));
    let maps = match pick(rng, &[Maps::None, Maps::Some, Maps::Some, Maps::Only]) {
        _ if plan.policies.is_some() => Maps::None,
        drawn => drawn,
    };
    let mut author = Author {
        sets: sets(&policies, plan.maps.unwrap_or(maps), &setup),
        workload: plan.workload.unwrap_or(pick(rng, Workload::ALL)),
        faults: plan.faults.clone().unwrap_or(draw_faults(rng)),
        mishaps: plan.mishaps.clone().unwrap_or(some_of(rng, Mishap::ALL)),
        members: pick(rng, &[2, 5, 20, 100]),
        pace_millis: pick(rng, &[5, 30, 100]).min(LONGEST_MILLIS / ops.max(1) as u64),
        flood_share: pick(rng, &[0.0, 0.0, 4.0]) * f64::from(ops >= 100) / ops.max(1) as f64,
        stamped_share: pick(rng, &[0.0, 0.3, 1.0]),
        up_at: vec![Duration::ZERO; setup.peers],
        now: Duration::ZERO,
        steps: Vec::new(),
        rng: rng.fork(),
        operations,
        setup,
    };
    if plan.mishaps.is_none() && operations.is_some() {
        author
            .mishaps
            .retain(|&mishap| tested.can_suffer(mishap) && !mishap.loses_disks());
    }
    if plan.mishaps.is_none() && plan.flaw.is_some_and(Flaw::needs_guests) {
        author.mishaps.retain(|mishap| !mishap.needs_guests());
        author.mishaps.extend([Mishap::Regrant, Mishap::Lie]);
    }
    author.write_story(ops);
    author.steps.sort_by_key(|timed| timed.at);
    let mut healed = Vec::new();
    if let Some(own) = operations.filter(|own| own.tested == Tested::Protocol) {
        author.draw_monotonic_clocks(own.drift_ppm);
        healed = author.healed_operations(own, ops.min(MOST_HEALED));
    }
    Schedule {
        setup: author.setup,
        steps: author.steps,
        healed,
    }
}

struct Author<'a> {
    operations: Option<Operations<'a>>,
    setup: Setup,
    sets: Vec<SetId>,
    workload: Workload,
    faults: FaultSpec,
    mishaps: Vec<Mishap>,
    /// How many different members single writes choose from.
    members: u32,
    /// The mean time between operations.
    pace_millis: u64,
    /// The share of bulk writes with thousands of members. Only those make a pass's stack so
    /// deep that several spans share an Ask.
    flood_share: f64,
    stamped_share: f64,
    /// When each peer is running again.
    up_at: Vec<Duration>,
    now: Duration,
    steps: Vec<Timed>,
    rng: Rng,
}

impl Author<'_> {
    fn write_story(&mut self, ops: usize) {
        if !self.faults.is_off() {
            self.push(Duration::ZERO, Step::Faults(self.faults.clone()));
        }
        let mut mishaps = self.place_mishaps(ops);
        if self.setup.topology == Topology::Mesh {
            self.now += millis(500);
        }
        for op in 0..ops {
            self.pause(ops);
            let writer = self.running_peer();
            let write = match self.operations {
                Some(own) => Act::Do((own.draw)(&mut self.rng.fork())),
                None => Act::Write(self.batch()),
            };
            self.act(Duration::ZERO, writer, write);
            if self.rng.f64() < 3.0 / ops.max(30) as f64 {
                self.wait(Duration::ZERO, writer);
            }
            while let Some((_, mishap)) = mishaps.pop_if(|(after, _)| *after == op) {
                // A mishap finds most just after a write, at the peer that made it.
                let anyone = self.running_peer();
                let victim = pick(&mut self.rng, &[writer, anyone]);
                self.pass_up_to(5);
                self.strike(mishap, victim);
            }
        }
    }

    /// Machines were started moments or days apart. Drift is most often at its bounds, where it finds most.
    fn draw_monotonic_clocks(&mut self, most_ppm: i32) {
        for peer in PeerId::all(self.setup.peers) {
            let longest_offset = pick(&mut self.rng, &[1000, 60_000, 864_000_000]);
            let drifts = [-most_ppm, most_ppm, self.rng.i32(-most_ppm..=most_ppm)];
            let clock = Monotonic {
                offset: self.up_to(longest_offset),
                drift_ppm: pick(&mut self.rng, &drifts),
            };
            self.setup.monotonic.insert(peer, clock);
        }
    }

    /// One for each of `count` different peers, or for each that lives if they are fewer.
    fn healed_operations(&mut self, own: Operations, count: usize) -> Vec<Healed> {
        let lives = |peer: &PeerId| self.up_at[peer.0] < Duration::MAX;
        let mut peers: Vec<_> = PeerId::all(self.setup.peers).filter(lives).collect();
        peers.sort_by_cached_key(|_| self.rng.u32(..));
        let healed = |peer| Healed {
            peer,
            operation: (own.draw)(&mut self.rng.fork()),
        };
        peers.into_iter().take(count).map(healed).collect()
    }

    /// Which operation each mishap follows, the last one first. Every kind strikes at least once.
    fn place_mishaps(&mut self, ops: usize) -> Vec<(usize, Mishap)> {
        let mut kinds = self.mishaps.clone();
        kinds.retain(|kind| !kind.needs_guests() || !self.setup.grants.is_empty());
        let kills = kinds.extract_if(.., |kind| *kind == Mishap::Kill).count() > 0;
        kinds.sort_by_cached_key(|_| self.rng.u32(..));
        let repeats = pick(&mut self.rng, &[0, 4, 12]);
        let strikes = kinds.iter().cycle().take(kinds.len() + repeats);
        let mut placed: Vec<_> = strikes
            .map(|&kind| (self.below(ops.max(1)), kind))
            .collect();
        placed.extend(kills.then_some((ops / 2, Mishap::Kill)));
        placed.sort_by_key(|&(op, _)| std::cmp::Reverse(op));
        placed
    }

    /// Writes come in bursts, with a lull now and then.
    fn pause(&mut self, ops: usize) {
        let longest = match self.rng.f64() {
            share if share < 1.0 / ops as f64 => 4000,
            share if share < 0.3 => 0,
            _ => 3 * self.pace_millis,
        };
        self.pass_up_to(longest);
    }

    fn pass_up_to(&mut self, longest_millis: u64) {
        self.now += millis(self.rng.u64(..=longest_millis));
    }

    fn batch(&mut self) -> Batch {
        let set = pick(&mut self.rng, &self.sets);
        let can_expire = !matches!(set.policy(), Some(Policy::TwoPhase | Policy::GrowOnly));
        // A few writes are ones that the policy must refuse.
        let reckless = self.rng.u32(..20) == 0;
        let can_remove = set.policy() != Some(Policy::GrowOnly) || reckless;
        let op = match (self.workload, self.rng.u32(..10)) {
            (Workload::Grow, _) => Op::Add,
            (Workload::Expiry, 2..9) if can_expire || reckless => Op::AddFor(millis(pick(
                &mut self.rng,
                &[100, 1000, 4000, 20_000, 3_600_000],
            ))),
            (Workload::Expiry, 0..2) | (Workload::Churn | Workload::Bulk, 0..4) if can_remove => {
                let by_device = can_expire || reckless;
                match by_device && self.rng.u32(..4) == 0 {
                    true => Op::RemoveMine,
                    false => Op::Remove,
                }
            }
            _ => Op::Add,
        };
        let (first, count, stride) = match self.workload {
            Workload::Bulk if self.rng.f64() < self.flood_share => {
                (0, self.rng.u32(1000..4000), self.rng.u32(1..3))
            }
            Workload::Bulk if self.rng.u32(..8) == 0 => {
                (self.rng.u32(..200), self.rng.u32(2..80), self.rng.u32(1..4))
            }
            _ => (self.rng.u32(..self.members), 1, 1),
        };
        let member = |index| Member::new(format!("m{}", first + index * stride));
        let members = (0..count).map(member).collect();
        // Now and then a put gives a key the value that it has.
        let number = pick(&mut self.rng, &[0, 1, 1, 1, 1, 1]) * self.steps.len();
        let adds = matches!(op, Op::Add | Op::AddFor(_));
        let note = (self.rng.f64() < self.stamped_share).then(|| format!("n{number}"));
        let value = (set.is_map() && adds).then(|| Member::new(format!("v{number}")));
        Batch {
            value,
            note,
            ..Batch::new(op, set, members)
        }
    }

    fn strike(&mut self, mishap: Mishap, victim: PeerId) {
        let at_once = Duration::ZERO;
        let later = self.up_to(4000);
        let other = PeerId((victim.0 + 1 + self.below(self.setup.peers - 1)) % self.setup.peers);
        match mishap {
            Mishap::Partition if self.rng.u32(..4) == 0 => {
                self.add_fault(victim, &format!("block={other}"), later)
            }
            Mishap::Partition => {
                let joins =
                    |&peer: &PeerId| peer == victim || peer != other && self.rng.u32(..3) == 0;
                let side = PeerId::all(self.setup.peers).filter(joins).collect();
                self.push(at_once, Step::Partition(side));
                self.push(later, Step::Heal);
            }
            Mishap::OneWay => {
                self.act(at_once, victim, Act::Mute(other));
                self.push(later, Step::Heal);
            }
            Mishap::SlowLink => {
                let rate = pick(&mut self.rng, &[300, 2000, 20_000]);
                self.add_fault(victim, &format!("rate={rate}"), later);
            }
            Mishap::Crash => {
                let down_for = pick(&mut self.rng, &[at_once, later]);
                self.act(at_once, victim, Act::Crash);
                self.act(down_for, victim, Act::Start);
                self.up_at[victim.0] = self.up_at[victim.0].max(self.now + down_for);
            }
            Mishap::Restore => {
                self.act(at_once, victim, Act::Backup);
                self.act(later, victim, Act::Restore);
            }
            // A guest's store opens for no other key, so only members' disks are copied.
            Mishap::Clone => {
                let members = self.setup.members();
                let (copy, step) = (victim.0 % members, 1 + other.0 % (members - 1));
                self.act(
                    at_once,
                    PeerId(copy),
                    Act::Clone(PeerId((copy + step) % members)),
                );
            }
            Mishap::Wipe => self.act(at_once, victim, Act::Wipe),
            Mishap::DiskError => self.act(at_once, victim, Act::FailCommit),
            Mishap::Clock => self.set_clock(victim, later),
            Mishap::LostRoster => {
                if self.mishaps.contains(&Mishap::Clock) {
                    self.set_clock(victim, later);
                }
                self.act(at_once, victim, Act::LoseRoster);
            }
            Mishap::Kill => self.kill_a_third(),
            Mishap::Regrant => {
                let (guest, grant) = (self.guest(), draw_grant(&mut self.rng));
                let act = match self.rng.u8(..3) {
                    0 => Act::Regrant(grant),
                    _ => Act::Grant(grant),
                };
                self.act(at_once, guest, act);
            }
            Mishap::Lie => {
                let (guest, seed) = (self.guest(), self.rng.u64(..1_000_000));
                self.act(at_once, guest, Act::LieTwice(seed));
                for _ in 0..pick(&mut self.rng, &[3, 10, 30]) {
                    let (after, seed) = (self.up_to(1500), self.rng.u64(..1_000_000));
                    self.act(after, guest, Act::Lie(seed));
                }
            }
        }
        // A wait is likeliest to lie at a peer that has fallen far behind.
        if self.rng.bool() {
            let recovers = matches!(mishap, Mishap::Partition | Mishap::Crash);
            self.wait(if recovers { later } else { at_once }, victim);
        }
    }

    /// Only dotset's own sync gets `wait` steps.
    fn wait(&mut self, after: Duration, peer: PeerId) {
        if self.operations.is_none() {
            self.act(after, peer, Act::Wait);
        }
    }

    fn add_fault(&mut self, victim: PeerId, part: &str, until: Duration) {
        let usual = Some(self.faults.to_string()).filter(|_| !self.faults.is_off());
        let more = spec(&format!("{},{part}", usual.unwrap_or_default()));
        self.act(Duration::ZERO, victim, Act::Faults(more));
        self.act(until, victim, Act::Faults(self.faults.clone()));
    }

    /// No protocol could tell that two clocks are wrong if both are ahead by the same long time.
    /// So each peer's clock gets a different error.
    fn set_clock(&mut self, victim: PeerId, later: Duration) {
        let slightly = if victim.0 == 0 {
            millis(25_000)
        } else {
            self.setup.grace
        };
        let skews = [
            Skew::Ahead(YEAR * (victim.0 as u32 + 1)),
            Skew::Ahead(slightly),
            Skew::Behind(millis(10_000)),
            Skew::Behind(YEAR * 60),
        ];
        let skew = pick(&mut self.rng, &skews);
        if self.mishaps.contains(&Mishap::Partition) && self.rng.bool() {
            self.push(Duration::ZERO, Step::Partition(vec![victim]));
            self.push(later, Step::Heal);
        }
        self.act(Duration::ZERO, victim, Act::Clock(skew));
        if self.rng.bool() {
            self.act(2 * later, victim, Act::Clock(Skew::NONE));
        }
    }

    fn guest(&mut self) -> PeerId {
        PeerId(self.setup.members() + self.below(self.setup.grants.len()))
    }

    /// Most runs spare the peers that hold the group together, so that all survivors are compared.
    fn kill_a_third(&mut self) {
        let (may_split, peers) = (self.setup.seed % 8 == 7, self.setup.peers);
        for _ in 0..peers / 3 {
            let drawn = self.running_peer();
            let lives = |peer: PeerId| self.up_at[peer.0] < Duration::MAX;
            let splits = |gone| self.setup.pieces(|peer| lives(peer) && peer != gone).len() > 1;
            let victim = (drawn.0..drawn.0 + peers)
                .map(|index| PeerId(index % peers))
                .find(|&peer| lives(peer) && (may_split || !splits(peer)))
                .unwrap_or(drawn);
            self.act(Duration::ZERO, victim, Act::Kill);
            self.up_at[victim.0] = Duration::MAX;
        }
    }

    /// If every peer is down, time passes until one is not.
    fn running_peer(&mut self) -> PeerId {
        self.now = self
            .now
            .max(self.up_at.iter().copied().min().unwrap_or_default());
        let running = PeerId::all(self.setup.peers).filter(|peer| self.up_at[peer.0] <= self.now);
        let running: Vec<_> = running.collect();
        pick(&mut self.rng, &running)
    }

    fn act(&mut self, after: Duration, peer: PeerId, act: Act) {
        self.push(after, Step::At(peer, act));
    }

    fn push(&mut self, after: Duration, step: Step) {
        let at = self.now + after;
        self.steps.push(Timed { at, step });
    }

    fn up_to(&mut self, longest_millis: u64) -> Duration {
        millis(self.rng.u64(..=longest_millis))
    }

    fn below(&mut self, count: usize) -> usize {
        self.rng.u32(..count as u32) as usize
    }
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn spec(text: &str) -> FaultSpec {
    text.parse().expect("the parts are well formed")
}

/// It draws a `u32`, since a `usize` would differ between machines.
pub(super) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.u32(..choices.len() as u32) as usize].clone()
}

fn some_of<T: Clone>(rng: &mut Rng, choices: &[T]) -> Vec<T> {
    choices.iter().filter(|_| rng.bool()).cloned().collect()
}
