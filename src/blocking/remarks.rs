//! Telling the user which members were left out.

use std::collections::BTreeSet;

use crate::lists::excerpt;

/// A sentence for each kind of member that was left out.
#[derive(Default)]
pub struct Remarks(BTreeSet<String>);

impl Remarks {
    pub(super) fn add(&mut self, what: &str, mut left_out: impl Iterator<Item: AsRef<[u8]>>) {
        if let Some(first) = left_out.next() {
            let (count, first) = (1 + left_out.count(), excerpt(first));
            self.0
                .insert(format!("skipped {what}: {count}, such as {first}"));
        }
    }

    /// Becomes `latest`, and returns those of its sentences that are new.
    pub fn update(&mut self, latest: Self) -> Vec<String> {
        let new = latest.0.difference(&self.0).cloned().collect();
        *self = latest;
        new
    }
}
