//! Properties that hold for every history.

use std::collections::BTreeSet;

use dotset::crdt::{ChangeKind, Delta, Policy, Replica, SetId};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::{model::Facts, replica};

const REPLICAS: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    Write {
        at: usize,
        member: u8,
        is_add: bool,
    },
    /// Any earlier delta, so in any order and any number of times; and of it, any piece.
    Deliver {
        to: usize,
        delta: Index,
        max_bytes: usize,
        piece: Index,
    },
    /// The replica's whole state joins the deltas that may be delivered.
    Publish {
        from: usize,
    },
}

fn history() -> impl Strategy<Value = (Policy, Vec<Step>)> {
    let step = prop_oneof![
        4 => (..REPLICAS, ..4u8, prop::bool::weighted(0.6)).prop_map(|(at, member, is_add)| Step::Write { at, member, is_add }),
        6 => (..REPLICAS, any::<Index>(), ..400usize, any::<Index>())
            .prop_map(|(to, delta, max_bytes, piece)| Step::Deliver { to, delta, max_bytes, piece }),
        1 => (..REPLICAS).prop_map(|from| Step::Publish { from }),
    ];
    (
        prop::sample::select(Policy::ALL),
        prop::collection::vec(step, ..80),
    )
}

/// A replica, its model, and the members as a watcher of its changes would have them.
struct Checked {
    replica: Replica,
    model: Facts,
    watched: BTreeSet<u8>,
}

impl Checked {
    fn write(&mut self, set: &SetId, member: u8, is_add: bool) -> Option<Delta> {
        let expected =
            self.model
                .write(set.policy().unwrap(), self.replica.writer(), member, is_add);
        let delta = if is_add {
            self.replica.add(set, [member])
        } else {
            self.replica.remove(set, [member])
        }
        .ok();
        assert_eq!(delta.as_ref().map(Facts::of), expected);
        self.model.learn(&expected?);
        self.watched = self.model.members();
        delta
    }

    fn merge(&mut self, delta: &Delta) {
        let before = self.replica.fingerprint();
        let merged = self
            .replica
            .merge(&Delta::from_bytes(&delta.to_bytes()).unwrap());
        assert_eq!(merged.is_empty(), self.replica.fingerprint() == before);
        self.model.learn(&Facts::of(delta));
        let changed: BTreeSet<_> = merged
            .changes()
            .iter()
            .map(|change| change.member[0])
            .collect();
        assert_eq!(changed.len(), merged.changes().len(), "changes are net");
        for change in merged.changes() {
            match change.kind {
                ChangeKind::Added => assert!(self.watched.insert(change.member[0])),
                ChangeKind::Removed => assert!(self.watched.remove(&change.member[0])),
            }
        }
    }

    fn check(&self, set: &SetId) {
        let members = self.model.members();
        assert!(
            self.replica
                .members(set)
                .iter()
                .map(|member| member[0])
                .eq(members.iter().copied())
        );
        assert!(
            (0..4).all(|member| self.replica.contains(set, [member]) == members.contains(&member))
        );
        assert_eq!(self.replica.member_count(set), members.len());
        assert_eq!(self.watched, members);
        let state = Facts::of(&self.replica.state());
        assert!(state.made.into_iter().eq(self.model.live()));
        assert_eq!(state.retired, self.model.retired);
    }
}

/// Plays the history against the model, and returns the replicas and all deltas.
fn play(policy: Policy, steps: &[Step]) -> (Vec<Replica>, Vec<Delta>) {
    let set = SetId::new("set", policy).unwrap();
    let checked = |writer| Checked {
        replica: replica(writer as u64),
        model: Facts::default(),
        watched: BTreeSet::new(),
    };
    let mut replicas: Vec<_> = (0..REPLICAS).map(checked).collect();
    let mut deltas = vec![Delta::default()];
    for step in steps {
        match *step {
            Step::Write { at, member, is_add } => {
                deltas.extend(replicas[at].write(&set, member, is_add))
            }
            Step::Publish { from } => deltas.push(replicas[from].replica.state()),
            Step::Deliver {
                to,
                delta,
                max_bytes,
                piece,
            } => {
                let pieces = delta.get(&deltas).split(max_bytes);
                assert_eq!(
                    &pieces.iter().cloned().collect::<Delta>(),
                    delta.get(&deltas)
                );
                if !pieces.is_empty() {
                    replicas[to].merge(piece.get(&pieces));
                }
            }
        }
        replicas.iter().for_each(|replica| replica.check(&set));
    }
    (
        replicas
            .into_iter()
            .map(|checked| checked.replica)
            .collect(),
        deltas,
    )
}

fn join(a: &Delta, b: &Delta) -> Delta {
    let mut both = replica(99);
    both.merge(a);
    both.merge(b);
    both.state()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_policy_matches_a_naive_model_under_any_cut_order_and_repetition((policy, steps) in history()) {
        let (mut replicas, deltas) = play(policy, &steps);
        for replica in &mut replicas {
            deltas.iter().rev().for_each(|delta| drop(replica.merge(delta)));
        }
        prop_assert!(replicas.iter().all(|replica| replica.state() == replicas[0].state()));
        prop_assert!(replicas.iter().all(|replica| replica.fingerprint() == replicas[0].fingerprint()));
    }

    #[test]
    fn merge_is_commutative_associative_and_idempotent((policy, steps) in history()) {
        let (replicas, _) = play(policy, &steps);
        let [a, b, c] = [0, 1, 2].map(|index| replicas[index].state());
        prop_assert_eq!(join(&a, &b), join(&b, &a));
        prop_assert_eq!(join(&join(&a, &b), &c), join(&a, &join(&b, &c)));
        prop_assert_eq!(&join(&a, &a), &a);
        prop_assert_eq!(a == b, replicas[0].fingerprint() == replicas[1].fingerprint());
    }

    #[test]
    fn one_pass_of_repair_is_a_merge_of_the_whole_state((policy, steps) in history()) {
        let (mut replicas, _) = play(policy, &steps);
        let mut responder = replicas.pop().unwrap();
        let expected = join(&replicas[0].state(), &responder.state());
        dotset::internals::repair(&mut replicas[0], &mut responder);
        prop_assert_eq!(replicas[0].state(), expected);
    }

    #[test]
    fn a_damaged_encoding_is_refused_or_merges_without_a_panic((policy, steps) in history(), at in any::<Index>(), byte: u8) {
        let (mut replicas, _) = play(policy, &steps);
        let mut bytes = replicas[0].state().to_bytes();
        prop_assert!(Delta::from_bytes(&bytes[..at.index(bytes.len())]).is_err());
        *at.get_mut(&mut bytes) = byte;
        if let Ok(delta) = Delta::from_bytes(&bytes) {
            replicas[1].merge(&delta);
            prop_assert!(replicas[1].merge(&delta).is_empty());
        }
    }
}
