//! A disk in memory, which applies the same commits as the real store, and how a commit ends.

use std::collections::BTreeMap;

use super::{Driver, Due, World};
use crate::{
    chaos::{Invariant, MomentKind, Violation, step::PeerId},
    crdt::{DecodeError, Delta, Dot, FormerView, Ledger, Replica, Run, Writer},
    device::Grant,
    sync::{Commit, PageChange, masked},
};

#[derive(Clone, Default)]
pub(in crate::chaos) struct MemoryDisk {
    pages: BTreeMap<Dot, Vec<u8>>,
    masks: BTreeMap<Dot, u64>,
    seen: BTreeMap<Dot, Run>,
    own_removals: BTreeMap<Dot, Run>,
    former_views: Vec<FormerView>,
    ledger: Ledger,
    /// The grant that a guest wrote it under.
    pub grant: Option<Grant>,
}

impl MemoryDisk {
    pub fn apply(&mut self, commit: Commit) {
        if commit.succession.is_some() {
            *self = Self::default();
        }
        self.grant.clone_from(&commit.grant);
        for range in commit.page_ranges() {
            clear(&mut self.masks, range.dots);
            match range.change {
                PageChange::Mask(live) => self.masks.extend([(range.dots.first(), live)]),
                PageChange::Rows(rows) => {
                    clear(&mut self.pages, range.dots);
                    (self.pages).extend(rows.into_iter().map(|row| (row.start, row.entries)));
                }
            }
        }
        if let Some(views) = commit.former_views {
            self.former_views = views;
            self.own_removals.clear();
        }
        self.ledger = commit.ledger;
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

    fn load(&self) -> Result<Replica, DecodeError> {
        let mut replica = self.load_live()?;
        self.seen.values().for_each(|&run| replica.mark_seen(run));
        (self.own_removals.values()).for_each(|&run| replica.note_own_removal(run));
        replica.former_views = self.former_views.clone();
        replica.ledger = self.ledger.clone();
        Ok(replica)
    }

    /// The live entries alone, with no memory of what was removed.
    pub fn load_live(&self) -> Result<Replica, DecodeError> {
        let mut replica = Replica::new(Writer::new(0));
        for (&start, row) in &self.pages {
            let mask = self.masks.get(&Run::from(start).whole_blocks().first());
            let row = Delta::from_bytes(row)?;
            replica.merge(&masked(&row, mask.copied().unwrap_or(u64::MAX)));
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

impl<S: Driver> World<S> {
    pub fn begin_commit(&mut self, peer: PeerId, commit: Commit) {
        self.machines[peer.0].commit = Some(commit);
        self.note_commit(peer, "commit begins");
        self.plan_for(peer, self.setup.disk, Due::Commit(peer).into());
    }

    /// Says whether the commit succeeded. One that fails may have landed all the same.
    pub fn end_commit(&mut self, peer: PeerId) -> bool {
        let fails = std::mem::take(&mut self.machines[peer.0].fails_next_commit);
        if fails {
            self.note_commit(peer, "commit fails");
        }
        self.land(peer, !fails, "on disk");
        !fails
    }

    pub(super) fn interrupt_commit(&mut self, peer: PeerId) {
        self.land(peer, false, "commit landed first");
    }

    /// A commit lands whole or not at all.
    fn land(&mut self, peer: PeerId, is_certain: bool, text: &str) {
        let machine = &mut self.machines[peer.0];
        if let Some(commit) = (machine.commit.take()).filter(|_| is_certain || machine.rng.bool()) {
            machine.disk.apply(commit);
            self.note_commit(peer, text);
            S::commit_landed(&mut self.judge, peer);
        }
    }

    fn note_commit(&mut self, peer: PeerId, text: &str) {
        self.note_dots(peer, MomentKind::Commit, text, |judge| {
            S::commit_dots(judge, peer)
        });
    }

    pub fn stored(&self, peer: PeerId) -> Result<Replica, Violation> {
        self.machines[peer.0].disk.load().map_err(|error| {
            Violation::by(
                peer,
                Invariant::Durability,
                format!("cannot read its disk: {error}"),
            )
        })
    }
}
