//! Maps, against a naive model and in stories.

use std::collections::{BTreeMap, BTreeSet};

use dotset::crdt::{Delta, Dot, MapId, Member, Merged, Put, Replica, Timestamp, Write, WriteError};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::{replica, set};

/// Some are prefixes of others, and one is too long to be kept inline.
const KEYS: [&str; 4] = ["a", "ab", "a key that is longer than thirty bytes", "b"];

fn map() -> MapId {
    "m".parse().unwrap()
}

fn at(millis: u64) -> Timestamp {
    Timestamp::from_millis(millis)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.into()).unwrap()
}

#[derive(Clone, Debug, PartialEq)]
struct Made {
    key: String,
    value: String,
    order: u64,
    deadline: Option<Timestamp>,
}

/// Every put ever made, and every dot ever retired.
#[derive(Debug, Default, PartialEq)]
struct Model {
    made: BTreeMap<Dot, Made>,
    retired: BTreeSet<Dot>,
}

impl Model {
    fn learn(&mut self, delta: &Delta) {
        for (dot, entry) in delta.live() {
            let put = entry.put().unwrap();
            let (key, value) = (text(put.key), text(put.value));
            let (order, deadline) = (put.order, put.deadline);
            self.made.insert(
                dot,
                Made {
                    key,
                    value,
                    order,
                    deadline,
                },
            );
        }
        let retired = delta.removed().runs().iter().flat_map(|run| run.dots());
        self.retired.extend(retired);
    }

    /// The greatest first.
    fn live(&self, key: &str) -> Vec<(Dot, &Made)> {
        let made = self.made.iter().map(|(dot, made)| (*dot, made));
        let mut live: Vec<_> = made
            .filter(|(dot, made)| made.key == key && !self.retired.contains(dot))
            .collect();
        live.sort_by_key(|&(dot, made)| std::cmp::Reverse((made.order, dot)));
        live
    }

    fn values(&self, key: &str, now: Timestamp) -> Vec<String> {
        let live = self.live(key).into_iter().map(|(_, made)| made);
        live.filter(|made| made.deadline.is_none_or(|deadline| now < deadline))
            .map(|made| made.value.clone())
            .collect()
    }
}

/// A replica, its model, and the map as a watcher of its changes would have it.
struct Checked {
    replica: Replica,
    model: Model,
    now: Timestamp,
    watched: BTreeMap<String, String>,
    rivals: BTreeMap<String, Vec<String>>,
}

impl Checked {
    fn write(&mut self, key: &str, write: &Write, deadline: Option<Timestamp>) -> Delta {
        let (delta, merged) = self.replica.write(write).unwrap();
        let (observed, mut said) = (self.model.live(key), Model::default());
        said.learn(&delta);
        assert_eq!(said.retired, observed.iter().map(|(dot, _)| *dot).collect());
        let after_observed = observed.first().map_or(0, |(_, made)| made.order + 1);
        let made = write.value().map(|value| Made {
            key: key.into(),
            value: text(value),
            order: after_observed.max(self.now.as_millis()),
            deadline,
        });
        assert!(said.made.into_values().eq(made));
        self.model.learn(&delta);
        self.hear(&merged);
        delta
    }

    fn hear(&mut self, merged: &Merged) {
        let changes = merged.map_changes();
        let keys: BTreeSet<_> = changes.iter().map(|change| &change.key).collect();
        assert_eq!(keys.len(), changes.len(), "changes are net");
        assert!(changes.is_sorted_by_key(|change| change.value.is_some()));
        for change in changes {
            assert!(change.value != change.previous || change.rivals() != change.previous_rivals());
            let texts = |values: &[Member]| Vec::from_iter(values.iter().map(|it| text(it)));
            let rivals = self
                .rivals
                .insert(text(&change.key), texts(change.rivals()));
            assert_eq!(rivals.unwrap_or_default(), texts(change.previous_rivals()));
            let previous = match &change.value {
                Some(value) => self.watched.insert(text(&change.key), text(value)),
                None => self.watched.remove(&text(&change.key)),
            };
            assert_eq!(previous, change.previous.as_deref().map(text));
        }
    }

    fn check(&self) {
        let mut winners = BTreeMap::new();
        for key in KEYS {
            let values = self.model.values(key, self.now);
            let all = self.replica.get_all(&map(), key);
            assert!(
                all.iter()
                    .map(|value| text(value))
                    .eq(values.iter().cloned())
            );
            assert_eq!(self.replica.get(&map(), key).as_ref(), all.first());
            let mut listed = BTreeSet::new();
            let rivals = values.iter().filter(|it| listed.insert(*it)).skip(1);
            assert!(rivals.eq(self.rivals.get(key).into_iter().flatten()));
            winners.extend(values.first().map(|value| (key.to_owned(), value.clone())));
        }
        assert_eq!(self.watched, winners);
        assert_eq!(self.replica.key_count(&map()), winners.len());
        for prefix in ["", "a", "ab", "c"] {
            let pairs = self.replica.pairs(&map(), prefix).into_iter();
            let expected = winners.clone().into_iter();
            assert!(
                pairs
                    .map(|(key, value)| (text(&key), text(&value)))
                    .eq(expected.filter(|(key, _)| key.starts_with(prefix)))
            );
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Put(&'static str, u8, Option<u64>),
    Remove(&'static str),
    SetTime(u64),
    /// Any piece of any earlier delta, cut to any size.
    Deliver(Index, usize, Index),
    /// The whole state joins the deltas that may be delivered.
    Publish,
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let key = || prop::sample::select(&KEYS[..]);
    let step = prop_oneof![
        4 => (key(), ..3u8, prop::option::weighted(0.3, ..9u64))
            .prop_map(|(key, value, deadline)| Step::Put(key, value, deadline)),
        1 => key().prop_map(Step::Remove),
        1 => (..9u64).prop_map(Step::SetTime),
        7 => (any::<Index>(), ..400usize, any::<Index>())
            .prop_map(|(delta, size, piece)| Step::Deliver(delta, size, piece)),
        1 => Just(Step::Publish),
    ];
    prop::collection::vec((..3usize, step), ..80)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_map_matches_a_naive_model_under_any_cut_order_and_repetition(steps in steps()) {
        play(&steps);
    }
}

fn play(steps: &[(usize, Step)]) {
    let mut replicas = [1, 2, 3].map(|writer| Checked {
        rivals: BTreeMap::new(),
        replica: replica(writer),
        model: Model::default(),
        now: at(0),
        watched: BTreeMap::new(),
    });
    let mut deltas = vec![Delta::default()];
    for (who, step) in steps {
        let here = &mut replicas[*who];
        match *step {
            Step::Put(key, value, deadline) => {
                let (value, deadline) = ("v".repeat(20 * usize::from(value)), deadline.map(at));
                let write = match deadline {
                    Some(deadline) => Write::put_until(&map(), key, value, deadline),
                    None => Write::put(&map(), key, value),
                };
                deltas.push(here.write(key, &write, deadline));
            }
            Step::Remove(key) => {
                deltas.push(here.write(key, &Write::remove_key(&map(), key), None))
            }
            Step::SetTime(now) => {
                here.now = at(now);
                let merged = here.replica.advance_time(here.now, usize::MAX);
                here.hear(&merged);
            }
            Step::Deliver(delta, size, piece) => {
                let mut pieces = delta.get(&deltas).split(size);
                pieces.push(delta.get(&deltas).clone());
                let piece = Delta::from_bytes(&piece.get(&pieces).to_bytes()).unwrap();
                let merged = here.replica.merge(&piece);
                here.model.learn(&piece);
                here.hear(&merged);
            }
            Step::Publish => deltas.push(here.replica.state()),
        }
        here.check();
    }
    for here in &mut replicas {
        deltas
            .iter()
            .rev()
            .for_each(|delta| drop(here.replica.merge(delta)));
    }
    let [a, b, c] = replicas.map(|here| here.replica.state());
    assert!(a == b && b == c);
}

#[test]
fn a_clock_a_year_fast_wins_a_race_and_cannot_block_a_later_put() {
    let (mut honest, mut fast) = (replica(2), replica(1));
    honest.set_time(at(1000));
    fast.set_time(at(365 * 86_400_000));
    let racing = honest.put(&map(), "k", "racing").unwrap();
    honest.merge(&fast.put(&map(), "k", "fast").unwrap());
    fast.merge(&racing);
    assert_eq!(
        honest.get_all(&map(), "k"),
        ["fast", "racing"].map(Member::new)
    );

    // Even where the later put arrives without the retirement of the earlier ones.
    let later = honest.put(&map(), "k", "later").unwrap();
    fast.merge(&later.split(0)[0]);
    assert_eq!(fast.get(&map(), "k"), Some(Member::new("later")));
}

#[test]
fn limits_are_refused_by_name_and_the_largest_entry_travels() {
    let (mut a, key, value) = (
        replica(1),
        [1; Put::MAX_KEY_LEN + 1],
        [2; Put::MAX_VALUE_LEN + 1],
    );
    assert_eq!(a.put(&map(), key, ""), Err(WriteError::KeyTooLong(1025)));
    assert_eq!(
        a.put(&map(), "", value),
        Err(WriteError::ValueTooLong(30_721))
    );
    let add = a.write(&Write::add(map().as_ref(), "k"));
    assert_eq!(add.err(), Some(WriteError::NeedsValue(map())));
    let delta = a
        .put_until(&map(), &key[1..], &value[1..], at(u64::MAX))
        .unwrap();
    assert_eq!(Delta::from_bytes(&delta.to_bytes()), Ok(delta));
}

#[test]
fn a_map_is_no_set_and_exports_its_winners() {
    let (mut a, mut b) = (replica(1), replica(2));
    a.add(&set("m"), "member").unwrap();
    for number in 0..200 {
        a.put_until(&map(), format!("key {number}"), "value", at(number))
            .unwrap();
    }
    assert!(a.sets().iter().map(|set| set.entries).eq([1]));
    assert!(
        a.maps()
            .iter()
            .map(|map| (map.keys, map.entries))
            .eq([(199, 200)])
    );
    assert!(a.members(map().as_ref()).is_empty() && "m:map".parse::<dotset::SetId>().is_err());
    for write in a.export(map().as_ref()) {
        b.write(&write).unwrap();
    }
    b.set_time(at(100));
    assert_eq!(b.pairs(&map(), "key 1").len(), 99);
}

#[test]
fn puts_keep_their_bytes() {
    let mut a = replica(7);
    a.set_time(at(300));
    let puts = [
        a.put(&map(), "k", "v"),
        a.put_until(&map(), "l", "w", at(301)),
    ];
    let delta: Delta = puts.into_iter().map(Result::unwrap).collect();
    let head = b"\x01\x01m\x04\x01\x07\0\0\0\0\0\0\0\x01\x01\0\x02";
    let bodies = b"\x06\0\xac\x02\x01kv\x08\x01\xac\x02\xad\x02\x01lw";
    assert_eq!(delta.to_bytes(), [&head[..], bodies, b"\0"].concat());
}

#[test]
fn overwrites_leave_nothing_behind() {
    let (mut rng, mut a) = (fastrand::Rng::with_seed(1), replica(1));
    for number in 0..20_000 {
        a.put(&map(), rng.u8(..100).to_string(), number.to_string())
            .unwrap();
    }
    assert_eq!((a.entry_count(), a.seen().count()), (100, 1));
}
