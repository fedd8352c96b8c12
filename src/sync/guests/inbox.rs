//! A guest's batches at a member, until it is their turn.

use std::{collections::BTreeMap, time::Duration};

use crate::sync::message::Offer;

/// About what an offer takes in memory beside its encoding.
const OVERHEAD: usize = 256;

impl Offer {
    /// No less than the encoding's length.
    pub(in crate::sync) fn size_bound(&self) -> usize {
        24 + 20 * self.after.len() + self.delta.size_bound()
    }
}

pub(in crate::sync) struct Waiting {
    pub offer: Offer,
    pub since: Duration,
}

#[derive(Default)]
pub(in crate::sync) struct Inbox {
    /// The number of the guest's batch up to which all are taken whole. Only a pass can first tell.
    pub taken: Option<u64>,
    /// The greatest number that the guest has told of.
    heard: u64,
    /// What a pass brought. It follows nothing.
    pulled: Option<Waiting>,
    /// By the number that each follows.
    offers: BTreeMap<u64, Waiting>,
    bytes: usize,
}

impl Inbox {
    pub fn hear_of(&mut self, number: u64) {
        self.heard = self.heard.max(number);
    }

    /// Past `max_bytes`, `offer` is left to a pass.
    pub fn push(&mut self, offer: Offer, max_bytes: usize, now: Duration) {
        self.hear_of(offer.last);
        if self.bytes <= max_bytes && Some(offer.last) > self.taken {
            self.offers.entry(offer.follows).or_insert_with(|| {
                self.bytes += offer.size_bound() + OVERHEAD;
                Waiting { offer, since: now }
            });
        }
    }

    /// The pass that brought `offer` covers whatever came before it began.
    pub fn push_pulled(&mut self, offer: Offer, began_at: Duration, now: Duration) {
        self.offers
            .retain(|_, it| it.since > began_at && it.offer.last > offer.last);
        let later = self.offers.values().map(|it| &it.offer);
        self.bytes = later.clone().map(|it| it.size_bound() + OVERHEAD).sum();
        self.heard = later.map(|it| it.last).fold(offer.last, u64::max);
        self.pulled = Some(Waiting { offer, since: now });
    }

    /// The offer that follows on from those taken.
    pub fn next(&self) -> Option<&Waiting> {
        let first = self
            .offers
            .first_key_value()
            .filter(|&(&follows, _)| Some(follows) <= self.taken);
        self.pulled.as_ref().or(first.map(|(_, waiting)| waiting))
    }

    /// Takes out the [next](Self::next), and says whether a pass brought it.
    pub fn pop(&mut self) -> Option<(Offer, bool)> {
        if let Some(pulled) = self.pulled.take() {
            return Some((pulled.offer, true));
        }
        let (_, Waiting { offer, .. }) = self.offers.pop_first()?;
        self.bytes -= offer.size_bound() + OVERHEAD;
        Some((offer, false))
    }

    /// Whether the guest has made a batch that is not here.
    pub fn has_gap(&self) -> bool {
        self.next().is_none() && self.taken.is_some_and(|taken| taken < self.heard)
    }
}
