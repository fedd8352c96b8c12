//! Keeping a table in the kernel, through the `nft` command.

use std::{
    io::{Seek, Write},
    process::Command,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail};

use crate::{blocking::Table, crdt::Timestamp};

/// The kernel counts timeouts by a clock of its own. When the wall clock moves this far from it,
/// as after a step or a suspend, they are set again.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// A check cannot see that someone has deleted a few elements, so the table is loaded whole this often.
const RELOAD_EVERY: Duration = Duration::from_secs(15 * 60);

/// What the kernel was last given.
#[derive(Default)]
pub struct Kernel(Option<Loaded>);

struct Loaded {
    table: Table,
    /// What nft printed of it just after, without the elements.
    outline: Vec<String>,
    at: (Instant, Timestamp),
}

impl Kernel {
    /// Sends what differs, or else the whole table.
    pub fn apply(&mut self, mut table: Table) -> Result<()> {
        if let Some(mut loaded) = self.0.take()
            && let Some(change) = table.change_from(&loaded.table, now())
            // It fails if the table has been deleted, which loading it mends.
            && (change.is_empty() || run(&change).is_ok())
        {
            let is_as_before = table.has_sets_of(&loaded.table);
            loaded.table = table;
            if is_as_before || loaded.take_new_rules() {
                self.0 = Some(loaded);
                return Ok(());
            }
            table = loaded.table;
        }
        let at = (Instant::now(), now());
        run(&table.load(Some(at.1)))?;
        let outline = outline_of(&table)?;
        self.0 = Some(Loaded { table, outline, at });
        Ok(())
    }

    pub fn is_loaded(&self) -> bool {
        self.0.is_some()
    }

    /// Whether the kernel still has the table. If not, the next [`apply`](Self::apply) loads it whole.
    pub fn is_intact(&mut self) -> bool {
        self.0.take_if(|loaded| !loaded.is_intact());
        self.0.is_some()
    }
}

impl Loaded {
    fn is_intact(&self) -> bool {
        let (now, expected) = (now(), self.at.1.saturating_add(self.at.0.elapsed()));
        let probe = self.table.probe(now);
        now.since(expected).max(expected.since(now)) < CLOCK_STEP
            && self.at.0.elapsed() < RELOAD_EVERY
            && outline_of(&self.table).is_ok_and(|outline| outline == self.outline)
            && (probe.is_empty() || nft(&["--check"], &probe).is_ok())
    }

    /// Notes the outline after sets were added. It is refused unless it still has all that it had.
    fn take_new_rules(&mut self) -> bool {
        let Ok(outline) = outline_of(&self.table) else {
            return false;
        };
        let mut lines = outline.iter();
        let has_all = (self.outline.iter()).all(|old| lines.any(|new| new == old));
        self.outline = outline;
        has_all
    }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// To list one table, or get one element, nft 1.0 reads every element, even with `--terse`.
/// The handles tell this table from a saved copy that has taken its place.
fn outline_of(table: &Table) -> Result<Vec<String>> {
    Ok(table.lines_in(&nft(&["--terse", "--handle"], "list ruleset inet\n")?))
}

/// Whether the kernel has a table of this one's name that has been given bans.
pub fn has_bans_in(table: &Table) -> bool {
    outline_of(table).is_ok_and(|lines| lines.iter().any(|line| line.contains(" drop")))
}

/// Runs `script` as one transaction.
pub fn run(script: &str) -> Result<()> {
    nft(&[], script).map(drop)
}

fn nft(options: &[&str], script: &str) -> Result<String> {
    // From a pipe, nft would commit the first part of a script that a kill had cut short.
    let mut file = tempfile::tempfile().context("cannot make a temporary file for nft")?;
    (file
        .write_all(script.as_bytes())
        .and_then(|()| file.rewind()))
    .context("cannot write a temporary file for nft")?;
    let output = Command::new("nft")
        .args(options)
        .args(["--file", "-"])
        .stdin(file)
        .output()
        .context("cannot run nft, which the package nftables has")?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        let first = errors.lines().next().unwrap_or_default();
        let cause = first.rsplit("Error: ").next().unwrap_or(first);
        let needs = match cause.contains("not permitted") {
            true => "; it needs root or CAP_NET_ADMIN, and a table that no other program owns",
            false => "",
        };
        bail!("nft failed ({}): {cause}{needs}", output.status);
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
