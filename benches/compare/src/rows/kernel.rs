//! The kernel's speed.

use anyhow::Result;

use super::{Bench, Contender, HASH_SET, best_of, heap_per_member, label, probe};
use crate::{
    sets::Library,
    table::{Figure, Row, Target, Unit, short},
};

/// The probe `name` against a `HashSet` insert, and against the libraries.
pub fn write(bench: &Bench, name: &str, work: &str, slow_divisor: usize) -> Result<Vec<Row>> {
    let count = bench.size(1_000_000);
    let libraries = Library::all().map(|library| {
        let own_count = library.affordable(count, slow_divisor);
        Contender::new(label(&library.name(), own_count, count), move || {
            probe(name, own_count, Some(library))
        })
    });
    let hash_set = Contender::new(HASH_SET, || probe("add", count, None));
    let figures = best_of(std::iter::once(hash_set).chain(libraries))?;
    let (hash_set, libraries) = (&figures[0], &figures[1..]);
    let work = format!("{work} at {}", short(count));
    Ok(vec![
        Row::of(&work, Target::Best, Unit::Seconds, libraries),
        Row::of(
            &work,
            Target::AtMostTimes(1.5),
            Unit::Seconds,
            &[libraries[0].clone(), hash_set.clone()],
        ),
    ])
}

pub fn contains(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.size(1_000_000);
    let figures = best_of([
        Contender::new("dotset", || probe("contains", count, Some(Library::Dotset))),
        Contender::new(HASH_SET, || probe("contains", count, None)),
    ])?;
    Ok(vec![Row::of(
        format!("`contains` at {}", short(count)),
        Target::AtMostTimes(1.5),
        Unit::Seconds,
        &figures,
    )])
}

/// dotset against itself at a tenth of the size.
pub fn scale(bench: &Bench) -> Result<Vec<Row>> {
    let counts = [bench.size(10_000_000), bench.size(1_000_000)];
    let name = |count| format!("dotset at {}", short(count));
    let times = best_of(counts.map(|count| {
        Contender::new(name(count), move || {
            probe("add", count, Some(Library::Dotset))
        })
    }))?;
    let heap = |count| {
        anyhow::Ok(Figure::new(
            name(count),
            heap_per_member(count, Some(Library::Dotset))?,
        ))
    };
    let (large, target) = (short(counts[0]), Target::AtMostTimes(1.5));
    Ok(vec![
        Row::of(
            format!("kernel add at {large}"),
            target,
            Unit::Seconds,
            &times,
        ),
        Row::of(
            format!("heap per member at {large}"),
            target,
            Unit::Bytes,
            &[heap(counts[0])?, heap(counts[1])?],
        ),
    ])
}
