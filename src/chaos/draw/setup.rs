//! What a seed draws once: the group, its sets and its faults.

use std::num::NonZeroU64;

use fastrand::Rng;

use super::{millis, pick, some_of, spec};
use crate::{
    chaos::{Flaw, Maps, Plan, Topology, kinds::Tested, plan::LARGEST_FIXED, schedule::Setup},
    crdt::{MapId, Policy, Right, SetId},
    device::Grant,
    faults::FaultSpec,
};

pub fn draw_setup(plan: &Plan, tested: Tested, seed: u64, rng: &mut Rng) -> Setup {
    let peers = plan.peers.unwrap_or(rng.u32(2..=7) as usize);
    let topology = match pick(rng, Topology::ALL) {
        _ if peers > LARGEST_FIXED => Topology::Mesh,
        drawn => drawn,
    };
    let plain = Setup::plain(peers, seed);
    let topology = plan.topology.unwrap_or(topology);
    let departed = pick(rng, &[0, 0, 20, 200]);
    let grants = draw_guests(plan, rng);
    let drawn = Setup {
        tested,
        peers: peers + grants.len(),
        grants,
        topology,
        bandwidth: NonZeroU64::new(pick(rng, &[0, 0, 0, 4000, 64_000])),
        departed: if topology == Topology::Mesh {
            departed
        } else {
            0
        },
        latency: millis(pick(rng, &[1, 5, 40])),
        disk: millis(pick(rng, &[1, 10, 60, 400])),
        notice: millis(pick(rng, &[0, 300, 3000])),
        frame_bytes: pick(rng, &[100, 300, 1000, plain.frame_bytes]),
        exact_bytes: pick(rng, &[16, 64, plain.exact_bytes]),
        queue_bytes: pick(rng, &[500, plain.queue_bytes, plain.queue_bytes]),
        // A low threshold gives a few members a tree. With 3, they may disagree on whether to use it.
        tree_above: match seed % 4 {
            1 if plan.peers.is_none() => 1,
            3 if plan.peers.is_none() => 3,
            _ => plain.tree_above,
        },
        grace: millis(pick(rng, &[500, 3000])),
        flaw: plan.flaw,
        ..plain.clone()
    };
    match tested {
        Tested::Sync => drawn,
        // An app's peers keep the shipped sizes, which decide what a neighbour sees of a batch.
        Tested::Protocol | Tested::App => Setup {
            tested,
            topology,
            latency: drawn.latency,
            disk: drawn.disk,
            notice: if tested == Tested::App {
                drawn.notice
            } else {
                plain.notice
            },
            ..plain
        },
    }
}

pub fn draw_policies(rng: &mut Rng) -> Vec<Policy> {
    let some = some_of(rng, Policy::ALL);
    if some.is_empty() {
        vec![Policy::AddWins]
    } else {
        some
    }
}

pub fn sets(policies: &[Policy], maps: Maps, setup: &Setup) -> Vec<SetId> {
    // A second name lets a guest have two rights.
    let second = policies.first().filter(|_| !setup.grants.is_empty());
    let named = policies.iter().map(|policy| ("s", policy));
    let named = named.chain(second.map(|policy| ("t", policy)));
    let set = |(name, &policy)| SetId::new(name, policy).expect("a letter names a set");
    let sets = named.filter(|_| maps != Maps::Only).map(set);
    let map = MapId::new("k").expect("a letter names a map");
    let map = (maps != Maps::None).then(|| map.as_ref().clone());
    sets.chain(map).collect()
}

pub fn draw_faults(rng: &mut Rng) -> FaultSpec {
    let parts = [
        format!("drop={}", pick(rng, &[0.05, 0.3, 0.5, 0.9])),
        format!("duplicate={}", pick(rng, &[0.05, 0.2, 0.5])),
        format!("delay=0ms..{}ms", pick(rng, &[20, 200, 1500])),
        format!("replay={}", pick(rng, &[0.01, 0.1])),
        pick(
            rng,
            &["", "", "only=push", "only=repair", "drop=1,only=push"],
        )
        .into(),
    ];
    spec(&some_of(rng, &parts).join(","))
}

fn draw_guests(plan: &Plan, rng: &mut Rng) -> Vec<Grant> {
    let mut mishaps = plan.mishaps.iter().flatten();
    let needed =
        plan.flaw.is_some_and(Flaw::needs_guests) || mishaps.any(|mishap| mishap.needs_guests());
    let count = match pick(rng, &[0, 0, 0, 1, 2, 3]) {
        drawn if needed => drawn.max(2),
        _ if plan.peers.is_some() => 0,
        drawn => drawn,
    };
    let mut rng = rng.fork();
    let grants = (0..plan.guests.unwrap_or(count)).map(|_| draw_grant(&mut rng));
    grants.collect()
}

pub fn draw_grant(rng: &mut Rng) -> Grant {
    let grant = Grant::default().with_quota(pick(rng, &[5, 50, 100_000, 100_000]));
    ["s", "t", "k"].into_iter().fold(grant, |grant, name| {
        let rights = [
            None,
            Some(Right::Read),
            Some(Right::Add),
            Some(Right::Write),
        ];
        match pick(rng, &rights) {
            Some(right) => grant.with(right, name).expect("a letter names a set"),
            None => grant,
        }
    })
}
