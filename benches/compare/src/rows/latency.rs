//! From a write until a neighbour hears of it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{FutureExt, future::BoxFuture};

use super::{Bench, REPEATS};
use crate::{
    bare_quinn,
    members::Members,
    peers::{self, percentile},
    table::{Figure, Row, Target, Unit},
};

type Measure = fn(Arc<Members>) -> BoxFuture<'static, Result<Vec<Duration>>>;

/// dotset first, and last the floor that none of the others can go below.
const CONTENDERS: &[(&str, Measure)] = &[
    ("dotset", |members| peers::latency(members).boxed()),
    #[cfg(feature = "alternatives")]
    ("iroh-docs", |members| {
        crate::iroh_nodes::latency(members).boxed()
    }),
    ("bare quinn", |members| bare_quinn::latency(members).boxed()),
];

pub fn latency(bench: &Bench) -> Result<Vec<Row>> {
    let (members, mut rows) = (Arc::new(Members::new(bench.size(2000))), Vec::new());
    for is_inside in [true, false] {
        let mut samples = vec![Vec::new(); CONTENDERS.len()];
        for _ in 0..REPEATS {
            for ((_, measure), samples) in CONTENDERS.iter().zip(&mut samples) {
                let run = measure(members.clone());
                samples.extend(match is_inside {
                    true => bench.runtime.block_on(bench.runtime.spawn(run))??,
                    false => bench.runtime.block_on(run)?,
                });
            }
        }
        for percent in [50, 99] {
            let figures: Vec<_> = (CONTENDERS.iter().zip(&mut samples))
                .map(|((name, _), samples)| Figure::new(*name, percentile(samples, percent)))
                .collect();
            let (compared, floor) = figures.split_at(figures.len() - 1);
            let from = if is_inside { "inside" } else { "outside" };
            let work = format!("write to visible, from {from} the runtime, p{percent}");
            let row = |target, figures| Row::of(&work, target, Unit::Seconds, figures);
            let near_floor = [compared[0].clone(), floor[0].clone()];
            match percent {
                50 => rows.extend([
                    row(Target::TimesBetter(5.0), compared),
                    row(Target::AtMostTimes(2.5), &near_floor),
                ]),
                _ => rows.push(row(Target::None, compared).beside(floor)),
            }
        }
    }
    Ok(rows)
}
