//! The kernel's speed.

use anyhow::Result;

use super::{Bench, Contender, best_of, heap_per_member, label, probe};
use crate::{
    sets::{Library, Shape, Subject},
    table::{Figure, Row, Target, Unit, short},
};

const NEAR_STD: Target = Target::AtMostTimes(1.5);

/// The probe `name`, for `subject`, in a row whose size is `row_count`.
fn contender(name: &str, subject: Subject, row_count: usize) -> Contender<'_> {
    let label = label(&subject.name(), subject.count, row_count);
    Contender::new(label, move || probe(name, subject))
}

/// The probe `name` against the libraries, and against an insert into each of std's collections.
pub fn write(
    bench: &Bench,
    shape: Shape,
    name: &str,
    work: &str,
    slow_divisor: usize,
) -> Result<Vec<Row>> {
    let count = bench.size(1_000_000);
    let subject = Subject::new(shape, count);
    let locals: &[_] = match shape {
        Shape::Set => &[Library::Std, Library::Foldhash],
        Shape::Map => &[Library::Std],
    };
    let inserts = (locals.iter()).map(|&local| contender("add", subject.of(local), count));
    let libraries = Library::replicated()
        .map(|library| contender(name, subject.of(library).affordable(slow_divisor), count));
    let figures = best_of(inserts.chain(libraries))?;
    let (inserts, libraries) = figures.split_at(locals.len());
    let work = format!("{work} at {}", short(count));
    let mut rows = vec![Row::of(&work, Target::Best, Unit::Seconds, libraries)];
    rows.extend(inserts.iter().map(|insert| {
        Row::new(&work, NEAR_STD, Unit::Seconds, libraries[0].value).against(insert.clone())
    }));
    Ok(rows)
}

/// Members that are too long to be kept inline.
pub fn add_long(bench: &Bench) -> Result<Vec<Row>> {
    let (count, mut rows) = (bench.size(1_000_000), Vec::new());
    for len in [64, 256] {
        let subject = Subject {
            len,
            ..Subject::new(Shape::Set, count)
        };
        let subjects = [subject, subject.of(Library::Foldhash)];
        let times = best_of(subjects.map(|subject| contender("add", subject, count)))?;
        let at = format!("at {}, members of {len} B", short(count));
        rows.extend([
            Row::of(format!("kernel add {at}"), NEAR_STD, Unit::Seconds, &times),
            Row::new(
                format!("heap per member {at}"),
                Target::None,
                Unit::Bytes,
                heap_per_member(subject)?,
            )
            .against(Figure::new(
                subjects[1].name(),
                heap_per_member(subjects[1])?,
            )),
        ]);
    }
    Ok(rows)
}

pub fn contains(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.size(1_000_000);
    let subject = Subject::new(Shape::Set, count);
    let libraries = [Library::Dotset, Library::Foldhash, Library::Std];
    let figures = best_of(libraries.map(|it| contender("contains", subject.of(it), count)))?;
    let work = format!("`contains` at {}", short(count));
    Ok(vec![
        Row::of(work, NEAR_STD, Unit::Seconds, &figures[..2]).beside(&figures[2..]),
    ])
}

/// dotset against itself at a tenth of the size.
pub fn scale(bench: &Bench) -> Result<Vec<Row>> {
    let counts = [bench.size(10_000_000), bench.size(1_000_000)];
    let name = |count| format!("dotset at {}", short(count));
    let times = best_of(counts.map(|count| {
        Contender::new(name(count), move || {
            probe("add", Subject::new(Shape::Set, count))
        })
    }))?;
    let heap = |count| {
        anyhow::Ok(Figure::new(
            name(count),
            heap_per_member(Subject::new(Shape::Set, count))?,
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
