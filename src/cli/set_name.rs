//! The argument that names a set or a map.

use std::fmt;

use anyhow::{Result, ensure};

use crate::{
    crdt::{InvalidSetId, SetId},
    socket::parse_set,
};

/// A set as it was spelled, since the peer refuses a bare name that exists only under another policy.
#[derive(Clone, clap::Args)]
pub struct SetName {
    /// NAME, or NAME:POLICY with add-wins (the default), remove-wins, two-phase or grow-only; or NAME:map
    #[arg(value_parser = valid_set)]
    set: String,
}

impl std::str::FromStr for SetName {
    type Err = InvalidSetId;

    fn from_str(text: &str) -> Result<Self, InvalidSetId> {
        valid_set(text).map(|set| Self { set })
    }
}

impl SetName {
    pub fn id(&self) -> SetId {
        parse_set(&self.set).expect("the spelling was checked")
    }

    pub fn is_map(&self) -> bool {
        self.id().as_map().is_some()
    }

    /// For the commands that would start such a set. The others must reach one that an app made.
    pub fn check_not_padded(&self) -> Result<()> {
        let name = self.set.split(':').next().unwrap_or_default();
        ensure!(
            name.trim() == name,
            "nothing was written: the name {name:?} has white space at an end, so it is another set than {:?}",
            name.trim()
        );
        Ok(())
    }

    /// The same set, spelled so that it cannot be refused whatever other sets appear.
    pub fn with_policy(&self) -> Self {
        Self {
            set: if self.set.contains(':') {
                self.set.clone()
            } else {
                format!("{self}:add-wins")
            },
        }
    }
}

impl fmt::Display for SetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.set)
    }
}

fn valid_set(text: &str) -> Result<String, InvalidSetId> {
    parse_set(text).map(|_| text.into())
}
