//! The findings as JSON.

use crate::chaos::{Ending, Findings, Violation, report::summary::spread};
use serde_json::{Value, json};

pub fn json(findings: &Findings, command: &str) -> Value {
    let stats = &findings.stats;
    let (hops, copies) = spread(stats);
    let mishaps = stats
        .mishaps
        .iter()
        .map(|(mishap, &times)| (mishap.name(), times));
    let simulated = |value: Value| (!findings.over_quic).then_some(value);
    let seeds = |how| findings.endings.get(&how).map_or(&[][..], |it| &it.seeds);
    let failure = findings.violation.as_ref().map(|violation| {
        let mut fields = violation_json(violation);
        fields["seed"] = findings.shown.seed().into();
        fields["repeat"] = command.into();
        fields["shrunk"] = json!(findings.shrunk.as_ref().map(|shrunk| {
            let mut fields = violation_json(&shrunk.violation);
            fields["steps"] = shrunk.schedule.step_count().into();
            fields["schedule"] = shrunk.schedule.to_string().into();
            fields
        }));
        fields
    });
    json!({
        "runs": findings.runs,
        "violations": findings.violations,
        "failure": failure,
        "operations": stats.operations,
        "waits": stats.waits,
        "mishaps": Value::from_iter(mishaps),
        "dropped": stats.faults.dropped,
        "duplicated": stats.faults.duplicated,
        "delayed": stats.faults.delayed,
        "replayed": stats.faults.replayed,
        "blocked": stats.faults.blocked,
        "bytes": stats.bytes,
        "converged_runs": stats.converged_runs,
        "split_runs": stats.split_runs,
        "uncompared_runs": stats.uncompared_runs,
        "split_seeds": seeds(Ending::Split),
        "uncompared_seeds": seeds(Ending::Uncompared),
        "slowest_convergence_ms": stats.slowest_convergence.as_millis(),
        "messages": simulated(stats.messages.into()),
        "merged": simulated(stats.merged.into()),
        "merged_to_no_effect": simulated(stats.merged_to_no_effect.into()),
        "copies_per_write": simulated(copies.into()),
        "control_bytes": simulated(stats.control_bytes.into()),
        "repair_bytes": simulated(stats.repair_bytes.into()),
        "announced": simulated(stats.announced.into()),
        "asked_for": simulated(stats.asked_for.into()),
        "hops_per_write": simulated(hops.into()),
        "most_hops": simulated(stats.most_hops.into()),
        "most_connections": simulated(stats.most_connections.into()),
        "expired": simulated(stats.expired.into()),
        "keys_rolled_back": simulated(stats.keys_rolled_back.into()),
        "stranded_stamps": simulated(stats.stranded_stamps.into()),
        "equal_views": simulated(stats.equal_views.into()),
        "guests_ahead": simulated(stats.guests_ahead.into()),
        "refused": simulated(stats.refused.into()),
        "out_of_order": simulated(stats.out_of_order.into()),
    })
}

fn violation_json(violation: &Violation) -> Value {
    json!({
        "invariant": violation.invariant.name(),
        "at_ms": violation.at.as_millis(),
        "peer": violation.peer,
        "dot": violation.dot,
        "detail": violation.detail,
    })
}
