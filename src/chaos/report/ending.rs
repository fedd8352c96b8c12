//! Who was compared in a run that passed, and so why a line of the chart may end above zero.

use super::{Run, run::MAX_NAMES};
use crate::words::count;

/// `None` unless the run passed.
pub fn of(run: &Run) -> Option<String> {
    run.trace.agreed_at.filter(|_| run.violation.is_none())?;
    let mut sentences = vec![members(run)];
    if run.stats.equal_views > 0 {
        let guests = count(run.stats.equal_views, "guest");
        sentences.push(format!(
            "{guests} held just what the members show under the grant."
        ));
    }
    if !run.trace.guests_ahead.is_empty() {
        sentences.push(format!(
            "Of the guests, {} also held what a member lacks. That is no violation if the members lost it with their disks or are out of reach, or if the guest lied or is over its quota.",
            run.names(run.trace.guests_ahead.iter().copied())
        ));
    }
    Some(sentences.join(" "))
}

fn members(run: &Run) -> String {
    let pieces = &run.trace.pieces;
    let noun = match run.members < run.peers.len() {
        true => "running member",
        false => "running peer",
    };
    match &pieces[..] {
        [] => "Every peer was killed, so nobody was compared.".into(),
        [piece] if piece.len() == 1 => "Only one peer survived, so nobody was compared.".into(),
        [piece] => match piece.iter().filter(|&&peer| peer < run.members).count() {
            1 => "Only one member survived.".into(),
            members => format!("At the end all {} agreed.", count(members as u64, noun)),
        },
        _ => {
            let named = pieces.iter().take(MAX_NAMES);
            let mut named: Vec<_> = named.map(|it| run.names(it.iter().copied())).collect();
            named.extend(pieces.get(MAX_NAMES).map(|_| "…".into()));
            let compared = match pieces.iter().any(|piece| piece.len() > 1) {
                true => "Only peers of the same piece were compared",
                false => "Nobody was compared",
            };
            format!(
                "Kills left {} pieces that cannot reach each other: {}. {compared}, and a line can end above zero.",
                pieces.len(),
                named.join(" | ")
            )
        }
    }
}
