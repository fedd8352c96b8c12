//! The top of the page: the verdict, the finding, and how to get them again.

use std::fmt::{self, Write};

use super::{html::Escaped, summary};
use crate::{chaos::Findings, words::count};

/// The commands, or a trial's calls, that make runs again.
#[derive(Clone, Copy)]
pub struct Repeat<'a> {
    /// For the run that the page shows.
    pub shown: &'a str,
    /// For all the runs that it counts.
    pub all: Option<&'a str>,
}

pub fn write(page: &mut String, findings: &Findings, repeat: Repeat) -> fmt::Result {
    let uncaught = summary::uncaught_flaw(findings);
    let class = match findings.violation {
        Some(_) => "failed",
        None if uncaught.is_some() || findings.stats.converged_runs == 0 => "partial",
        None => "passed",
    };
    write!(
        page,
        r#"<header class="{class}"><p class="brand">dotset chaos{}</p><h1 id="verdict">{}</h1><p id="finding">"#,
        if findings.over_quic {
            ", on real peers"
        } else {
            ""
        },
        summary::verdict(findings)
    )?;
    // Shrinking renames peers and dots, and the drawing below is of the shrunk run.
    match findings.smallest().1 {
        Some(violation) => write!(
            page,
            r#"<b id="invariant">{}</b> {}."#,
            violation.invariant,
            Escaped(&violation.detail)
        )?,
        None => {
            page.push_str("No invariant broke.");
            let endings = summary::endings(findings);
            for (name, how) in uncaught.into_iter().chain(endings) {
                write!(page, r#"<br><b class="ending">{name}:</b> {how}."#)?;
            }
            if let ahead @ 1.. = findings.stats.guests_ahead {
                write!(
                    page,
                    r#"<br><b class="ending">ahead:</b> {} ended with what a member lacks."#,
                    count(ahead, "guest")
                )?;
            }
        }
    }
    page.push_str("</p>");
    if let Some(flaw) = findings.shown.setup.flaw {
        let meaning = Escaped(flaw.meaning());
        write!(
            page,
            r#"<p id="flaw">The planted flaw is <b>{flaw}</b>. {meaning}</p>"#
        )?;
    }
    commands(page, findings, repeat)?;
    writeln!(page, "</header>")
}

fn commands(page: &mut String, findings: &Findings, repeat: Repeat) -> fmt::Result {
    let mut command = |id: &str, label: Option<String>, text: &str| {
        let label = label.map(|label| format!(r#"<p class="label">{label}</p>"#));
        write!(
            page,
            r#"{}<code class="command" id="{id}">{}</code>"#,
            label.unwrap_or_default(),
            Escaped(text)
        )
    };
    if findings.runs == 1 {
        return command("repeat", None, repeat.shown);
    }
    if let Some(all) = repeat.all {
        let label = format!("To repeat all {}:", count(findings.runs, "run"));
        command("repeat-all", Some(label), all)?;
    }
    let seed = findings.shown.seed();
    let label = format!("To repeat only seed {seed}, which this page shows:");
    command("repeat", Some(label), repeat.shown)
}
