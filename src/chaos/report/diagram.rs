//! A space-time diagram: a line for each peer that matters, and a row for each thing that happened.
//!
//! The rows' words stand in one column beside the lines, so the diagram fits any screen.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use super::{Escaped, Run};
use crate::{
    chaos::{Moment, MomentKind, Violation},
    device::DeviceName,
    words::count,
};

/// A row's height in pixels, which the style sheet gets as `--row`.
const ROW: usize = 32;
/// A longer history keeps this many rows at each end.
const ROWS_AT_EACH_END: usize = 60;
const MAX_LINES: usize = 8;
/// Peers that only exchange messages get a line while there are fewer than this.
const ENOUGH_LINES: usize = 4;

const ARROWHEAD: &str = r#"<defs><marker id="head" viewBox="0 0 10 10" refX="15" refY="5" markerWidth="7" markerHeight="7" orient="auto"><path d="M0 0L10 5L0 10z"/></marker></defs>"#;

enum Row {
    /// A place in the trace.
    Moment(usize),
    /// So many rows are left out.
    Gap(usize),
}

struct Diagram<'a> {
    run: &'a Run,
    /// The peers that have a line, in order.
    lines: Vec<usize>,
    rows: Vec<Row>,
}

/// `former_names` are the peers' names before shrinking.
pub fn draw(
    page: &mut String,
    run: &Run,
    violation: &Violation,
    former_names: &[DeviceName],
) -> fmt::Result {
    let diagram = Diagram::new(run);
    write!(
        page,
        r#"<div id="diagram" style="--lines:{};--row:{ROW}px"><div class="names">"#,
        diagram.lines.len()
    )?;
    for &peer in &diagram.lines {
        let name = &run.peers[peer];
        let former = former_names.get(peer).filter(|&former| former != name);
        let former = former.map(|former| format!("<small>was {former}</small>"));
        write!(
            page,
            r#"<span>{}<b class="name">{name}</b></span>"#,
            former.unwrap_or_default()
        )?;
    }
    page.push_str("</div>");
    diagram.drawing(page)?;
    page.push_str("<ol>");
    for row in &diagram.rows {
        match *row {
            Row::Moment(place) => diagram.words(page, diagram.moment(place))?,
            Row::Gap(rows) => write!(
                page,
                r#"<li class="gap"><time></time><span>{rows} events are left out</span>"#
            )?,
        }
    }
    write!(
        page,
        r#"<li class="violation"><time>{:.3} s</time><span>{} is violated</span></ol></div>"#,
        violation.at.as_secs_f64(),
        violation.invariant
    )?;
    match run.peers.len() - diagram.lines.len() {
        0 => Ok(()),
        rest => write!(
            page,
            "<p>There is no line for {}.</p>",
            count(rest as u64, "other peer")
        ),
    }
}

fn y(row: usize) -> usize {
    ROW * row + ROW / 2
}

fn is_step(kind: MomentKind) -> bool {
    matches!(
        kind,
        MomentKind::Write | MomentKind::Mishap(_) | MomentKind::Step
    )
}

fn class(moment: &Moment) -> &'static str {
    match moment.kind {
        _ if moment.peer.is_none() => "everyone",
        MomentKind::Write => "did-write",
        MomentKind::Mishap(_) => "did-mishap",
        MomentKind::Acknowledged => "acknowledged",
        MomentKind::Commit => "commit",
        MomentKind::Sent | MomentKind::Arrived { .. } => "message",
        MomentKind::Lost { .. } => "missed",
        _ => "did",
    }
}

/// The blamed peer and those that take a step, and then all that get a line.
fn cast(run: &Run) -> (Vec<usize>, Vec<usize>) {
    let enlist = |peers: &mut Vec<usize>, most, takes: fn(MomentKind) -> bool| {
        let moments = run.trace.moments.iter().filter(|moment| takes(moment.kind));
        for peer in moments.filter_map(|moment| moment.peer) {
            if peers.len() < most && !peers.contains(&peer) {
                peers.push(peer);
            }
        }
    };
    let mut actors = Vec::from_iter(run.blamed());
    enlist(&mut actors, MAX_LINES, is_step);
    let mut lines = actors.clone();
    enlist(&mut lines, ENOUGH_LINES, |_| true);
    lines.sort();
    (actors, lines)
}

impl<'a> Diagram<'a> {
    fn new(run: &'a Run) -> Self {
        let (actors, lines) = cast(run);
        let mut rows = Vec::new();
        let mut previous = None;
        for (place, moment) in run.trace.moments.iter().enumerate() {
            let is_at = |peers: &[usize]| moment.peer.is_none_or(|peer| peers.contains(&peer));
            let has_row = match moment.kind {
                // A message leaves from the row of whatever set it off.
                MomentKind::Sent => is_at(&lines) && previous != Some((moment.at, moment.peer)),
                MomentKind::Acknowledged | MomentKind::Commit => is_at(&actors),
                kind => is_step(kind) || is_at(&lines),
            };
            if has_row {
                rows.push(Row::Moment(place));
                previous = Some((moment.at, moment.peer));
            }
        }
        if rows.len() > 2 * ROWS_AT_EACH_END + 1 {
            let middle = ROWS_AT_EACH_END..rows.len() - ROWS_AT_EACH_END;
            rows.splice(middle.clone(), [Row::Gap(middle.len())]);
        }
        Self { run, lines, rows }
    }

    fn moment(&self, place: usize) -> &Moment {
        &self.run.trace.moments[place]
    }

    /// In percent, if the peer has a line.
    fn x(&self, peer: Option<usize>) -> Option<f64> {
        let line = self.lines.iter().position(|&line| Some(line) == peer)?;
        Some(100.0 * (line as f64 + 0.5) / self.lines.len() as f64)
    }

    fn drawing(&self, page: &mut String) -> fmt::Result {
        let last = y(self.rows.len());
        write!(
            page,
            r#"<svg height="{}" aria-hidden="true">{ARROWHEAD}"#,
            last + ROW / 2
        )?;
        for x in self.lines.iter().filter_map(|&peer| self.x(Some(peer))) {
            write!(
                page,
                r#"<line class="life" x1="{x:.1}%" x2="{x:.1}%" y2="{last}"/>"#
            )?;
        }
        // Circles go last, on top of the arrows.
        let (mut drawn, mut circles) = (BTreeMap::new(), String::new());
        for (row, place) in self.rows.iter().enumerate() {
            let Row::Moment(place) = *place else { continue };
            let (moment, y) = (self.moment(place), y(row));
            drawn.insert(place, y);
            let Some(x) = self.x(moment.peer) else {
                continue;
            };
            write!(
                circles,
                r#"<circle class="{}" cx="{x:.1}%" cy="{y}" r="4.5"/>"#,
                class(moment)
            )?;
            if let MomentKind::Arrived { sent } | MomentKind::Lost { sent } = moment.kind
                && let Some(from_x) = self.x(self.moment(sent).peer)
                && let Some((&origin, from_y)) = drawn.range(..=sent).next_back()
                && self.moment(origin).at == self.moment(sent).at
            {
                write!(
                    page,
                    r#"<line class="{}" x1="{from_x:.1}%" y1="{from_y}" x2="{x:.1}%" y2="{y}"/>"#,
                    class(moment)
                )?;
            }
        }
        if let Some(x) = self.x(self.run.blamed()) {
            write!(
                circles,
                r#"<circle class="fault" cx="{x:.1}%" cy="{last}" r="7"/>"#
            )?;
        }
        write!(page, "{circles}</svg>")
    }

    fn words(&self, page: &mut String, moment: &Moment) -> fmt::Result {
        let name = |moment: &Moment| moment.peer.map_or("", |peer| self.run.peers[peer].as_str());
        let (text, about) = match moment.kind {
            MomentKind::Sent => (format!("sends {}", moment.text), moment),
            MomentKind::Arrived { sent } | MomentKind::Lost { sent } => {
                let verb = if class(moment) == "missed" {
                    "misses"
                } else {
                    "gets"
                };
                let sent = self.moment(sent);
                (format!("{verb} {}’s {}", name(sent), sent.text), sent)
            }
            _ => (moment.text.clone(), moment),
        };
        write!(
            page,
            r#"<li class="{}"><time>{:.3} s</time><span title="{text} {}"><b>{}</b> {text}"#,
            class(moment),
            moment.at.as_secs_f64(),
            about.dots.join(" "),
            name(moment),
            text = Escaped(text),
        )?;
        let blamed = self
            .run
            .violation
            .as_ref()
            .and_then(|found| found.dot.as_deref());
        for dot in &about.dots {
            let tag = if dot
                .strip_prefix(['+', '-'])
                .is_some_and(|dot| Some(dot) == blamed)
            {
                "mark"
            } else {
                "small"
            };
            write!(page, " <{tag}>{dot}</{tag}>")?;
        }
        page.write_str("</span>")
    }
}
