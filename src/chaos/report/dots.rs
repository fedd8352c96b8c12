//! The dots after a row's words: the first few, and always those that the finding names.

use std::fmt::{self, Write};

use crate::{
    chaos::captions::NamedRun,
    crdt::{Dot, Run},
};

/// How many dots or ranges a row has, beside the marked ones.
const MAX_UNMARKED: usize = 6;
/// A run of this many dots is written as a range.
const SHORTEST_RANGE: u64 = 4;
/// No writer makes this many dots. A liar claims to remove all that it ever will.
const ENDLESS: u64 = 1 << 62;

/// `about` is the blamed dot, and then any other that the finding names.
pub fn write(page: &mut String, runs: &[NamedRun], about: &[Dot]) -> fmt::Result {
    let mut unmarked = 0;
    for part in runs.iter().flat_map(|&run| parts(run, about)) {
        match about.iter().position(|&dot| part.contains(dot)) {
            Some(0) => write!(page, " <mark>{}</mark>", spell(part))?,
            Some(_) => write!(page, r#" <mark class="other">{}</mark>"#, spell(part))?,
            None => {
                if unmarked < MAX_UNMARKED {
                    write!(page, " <small>{}</small>", spell(part))?;
                } else if unmarked == MAX_UNMARKED {
                    page.push_str(" <small>…</small>");
                }
                unmarked += 1;
            }
        }
    }
    Ok(())
}

/// Cuts `named` into single dots and long ranges. Each of `about` stands alone.
fn parts(named: NamedRun, about: &[Dot]) -> Vec<NamedRun> {
    let alone = about.iter().filter(|&&dot| named.contains(dot));
    let mut cuts: Vec<_> = alone
        .flat_map(|dot| [dot.counter, dot.counter + 1])
        .collect();
    cuts.extend([named.run.start, named.run.end]);
    cuts.sort();
    let runs = cuts.windows(2).flat_map(|ends| {
        let run = Run {
            start: ends[0],
            end: ends[1],
            ..named.run
        };
        match run.len() {
            SHORTEST_RANGE.. => vec![run],
            _ => run.dots().map(Run::from).collect(),
        }
    });
    runs.map(|run| NamedRun { run, ..named }).collect()
}

/// Such as `+A:3`, or `−B2:4–9`.
fn spell(named: NamedRun) -> String {
    let (run, sign) = (named.run, if named.is_live { '+' } else { '−' });
    let first = format!("{sign}{}:{}", named.writer, run.start);
    match run.len() {
        1 => first,
        ENDLESS.. => format!("{first}–∞"),
        _ => format!("{first}–{}", run.end - 1),
    }
}
