//! The `expect` lines of a script.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::Split,
};

use super::{
    Invariant, Kind,
    kernel::View,
    names::Names,
    script::{Quoted, excerpt},
};

/// A claim about the replicas at one point of a script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Expect {
    At(usize, Aspect, Listing),
    Converged(bool),
    Violated(BTreeSet<Invariant>),
}

/// One side of a replica's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aspect {
    Members,
    Live,
    Removed,
    Maxima,
    Values,
}

/// Items in no order, each with any number of details: `x y`, or `x=A:1,B:2 y=A:3`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Listing(BTreeMap<String, BTreeSet<String>>);

impl Expect {
    /// Reads the words after `expect`.
    pub fn parse(words: &[&str], names: &Names) -> Result<Self, String> {
        let usage = "write `expect members|live|removed|maxima|values at A: ...`, \
                     `expect converged: yes|no` or `expect violated: ...`";
        match *words {
            ["converged:", "yes"] => Ok(Self::Converged(true)),
            ["converged:", "no"] => Ok(Self::Converged(false)),
            ["violated:", ref numbers @ ..] => {
                let invariants = numbers.iter().map(|number| safety_invariant(number));
                invariants.collect::<Result<_, _>>().map(Self::Violated)
            }
            [aspect, "at", at, ref items @ ..] => {
                let aspect = Aspect::ALL.into_iter().find(|known| known.name() == aspect);
                let (aspect, at) = aspect.zip(at.strip_suffix(':')).ok_or(usage)?;
                Ok(Self::At(names.find(at)?, aspect, aspect.parse(items)?))
            }
            _ => Err(usage.into()),
        }
    }

    /// What the line claims: its text after the colon.
    pub fn claim(&self) -> String {
        let items: Vec<_> = match self {
            Self::At(_, _, listing) => listing.items().collect(),
            Self::Converged(holds) => vec![if *holds { "yes" } else { "no" }.into()],
            Self::Violated(invariants) => {
                invariants.iter().map(|i| i.number().to_string()).collect()
            }
        };
        items.join(" ")
    }

    pub fn subject(&self, names: &Names) -> String {
        match *self {
            Self::At(at, aspect, _) => format!("{} at {}", aspect.name(), names[at]),
            Self::Converged(_) => "converged".into(),
            Self::Violated(_) => "violated".into(),
        }
    }

    pub fn text(&self, names: &Names) -> String {
        let text = format!("expect {}: {}", self.subject(names), self.claim());
        text.trim_end().into()
    }
}

fn safety_invariant(number: &str) -> Result<Invariant, String> {
    let mut invariants = Invariant::SAFETY.into_iter();
    invariants
        .find(|invariant| number.parse() == Ok(invariant.number()))
        .ok_or_else(|| format!("expected an invariant from 1 to 4, not {}", excerpt(number)))
}

impl Aspect {
    const ALL: [Self; 5] = [
        Self::Members,
        Self::Live,
        Self::Removed,
        Self::Maxima,
        Self::Values,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Members => "members",
            Self::Live => "live",
            Self::Removed => "removed",
            Self::Maxima => "maxima",
            Self::Values => "values",
        }
    }

    fn parse(self, items: &[&str]) -> Result<Listing, String> {
        let mut listing = Listing::default();
        for &item in items {
            let malformed = |form| format!("expected {form}, not {}", excerpt(item));
            match self {
                Self::Members => listing.insert(item, []),
                Self::Removed | Self::Maxima if is_tag(item) => listing.insert(item, []),
                Self::Removed | Self::Maxima => return Err(malformed("a tag such as A:1")),
                Self::Live => match item.rsplit_once('=') {
                    Some((member, tags)) if !member.is_empty() && tags.split(',').all(is_tag) => {
                        listing.insert(member, tags.split(','));
                    }
                    _ => return Err(malformed("MEMBER=A:1,B:2")),
                },
                Self::Values => {
                    let (key, values) =
                        key_and_values(item).ok_or_else(|| malformed("KEY=VALUE,VALUE"))?;
                    listing.insert(key, values);
                }
            }
        }
        Ok(listing)
    }

    /// This side of `view`, as it really is.
    pub fn read(self, view: &View, names: &Names) -> Listing {
        let mut listing = Listing::default();
        match self {
            Self::Members => return Listing::plain(view.members.iter().map(|m| m.to_string())),
            Self::Removed => return Listing::plain(names.tags(&view.removed)),
            Self::Maxima => return Listing::plain(names.tags(&view.maxima())),
            Self::Live => {
                for entry in &view.live {
                    listing.insert(&entry.member, [&*names.tag(entry.tag)]);
                }
            }
            Self::Values => {
                for entry in &view.live {
                    // Split as a claim is, since a key may hold `=` and a value `,`.
                    if let Kind::Put(value) = &entry.kind
                        && let Some((key, values)) =
                            key_and_values(&format!("{}={value}", entry.member))
                    {
                        listing.insert(key, values);
                    }
                }
            }
        }
        listing
    }
}

/// Splits `KEY=VALUE,VALUE`. A key is never empty, so its first character may be `=`.
fn key_and_values(item: &str) -> Option<(&str, Split<'_, char>)> {
    let (equals, _) = item.match_indices('=').find(|&(at, _)| at > 0)?;
    Some((&item[..equals], item[equals + 1..].split(',')))
}

fn is_tag(text: &str) -> bool {
    text.split_once(':')
        .is_some_and(|(writer, counter)| !writer.is_empty() && counter.parse::<u64>().is_ok())
}

impl Listing {
    fn plain(items: impl IntoIterator<Item = String>) -> Self {
        Self(items.into_iter().map(|item| (item, [].into())).collect())
    }

    fn insert<'a>(&mut self, item: &str, details: impl IntoIterator<Item = &'a str>) {
        let known = self.0.entry(item.into()).or_default();
        known.extend(details.into_iter().map(String::from));
    }

    fn items(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(item, details)| {
            let details: Vec<_> = details.iter().map(String::as_str).collect();
            let equals = if details.is_empty() { "" } else { "=" };
            Quoted(&format!("{item}{equals}{}", details.join(","))).to_string()
        })
    }
}
