//! Each peer's distance from convergence over time, a row a peer.
//!
//! Everything is placed in percent of a row's width, so the whole run fits any screen.

use std::{
    collections::BTreeSet,
    fmt::{self, Write},
    time::Duration,
};

use super::{Run, ending, html::Escaped, selection};
use crate::{
    chaos::{Mishap, MomentKind, PeerSample, Sample},
    words::HumanCount,
};

/// The height of the greatest distance, in percent of a row. It leaves room for the marks.
const PEAK: f64 = 60.0;

/// What keeps a peer from its neighbours.
#[derive(Clone, Copy, PartialEq)]
enum Band {
    Down,
    /// The first peer on its side.
    Side(usize),
    LinkCut,
}

impl Band {
    fn of(sample: PeerSample) -> Option<Self> {
        let down = sample.down.then_some(Self::Down);
        down.or(sample.side.map(Self::Side))
            .or(sample.link_cut.then_some(Self::LinkCut))
    }
}

/// A mishap's mark, in percent of a wide chart.
const MARK_WIDTH: f64 = 2.0;

struct Chart<'a> {
    run: &'a Run,
    rows: Vec<usize>,
    /// Those up to the violation, or else to the agreement. The long quiet after it is left off.
    samples: &'a [Sample],
    end: Duration,
    greatest: usize,
}

pub fn draw(page: &mut String, run: &Run) -> fmt::Result {
    let chart = Chart::new(run);
    page.push_str(r#"<div id="chart" role="img" aria-label="Each peer's distance from convergence over time"><div class="rules">"#);
    chart.axis(page)?;
    if let Some(calm) = run.calm_at() {
        chart.rule(page, calm, "calm", "faults stop")?;
    }
    if let Some(violation) = &run.violation {
        let label = format!("{} is violated", violation.invariant);
        chart.rule(page, violation.at, "violation", &label)?;
    }
    page.push_str("</div>");
    chart
        .rows
        .iter()
        .try_for_each(|&peer| chart.row(page, peer))?;
    page.push_str("</div>");
    chart.legend(page)?;
    if let Some(caption) = selection::caption(run, &chart.rows) {
        write!(page, r#"<p id="selection">{caption}</p>"#)?;
    }
    ending::of(run).map_or(Ok(()), |text| write!(page, r#"<p id="ending">{text}</p>"#))
}

fn symbol(mishap: Mishap) -> char {
    match mishap {
        Mishap::Partition => '‖',
        Mishap::OneWay => '→',
        Mishap::SlowLink => '≈',
        Mishap::Crash => '✕',
        Mishap::Kill => '†',
        Mishap::Restore => '↺',
        Mishap::Clone => '=',
        Mishap::Wipe => '∅',
        Mishap::DiskError => '!',
        Mishap::Clock => '◷',
        Mishap::LostRoster => '?',
        Mishap::Regrant => '±',
        Mishap::Lie => '≠',
    }
}

/// A peer that is down holds nothing that could be compared.
fn distance(sample: &Sample, peer: usize) -> usize {
    let PeerSample { behind, down, .. } = sample.peers[peer];
    if down { 0 } else { behind }
}

fn peak(samples: &[Sample], peer: usize) -> usize {
    let distances = samples.iter().map(|sample| distance(sample, peer));
    distances.fold(0, usize::max)
}

impl<'a> Chart<'a> {
    fn new(run: &'a Run) -> Self {
        let trace = &run.trace;
        let failed_at = run.violation.as_ref().map(|violation| violation.at);
        let mut times = trace.samples.iter().map(|sample| sample.at);
        let settled_at = trace
            .agreed_at
            .and_then(|agreed| times.find(|&at| at >= agreed));
        let last = failed_at
            .or(settled_at)
            .or(times.next_back())
            .unwrap_or_default();
        let samples = &trace.samples[..trace.samples.partition_point(|sample| sample.at <= last)];
        let rows = selection::choose(run, |peer| peak(samples, peer));
        let peaks = rows.iter().map(|&peer| peak(samples, peer));
        Self {
            run,
            samples,
            end: last.mul_f64(1.03).max(Duration::from_millis(1)),
            greatest: peaks.fold(1, usize::max),
            rows,
        }
    }

    fn x(&self, at: Duration) -> f64 {
        100.0 * at.div_duration_f64(self.end)
    }

    fn axis(&self, page: &mut String) -> fmt::Result {
        let steps = (0..8).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let mut steps = steps.map(Duration::from_millis);
        let step = steps
            .find(|&step| step * 10 >= self.end)
            .unwrap_or(self.end);
        let ticks = (0..).map(|tick| step * tick);
        ticks.take_while(|&at| at <= self.end).try_for_each(|at| {
            let (x, seconds) = (self.x(at), at.as_millis() as f64 / 1000.0);
            write!(
                page,
                r#"<div class="tick" style="left:{x:.2}%"><span>{seconds} s</span></div>"#
            )
        })
    }

    /// A line across all rows. Its label is as far along itself as the line is, and so always fits.
    fn rule(&self, page: &mut String, at: Duration, class: &str, label: &str) -> fmt::Result {
        let x = self.x(at);
        write!(
            page,
            r#"<div class="{class}" style="left:{x:.2}%"><span style="translate:-{x:.2}%">{label}</span></div>"#
        )
    }

    fn row(&self, page: &mut String, peer: usize) -> fmt::Result {
        let blamed = if self.run.blamed() == Some(peer) {
            " blamed"
        } else {
            ""
        };
        write!(
            page,
            r#"<div class="peer{blamed}"><span class="who">{}</span><div class="plot">"#,
            self.run.label(peer)
        )?;
        self.bands(page, peer)?;

        let mut line = String::from("M0 100");
        for alike in self
            .samples
            .chunk_by(|a, b| distance(a, peer) == distance(b, peer))
        {
            let height = PEAK * distance(&alike[0], peer) as f64 / self.greatest as f64;
            write!(line, "H{:.2}V{:.1}", self.x(alike[0].at), 100.0 - height)?;
        }
        write!(
            page,
            r#"<svg viewBox="0 0 100 100" preserveAspectRatio="none"><path class="area" d="{line}H100V100Z"/><path class="line" d="{line}H100"/></svg>"#
        )?;
        self.marks(page, peer)?;

        let last = match self.samples.last().map(|sample| sample.peers[peer]) {
            Some(last) if !last.down => format!("ends {}", HumanCount(last.behind as u64)),
            _ => "down".into(),
        };
        let is_ahead = self.run.trace.guests_ahead.contains(&peer);
        write!(
            page,
            r#"</div><span class="figures">peak {}<br><span class="last">{last}</span>{}</span></div>"#,
            HumanCount(peak(self.samples, peer) as u64),
            if is_ahead {
                r#"<br><b class="ahead">ahead</b>"#
            } else {
                ""
            }
        )
    }

    fn bands(&self, page: &mut String, peer: usize) -> fmt::Result {
        // A partition that moves some other peer starts a new band too, since its label changes.
        let sides = |sample: &'a Sample| sample.peers.iter().map(|other| other.side);
        let band = |sample: &Sample| Band::of(sample.peers[peer]);
        let mut rest = self.samples;
        while let Some(first) = rest.first() {
            let is_apart = matches!(band(first), Some(Band::Side(_)));
            let lasts = |it: &&'a Sample| {
                band(it) == band(first) && (!is_apart || sides(it).eq(sides(first)))
            };
            rest = &rest[rest.iter().take_while(lasts).count()..];
            let (class, label) = match band(first) {
                None => continue,
                Some(Band::Down) => ("down", String::new()),
                Some(Band::LinkCut) => ("link-cut", String::new()),
                Some(Band::Side(side)) => {
                    let together =
                        (0..first.peers.len()).filter(|&it| first.peers[it].side == Some(side));
                    (
                        if side == 0 { "cut" } else { "cut far" },
                        self.run.names(together),
                    )
                }
            };
            let (from, to) = (
                self.x(first.at),
                rest.first().map_or(100.0, |next| self.x(next.at)),
            );
            write!(
                page,
                r#"<i class="band {class}" style="left:{from:.2}%;width:{:.2}%" title="{label}"><span>{label}</span></i>"#,
                to - from
            )?;
        }
        Ok(())
    }

    fn marks(&self, page: &mut String, peer: usize) -> fmt::Result {
        let moments = self.run.trace.moments.iter();
        // A mark that would overprint those before it stands beside them.
        let (mut first_x, mut beside) = (f64::NEG_INFINITY, 0);
        for moment in moments.filter(|moment| moment.peer == Some(peer)) {
            let (x, text) = (self.x(moment.at), Escaped(&moment.text));
            match moment.kind {
                MomentKind::Write => write!(page, r#"<i class="write" style="left:{x:.2}%"></i>"#)?,
                MomentKind::Mishap(mishap) => {
                    beside += 1;
                    if x >= first_x + MARK_WIDTH * f64::from(beside) {
                        (first_x, beside) = (x, 0);
                    }
                    write!(
                        page,
                        r#"<i class="mishap" data-mishap="{mishap}" style="left:min(100%,calc({first_x:.2}% + {beside}em))" title="{text}">{}</i>"#,
                        symbol(mishap)
                    )?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Only what this chart shows.
    fn legend(&self, page: &mut String) -> fmt::Result {
        page.push_str(
            r#"<ul class="legend"><li><i class="behind"></i>behind<li><i class="write"></i>write"#,
        );
        let bands = || {
            let samples = self.samples.iter();
            samples.flat_map(|sample| {
                self.rows
                    .iter()
                    .filter_map(|&peer| Band::of(sample.peers[peer]))
            })
        };
        if bands().any(|band| matches!(band, Band::Side(_))) {
            page.push_str(r#"<li><i class="cut"></i><i class="cut far"></i>a partition’s sides, each with its peers"#);
        }
        if bands().any(|band| band == Band::LinkCut) {
            page.push_str(r#"<li><i class="link-cut"></i>one link is cut"#);
        }
        if bands().any(|band| band == Band::Down) {
            page.push_str(r#"<li><i class="down"></i>down"#);
        }
        let marked = self.run.mishaps();
        let marked =
            marked.filter(|(moment, _)| moment.peer.is_some_and(|peer| self.rows.contains(&peer)));
        for mishap in marked.map(|(_, mishap)| mishap).collect::<BTreeSet<_>>() {
            write!(
                page,
                r#"<li><i class="mishap">{}</i>{mishap}"#,
                symbol(mishap)
            )?;
        }
        page.write_str("</ul>")
    }
}
