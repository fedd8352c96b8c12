//! The rows of a store, and how a commit changes them.

use std::collections::BTreeMap;

use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError,
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Cause;
use crate::{
    crdt::{self, Delta, Dot, Replica, Run, Span, Writer},
    sync::{Commit, PageChange, masked},
};

/// Rows by dot. Every key and value is plain bytes, so that none depends on redb's encodings.
type Rows = TableDefinition<'static, &'static Key, &'static [u8]>;
/// A writer and a counter, big-endian, so that keys sort as dots do.
type Key = [u8; 16];

/// The first dot of a page or of a part of one, and its live entries as an encoded delta.
pub(super) const PAGES: Rows = TableDefinition::new("pages");
/// The first dot of a page whose rows hold removed entries, and a bit for each dot that is live.
/// It spares scattered removes from rewriting a page each.
const MASKS: Rows = TableDefinition::new("masks");
/// The first dot of a seen run, and the counter at which the run ends.
const SEEN: Rows = TableDefinition::new("seen");
/// The same for the runs that a guest removed itself. It exists once there is one.
const OWN_REMOVALS: Rows = TableDefinition::new("own_removals");
/// One row, under the first dot: the heads, and whether writes are unsent.
const LEDGER: Rows = TableDefinition::new("ledger");
/// One such row, in a guest's store.
const READABLE: Rows = TableDefinition::new("readable");
/// One such row, while a guest has any.
const FORMER_VIEWS: Rows = TableDefinition::new("former_views");
/// The one [`Revision`].
const REVISION: TableDefinition<(), &[u8; 16]> = TableDefinition::new("tally");

/// Names one state of the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Revision {
    pub commits: u64,
    /// The sum of every row's hash. redb's checksums show that its pages are whole, and this
    /// that they hold the rows that were committed.
    checksum: u64,
}

impl Revision {
    fn add(&mut self, key: &Key, value: &[u8]) {
        self.checksum = self.checksum.wrapping_add(row_hash(key, value));
    }

    fn subtract(&mut self, key: &Key, value: &[u8]) {
        self.checksum = self.checksum.wrapping_sub(row_hash(key, value));
    }
}

pub(super) fn revision(database: &Database) -> Result<Revision, Cause> {
    let row = database.begin_read()?.open_table(REVISION)?.get_owned(())?;
    let row = row.ok_or_else(|| Cause::damaged("it has no tally"))?;
    let (commits, checksum) = split(row.value());
    Ok(Revision { commits, checksum })
}

/// Merges every row into `replica`, which is of no use after an error.
pub(super) fn load(
    database: &Database,
    revision: Revision,
    replica: &mut Replica,
) -> Result<(), Cause> {
    let transaction = database.begin_read()?;
    let mut unaccounted = revision;
    let mut masks = BTreeMap::new();
    load_rows(&transaction, MASKS, &mut unaccounted, |first, mask| {
        masks.insert(first, u64::from_be_bytes(mask.try_into().ok()?));
        Some(())
    })?;
    load_rows(&transaction, PAGES, &mut unaccounted, |start, row| {
        let row = Delta::from_bytes(row).ok()?;
        match masks.get(&Run::from(start).whole_blocks().first()) {
            Some(&mask) => replica.merge(&masked(&row, mask)),
            None => replica.merge(&row),
        };
        Some(())
    })?;
    // After the pages, or their dots would count as removed.
    load_rows(&transaction, SEEN, &mut unaccounted, |first, end| {
        read_run(first, end).map(|run| replica.mark_seen(run))
    })?;
    load_rows(
        &transaction,
        OWN_REMOVALS,
        &mut unaccounted,
        |first, end| read_run(first, end).map(|run| replica.note_own_removal(run)),
    )?;
    load_rows(&transaction, LEDGER, &mut unaccounted, |_, row| {
        crdt::decode_whole(row).ok().map(|it| replica.ledger = it)
    })?;
    load_rows(&transaction, READABLE, &mut unaccounted, |_, row| {
        crdt::decode_whole(row)
            .ok()
            .map(|it| replica.ledger.readable = it)
    })?;
    load_rows(&transaction, FORMER_VIEWS, &mut unaccounted, |_, row| {
        crdt::decode_whole(row)
            .ok()
            .map(|it| replica.former_views = it)
    })?;
    if unaccounted.checksum != 0 {
        return Err(Cause::damaged("entries are missing or altered"));
    }
    Ok(())
}

/// Applies `commit` to the state that `revision` names, with one sync, and names the new state.
pub(super) fn apply(
    database: &Database,
    mut revision: Revision,
    commit: &Commit,
) -> Result<Revision, Cause> {
    let transaction = database.begin_write()?;
    let (mut pages, mut masks) = (
        transaction.open_table(PAGES)?,
        transaction.open_table(MASKS)?,
    );
    for range in commit.page_ranges() {
        let span = range.dots.span();
        match range.change {
            PageChange::Mask(live) => {
                let mask = (span.start, &live.to_be_bytes()[..]);
                replace(&mut masks, &mut revision, span, &[mask])?;
            }
            PageChange::Rows(rows) => {
                let rows = Vec::from_iter(rows.iter().map(|row| (row.start, &row.entries[..])));
                replace(&mut pages, &mut revision, span, &rows)?;
                replace(&mut masks, &mut revision, span, &[])?;
            }
        }
    }
    drop((pages, masks));
    replace_runs(
        &mut transaction.open_table(SEEN)?,
        &mut revision,
        &commit.seen,
    )?;
    let mut replace_only_row = |table, value: Option<Vec<u8>>| {
        let row = value.as_deref().map(|value| (Span::ALL.start, value));
        replace(
            &mut transaction.open_table(table)?,
            &mut revision,
            Span::ALL,
            row.as_slice(),
        )
    };
    let readable = &commit.ledger.readable;
    replace_only_row(LEDGER, Some(crdt::encode(&commit.ledger)))?;
    // A grant is never changed in place, so this row never has to go.
    if !readable.is_empty() {
        replace_only_row(READABLE, Some(crdt::encode(readable)))?;
    }
    if let Some(views) = &commit.former_views {
        replace_only_row(
            FORMER_VIEWS,
            (!views.is_empty()).then(|| crdt::encode(views)),
        )?;
        let mut removals = transaction.open_table(OWN_REMOVALS)?;
        replace(&mut removals, &mut revision, Span::ALL, &[])?;
    }
    if !commit.own_removals.is_empty() {
        let mut table = transaction.open_table(OWN_REMOVALS)?;
        replace_runs(&mut table, &mut revision, &commit.own_removals)?;
    }
    revision.commits = revision.commits.wrapping_add(1);
    let row = join(revision.commits, revision.checksum);
    transaction.open_table(REVISION)?.insert((), &row)?;
    transaction.commit()?;
    Ok(revision)
}

/// Hands each row to `take`, which gives `None` for a malformed one. A table may be absent.
fn load_rows(
    transaction: &ReadTransaction,
    table: Rows,
    unaccounted: &mut Revision,
    mut take: impl FnMut(Dot, &[u8]) -> Option<()>,
) -> Result<(), Cause> {
    let table = match transaction.open_table(table) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(()),
        table => table?,
    };
    for row in table.iter()? {
        let (key, value) = row?;
        unaccounted.subtract(key.value(), value.value());
        let (writer, counter) = split(key.value());
        take(Dot::new(Writer::new(writer), counter), value.value())
            .ok_or_else(|| Cause::damaged("one of its rows is malformed"))?;
    }
    Ok(())
}

fn replace_runs(
    table: &mut redb::Table<&'static Key, &'static [u8]>,
    revision: &mut Revision,
    runs: &[Run],
) -> Result<(), Cause> {
    runs.iter().try_for_each(|&run| {
        let row = (run.first(), &run.end.to_be_bytes()[..]);
        replace(table, revision, run.span(), &[row])
    })
}

/// Puts `rows` in the place of the rows whose keys lie in `dots`. Equal rows are left alone.
fn replace(
    table: &mut redb::Table<&'static Key, &'static [u8]>,
    revision: &mut Revision,
    dots: Span,
    rows: &[(Dot, &[u8])],
) -> Result<(), Cause> {
    let (start, end) = (key(dots.start), key(dots.end));
    let mut missing = BTreeMap::new();
    missing.extend(rows.iter().map(|&(dot, value)| (key(dot), value)));
    table.retain_in(&start..&end, |key, value| {
        let is_current = missing.get(key) == Some(&value);
        if is_current {
            missing.remove(key);
        } else {
            revision.subtract(key, value);
        }
        is_current
    })?;
    for (key, value) in missing {
        revision.add(&key, value);
        table.insert(&key, value)?;
    }
    Ok(())
}

fn read_run(first: Dot, end: &[u8]) -> Option<Run> {
    let run = Run {
        writer: first.writer,
        start: first.counter,
        end: u64::from_be_bytes(end.try_into().ok()?),
    };
    (!run.is_empty()).then_some(run)
}

fn row_hash(key: &Key, value: &[u8]) -> u64 {
    xxh3_64_with_seed(value, xxh3_64(key))
}

fn key(dot: Dot) -> Key {
    join(dot.writer.bits(), dot.counter)
}

fn join(high: u64, low: u64) -> [u8; 16] {
    (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
}

fn split(bytes: &[u8; 16]) -> (u64, u64) {
    let both = u128::from_be_bytes(*bytes);
    ((both >> 64) as u64, both as u64)
}
