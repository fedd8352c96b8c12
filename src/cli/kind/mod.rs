//! `kind`, and the kind by which the other commands check, spell and match members.

mod matching;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};

pub use self::matching::{Lookup, Matches};
use super::{
    directory::Directory,
    output::{note, print_json, print_lines},
    set_name::SetName,
};
use crate::{
    crdt::Kind,
    socket::{Client, ClientError, Code, reply::DeclaredKind, request},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    set: SetName,
    /// Declare this kind, in place of any other; the members stay as they are
    #[arg(value_parser = parser())]
    kind: Option<Kind>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Reads a kind, and lets help and completions list them.
pub fn parser() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(Kind::ALL.iter().map(|kind| kind.name()))
        .try_map(|name| name.parse::<Kind>())
}

pub fn run(dir: &Directory, Args { set, kind, json }: Args) -> Result<()> {
    if kind.is_some() {
        set.check_not_padded()?;
    }
    let declared = dir.open()?.call(request::Kind {
        set: set.to_string(),
        kind,
        if_none: false,
    })?;
    match declared {
        _ if json => print_json(&declared)?,
        _ if kind.is_some() => {}
        DeclaredKind {
            kind: Some(kind), ..
        } => print_lines([kind.to_string()])?,
        DeclaredKind { rivals, .. } if rivals.is_empty() => note(format_args!("{set} has no kind")),
        DeclaredKind { rivals, .. } => note(format_args!(
            "{set} has no kind, since devices declared {} at once; `dotset kind {set} KIND` settles it",
            Vec::from_iter(rivals.iter().map(|kind| kind.name())).join(" and ")
        )),
    }
    Ok(())
}

/// The kind that a command goes by.
#[derive(Clone, Copy)]
pub struct SetKind {
    pub kind: Option<Kind>,
    is_declared: bool,
}

impl SetKind {
    /// The set's own kind, or else the one `given` with `--as`. It refuses two that differ.
    pub fn settle(client: &mut Client, set: &SetName, given: Option<Kind>) -> Result<Self> {
        let declared = declare_if_none(client, set, None)?;
        if let Some((declared, given)) = declared.zip(given) {
            ensure!(
                declared == given,
                "{set} has the kind {declared}, so --as {given} is refused; `dotset kind {set} {given}` changes its kind"
            );
        }
        Ok(Self {
            kind: declared.or(given),
            is_declared: declared.is_some(),
        })
    }

    /// Gives the set its kind if it has none, once a write has been made.
    pub fn declare(self, client: &mut Client, set: &SetName) -> Result<()> {
        if self.kind.is_some() && !self.is_declared && !set.is_map() {
            declare_if_none(client, set, self.kind)?;
        }
        Ok(())
    }
}

/// Returns the kind that `set` then has; with no `kind`, it only asks. A guest may not declare. If it
/// may not even read the set, the request that follows says so.
pub fn declare_if_none(
    client: &mut Client,
    set: &impl ToString,
    kind: Option<Kind>,
) -> Result<Option<Kind>> {
    let request = request::Kind {
        set: set.to_string(),
        kind,
        if_none: true,
    };
    match client.call(request) {
        Err(ClientError::Failed(failure)) if failure.code == Code::Refused => Ok(None),
        outcome => Ok(outcome?.kind),
    }
}
