//! The bytes that a write and a repair send.

use std::{hint::black_box, time::Instant};

use anyhow::{Context, Result, ensure};
use dotset::crdt::Delta;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Bench, REPEATS};
use crate::{
    members::{MEMBER_LEN, Members},
    peers::percentile,
    sets::{Kernel, Library, Repairable, SET_NAME, Set},
    table::{Figure, Row, Target, Unit, short},
    with_repairable,
};

const WRITERS: usize = 5;

pub fn delta(bench: &Bench) -> Result<Vec<Row>> {
    let members = Members::new(bench.size(100_000));
    let sizes = each_library(|library| with_repairable!(library, delta_sizes(&members)))?;
    let given = SET_NAME.len() + MEMBER_LEN;
    let add = format!("add delta, with {given} B of name and member");
    Ok(vec![
        Row::of(
            add,
            Target::AtMost((given + 24) as f64),
            Unit::Bytes,
            &sizes[0],
        ),
        Row::of("remove delta", Target::AtMost(20.0), Unit::Bytes, &sizes[1]),
    ])
}

/// The bytes of one more add, and of its remove.
fn delta_sizes<S: Repairable>(members: &Members) -> Result<[f64; 2]> {
    let (mut source, mut sink) = (S::of(members)?, S::new(1));
    sink.merge_saved(&source.save()?)?;
    let extra = Members::seeded(1, 1);
    let (add, remove) = (
        source.add_encoded(extra.get(0))?,
        source.remove_encoded(extra.get(0))?,
    );
    sink.merge(S::decode(&add)?)?;
    ensure!(sink.contains(extra.get(0)), "the add was lost");
    sink.merge(S::decode(&remove)?)?;
    sink.check(members.iter())?;
    Ok([add.len() as f64, remove.len() as f64])
}

pub fn repair(bench: &Bench) -> Result<Vec<Row>> {
    let members = Members::new(bench.size(100_000));
    let (changes, limits) = ([1, 100, bench.size(10_000)], [150.0, 2e3, 171e3]);
    let sizes = each_library(|library| with_repairable!(library, repair_costs(&members, changes)))?;
    let row = |index: usize| {
        let work = format!(
            "repair at {}, {} changed",
            short(members.count()),
            short(changes[index])
        );
        Row::of(
            work,
            Target::AtMost(limits[index]),
            Unit::Bytes,
            &sizes[index],
        )
    };
    let (changed, count) = (short(changes[2]), short(members.count()));
    let work = format!("catch-up of {changed} changes into {count}, applied whole: time");
    let time = Row::of(work, Target::Best, Unit::Seconds, &sizes[3]);
    Ok((0..changes.len()).map(row).chain([time]).collect())
}

/// The bytes that it takes to catch up after each of three absences, and the best time for the last.
fn repair_costs<S: Repairable>(members: &Members, changes: [usize; 3]) -> Result<[f64; 4]> {
    let mut live: Vec<_> = members.iter().collect();
    let (mut ahead, mut behind) = (S::new(0), S::new(WRITERS as u8));
    let mut shares = live.chunks(live.len().div_ceil(WRITERS));
    shares
        .next()
        .into_iter()
        .flatten()
        .try_for_each(|member| ahead.add(member))?;
    for (number, share) in (1..).zip(shares) {
        let mut writer = S::new(number);
        share.iter().try_for_each(|member| writer.add(member))?;
        ahead.merge_saved(&writer.save()?)?;
    }
    behind.catch_up(&mut ahead)?;

    let extra = Members::seeded(1, REPEATS * changes.iter().sum::<usize>());
    let (mut extra, mut random) = (extra.iter(), fastrand::Rng::with_seed(0));
    let mut absence = |changes: usize| {
        for _ in 0..changes / 2 {
            ahead.remove(live.swap_remove(random.usize(..live.len())))?;
        }
        for member in extra.by_ref().take(changes.div_ceil(2)) {
            ahead.add(member)?;
            live.push(member);
        }
        let started = Instant::now();
        let bytes = behind.catch_up(&mut ahead)?;
        let seconds = started.elapsed().as_secs_f64();
        behind.check(live.iter().copied())?;
        anyhow::Ok((bytes as f64, seconds))
    };
    let mut costs = [0.0; 4];
    for (index, changes) in changes.into_iter().enumerate() {
        (costs[index], costs[3]) = absence(changes)?;
    }
    for _ in 1..REPEATS {
        costs[3] = costs[3].min(absence(changes[2])?.1);
    }
    Ok(costs)
}

pub fn repair_large(bench: &Bench) -> Result<Vec<Row>> {
    let (count, writers) = (bench.size(1_000_000), bench.size(100_000));
    let members = Members::new(2 * count);
    let mut live: Vec<_> = members.iter().collect();
    let mut scattered = written_by(WRITERS, &live)?;
    fastrand::Rng::with_seed(0).shuffle(&mut live);
    live.drain(count..)
        .try_for_each(|member| scattered.remove(member))?;
    let work = |state| format!("repair of one change at {}, {state}", short(count));
    let mut rows = one_change(&work(format!("{} removes", short(count))), scattered, &live)?;
    rows.extend(one_change(
        &work(format!("{} writers", short(writers))),
        written_by(writers, &live)?,
        &live,
    )?);
    Ok(rows)
}

fn written_by(writers: usize, members: &[&str]) -> Result<Kernel> {
    let mut set = Kernel::new(0);
    for (number, share) in (0..).zip(members.chunks(members.len().div_ceil(writers))) {
        set.set_writer(number);
        share.iter().try_for_each(|member| set.add(member))?;
    }
    Ok(set)
}

/// Repairs single changes, adds and removes in turn, with a scan after each.
fn one_change(work: &str, mut ahead: Kernel, live: &[&str]) -> Result<Vec<Row>> {
    const CHANGES: usize = 20;
    let (mut behind, extra) = (ahead.clone(), Members::seeded(1, CHANGES));
    behind.set_writer(u64::MAX);
    let state = ahead.replica.state();
    let (mut most_bytes, mut repairs, mut scans) = (0, Vec::new(), Vec::new());
    for change in 0..CHANGES {
        let adds = change % 2 == 0;
        let member = if adds {
            extra.get(change)
        } else {
            live[change * live.len() / CHANGES]
        };
        if adds {
            ahead.add(member)
        } else {
            ahead.remove(member)
        }?;
        ensure!(
            behind.contains(member) != adds,
            "there is nothing to repair"
        );
        let started = Instant::now();
        most_bytes = behind.catch_up(&mut ahead)?.max(most_bytes);
        repairs.push(started.elapsed());
        ensure!(behind.contains(member) == adds, "the change did not arrive");
        let started = Instant::now();
        black_box(scan(black_box(&state)));
        scans.push(started.elapsed());
    }
    let times = [
        Figure::new("dotset", percentile(&mut repairs, 50)),
        Figure::new("a scan", percentile(&mut scans, 50)),
    ];
    Ok(vec![
        Row::new(
            format!("{work}: most bytes"),
            Target::AtMost(2e3),
            Unit::Bytes,
            most_bytes as f64,
        ),
        Row::of(
            format!("{work}: median CPU"),
            Target::TimesBetter(100.0),
            Unit::Seconds,
            &times,
        ),
    ])
}

/// What a fingerprint would cost with nothing cached, at best: the entries are in one array, and
/// none is copied.
fn scan(state: &Delta) -> u128 {
    let hashes = state.live().map(|(dot, entry)| {
        xxh3_128_with_seed(
            entry.member().unwrap_or_default(),
            dot.writer.bits() ^ dot.counter,
        )
    });
    hashes.fold(0, u128::wrapping_add)
}

/// For each of the `N` figures that `measure` gives, every library's figure.
fn each_library<const N: usize>(
    measure: impl Fn(Library) -> Result<[f64; N]>,
) -> Result<[Vec<Figure>; N]> {
    let mut rows = [const { Vec::new() }; N];
    for library in Library::replicated() {
        for (row, size) in rows
            .iter_mut()
            .zip(measure(library).with_context(|| library.name())?)
        {
            row.push(Figure::new(library.name(), size));
        }
    }
    Ok(rows)
}
