//! The report: one page with no script and nothing to fetch.

mod chart;
mod diagram;
mod run;
pub mod summary;

use std::fmt::{self, Display, Write};

use self::run::{Player, Run};
use super::{Findings, MomentKind, Schedule, kinds::Tested, shrink::Shrunk};
use crate::words::{HumanCount, count};

const STYLE: &str = include_str!("report.css");
/// Each guest has a setting of its own, and there may be a thousand.
const MAX_SETTINGS: usize = 40;

/// Text that stays text in a page.
struct Escaped<T>(T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}

pub fn page(findings: &Findings, command: &str, play: Player) -> String {
    let mut page = String::new();
    whole(&mut page, findings, command, play).expect("a string takes any text");
    page
}

fn whole(page: &mut String, findings: &Findings, command: &str, play: Player) -> fmt::Result {
    let verdict = summary::verdict(findings);
    write!(
        page,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>dotset chaos: {verdict}</title>
<style>{STYLE}</style>
<main>
"#
    )?;
    // Real peers leave no trace, and would not run the same way again.
    let shown = (!findings.over_quic).then(|| Run::of(&findings.shown, play));
    header(page, findings, &verdict, command)?;
    if let Some(shrunk) = &findings.shrunk {
        history(page, findings, shrunk, play)?;
    }
    if let Some(run) = &shown {
        convergence(page, &findings.shown, run)?;
    }
    page.push_str(r#"<div class="halves">"#);
    messages(page, findings)?;
    coverage(page, findings)?;
    writeln!(page, "</div></main></html>")
}

fn header(page: &mut String, findings: &Findings, verdict: &str, command: &str) -> fmt::Result {
    let class = match findings.violation {
        Some(_) => "failed",
        None if findings.stats.converged_runs == 0 => "partial",
        None => "passed",
    };
    write!(
        page,
        r#"<header class="{class}"><p class="brand">dotset chaos</p><h1 id="verdict">{verdict}</h1><p id="finding">"#
    )?;
    match &findings.violation {
        Some(violation) => {
            write!(
                page,
                r#"<b id="invariant">{}</b> {}."#,
                violation.invariant,
                Escaped(&violation.detail)
            )?;
        }
        None => {
            page.push_str("No invariant broke.");
            for (name, how) in summary::endings(&findings.stats, findings.runs) {
                write!(page, r#"<br><b class="ending">{name}:</b> {how}."#)?;
            }
        }
    }
    page.push_str("</p>");
    if findings.over_quic {
        page.push_str("<p>These were real peers over QUIC. Their messages cannot be seen, so nothing is drawn.</p>");
    }
    writeln!(
        page,
        r#"<code id="repeat">{}</code></header>"#,
        Escaped(command)
    )
}

fn convergence(page: &mut String, schedule: &Schedule, run: &Run) -> fmt::Result {
    let measure = match schedule.setup.tested {
        Tested::Sync => {
            "how many dots a peer lacks, or has not heard to be removed. A dot is the name of one write"
        }
        Tested::Protocol => "how many other running peers read something else",
        Tested::App => "how far a peer is behind the others",
    };
    write!(
        page,
        "<section><h2>Distance from convergence</h2><p>Seed {}: {} peers, {} topology, {}. Each row shows {measure}.</p>",
        schedule.seed(),
        run.peers.len(),
        schedule.setup.topology,
        count(run.operations, "operation"),
    )?;
    chart::draw(page, run)?;
    conditions(page, schedule, run)?;
    writeln!(page, "</section>")
}

/// The faults and settings that the seed drew, and each mishap.
fn conditions(page: &mut String, schedule: &Schedule, run: &Run) -> fmt::Result {
    let faults = run
        .trace
        .moments
        .iter()
        .filter(|moment| moment.kind == MomentKind::Faults);
    let mut faults: Vec<_> = faults.map(|moment| moment.text.as_str()).collect();
    if faults.is_empty() {
        faults.push("faults off");
    }
    let text = schedule.to_string();
    let settings = text.lines().skip(1).take_while(|line| !line.is_empty());
    page.push_str(r#"<p id="settings">"#);
    for setting in faults.into_iter().chain(settings).take(MAX_SETTINGS) {
        write!(page, "<code>{}</code> ", Escaped(setting))?;
    }
    page.push_str("</p>");
    if run.mishaps().next().is_none() {
        return Ok(());
    }
    page.push_str(r#"<details><summary>Each mishap, in order</summary><pre id="mishaps">"#);
    for (moment, _) in run.mishaps() {
        let peer = moment.peer.map(|peer| format!("{} ", run.peers[peer]));
        let (millis, text) = (moment.at.as_millis(), Escaped(&moment.text));
        writeln!(page, "{millis}ms {}{text}", peer.unwrap_or_default())?;
    }
    page.write_str("</pre></details>")
}

fn history(page: &mut String, findings: &Findings, shrunk: &Shrunk, play: Player) -> fmt::Result {
    let run = Run::of(&shrunk.schedule, play);
    write!(
        page,
        "<section><h2>The smallest history that fails</h2><p>The run was {}. Time runs down, and arrows are messages.",
        summary::shrinkage(findings, shrunk)
    )?;
    if run.has_dots() {
        page.push_str(" A dot is the name of one write: B:3 is B’s third, and B2:3 its third after a restart. It is + while live, and − once removed.");
    }
    if let Some(dot) = &shrunk.violation.dot {
        write!(page, " The one to follow is <mark>{}</mark>.", Escaped(dot))?;
    }
    page.push_str("</p>");
    diagram::draw(page, &run, &shrunk.violation, &shrunk.former_names)?;
    writeln!(
        page,
        r#"<p class="finding">{}.</p><details><summary>The schedule, for <code>--replay</code></summary><pre id="schedule">{}</pre></details></section>"#,
        Escaped(&shrunk.violation.detail),
        Escaped(&shrunk.schedule),
    )
}

fn messages(page: &mut String, findings: &Findings) -> fmt::Result {
    let (stats, runs) = (&findings.stats, findings.runs);
    let mut rows = vec![
        ("dropped", stats.faults.dropped),
        ("duplicated", stats.faults.duplicated),
        ("delayed", stats.faults.delayed),
        ("replayed late", stats.faults.replayed),
        ("lost to a cut link", stats.faults.blocked),
    ];
    if !findings.over_quic {
        rows.insert(0, ("sent", stats.messages));
    }
    if !findings.over_quic && findings.shown.setup.tested == Tested::Sync {
        rows.push(("merged", stats.merged));
        rows.push(("merged to no effect", stats.merged_to_no_effect));
    }
    let most = rows.iter().map(|&(_, number)| number).fold(1, u64::max);
    write!(
        page,
        r#"<section><h2>Messages <small>in {}</small></h2><table id="messages">"#,
        count(runs, "run")
    )?;
    for (name, number) in rows {
        let percent = 100.0 * number as f64 / most as f64;
        let number = HumanCount(number);
        write!(
            page,
            r#"<tr><th>{name}<td class="number">{number}<td class="bar"><i style="width:{percent:.1}%"></i>"#
        )?;
    }
    writeln!(page, "</table></section>")
}

fn coverage(page: &mut String, findings: &Findings) -> fmt::Result {
    write!(
        page,
        "<section><h2>Coverage <small>of {}</small></h2><table>",
        count(findings.runs, "run")
    )?;
    for [name, text] in summary::coverage(findings) {
        if !matches!(name.as_str(), "faults" | "messages") {
            write!(page, "<tr><th>{name}<td>{text}")?;
        }
    }
    writeln!(page, "</table></section>")
}
