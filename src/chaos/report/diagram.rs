//! A space-time diagram: a column a peer, and a row for each thing that happened.

use std::{
    fmt::{self, Write},
    time::Duration,
};

use crate::{
    DeviceName,
    chaos::{Moment, MomentKind, Trace, Violation},
};

use super::Escaped;

const MIN_WIDTH: usize = 1000;
const MIN_COLUMN: usize = 260;
/// Room for the times, and for the labels to the left of the first peer.
const LEFT: usize = 290;
const TIMES: usize = 70;
const TOP: usize = 48;
const ROW: usize = 30;
const MAX_ROWS: usize = 200;
const MAX_LABEL: usize = 27;

const ARROWHEAD: &str = r#"<defs><marker id="head" viewBox="0 0 10 10" refX="15" refY="5" markerWidth="7" markerHeight="7" orient="auto"><path d="M0 0L10 5L0 10z"/></marker></defs>"#;

struct Diagram<'a> {
    /// Those that fit, and the row of each.
    moments: &'a [Moment],
    rows: Vec<usize>,
    column: usize,
    width: usize,
}

pub fn draw(
    page: &mut String,
    peers: &[DeviceName],
    trace: &Trace,
    violation: &Violation,
) -> fmt::Result {
    let diagram = Diagram::new(&trace.moments, peers.len());
    let last = y(diagram.rows.last().map_or(0, |row| row + 1));
    let width = diagram.width;
    write!(
        page,
        r#"<div class="scroll"><svg id="diagram" viewBox="0 0 {width} {}" style="min-width:{}px" role="img" aria-label="A space-time diagram of the shrunk history">{ARROWHEAD}"#,
        last + ROW / 2,
        width * 3 / 4
    )?;
    for (peer, name) in peers.iter().enumerate() {
        let x = diagram.x(peer);
        write!(
            page,
            r#"<text class="name" x="{x}" y="16" text-anchor="middle">{name}</text><path class="life" d="M{x} 26V{last}"/>"#
        )?;
    }
    // Arrows go first, under the labels.
    for index in 0..diagram.moments.len() {
        diagram.arrow(page, index)?;
    }
    for index in 0..diagram.moments.len() {
        diagram.label(page, index)?;
    }
    let x = diagram.x(peers
        .iter()
        .position(|name| Some(name) == violation.peer.as_ref())
        .unwrap_or(0));
    time(page, violation.at, last)?;
    write!(
        page,
        r#"<g class="violation"><circle cx="{x}" cy="{last}" r="7"/><text x="{}" y="{}">{} is violated</text></g></svg></div>"#,
        x + 14,
        last + 4,
        violation.invariant
    )?;
    if diagram.moments.len() < trace.moments.len() {
        write!(page, "<p>Only the first {MAX_ROWS} events are drawn.</p>")?;
    }
    Ok(())
}

fn y(row: usize) -> usize {
    TOP + ROW * row
}

fn time(page: &mut String, at: Duration, y: usize) -> fmt::Result {
    write!(
        page,
        r#"<text class="time" x="{TIMES}" y="{}">{:.3} s</text>"#,
        y + 4,
        at.as_secs_f64()
    )
}

fn shortened(text: &str, most: usize) -> Escaped<String> {
    let cut = text
        .char_indices()
        .nth(most)
        .map(|(at, _)| format!("{}…", &text[..at]));
    Escaped(cut.unwrap_or_else(|| text.into()))
}

impl<'a> Diagram<'a> {
    /// A message leaves from the row of whatever set it off.
    fn new(moments: &'a [Moment], peers: usize) -> Self {
        let mut rows = vec![0; moments.len().min(1)];
        for (index, pair) in moments.windows(2).enumerate() {
            let shares = pair[1].kind == MomentKind::Sent
                && (pair[0].at, pair[0].peer) == (pair[1].at, pair[1].peer);
            let row = rows[index] + usize::from(!shares);
            if row == MAX_ROWS {
                break;
            }
            rows.push(row);
        }
        let column = ((MIN_WIDTH - LEFT) / peers).max(MIN_COLUMN);
        Self {
            moments: &moments[..rows.len()],
            rows,
            column,
            width: LEFT + column * peers,
        }
    }

    fn x(&self, peer: usize) -> usize {
        LEFT + self.column * peer
    }

    fn point(&self, index: usize) -> (usize, usize) {
        (
            self.x(self.moments[index].peer.unwrap_or(0)),
            y(self.rows[index]),
        )
    }

    fn arrow(&self, page: &mut String, index: usize) -> fmt::Result {
        let (class, sent) = match self.moments[index].kind {
            MomentKind::Arrived { sent } => ("message", sent),
            MomentKind::Lost { sent } => ("message lost", sent),
            _ => return Ok(()),
        };
        let ((from_x, from_y), (x, y)) = (self.point(sent), self.point(index));
        write!(
            page,
            r#"<path class="{class}" d="M{from_x} {from_y}L{x} {y}"/>"#
        )
    }

    /// An arrival's label goes on the side away from its arrow.
    fn comes_from_right(&self, moment: &Moment) -> bool {
        matches!(moment.kind, MomentKind::Arrived { sent } | MomentKind::Lost { sent } if self.moments[sent].peer > moment.peer)
    }

    fn label(&self, page: &mut String, index: usize) -> fmt::Result {
        let (moment, (x, y)) = (&self.moments[index], self.point(index));
        if index > 0 && self.rows[index - 1] == self.rows[index] {
            return Ok(());
        }
        time(page, moment.at, y)?;
        if moment.peer.is_none() {
            let (left, width) = (TIMES + 14, self.width - TIMES - 14);
            let text = shortened(&moment.text, 3 * MAX_LABEL);
            return write!(
                page,
                r#"<g class="everyone"><rect x="{left}" y="{}" width="{width}" height="22" rx="5"/><text x="{}" y="{}">{text}</text></g>"#,
                y - 11,
                x + 14,
                y + 4
            );
        }
        let (class, text) = match moment.kind {
            MomentKind::Write => ("did-write", moment.text.clone()),
            MomentKind::Mishap(_) => ("did-crash", moment.text.clone()),
            MomentKind::Sent => ("got", String::new()),
            MomentKind::Arrived { sent } => ("got", self.moments[sent].text.clone()),
            MomentKind::Lost { sent } => ("missed", format!("lost: {}", self.moments[sent].text)),
            _ => ("did", moment.text.clone()),
        };
        let (side, beside) = if moment.peer == Some(0) || self.comes_from_right(moment) {
            ("end", x - 14)
        } else {
            ("start", x + 14)
        };
        write!(
            page,
            r#"<g class="{class}"><title>{}</title><circle cx="{x}" cy="{y}" r="4.5"/><text x="{beside}" y="{}" text-anchor="{side}">{}</text></g>"#,
            Escaped(&text),
            y + 4,
            shortened(&text, MAX_LABEL)
        )
    }
}
