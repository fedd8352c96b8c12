//! What a run was put through: its faults, settings, grants and mishaps.

use std::{
    collections::BTreeSet,
    fmt::{self, Write},
    time::Duration,
};

use super::{
    Run,
    html::{Escaped, folded},
};
use crate::{
    chaos::{
        Schedule,
        step::{Act, PeerId, Step},
    },
    words::count,
};

/// A longer list has the rest folded. There may be a thousand guests.
const MAX_UNFOLDED: usize = 16;

pub fn simulated(page: &mut String, schedule: &Schedule, run: &Run) -> fmt::Result {
    let end = run.violation.as_ref().map_or(Duration::MAX, |it| it.at);
    list(page, "faults", faults(schedule, end))?;
    // The section's first sentence has the others.
    let is_new = |it: &Setting| !matches!(&*it.name, "seed" | "peers" | "guest" | "topology");
    list(page, "settings", settings(schedule).filter(is_new))?;
    grants(page, "guests", schedule)?;
    let clocks = schedule.setup.monotonic.iter();
    list(
        page,
        "clocks",
        clocks.map(|(peer, clock)| format!("monotonic {peer} {clock}")),
    )?;
    let mut mishaps = String::new();
    for (moment, _) in run.mishaps() {
        let peer = moment.peer.map(|peer| format!("{} ", run.peers[peer]));
        let (millis, peer) = (moment.at.as_millis(), peer.unwrap_or_default());
        writeln!(mishaps, "{millis}ms {peer}{}", moment.text)?;
    }
    if mishaps.is_empty() {
        return Ok(());
    }
    folded(page, "mishaps", "Each mishap, in order", mishaps)
}

/// What real peers take from a schedule, and what they leave out.
pub fn real(page: &mut String, schedule: &Schedule) -> fmt::Result {
    let members = schedule.without_guests();
    list(page, "faults", faults(&members, Duration::MAX))?;
    let is_taken = |it: &Setting| matches!(&*it.name, "grace" | "flaw");
    list(page, "settings", settings(schedule).filter(is_taken))?;
    let steps = members.steps.iter();
    let taken = steps.filter(|it| !matches!(&it.step, Step::At(_, act) if act.is_only_simulated()));
    write!(
        page,
        r#"<p id="left-out">Real peers leave out guests, wrong clocks, disk errors, lost rosters, the schedule’s waits and its other settings, and the check of silence. In this schedule that is {} and {} of {}.</p>"#,
        count(schedule.setup.grants.len() as u64, "guest"),
        schedule.step_count() - taken.count(),
        count(schedule.step_count() as u64, "step")
    )
}

/// Each guest's name and first grant.
pub fn grants(page: &mut String, id: &str, schedule: &Schedule) -> fmt::Result {
    let guests = (schedule.setup.members()..).map(PeerId);
    let grants = settings(schedule).filter(|it| it.name == "guest");
    let named = guests
        .zip(grants)
        .map(|(it, grant)| format!("{it}: {grant}"));
    list(page, id, named)
}

/// Each different step until `end` that sets faults, for every peer or for one.
fn faults(schedule: &Schedule, end: Duration) -> Vec<String> {
    let taken = schedule.steps.iter().take_while(|timed| timed.at <= end);
    let faults =
        taken.filter(|it| matches!(it.step, Step::Faults(_) | Step::At(_, Act::Faults(_))));
    let mut listed = BTreeSet::new();
    let mut faults: Vec<_> = faults.map(|timed| timed.step.to_string()).collect();
    faults.retain(|text| listed.insert(text.clone()));
    if faults.is_empty() {
        faults.push("faults off".into());
    }
    faults
}

/// A line of a schedule's head.
struct Setting {
    name: String,
    value: String,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.value)
    }
}

fn settings(schedule: &Schedule) -> impl Iterator<Item = Setting> {
    let text = schedule.to_string();
    let head = text.lines().skip(1).map_while(|line| line.split_once(' '));
    let settings = head.map(|(name, value)| Setting {
        name: name.into(),
        value: value.into(),
    });
    settings.collect::<Vec<_>>().into_iter()
}

fn list(page: &mut String, id: &str, items: impl IntoIterator<Item: fmt::Display>) -> fmt::Result {
    let code = |item| format!("<code>{}</code> ", Escaped(item));
    let items: Vec<_> = items.into_iter().map(code).collect();
    if items.is_empty() {
        return Ok(());
    }
    let (first, rest) = items.split_at(items.len().min(MAX_UNFOLDED));
    write!(page, r#"<div class="list" id="{id}">{}"#, first.concat())?;
    if !rest.is_empty() {
        let (more, rest) = (rest.len(), rest.concat());
        write!(
            page,
            "<details><summary>and {more} more</summary>{rest}</details>"
        )?;
    }
    page.write_str("</div>")
}
