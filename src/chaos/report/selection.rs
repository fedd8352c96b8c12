//! Which peers of a large group get a row in the chart.

use std::{cmp::Reverse, collections::BTreeSet};

use super::Run;
use crate::chaos::Mishap;

const MAX_ROWS: usize = 17;
/// While other peers lack a row, the killed get no more than this, and so do the guests.
const FEW: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Member,
    Guest,
    Killed,
}

fn standings(run: &Run) -> Vec<Standing> {
    let mut standings = vec![Standing::Guest; run.peers.len()];
    standings[..run.members].fill(Standing::Member);
    let kills = run.mishaps().filter(|&(_, mishap)| mishap == Mishap::Kill);
    for peer in kills.filter_map(|(moment, _)| moment.peer) {
        standings[peer] = Standing::Killed;
    }
    standings
}

/// The blamed peer, a few guests, a few of the killed, and otherwise surviving members. Of each
/// kind, those that met a mishap come first, and then those that fell furthest behind.
pub fn choose(run: &Run, peak: impl Fn(usize) -> usize) -> Vec<usize> {
    let struck: BTreeSet<_> = run.mishaps().filter_map(|(it, _)| it.peer).collect();
    let (standings, blamed) = (standings(run), run.blamed());
    let mut ranked: Vec<_> = (0..run.peers.len()).collect();
    ranked.sort_by_cached_key(|peer| (!struck.contains(peer), Reverse(peak(*peer))));
    let of = |standing| {
        let standings = &standings;
        (ranked.iter().copied()).filter(move |&peer| standings[peer] == standing)
    };
    let wanted = (blamed.into_iter())
        .chain(of(Standing::Guest).take(FEW))
        .chain(of(Standing::Killed).take(FEW))
        .chain(
            [Standing::Member, Standing::Guest, Standing::Killed]
                .into_iter()
                .flat_map(of),
        );
    let mut rows = BTreeSet::new();
    for peer in wanted {
        if rows.len() < MAX_ROWS {
            rows.insert(peer);
        }
    }
    rows.into_iter().collect()
}

/// Says whom `rows` are a part of, unless they are everyone.
pub fn caption(run: &Run, rows: &[usize]) -> Option<String> {
    let standings = standings(run);
    let kinds = [
        (Standing::Member, "members that were not killed"),
        (Standing::Guest, "guests that were not killed"),
        (Standing::Killed, "that were killed"),
    ];
    let shares = kinds.into_iter().filter_map(|(standing, kind)| {
        let all = standings.iter().filter(|&&it| it == standing).count();
        let shown = rows.iter().filter(|&&it| standings[it] == standing).count();
        (all > 0).then(|| format!("{shown} of {all} {kind}"))
    });
    let shares = shares.collect::<Vec<_>>().join(", ");
    (rows.len() < run.peers.len()).then(|| {
        format!(
            "There are rows for {shares}. They go to any peer that is blamed, then to those that met a mishap or fell furthest behind."
        )
    })
}
