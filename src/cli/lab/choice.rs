//! Flags that choose among names.

use std::{error::Error, str::FromStr};

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::lab::{Flaw, KernelKind, Setup};

/// The flags that choose a kernel.
#[derive(Debug, clap::Args)]
pub struct Choice {
    /// The kernel to use
    #[arg(long, value_parser = one_of(KernelKind::ALL, KernelKind::name))]
    pub kernel: Option<KernelKind>,

    /// The mistake to plant in the tombstone kernel
    #[arg(long, value_parser = one_or_none(Flaw::ALL, Flaw::name).map(MaybeFlaw))]
    flaw: Option<MaybeFlaw>,
}

#[derive(Clone, Copy, Debug)]
struct MaybeFlaw(Option<Flaw>);

impl Choice {
    pub fn overriding(&self, mut setup: Setup) -> Setup {
        setup.kernel = self.kernel.unwrap_or(setup.kernel);
        setup.flaw = self.flaw.map_or(setup.flaw, |flaw| flaw.0);
        setup
    }
}

/// Parses one of `all`, and lists them in `--help`.
pub fn one_of<T>(all: &[T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync + FromStr<Err: Error + Send + Sync + 'static> + 'static,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|name| name.parse::<T>())
}

/// As [`one_of`], with the word `none` too.
pub fn one_or_none<T: Copy + Send + Sync + FromStr + 'static>(
    all: &[T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = Option<T>> {
    let names = all.iter().copied().map(name).chain(["none"]);
    PossibleValuesParser::new(names).map(|name| name.parse().ok())
}
