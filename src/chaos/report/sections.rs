//! The sections below the header: their headings, their words, and their tables.

use std::fmt::{self, Write};

use super::{
    Run, chart, conditions, diagram,
    html::{Escaped, folded},
    summary,
};
use crate::{
    chaos::{Findings, kinds::Tested, shrink::Shrunk},
    words::{HumanCount, count},
};

const SCHEDULE: &str = "The schedule, for <code>--replay</code>";

pub fn history(page: &mut String, findings: &Findings, shrunk: &Shrunk, run: &Run) -> fmt::Result {
    write!(
        page,
        "<section><h2>The smallest history that fails</h2><p>The run was {}. Time runs down, and each message is an arrow.",
        summary::shrinkage(findings, shrunk)
    )?;
    if let Some(dot) = &shrunk.violation.dot {
        write!(page, " The dot to follow is <mark>{}</mark>.", Escaped(dot))?;
    }
    page.push_str("</p>");
    diagram::draw(page, run, shrunk)?;
    conditions::grants(page, "shrunk-guests", &shrunk.schedule)?;
    folded(page, "schedule", SCHEDULE, &shrunk.schedule)?;
    writeln!(page, "</section>")
}

pub fn convergence(page: &mut String, findings: &Findings, run: &Run) -> fmt::Result {
    let (schedule, setup) = (&findings.shown, &findings.shown.setup);
    let measure = match setup.tested {
        Tested::Sync => {
            "how many dots a peer lacks, or has not heard to be removed. A dot is the name of one write"
        }
        Tested::Protocol => "how many other running peers read something else",
        Tested::App => "how far a peer is behind the others",
    };
    write!(
        page,
        r#"<section><h2>Distance from convergence</h2><p id="run">Seed {}: {}, {} topology, {}. Each row shows {measure}.</p>"#,
        schedule.seed(),
        summary::group(setup),
        setup.topology,
        count(run.stats.operations, "operation"),
    )?;
    if let Some((violation, shrunk)) = run.violation.as_ref().zip(findings.shrunk.as_ref()) {
        page.push_str(r#"<p id="unshrunk">This is the run before it was shrunk."#);
        if violation.detail != shrunk.violation.detail {
            let detail = Escaped(&violation.detail);
            write!(page, " Names may differ here. Its finding: {detail}.")?;
        }
        page.push_str("</p>");
    }
    chart::draw(page, run)?;
    conditions::simulated(page, schedule, run)?;
    writeln!(page, "</section>")
}

pub fn real_peers(page: &mut String, findings: &Findings) -> fmt::Result {
    let schedule = &findings.shown;
    write!(
        page,
        r#"<section><h2>What ran</h2><p id="run">Seed {}: {} with real stores, over QUIC on loopback, {} topology. A crash is a shutdown here. The checker cannot see their messages, so nothing is drawn. Timing differs from run to run, so a failure is not shrunk, and may not come again.</p>"#,
        schedule.seed(),
        count(schedule.setup.members() as u64, "peer"),
        schedule.setup.topology,
    )?;
    conditions::real(page, schedule)?;
    folded(page, "schedule", SCHEDULE, schedule)?;
    writeln!(page, "</section>")
}

pub fn messages(page: &mut String, findings: &Findings) -> fmt::Result {
    let (stats, runs) = (&findings.stats, findings.runs);
    let mut rows = summary::fates(stats).to_vec();
    if !findings.over_quic {
        rows.insert(0, (stats.messages, "sent"));
    }
    if !findings.over_quic && findings.shown.setup.tested == Tested::Sync {
        rows.push((stats.merged, "merged"));
        rows.push((stats.merged_to_no_effect, "merged to no effect"));
    }
    let most = rows.iter().map(|&(number, _)| number).fold(1, u64::max);
    write!(
        page,
        r#"<section><h2>Messages <small>in {}</small></h2><table id="messages">"#,
        count(runs, "run")
    )?;
    for (number, name) in rows {
        let percent = 100.0 * number as f64 / most as f64;
        let number = HumanCount(number);
        write!(
            page,
            r#"<tr><th>{name}<td class="number">{number}<td class="bar"><i style="width:{percent:.1}%"></i>"#
        )?;
    }
    page.push_str("</table>");
    if stats.faults.blocked > 0 {
        page.push_str(r#"<p id="blocked">A blocked message met a block, a partition, a connection that had closed, or a peer that was down.</p>"#);
    }
    writeln!(page, "</section>")
}

pub fn coverage(page: &mut String, findings: &Findings) -> fmt::Result {
    write!(
        page,
        r#"<section><h2>Coverage <small>of {}</small></h2><table id="coverage">"#,
        count(findings.runs, "run")
    )?;
    for [name, text] in summary::coverage(findings) {
        if !matches!(name.as_str(), "faults" | "messages") {
            write!(page, "<tr><th>{name}<td>{text}")?;
        }
    }
    writeln!(page, "</table></section>")
}
