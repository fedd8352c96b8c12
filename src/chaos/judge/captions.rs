//! The dots that a moment in a trace is about, such as `+A:3` and `-A:2`.

use super::{Judge, Receipt, State, record::FactId};
use crate::{
    chaos::step::PeerId,
    crdt::{Delta, Dot},
};

const MOST_DOTS: usize = 8;

impl Judge {
    pub fn delta_dots(&self, delta: &Delta) -> Vec<String> {
        let live = delta.live().map(|(dot, _)| (dot, State::Live));
        let removed = delta.removed().runs().iter().flat_map(|run| run.dots());
        self.signed(live.chain(removed.map(|dot| (dot, State::Removed))))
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
        self.signed(facts.map(|(id, state)| (self.record.facts[id].dot, state)))
    }

    fn signed(&self, mut dots: impl Iterator<Item = (Dot, State)>) -> Vec<String> {
        let name = |(dot, state)| {
            let sign = if state == State::Live { '+' } else { '-' };
            format!("{sign}{}", self.record.name(dot))
        };
        let mut names: Vec<_> = dots.by_ref().take(MOST_DOTS).map(name).collect();
        names.extend(dots.next().map(|_| "…".into()));
        names
    }
}
