//! One word that stands for several sets.

use std::{fmt, str::FromStr};

use super::{InvalidSetId, MapId, SetId, name_matches};

/// `NAME`, which covers that name under every policy, `NAME:POLICY` or `NAME:map`. A name that ends
/// in `*` covers each that starts so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetPattern {
    /// With any `*` in its name.
    id: SetId,
    has_policy: bool,
}

impl SetPattern {
    pub fn covers(&self, set: &SetId) -> bool {
        name_matches(self.id.name(), set.name())
            && match self.has_policy {
                true => set.policy_code() == self.id.policy_code(),
                false => set.policy().is_some(),
            }
    }

    /// The set that is spelled as this is.
    pub fn as_set(&self) -> &SetId {
        &self.id
    }
}

impl FromStr for SetPattern {
    type Err = InvalidSetId;

    fn from_str(text: &str) -> Result<Self, InvalidSetId> {
        let id = match text.ends_with(":map") {
            true => text.parse::<MapId>()?.as_ref().clone(),
            false => text.parse()?,
        };
        let has_policy = text.contains(':');
        Ok(Self { id, has_policy })
    }
}

impl fmt::Display for SetPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id.policy().filter(|_| self.has_policy) {
            Some(policy) => write!(f, "{}:{policy}", self.id.name()),
            None => self.id.fmt(f),
        }
    }
}
