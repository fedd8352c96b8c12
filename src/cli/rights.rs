//! The flags that make a guest's grant, for `invite` and `grant`.

use anyhow::{Context, Result};

use super::values;
use crate::{crdt::Right, device::Grant};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("rights").multiple(true))]
#[command(next_help_heading = "A guest's rights")]
pub struct Rights {
    /// It may read this set, whose name may end in *; repeatable
    #[arg(long, value_name = "SET", group = "rights")]
    read: Vec<String>,
    /// The same, and it may add, and remove what it added
    #[arg(long, value_name = "SET", group = "rights")]
    add: Vec<String>,
    /// The same, and it may make any write
    #[arg(long, value_name = "SET", group = "rights")]
    write: Vec<String>,
    /// The most entries that it may have [default: 100000]
    #[arg(long, value_name = "N", requires = "rights")]
    quota: Option<u64>,
}

impl Rights {
    /// `None` if no right is given.
    pub fn grant(&self) -> Result<Option<Grant>> {
        let Self {
            read, add, write, ..
        } = self;
        let mut grant = Grant::default().with_quota(self.quota.unwrap_or(Grant::DEFAULT_QUOTA));
        for (right, sets) in [
            (Right::Read, read),
            (Right::Add, add),
            (Right::Write, write),
        ] {
            for set in sets {
                let name =
                    values::name_or_prefix(set).with_context(|| format!("cannot grant {set}"))?;
                grant = grant.with(right, &name)?;
            }
        }
        let has_rights = grant.patterns().next().is_some();
        Ok(has_rights.then_some(grant))
    }
}
