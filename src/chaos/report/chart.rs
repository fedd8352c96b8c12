//! Each peer's distance from convergence over time, a row a peer.

use std::{
    fmt::{self, Write},
    time::Duration,
};

use crate::{
    DeviceName,
    chaos::{MomentKind, PeerSample, Sample, Trace, Violation},
};

use super::Escaped;

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 34.0;
const RIGHT: f64 = WIDTH - 64.0;
const TOP: f64 = 24.0;
const ROW: f64 = 52.0;
/// The height of a row's shading, and of the greatest distance, which leaves some of it in view.
const PLOT: f64 = 42.0;
const PEAK: f64 = 34.0;
const AXIS: f64 = 26.0;
const MAX_ROWS: usize = 17;

const LEGEND: &str = r#"<ul class="legend"><li><i class="behind"></i>dots behind<li><i class="cut"></i>partitioned<li><i class="down"></i>down<li><i class="crash">✕</i>crash, restore, clone or wipe<li><i class="write"></i>write</ul>"#;

struct Chart<'a> {
    trace: &'a Trace,
    /// Those up to `end`.
    samples: &'a [Sample],
    end: Duration,
    greatest: usize,
    bottom: f64,
}

pub fn draw(
    page: &mut String,
    peers: &[DeviceName],
    trace: &Trace,
    violation: Option<&Violation>,
) -> fmt::Result {
    let rows = &peers[..peers.len().min(MAX_ROWS)];
    let chart = Chart::new(trace, rows.len(), violation);
    write!(
        page,
        r#"<div class="scroll"><svg id="chart" viewBox="0 0 {WIDTH} {}" role="img" aria-label="Each peer's distance from convergence over time">"#,
        chart.bottom + AXIS
    )?;
    chart.axis(page)?;
    for (peer, name) in rows.iter().enumerate() {
        chart.row(page, peer, name)?;
    }
    if let Some(calm) = calm_at(trace) {
        chart.rule(page, calm, "calm", "faults stop")?;
    }
    if let Some(violation) = violation {
        chart.rule(page, violation.at, "violation", violation.invariant.name())?;
    }
    write!(page, "</svg></div>{LEGEND}")?;
    if rows.len() < peers.len() {
        write!(
            page,
            "<p>These are the first {} of {} peers.</p>",
            rows.len(),
            peers.len()
        )?;
    }
    Ok(())
}

fn calm_at(trace: &Trace) -> Option<Duration> {
    trace
        .moments
        .iter()
        .find(|moment| moment.kind == MomentKind::Calm)
        .map(|moment| moment.at)
}

impl<'a> Chart<'a> {
    /// The long quiet at the end of a run that passes is left off.
    fn new(trace: &'a Trace, rows: usize, violation: Option<&Violation>) -> Self {
        let calm = calm_at(trace).unwrap_or_default();
        let agree = |sample: &&Sample| {
            sample.at >= calm
                && sample
                    .peers
                    .iter()
                    .all(|peer| peer.down || peer.behind == 0)
        };
        let converged = trace.samples.iter().find(agree).or(trace.samples.last());
        let settled = converged.map(|sample| sample.at.mul_f64(1.04));
        let end = violation
            .map(|violation| violation.at)
            .or(settled)
            .unwrap_or_default();
        let samples = &trace.samples[..trace.samples.partition_point(|sample| sample.at <= end)];
        let distances = samples
            .iter()
            .flat_map(|sample| &sample.peers[..rows])
            .map(|peer| peer.behind);
        Self {
            trace,
            samples,
            end: end.max(Duration::from_millis(1)),
            greatest: distances.fold(1, usize::max),
            bottom: TOP + ROW * rows as f64,
        }
    }

    fn x(&self, at: Duration) -> f64 {
        LEFT + (RIGHT - LEFT) * at.div_duration_f64(self.end)
    }

    fn axis(&self, page: &mut String) -> fmt::Result {
        let steps = (0..8).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let mut steps = steps.map(Duration::from_millis);
        let step = steps
            .find(|&step| step * 10 >= self.end)
            .unwrap_or(self.end);
        for at in (0..)
            .map(|tick| step * tick)
            .take_while(|&at| at <= self.end)
        {
            let (x, bottom, seconds) = (self.x(at), self.bottom, at.as_millis() as f64 / 1000.0);
            write!(
                page,
                r#"<path class="grid" d="M{x:.1} {TOP}V{bottom}"/><text class="tick" x="{x:.1}" y="{}">{seconds} s</text>"#,
                bottom + 20.0
            )?;
        }
        Ok(())
    }

    fn row(&self, page: &mut String, peer: usize, name: &DeviceName) -> fmt::Result {
        let base = TOP + ROW * (peer + 1) as f64 - 5.0;
        write!(
            page,
            r#"<g class="peer"><text class="name" x="2" y="{}">{name}</text>"#,
            base - 14.0
        )?;
        self.bands(page, peer, base, "cut", |sample| {
            (sample.side.is_some() || sample.link_cut) && !sample.down
        })?;
        self.bands(page, peer, base, "down", |sample| sample.down)?;

        let mut line = format!("M{LEFT} {base}");
        for alike in self
            .samples
            .chunk_by(|a, b| a.peers[peer].behind == b.peers[peer].behind)
        {
            let height = PEAK * alike[0].peers[peer].behind as f64 / self.greatest as f64;
            write!(line, "H{:.1}V{:.1}", self.x(alike[0].at), base - height)?;
        }
        let peak = self
            .samples
            .iter()
            .map(|sample| sample.peers[peer].behind)
            .fold(0, usize::max);
        write!(
            page,
            r#"<path class="area" d="{line}H{RIGHT}V{base}Z"/><path class="line" d="{line}H{RIGHT}"/><text class="peak" x="{}" y="{}">peak {peak}</text>"#,
            RIGHT + 8.0,
            base - 14.0
        )?;
        self.marks(page, peer, base)?;
        page.write_str("</g>")
    }

    /// Shades the times at which `holds` is true of the peer.
    fn bands(
        &self,
        page: &mut String,
        peer: usize,
        base: f64,
        class: &str,
        holds: fn(PeerSample) -> bool,
    ) -> fmt::Result {
        let mut spells = self
            .samples
            .chunk_by(|a, b| holds(a.peers[peer]) == holds(b.peers[peer]))
            .peekable();
        while let Some(spell) = spells.next() {
            let (from, to) = (
                self.x(spell[0].at),
                spells.peek().map_or(RIGHT, |next| self.x(next[0].at)),
            );
            if holds(spell[0].peers[peer]) {
                let (y, width) = (base - PLOT, to - from);
                write!(
                    page,
                    r#"<rect class="{class}" x="{from:.1}" y="{y}" width="{width:.1}" height="{PLOT}"/>"#
                )?;
            }
        }
        Ok(())
    }

    fn marks(&self, page: &mut String, peer: usize, base: f64) -> fmt::Result {
        for moment in self
            .trace
            .moments
            .iter()
            .filter(|moment| moment.peer == Some(peer))
        {
            let (x, text) = (self.x(moment.at), Escaped(&moment.text));
            match moment.kind {
                MomentKind::Write => write!(
                    page,
                    r#"<path class="write" d="M{x:.1} {}v4"/>"#,
                    base + 1.5
                )?,
                MomentKind::Mishap(_) => write!(
                    page,
                    r#"<path class="crash" d="M{x:.1} {}m-4 -4l8 8m0 -8l-8 8"><title>{text}</title></path>"#,
                    base - PLOT + 6.0
                )?,
                _ => {}
            }
        }
        Ok(())
    }

    /// A line across all rows, labelled to its left if there is room.
    fn rule(&self, page: &mut String, at: Duration, class: &str, label: &str) -> fmt::Result {
        let (x, bottom) = (self.x(at), self.bottom);
        let side = if x > LEFT + 160.0 { "end" } else { "start" };
        write!(
            page,
            r#"<g class="{class}"><path d="M{x:.1} 4V{bottom}"/><text x="{x:.1}" y="15" dx="{}" text-anchor="{side}">{label}</text></g>"#,
            if side == "end" { -6 } else { 6 }
        )
    }
}
