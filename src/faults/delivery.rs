//! The orders in which a network may deliver.

use crate::named::{UnknownName, named};

named! {
    /// What a simulated network promises about the messages that it delivers.
    #[derive(Default)]
    Delivery, "delivery", UnknownName {
        /// Nothing: a message may arrive at any time, more than once, or never.
        #[default]
        Unordered = "unordered",
        /// A message arrives at most once, and after those that its sender sent there before.
        Fifo = "fifo",
        /// As `Fifo`, and also after every message to that receiver which happened before it:
        /// one that its sender could have known of, directly or through others.
        Causal = "causal",
    }
}
