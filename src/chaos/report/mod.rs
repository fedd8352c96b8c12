//! The report: one page with no script and nothing to fetch.

mod chart;
mod conditions;
mod diagram;
mod dots;
mod ending;
mod header;
mod html;
mod run;
mod sections;
mod selection;
mod story;
pub mod summary;

use std::fmt::{self, Write};

pub use self::header::Repeat;
use self::run::{Player, Run};
use super::Findings;

const STYLE: &str = include_str!("report.css");

pub fn page(findings: &Findings, repeat: Repeat, play: Player) -> String {
    let mut page = String::new();
    whole(&mut page, findings, repeat, play).expect("a string takes any text");
    page
}

fn whole(page: &mut String, findings: &Findings, repeat: Repeat, play: Player) -> fmt::Result {
    write!(
        page,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>dotset chaos: {}</title>
<style>{STYLE}</style>
<main>
"#,
        summary::verdict(findings)
    )?;
    header::write(page, findings, repeat)?;
    if let Some(shrunk) = &findings.shrunk {
        sections::history(page, findings, shrunk, &Run::of(&shrunk.schedule, play))?;
    }
    // Real peers leave no trace, and would not run the same way again.
    if findings.over_quic {
        sections::real_peers(page, findings)?;
    } else {
        sections::convergence(page, findings, &Run::of(&findings.shown, play))?;
    }
    page.push_str(r#"<div class="halves">"#);
    sections::messages(page, findings)?;
    sections::coverage(page, findings)?;
    writeln!(page, "</div></main></html>")
}
