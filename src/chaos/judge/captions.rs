//! The dots that a moment in a trace is about.

use super::{Judge, Receipt, State, record::FactId};
use crate::{
    chaos::{
        Violation,
        captions::{NamedRun, Writers},
        step::PeerId,
    },
    crdt::{Dot, Replica},
};

impl Judge {
    pub fn writers(&self) -> &Writers {
        &self.record.writers
    }

    pub fn receipt_dots(&self, receipt: &Receipt) -> Vec<NamedRun> {
        self.runs_of_facts(receipt.0.iter().copied())
    }

    /// What the commit in progress adds to the disk of `peer`.
    pub fn commit_dots(&self, peer: PeerId) -> Vec<NamedRun> {
        let account = &self.accounts[peer.0];
        let news = account.disk.lacks(&account.saving);
        self.runs_of_facts(news.map(|id| (id, account.saving.state(id))))
    }

    /// The dots of a write that broke a promise and so has no receipt, as it left them in `replica`.
    pub fn blamed_dots(&self, violation: &Violation, replica: &Replica) -> Vec<NamedRun> {
        let seen = violation.about.iter().filter(|&&dot| replica.has_seen(dot));
        self.runs_of(seen.map(|&dot| (dot, replica.live_entry(dot).is_some())))
    }

    fn runs_of_facts(&self, facts: impl Iterator<Item = (FactId, State)>) -> Vec<NamedRun> {
        self.runs_of(facts.map(|(id, state)| (self.record.facts[id].dot, state == State::Live)))
    }

    fn runs_of(&self, dots: impl Iterator<Item = (Dot, bool)>) -> Vec<NamedRun> {
        let (live, removed): (Vec<_>, Vec<_>) = dots.partition(|&(_, is_live)| is_live);
        let [live, removed] = [live, removed].map(|it| it.iter().map(|&(dot, _)| dot).collect());
        self.writers().runs(&live, &removed)
    }
}
