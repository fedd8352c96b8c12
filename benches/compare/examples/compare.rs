//! Prints the table, and draws the chart.

use std::{path::PathBuf, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use dotset_compare::{
    chart, machine,
    probe::Probe,
    rows::{Bench, ENOUGH, REPEATS, Topic},
    table::Row,
};

const DOCS_CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/speed.svg");

/// Measures dotset beside its alternatives, and prints a Markdown table.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct Arguments {
    /// The rows to measure [default: all]
    rows: Vec<Topic>,
    /// Use a fiftieth of each size, to check the benchmarks and not the targets
    #[arg(long)]
    quick: bool,
    /// Say on stderr how long each group of rows took
    #[arg(long)]
    timings: bool,
    /// Where to draw the chart [default: docs/speed.svg, after a whole run only]
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(clap::Subcommand)]
enum Child {
    #[command(subcommand, hide = true)]
    Probe(Probe),
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(Child::Probe(probe)) = arguments.child {
        return probe.run();
    }
    machine::require_only_loopback()?;
    let whole = arguments.rows.is_empty() && !arguments.quick && cfg!(feature = "alternatives");
    let topics = if arguments.rows.is_empty() {
        Topic::value_variants()
    } else {
        &arguments.rows
    };
    let rows = print_tables(topics, arguments.quick, arguments.timings)?;
    if let Some(path) = arguments.chart.or_else(|| whole.then(|| DOCS_CHART.into())) {
        svg::save(&path, &chart::draw(&rows))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Prints each row as soon as it is measured. A failure does not keep the later rows from running.
/// Returns the rows of the first table, which a user would choose by.
fn print_tables(topics: &[Topic], quick: bool, timings: bool) -> Result<Vec<Row>> {
    let (bench, started) = (Bench::new(quick)?, Instant::now());
    println!("{}.", machine::describe()?);
    println!(
        "Times are the best of {REPEATS} interleaved runs, or of fewer once a contender has had {ENOUGH:?}, unless a row says otherwise."
    );
    if quick {
        println!("This is a quick run: the targets are meant for larger sizes.");
    }
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    let (for_choosing, others): (Vec<&Topic>, _) =
        topics.iter().partition(|it| it.is_for_choosing());
    let mut first_table_len = 0;
    for (index, &topic) in for_choosing.iter().chain(&others).enumerate() {
        if index == 0 || index == for_choosing.len() {
            println!("\n{}", Row::HEADER);
        }
        let started = Instant::now();
        match topic.measure(&bench) {
            Ok(measured) => {
                measured.iter().for_each(|row| println!("{row}"));
                rows.extend(measured);
                if topic.is_for_choosing() {
                    first_table_len = rows.len();
                }
                if timings {
                    eprintln!("{topic:?} took {:.1?}", started.elapsed());
                }
            }
            Err(error) => {
                eprintln!("cannot measure {topic:?}: {error:#}");
                failed.push(topic);
            }
        }
    }
    ensure!(failed.is_empty(), "the table lacks {failed:?}");
    let count = |result| {
        rows.iter()
            .filter(|row| row.is_met() == Some(result))
            .count()
    };
    println!(
        "\n{} met and {} missed, in {} s.",
        count(true),
        count(false),
        started.elapsed().as_secs()
    );
    rows.truncate(first_table_len);
    Ok(rows)
}
