//! Undo against a naive model, which makes the same writes again without the chosen ones.
//! `DOTSET_SEEDS` sets how many stories are tried.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use dotset::{
    Committed, Filter, MapId, Peer, Policy, Retention, SetId,
    crdt::{Action, Author, MarkKind, Member, Replica, Role, Timestamp, Write, Writer},
    sim::{Group, Simulation},
};
use fastrand::Rng;
use tokio::time::sleep;

/// The first device undoes.
const DEVICES: usize = 4;
const SETS: [&str; 6] = [
    "s",
    "r:remove-wins",
    "t:two-phase",
    "g:grow-only",
    "m:map",
    "m:map",
];
const MEMBERS: [&str; 2] = ["x", "y"];

/// A write that changed something on its device, or that a grow-only or two-phase set took.
struct Op {
    device: usize,
    write: Write,
    at: Timestamp,
    round: usize,
    /// The round in which the first device got it, if it has.
    arrived: Option<usize>,
    committed: Option<Committed>,
}

/// The writes of one round see none of each other.
struct Round {
    start: Timestamp,
    /// The device that is cut off in it.
    apart: Option<usize>,
}

struct Undo {
    ops: Vec<usize>,
    is_of_everything: bool,
    committed: Committed,
    is_in_force: bool,
    round: usize,
}

/// How a member or key compares with the model. `docs/running/recovery.md` names each difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Same,
    MaybeShared,
    ChangedSince,
    CameByRepair,
    HiddenByRepair,
}

#[derive(Default)]
struct Story {
    rounds: Vec<Round>,
    ops: Vec<Op>,
    undos: Vec<Undo>,
    /// Whether an undo has reported a removal that repair may have hidden.
    has_warned: bool,
}

/// An add, a remove mark or a value, and how long it lasts.
type Claim = (Option<MarkKind>, Option<Vec<u8>>, u64);

fn claims(replica: &Replica, set: &SetId, member: &str, now: Timestamp) -> Vec<Claim> {
    let claims = replica.entries_of(set, member).into_iter().map(|it| {
        let (mark, put) = (it.entry.mark(), it.entry.put());
        let deadline = mark
            .and_then(|it| it.deadline)
            .or(put.and_then(|it| it.deadline));
        let lifetime = deadline.map_or(u64::MAX, Timestamp::as_millis);
        (
            mark.map(|it| it.kind),
            put.map(|it| it.value.into()),
            lifetime,
        )
    });
    claims.filter(|claim| claim.2 > now.as_millis()).collect()
}

/// What a reader sees: a key's values in order, and until when the member or each value lasts.
fn shown(replica: &Replica, set: &SetId, member: &str, now: Timestamp) -> (Vec<Member>, Vec<u64>) {
    let mut lifetimes = Vec::from_iter(claims(replica, set, member, now).iter().map(|it| it.2));
    lifetimes.sort_unstable();
    match set.as_map() {
        Some(map) => (replica.get_all(&map, member), lifetimes),
        None if replica.contains(set, member) => (Vec::new(), Vec::from_iter(lifetimes.pop())),
        None => Default::default(),
    }
}

fn copy_of(peer: &Peer, now: Timestamp) -> Replica {
    let mut replica = Replica::new(Writer::new(0));
    replica.merge(&peer.state());
    replica.set_time(now);
    replica
}

fn id(spelling: &str) -> SetId {
    let map = || MapId::new("m").unwrap().as_ref().clone();
    spelling.parse().unwrap_or_else(|_| map())
}

fn is_shared(set: &SetId) -> bool {
    matches!(set.policy(), Some(Policy::GrowOnly | Policy::TwoPhase))
}

fn draw_write(rng: &mut Rng, now: Timestamp, number: usize) -> Write {
    let set = id(rng.choice(SETS).unwrap());
    let member = rng.choice(MEMBERS).unwrap();
    let deadline = now.saturating_add(Duration::from_secs(rng.u64(2..200)));
    match (rng.u8(..10), set.as_map()) {
        (..4, Some(map)) => Write::put(&map, member, number.to_string()),
        (..6, Some(map)) => Write::put_until(&map, member, number.to_string(), deadline),
        (..3, _) => Write::add(&set, member),
        (..6, _) => Write::add_until(&set, member, deadline),
        (..9, _) => Write::remove(&set, member),
        _ => Write::new(&set, member, Action::RemoveMine),
    }
}

impl Story {
    /// With `keeps_shared`, as undo goes about it in grow-only and two-phase sets.
    fn is_chosen(&self, op: usize, keeps_shared: bool) -> bool {
        let is_kept = keeps_shared && is_shared(&self.ops[op].write.set);
        let mut undos = self.undos.iter().filter(|it| it.is_in_force);
        undos.any(|undo| undo.ops.contains(&op) && (undo.is_of_everything || !is_kept))
    }

    fn model(&self, keeps_shared: bool, now: Timestamp) -> Replica {
        let mut replicas = Vec::from_iter((0..DEVICES).map(|device| {
            let mut replica = Replica::new(Writer::new(0));
            let author = Author::new(&device.to_string(), Role::Member, [device as u8; 32]);
            replica.set_author(&author, 0);
            replica
        }));
        for (number, round) in self.rounds.iter().enumerate() {
            for (index, op) in self.ops.iter().enumerate() {
                if op.round == number && !self.is_chosen(index, keeps_shared) {
                    replicas[op.device].set_time(op.at);
                    // Without the chosen writes, a two-phase set may refuse it.
                    replicas[op.device].write(&op.write).ok();
                }
            }
            let together = || (0..DEVICES).filter(|&it| Some(it) != round.apart);
            for state in Vec::from_iter(together().map(|it| replicas[it].state())) {
                together().for_each(|it| drop(replicas[it].merge(&state)));
            }
        }
        replicas[0].set_time(now);
        replicas.swap_remove(0)
    }

    fn came_by_repair(&self, op: &Op) -> bool {
        op.arrived > Some(op.round)
    }

    fn has_seen(&self, later: &Op, earlier: &Op) -> bool {
        let is_together = |round: &Round| {
            ![later.device, earlier.device]
                .map(Some)
                .contains(&round.apart)
        };
        let between = self
            .rounds
            .get(earlier.round..later.round)
            .unwrap_or_default();
        later.device == earlier.device || between.iter().any(is_together)
    }

    /// `replicas` are the first device's, the model, and the model that keeps shared writes.
    fn judge(&self, set: &SetId, member: &str, replicas: &[Replica; 3], now: Timestamp) -> Outcome {
        match replicas.each_ref().map(|it| shown(it, set, member, now)) {
            [after, model, _] if after == model => return Outcome::Same,
            [after, _, model] if after == model => return Outcome::MaybeShared,
            _ => {}
        }
        let is_here = |(_, op): &(usize, &Op)| {
            op.arrived.is_some() && op.write.set == *set && *op.write.member == *member.as_bytes()
        };
        let ops = || self.ops.iter().enumerate().filter(is_here);
        let staying = || {
            ops()
                .filter(|it| !self.is_chosen(it.0, true))
                .map(|it| it.1)
        };
        let ever_chosen = ops().filter(|it| self.undos.iter().any(|undo| undo.ops.contains(&it.0)));
        let first_chosen = ever_chosen.filter_map(|it| it.1.arrived).min();
        let is_mine = |op: &Op| op.write.action == Action::RemoveMine;

        // If nothing is there that would not be, undo has only held back from restoring.
        let [after, _, model] = replicas.each_ref().map(|it| claims(it, set, member, now));
        let has_held_back = after.iter().all(|claim| {
            (model.iter()).any(|it| (it.0, &it.1) == (claim.0, &claim.1) && it.2 >= claim.2)
        });
        let may_not_have_seen = |op: &Op| {
            let is_unseen = |(_, it): (_, &Op)| it.arrived <= op.arrived && !self.has_seen(op, it);
            op.arrived >= first_chosen && (is_mine(op) || ops().any(is_unseen))
        };
        let may_leave_no_trace = |op: &Op| {
            let retires = !matches!(op.write.action, Action::Add | Action::AddUntil(_));
            self.came_by_repair(op) && (retires || set.policy() != Some(Policy::AddWins))
        };
        match first_chosen {
            Some(_) if has_held_back && staying().any(may_not_have_seen) => Outcome::ChangedSince,
            Some(_)
                if has_held_back
                    && (self.has_warned || ops().any(|it| self.came_by_repair(it.1))) =>
            {
                Outcome::CameByRepair
            }
            Some(_) if staying().any(may_leave_no_trace) => Outcome::HiddenByRepair,
            _ => panic!(
                "{set} {member} is {after:?} in place of {model:?}\n{}",
                self.told(ops())
            ),
        }
    }

    fn told<'a>(&self, ops: impl Iterator<Item = (usize, &'a Op)>) -> String {
        let ops = ops.map(|(index, op)| {
            let (when, what) = ((op.round, op.arrived), (op.write.action, op.write.value()));
            format!(
                "{index}: made and arrived {when:?}, by {}: {what:?}\n",
                op.device
            )
        });
        let undos = self.undos.iter().map(|undo| {
            let (round, ops, is_in_force) = (undo.round, &undo.ops, undo.is_in_force);
            format!("undone after round {round}: {ops:?}, in force: {is_in_force}\n")
        });
        ops.chain(undos).collect()
    }

    /// A round in which `devices` write, or in which the group comes together.
    async fn play(
        &mut self,
        group: &Group,
        rng: &mut Rng,
        devices: &[usize],
        apart: Option<usize>,
    ) {
        let (round, was_apart) = (
            self.rounds.len(),
            self.rounds.last().and_then(|it| it.apart),
        );
        let start = group.peer(0).now();
        self.rounds.push(Round { start, apart });
        match (was_apart, apart) {
            (None, Some(device)) => group.partition(&[device]),
            (Some(_), None) => group.converge().await,
            _ => {}
        }
        for &device in devices {
            let peer = group.peer(device);
            let (at, digest) = (peer.now(), peer.digest());
            let write = draw_write(rng, at, self.ops.len());
            let (set, member) = (&write.set, std::str::from_utf8(&write.member).unwrap());
            let committed = match (set.as_map(), write.action) {
                (Some(_), Action::Add) if device == 0 => {
                    let (map, value) = (peer.string_map("m").unwrap(), self.ops.len().to_string());
                    peer.batch()
                        .put(&map, member, &value)
                        .commit()
                        .await
                        .map(Some)
                }
                _ => peer.write([write.clone()]).await.map(|()| None),
            };
            if let Ok(committed) = committed
                && (peer.digest() != digest || is_shared(set))
            {
                let arrived = None;
                self.ops.push(Op {
                    device,
                    write,
                    at,
                    round,
                    arrived,
                    committed,
                });
            }
            sleep(Duration::from_millis(2)).await;
        }
        sleep(Duration::from_secs(if was_apart == apart { 1 } else { 5 })).await;
        for op in &mut self.ops {
            if op.device == 0 || ![Some(0), Some(op.device)].contains(&apart) {
                op.arrived.get_or_insert(round);
            }
        }
    }

    /// Some changes to undo, the ops among them, and whether they are all from some moment on.
    fn draw_filter(&self, group: &Group, rng: &mut Rng) -> (Filter, Vec<usize>, bool) {
        let batches = self
            .ops
            .iter()
            .enumerate()
            .filter(|it| it.1.committed.is_some());
        if let Some((index, op)) = rng
            .choice(Vec::from_iter(batches))
            .filter(|_| rng.u8(..5) == 0)
        {
            return (op.committed.clone().unwrap().into(), vec![index], false);
        }
        let first = rng.usize(..self.rounds.len());
        let (mut rounds, mut filter): (Range<_>, _) =
            (first..usize::MAX, Filter::since(self.rounds[first].start));
        if rng.u8(..3) == 0 {
            rounds.end = rng.usize(first..self.rounds.len());
            filter = filter.until(self.rounds[rounds.end].start);
        }
        let devices = Vec::from_iter((0..rng.usize(..3)).map(|_| rng.usize(..DEVICES)));
        let names = devices.iter().map(|&it| group.peer(it).name().clone());
        let is_picked = |op: &Op| {
            op.arrived.is_some_and(|it| rounds.contains(&it))
                && (devices.is_empty() || devices.contains(&op.device))
        };
        let ops = (0..self.ops.len()).filter(|&it| is_picked(&self.ops[it]));
        let is_of_everything = devices.is_empty() && rounds.end == usize::MAX;
        (
            names.fold(filter, Filter::by),
            ops.collect(),
            is_of_everything,
        )
    }

    /// Undoes some changes, or an earlier undo.
    async fn undo(&mut self, group: &Group, rng: &mut Rng) -> Vec<Outcome> {
        let peer = group.peer(0);
        match self
            .undos
            .last_mut()
            .filter(|it| it.is_in_force && rng.u8(..5) == 0)
        {
            Some(last) => {
                let redone = peer.undo(last.committed.clone()).await.unwrap();
                self.has_warned |= redone.maybe_removed > 0;
                last.is_in_force = false;
            }
            None => {
                let (filter, ops, is_of_everything) = self.draw_filter(group, rng);
                let undone = peer.undo(filter.clone()).await.unwrap();
                self.has_warned |= undone.maybe_removed > 0;
                let digest = peer.digest();
                peer.undo(filter).await.unwrap();
                assert_eq!(peer.digest(), digest, "a second run changed something");
                let (is_in_force, round) = (true, self.rounds.len() - 1);
                self.undos.push(Undo {
                    ops,
                    is_of_everything,
                    committed: undone.committed,
                    is_in_force,
                    round,
                });
            }
        }
        let now = peer.now();
        let replicas = [
            copy_of(&peer, now),
            self.model(false, now),
            self.model(true, now),
        ];
        sleep(Duration::from_secs(1)).await;
        let sets = SETS[..5].iter().map(|set| id(set));
        let judge = |set: SetId| MEMBERS.map(|it| self.judge(&set, it, &replicas, now));
        sets.flat_map(judge).collect()
    }
}

fn tell(seed: u64) -> Vec<Outcome> {
    let simulation = Simulation::new(DEVICES)
        .seed(seed)
        .history(Retention::default());
    let simulation = simulation.commit_time(Duration::from_millis(1));
    simulation
        .latency(Duration::from_millis(50))
        .run(async |group| {
            let (mut story, mut outcomes, rng) =
                (Story::default(), Vec::new(), &mut Rng::with_seed(seed));
            let (has_partitions, mut apart) = (seed.is_multiple_of(3), None);
            group.converge().await;
            sleep(Duration::from_secs(5)).await;
            for step in 0..45 {
                if has_partitions && rng.u8(..6) == 0 {
                    apart = apart.xor(Some(rng.usize(..DEVICES)));
                    story.play(group, rng, &[], apart).await;
                } else if step > 25 && rng.u8(..3) == 0 {
                    outcomes.extend(story.undo(group, rng).await);
                } else {
                    let count = rng.choice([1, 1, 2, 3]).unwrap();
                    let devices = rng.choose_multiple(0..DEVICES, count);
                    story.play(group, rng, &devices, apart).await;
                }
            }
            outcomes
        })
}

#[test]
fn undo_gives_what_a_replay_without_the_chosen_writes_gives() {
    let seeds = std::env::var("DOTSET_SEEDS").map_or(40, |it| it.parse().unwrap());
    let mut counts = BTreeMap::<_, usize>::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        tell(seed)
            .into_iter()
            .for_each(|it| *counts.entry(it).or_default() += 1);
    }
    println!("{counts:?}");
    let differing = counts.range(Outcome::ChangedSince..).map(|it| it.1);
    assert!(
        differing.sum::<usize>() * 20 < counts[&Outcome::Same],
        "{counts:?}"
    );
}
