//! The dots that a moment in a trace is about, such as `+A:3` and `-A:2`.

use super::{Judge, Receipt, State, record::FactId};
use crate::chaos::{captions::Writers, step::PeerId};

impl Judge {
    pub fn writers(&self) -> &Writers {
        &self.record.writers
    }

    pub fn receipt_dots(&self, receipt: &Receipt) -> Vec<String> {
        self.signed_facts(receipt.0.iter().copied())
    }

    /// What the commit in progress adds to the disk of `peer`.
    pub fn commit_dots(&self, peer: PeerId) -> Vec<String> {
        let account = &self.accounts[peer.0];
        let news = account.disk.lacks(&account.saving);
        self.signed_facts(news.map(|id| (id, account.saving.state(id))))
    }

    fn signed_facts(&self, facts: impl Iterator<Item = (FactId, State)>) -> Vec<String> {
        let dots = facts.map(|(id, state)| (self.record.facts[id].dot, state == State::Live));
        self.writers().signed(dots)
    }
}
