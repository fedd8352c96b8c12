//! Numbers and tables as people read them, for reports and for the command line.

use std::fmt;

/// A number with commas between its thousands.
#[derive(Debug)]
pub struct HumanCount(pub u64);

impl fmt::Display for HumanCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..1000 => write!(f, "{}", self.0),
            number => write!(f, "{},{:03}", Self(number / 1000), number % 1000),
        }
    }
}

/// As in `1 member` and `5,277 members`.
pub fn count(number: u64, thing: &str) -> String {
    match (number, thing.strip_suffix('y')) {
        (1, _) => format!("1 {thing}"),
        (_, Some(stem)) => format!("{} {stem}ies", HumanCount(number)),
        (_, None) => format!("{} {thing}s", HumanCount(number)),
    }
}

/// `text`, cut off after `most` characters.
pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// `rows` as lines, with their columns aligned. An empty column is left out, and one long cell
/// does not widen every row.
pub fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
            .min(64)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .filter(|&(_, width)| width > 0)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().into()).collect()
}
