//! The report: one page with no script and nothing to fetch.

mod chart;
mod diagram;
mod findings;
pub mod summary;

use std::fmt::{self, Display, Write};

pub use self::findings::{Failure, Findings, Shrunk, Tracer};
use super::Stats;
use crate::words::{HumanCount, count};

const STYLE: &str = include_str!("report.css");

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

pub fn page(
    findings: &Findings,
    command: Option<&str>,
    tracer: Tracer,
) -> Result<String, fmt::Error> {
    let mut page = String::new();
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
    header(&mut page, findings, &verdict, command)?;
    convergence(&mut page, findings, tracer)?;
    if let Some(shrunk) = findings
        .failure
        .as_ref()
        .and_then(|failure| failure.shrunk.as_ref())
    {
        history(&mut page, findings, shrunk, tracer)?;
    }
    page.push_str(r#"<div class="halves">"#);
    messages(&mut page, &findings.stats, findings.runs)?;
    coverage(&mut page, findings)?;
    page.push_str("</div></main></html>\n");
    Ok(page)
}

fn header(
    page: &mut String,
    findings: &Findings,
    verdict: &str,
    command: Option<&str>,
) -> fmt::Result {
    let class = if findings.failure.is_some() {
        "failed"
    } else {
        "passed"
    };
    write!(
        page,
        r#"<header class="{class}"><p class="brand">dotset chaos</p><h1 id="verdict">{verdict}</h1><p>"#
    )?;
    match &findings.failure {
        Some(failure) => {
            let violation = &failure.violation;
            write!(page, r#"<b id="invariant">{}</b> {}."#, violation.invariant, Escaped(&violation.detail))?;
        }
        None => page.push_str("Every peer matched the checker’s own record, dot by dot. When the faults stopped they converged and fell silent."),
    }
    page.push_str("</p>");
    if let Some(command) = command {
        write!(page, r#"<code id="repeat">{}</code>"#, Escaped(command))?;
    }
    writeln!(page, "</header>")
}

fn convergence(page: &mut String, findings: &Findings, tracer: Tracer) -> fmt::Result {
    let shown = &findings.shown;
    let (outcome, trace) = tracer(shown);
    let (peers, operations) = (shown.peers(), count(outcome.stats.operations, "operation"));
    write!(
        page,
        "<section><h2>Distance from convergence</h2><p>Seed {}: {} peers, {} topology, {operations}. \
         Each row counts the dots of which another peer knows more.</p>",
        shown.seed(),
        peers.len(),
        shown.topology(),
    )?;
    chart::draw(page, &peers, &trace, outcome.violation.as_ref())?;
    writeln!(page, "</section>")
}

fn history(page: &mut String, findings: &Findings, shrunk: &Shrunk, tracer: Tracer) -> fmt::Result {
    write!(
        page,
        "<section><h2>The smallest history that fails</h2><p>The run was {}. \
         Time runs down. Arrows carry dots: + live, − removed.</p>",
        summary::shrinkage(findings, shrunk)
    )?;
    let (_, trace) = tracer(&shrunk.schedule);
    diagram::draw(page, &shrunk.schedule.peers(), &trace, &shrunk.violation)?;
    writeln!(
        page,
        r#"<p class="finding">{}.</p><details><summary>The schedule, for <code>--replay</code></summary><pre id="schedule">{}</pre></details></section>"#,
        Escaped(&shrunk.violation.detail),
        Escaped(&shrunk.schedule),
    )
}

fn messages(page: &mut String, stats: &Stats, runs: u64) -> fmt::Result {
    let rows = [
        ("sent", stats.messages),
        ("dropped", stats.faults.dropped),
        ("duplicated", stats.faults.duplicated),
        ("delayed", stats.faults.delayed),
        ("replayed late", stats.faults.replayed),
        ("lost to a cut link", stats.faults.blocked),
        ("merged", stats.merged),
        ("merged to no effect", stats.merged_to_no_effect),
    ];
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
