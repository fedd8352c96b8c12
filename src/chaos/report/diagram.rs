//! A space-time diagram: a line for each peer that matters, and a row for each thing that happened.
//!
//! The rows' words stand in one column beside the lines, and a row is as high as its words need.
//! Each arrow spans rows of the same grid, so the diagram fits any screen.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
    time::Duration,
};

use super::{
    Run, dots,
    html::Escaped,
    story::{Row, Story},
};
use crate::{
    chaos::{Moment, MomentKind, shrink::Shrunk},
    words::{HumanCount, count},
};

const ARROWHEADS: &str = r#"<svg class="heads" aria-hidden="true"><marker id="head" viewBox="0 0 10 10" refX="16" refY="5" markerWidth="9" markerHeight="9" markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L10 5L0 10z"/></marker><marker id="red-head" viewBox="0 0 10 10" refX="15" refY="5" markerWidth="11" markerHeight="11" markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L10 5L0 10z"/></marker></svg>"#;

struct Diagram<'a> {
    run: &'a Run,
    story: Story,
    /// The moment that the violation was found in.
    cause: Option<usize>,
}

pub fn draw(page: &mut String, run: &Run, shrunk: &Shrunk) -> fmt::Result {
    let diagram = Diagram {
        run,
        story: Story::of(run),
        cause: run.cause(),
    };
    write!(
        page,
        r#"<div id="diagram" style="--lines:{}">{ARROWHEADS}"#,
        diagram.story.lines.len()
    )?;
    diagram.names(page, shrunk)?;
    page.push_str(r#"<div class="rows">"#);
    diagram.lines_and_arrows(page)?;
    page.push_str("<ol>");
    for row in &diagram.story.rows {
        diagram.row(page, row)?;
    }
    let violation = &shrunk.violation;
    diagram.begin_row(page, "violation", violation.at, run.blamed())?;
    write!(
        page,
        "<span>{} is violated</span></ol></div></div>",
        violation.invariant
    )?;
    diagram.legend(page)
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
        MomentKind::Tampered => "tampered",
        MomentKind::SetAside => "set-aside",
        MomentKind::Applied => "applied",
        MomentKind::Step | MomentKind::Calm => "did",
    }
}

impl Diagram<'_> {
    /// Each moment's place in the trace, with the number of its row, from 1.
    fn drawn(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = self.story.rows.iter().zip(1..);
        rows.filter_map(|(row, number)| match *row {
            Row::Moment(place) => Some((place, number)),
            Row::Gap { .. } => None,
        })
    }

    /// In percent, if the peer has a line.
    fn x(&self, peer: Option<usize>) -> Option<f64> {
        let lines = &self.story.lines;
        let line = lines.iter().position(|&line| Some(line) == peer)?;
        Some(100.0 * (line as f64 + 0.5) / lines.len() as f64)
    }

    fn names(&self, page: &mut String, shrunk: &Shrunk) -> fmt::Result {
        page.push_str(r#"<div class="names">"#);
        for &peer in &self.story.lines {
            page.push_str("<span>");
            let former = shrunk.former_names.get(peer);
            if let Some(former) = former.filter(|&former| *former != self.run.peers[peer]) {
                write!(page, r#"<small class="former">was {former}</small>"#)?;
            }
            write!(page, "{}</span>", self.run.label(peer))?;
        }
        page.write_str("</div>")
    }

    /// Whether the moment is an end of a message that has the blamed dot, that the violation was
    /// found in, or that the planted flaw tampered with.
    fn is_implicated(&self, place: usize) -> bool {
        let next = self.run.trace.moments.get(place + 1);
        self.run.moment(place).kind.sent().is_some()
            && (self.cause == Some(place)
                || self.run.has_blamed_dot(place)
                || next.is_some_and(|next| next.kind == MomentKind::Tampered))
    }

    fn lines_and_arrows(&self, page: &mut String) -> fmt::Result {
        let last = self.story.rows.len() + 1;
        let mut line = |class: &str, (x1, from): (f64, usize), (x2, to): (f64, usize)| {
            write!(
                page,
                r#"<svg style="grid-row:{from}/{to}" aria-hidden="true"><line class="{class}" x1="{x1:.1}%" x2="{x2:.1}%" y2="100%"/></svg>"#
            )
        };
        for x in (self.story.lines.iter()).filter_map(|&peer| self.x(Some(peer))) {
            line("life", (x, 1), (x, last))?;
        }
        let rows: BTreeMap<_, _> = self.drawn().collect();
        let end = |place| Some((self.x(self.run.moment(place).peer)?, *rows.get(&place)?));
        for &place in rows.keys() {
            let origin = self.story.origin(self.run, place);
            if let Some((from, to)) = origin.and_then(end).zip(end(place)) {
                line(&self.classes(place), from, to)?;
            }
        }
        Ok(())
    }

    fn classes(&self, place: usize) -> String {
        let mut classes = vec![class(self.run.moment(place))];
        classes.extend(self.is_implicated(place).then_some("implicated"));
        classes.extend((self.cause == Some(place)).then_some("cause"));
        classes.join(" ")
    }

    /// The time, and a node on the peer's line.
    fn begin_row(
        &self,
        page: &mut String,
        classes: &str,
        at: Duration,
        peer: Option<usize>,
    ) -> fmt::Result {
        let seconds = at.as_secs_f64();
        write!(
            page,
            r#"<li class="{classes}"><time>{seconds:.3} s</time><div>"#
        )?;
        if let Some(x) = self.x(peer) {
            write!(page, r#"<i class="node" style="left:{x:.1}%"></i>"#)?;
        }
        page.write_str("</div>")
    }

    fn row(&self, page: &mut String, row: &Row) -> fmt::Result {
        match *row {
            Row::Moment(place) => {
                let (run, moment) = (self.run, self.run.moment(place));
                self.begin_row(page, &self.classes(place), moment.at, moment.peer)?;
                let words = Escaped(run.words(place));
                write!(page, "<span><b>{}</b> {words}", run.name(moment))?;
                dots::write(page, run.dots(place), run.about())?;
                page.write_str("</span>")
            }
            Row::Gap {
                moments,
                only_repeats,
            } => write!(
                page,
                r#"<li class="gap"><time></time><div></div><span>{} {} are left out</span>"#,
                HumanCount(moments as u64),
                if only_repeats {
                    "repeats of the rows above"
                } else {
                    "events"
                }
            ),
        }
    }

    /// Only what this diagram shows.
    fn legend(&self, page: &mut String) -> fmt::Result {
        let run = self.run;
        let places: BTreeSet<_> = self.drawn().map(|(place, _)| place).collect();
        let dots = || places.iter().flat_map(|&place| run.dots(place));
        let has = |is: fn(MomentKind) -> bool| places.iter().any(|&it| is(run.moment(it).kind));
        let has_other = |&dot| dots().any(|it| it.contains(dot));
        let notes = [
            (
                dots().next().is_some(),
                "A dot is the name of one write: B:3 is B’s third, and B2:3 the third of its second writer, as after a restart. It is + while live, and − once removed.",
            ),
            (
                dots().next().is_some() && run.members < run.peers.len(),
                "A guest is also sent − for each dot that it may not read.",
            ),
            (
                dots().any(|it| it.run.start == 0),
                "A dot that ends in :0 is a birth: the entry that tells which device a writer belongs to.",
            ),
            (
                run.about().iter().skip(1).any(has_other),
                r#"The finding’s other dot is <mark class="other">outlined</mark>."#,
            ),
            (
                places.iter().any(|&place| self.is_implicated(place)),
                match run.about() {
                    [] if !has(|kind| kind == MomentKind::Tampered) => {
                        "A red arrow set off the violation."
                    }
                    _ => {
                        "A red arrow has the dot to follow, set off the violation, or met a planted flaw."
                    }
                },
            ),
            (
                has(|kind| matches!(kind, MomentKind::Lost { .. })),
                "A dashed message was lost.",
            ),
            (
                has(|kind| matches!(kind, MomentKind::SetAside | MomentKind::Applied)),
                "A peer sets aside (◇) a push that comes early and each part of a pass of repair, and applies (◆) them once nothing is missing.",
            ),
            (
                self.cause.is_some(),
                "The violation was found in the row that is shaded red.",
            ),
            (
                run.trace.is_full(),
                "The run is long, so its later messages were not recorded.",
            ),
        ];
        page.push_str(r#"<ul id="key">"#);
        for (_, note) in notes.iter().filter(|(applies, _)| *applies) {
            write!(page, "<li>{note}")?;
        }
        let mishaps = places.iter().filter_map(|&it| match run.moment(it).kind {
            MomentKind::Mishap(mishap) => Some(mishap),
            _ => None,
        });
        for mishap in mishaps.collect::<BTreeSet<_>>() {
            write!(page, "<li><b>{mishap}:</b> {}", Escaped(mishap.meaning()))?;
        }
        if let rest @ 1.. = run.peers.len() - self.story.lines.len() {
            write!(
                page,
                "<li>There is no line for {}.",
                count(rest as u64, "other peer")
            )?;
        }
        page.write_str("</ul>")
    }
}
