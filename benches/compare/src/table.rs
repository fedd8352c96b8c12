//! Figures, targets, and the Markdown that shows them.

use std::fmt;

/// What a figure counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Bytes,
    BytesPerSecond,
    /// The only unit in which more is better.
    WritesPerSecond,
    Percent,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        let (smallest, suffixes): (f64, &[&str]) = match self {
            Self::Seconds => (1e-9, &[" ns", " µs", " ms", " s"]),
            Self::Bytes => (1.0, &[" B", " KB", " MB", " GB"]),
            Self::BytesPerSecond => (1.0, &[" B/s", " KB/s", " MB/s"]),
            Self::WritesPerSecond => (1.0, &["/s", "k/s", "M/s"]),
            Self::Percent => (1.0, &["%"]),
            Self::Count => (1.0, &["", "k", "M"]),
        };
        let value = value / smallest;
        let step = ((value.log10() / 3.0) as usize).min(suffixes.len() - 1);
        format!(
            "{}{}",
            rounded(value / 1000_f64.powi(step as i32)),
            suffixes[step]
        )
    }
}

/// Three significant digits, or all those before the point.
fn rounded(value: f64) -> f64 {
    let scale = 10_f64.powi((2.0 - value.log10().floor()).clamp(0.0, 6.0) as i32);
    (value * scale).round() / scale
}

/// A count as the table writes it, such as `100k`.
pub fn short(count: usize) -> String {
    Unit::Count.show(count as f64)
}

/// One contender's result.
#[derive(Clone)]
pub struct Figure {
    pub name: String,
    pub value: f64,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64) -> Self {
        Self {
            name: name.into(),
            value,
        }
    }
}

/// What dotset has to reach. The last three are against the best of the figures it is compared with.
#[derive(Clone, Copy)]
pub enum Target {
    /// The figure is only reported.
    None,
    AtMost(f64),
    Under(f64),
    AtMostTimes(f64),
    TimesBetter(f64),
    Best,
}

/// One line of the table.
pub struct Row {
    pub work: String,
    target: Target,
    unit: Unit,
    dotset: f64,
    others: Vec<Figure>,
    /// Shown after the others, and not compared with.
    besides: Vec<Figure>,
}

impl Row {
    /// The columns' names, and the line under them.
    pub const HEADER: &str = "| work | target | dotset | others | ratio | result |\n\
                              | --- | --- | --- | --- | --- | --- |";

    pub fn new(work: impl Into<String>, target: Target, unit: Unit, dotset: f64) -> Self {
        Self {
            work: work.into(),
            target,
            unit,
            dotset,
            others: Vec::new(),
            besides: Vec::new(),
        }
    }

    /// A row of `figures`, of which the first is dotset's.
    pub fn of(work: impl Into<String>, target: Target, unit: Unit, figures: &[Figure]) -> Self {
        Self {
            others: figures[1..].to_vec(),
            ..Self::new(work, target, unit, figures[0].value)
        }
    }

    /// The row, with one more figure to compare with.
    pub fn against(mut self, other: Figure) -> Self {
        self.others.push(other);
        self
    }

    /// The row, with figures that are only shown.
    pub fn beside(mut self, figures: &[Figure]) -> Self {
        self.besides.extend_from_slice(figures);
        self
    }

    /// The best of the others, and how many times better dotset is: below one, it is worse.
    pub fn lead(&self) -> Option<(&Figure, f64)> {
        let lead = |other: &Figure| match self.unit {
            Unit::WritesPerSecond => self.dotset / other.value,
            _ => other.value / self.dotset,
        };
        self.others
            .iter()
            .map(|other| (other, lead(other)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The lead at which the target is just met.
    pub fn lead_needed(&self) -> Option<f64> {
        Some(match self.target {
            Target::None => return None,
            Target::AtMost(limit) | Target::Under(limit) => self.lead()?.0.value / limit,
            Target::AtMostTimes(factor) => 1.0 / factor,
            Target::TimesBetter(factor) => factor,
            Target::Best => 1.0,
        })
    }

    /// `None` if there is no target, or it is against something that this build leaves out.
    pub fn is_met(&self) -> Option<bool> {
        Some(match self.target {
            Target::None => return None,
            Target::AtMost(limit) => self.dotset <= limit,
            Target::Under(limit) => self.dotset < limit,
            Target::Best => self.lead()?.1 > 1.0,
            Target::AtMostTimes(_) | Target::TimesBetter(_) => {
                self.lead()?.1 >= self.lead_needed()?
            }
        })
    }

    /// The lead in words, such as `2.5× worse than yrs`.
    pub fn comparison(&self) -> Option<String> {
        let (other, lead) = self.lead()?;
        Some(match rounded(lead.max(1.0 / lead)) {
            1.0 => format!("level with {}", other.name),
            times if lead > 1.0 => format!("{times}× better than {}", other.name),
            times => format!("{times}× worse than {}", other.name),
        })
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value| self.unit.show(value);
        let target = match self.target {
            Target::None => String::new(),
            Target::AtMost(limit) => format!("at most {}", show(limit)),
            Target::Under(limit) => format!("under {}", show(limit)),
            Target::AtMostTimes(factor) => format!("at most {factor}× worse"),
            Target::TimesBetter(factor) => format!("{factor}× better"),
            Target::Best => "better than each".into(),
        };
        let others: Vec<_> = self
            .others
            .iter()
            .chain(&self.besides)
            .map(|other| format!("{} {}", other.name, show(other.value)))
            .collect();
        let result = match self.is_met() {
            Some(true) => "met",
            Some(false) => "**missed**",
            None if matches!(self.target, Target::None) => "",
            None => "not compared",
        };
        let cells = [
            &self.work,
            &target,
            &show(self.dotset),
            &others.join(", "),
            &self.comparison().unwrap_or_default(),
            result,
        ];
        write!(f, "| {} |", cells.join(" | "))
    }
}
