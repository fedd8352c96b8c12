//! The rows that have a target and something to compare with, as bars on a logarithmic scale.

use svg::{
    Document,
    node::element::{Group, Rectangle, Text},
};

use crate::table::Row;

const WIDTH: f64 = 1140.0;
const TOP: f64 = 56.0;
const ROW_HEIGHT: f64 = 22.0;
const PLOT_LEFT: f64 = 460.0;
const DECADE_WIDTH: f64 = 70.0;
/// The leads at the grid lines. A bar stops at the outermost, and its label has the figure.
const GRID: [f64; 6] = [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0];

/// Draws dotset's lead over the best other figure of each row, with a mark at the target.
pub fn draw(rows: &[Row]) -> Document {
    let bars: Vec<_> = rows.iter().filter_map(bar).collect();
    let plot_height = bars.len() as f64 * ROW_HEIGHT;
    let height = TOP + plot_height + 12.0;
    let title = "dotset against the figure that each target names: right is better, a black mark is the target, orange missed it";
    let mut chart = Document::new()
        .set("viewBox", (0.0, 0.0, WIDTH, height))
        .set("font-family", "sans-serif")
        .set("font-size", 12)
        .add(rectangle(0.0, 0.0, WIDTH, height, "white"))
        .add(text(title, WIDTH / 2.0, 20.0, "middle").set("font-size", 14));
    for lead in GRID {
        chart = chart
            .add(rectangle(x_of(lead) - 0.5, TOP, 1.0, plot_height, "#ccc"))
            .add(text(&format!("{lead}×"), x_of(lead), TOP - 6.0, "middle"));
    }
    bars.into_iter()
        .enumerate()
        .fold(chart, |chart, (index, bar)| {
            chart.add(bar.set(
                "transform",
                format!("translate(0 {})", TOP + index as f64 * ROW_HEIGHT),
            ))
        })
}

fn bar(row: &Row) -> Option<Group> {
    let (level, end) = (x_of(1.0), x_of(row.lead()?.1));
    let colour = if row.is_met()? { "#3b82c4" } else { "#e8862c" };
    let bar = Group::new()
        .add(text(
            &row.work.replace('`', ""),
            PLOT_LEFT - 10.0,
            15.0,
            "end",
        ))
        .add(rectangle(
            level.min(end),
            4.0,
            (end - level).abs(),
            14.0,
            colour,
        ))
        .add(rectangle(
            x_of(row.lead_needed()?) - 1.0,
            2.0,
            2.0,
            18.0,
            "black",
        ))
        .add(text(
            &row.comparison()?.replace('`', ""),
            x_of(f64::MAX) + 10.0,
            15.0,
            "start",
        ));
    Some(bar)
}

fn x_of(lead: f64) -> f64 {
    let decades = (lead.clamp(GRID[0], GRID[GRID.len() - 1]) / GRID[0]).log10();
    (PLOT_LEFT + decades * DECADE_WIDTH).round()
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, fill: &str) -> Rectangle {
    Rectangle::new()
        .set("x", x)
        .set("y", y)
        .set("width", width)
        .set("height", height)
        .set("fill", fill)
}

fn text(words: &str, x: f64, y: f64, anchor: &str) -> Text {
    Text::new(words)
        .set("x", x)
        .set("y", y)
        .set("text-anchor", anchor)
}
