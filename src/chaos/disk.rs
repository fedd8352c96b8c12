//! A disk in memory. It applies the same commits as the real store.

use std::collections::BTreeMap;

use crate::{
    crdt::{DecodeError, Delta, Dot, Replica, Run, Writer},
    sync::Commit,
};

#[derive(Clone, Default)]
pub(super) struct MemoryDisk {
    pages: BTreeMap<Dot, Vec<u8>>,
    seen: BTreeMap<Dot, Run>,
    own_removals: BTreeMap<Dot, Run>,
}

impl MemoryDisk {
    pub fn apply(&mut self, commit: Commit) {
        for range in commit.page_ranges() {
            clear(&mut self.pages, range.dots);
            let pages = range.rows.into_iter();
            self.pages
                .extend(pages.map(|page| (page.start, page.entries)));
        }
        let tables = [
            (&mut self.seen, commit.seen),
            (&mut self.own_removals, commit.own_removals),
        ];
        for (table, runs) in tables {
            for run in runs {
                clear(table, run);
                table.insert(run.first(), run);
            }
        }
    }

    pub fn load(&self) -> Result<Replica, DecodeError> {
        let mut replica = self.load_live()?;
        self.seen.values().for_each(|&run| replica.mark_seen(run));
        (self.own_removals.values()).for_each(|&run| replica.note_own_removal(run));
        Ok(replica)
    }

    /// The live entries alone, with no memory of what was removed.
    pub fn load_live(&self) -> Result<Replica, DecodeError> {
        let mut replica = Replica::new(Writer::new(0));
        for page in self.pages.values() {
            replica.merge(&Delta::from_bytes(page)?);
        }
        Ok(replica)
    }
}

fn clear<V>(table: &mut BTreeMap<Dot, V>, run: Run) {
    let span = run.span();
    table
        .extract_if(span.start..span.end, |_, _| true)
        .for_each(drop);
}
