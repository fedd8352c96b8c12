//! The names of replicas, and of the writers and tags that take after them.

use super::script::{Script, excerpt};
use crate::crdt::{Dot, Writer};

const MAX_NAME_LEN: usize = 32;

/// The writer of `replica` after so many restores: `A`, then `A2`, `A3` and so on.
pub(super) fn writer(replica: usize, restores: usize) -> Writer {
    Writer::new((replica as u64) << 32 | restores as u64)
}

/// The replicas' names, by index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Names(Vec<String>);

impl Names {
    pub fn new(names: &[&str]) -> Result<Self, String> {
        let max = Script::MAX_REPLICAS;
        if !(1..=max).contains(&names.len()) {
            return Err(format!("name 1 to {max} replicas, not {}", names.len()));
        }
        for (index, name) in names.iter().enumerate() {
            let is_plain = name
                .chars()
                .all(|c| c.is_alphanumeric() || "-_".contains(c));
            if !is_plain || name.len() > MAX_NAME_LEN {
                return Err(format!(
                    "{} cannot name a replica: use up to {MAX_NAME_LEN} bytes of letters, \
                     digits, - and _",
                    excerpt(name)
                ));
            }
            if names[..index].contains(name) {
                return Err(format!("two replicas are named {name}"));
            }
        }
        Ok(Self(names.iter().map(|&name| name.into()).collect()))
    }

    /// `A`, `B`, `C` and so on.
    pub fn letters(count: usize) -> Self {
        Self(('A'..='Z').take(count).map(String::from).collect())
    }

    pub fn all(&self) -> &[String] {
        &self.0
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn find(&self, name: &str) -> Result<usize, String> {
        self.0
            .iter()
            .position(|known| known == name)
            .ok_or_else(|| {
                let (name, known) = (excerpt(name), self.0.join(", "));
                format!("there is no replica {name}: the replicas are {known}")
            })
    }

    /// A replica whose name could be taken for one of `replica`'s later writers.
    pub fn lookalike(&self, replica: usize) -> Option<&String> {
        self.0.iter().find(|name| {
            name.strip_prefix(&self[replica])
                .is_some_and(|rest| rest.parse::<u64>().is_ok())
        })
    }

    pub fn tag(&self, tag: Dot) -> String {
        let bits = tag.writer.bits();
        match (
            self.0.get((bits >> 32) as usize),
            bits & u64::from(u32::MAX),
        ) {
            (Some(name), 0) => format!("{name}:{}", tag.counter),
            (Some(name), restores) => format!("{name}{}:{}", restores + 1, tag.counter),
            // Somebody's own kernel made up a writer.
            (None, _) => tag.to_string(),
        }
    }

    pub fn tags<'a>(&self, tags: impl IntoIterator<Item = &'a Dot>) -> Vec<String> {
        tags.into_iter().map(|&tag| self.tag(tag)).collect()
    }
}

impl std::ops::Index<usize> for Names {
    type Output = String;

    fn index(&self, replica: usize) -> &String {
        &self.0[replica]
    }
}
