//! Lists in which each line stands alone.

use std::collections::HashSet;

use super::{
    collector::Collector,
    error::{Flaw, ReadError},
    mistakes::ListSigns,
    plain::{self, without_comment},
    quote::is_padding,
    rule::{Rule, Skip},
    spelling::{flaw_of, is_address, resembles, spelled},
    syntax::Syntax,
    text::{check_length, check_printable},
};
use crate::crdt::Kind;

/// Takes each line as a member.
pub fn read_plain(
    lines: impl Iterator<Item = Result<(u64, String), ReadError>>,
    found: &mut Collector<'_>,
) -> Result<(), ReadError> {
    let comments = found.options.comments();
    let mut signs = (!found.options.is_described()).then(ListSigns::default);
    for line in lines {
        let (number, raw) = line?;
        let line = raw.trim_matches(is_padding);
        let bare = without_comment(line, &comments);
        if bare.is_empty() {
            continue;
        }
        if let Some(signs) = &mut signs {
            signs
                .see(number, bare)
                .map_err(|flaw| ReadError::Line(number, flaw))?;
        }
        // In a quoted member, a comment's marker is text.
        let checked = if line.starts_with("$'") { line } else { bare };
        match check_printable(checked).and_then(|()| plain::member(line, &comments)) {
            Ok(Some(member)) => match check_length(&member) {
                Ok(()) => found.take(member)?,
                Err(too_long) => found.reject(number, too_long.into())?,
            },
            Ok(None) => {}
            Err(flaw) => found.reject(number, flaw)?,
        }
    }
    signs.map_or(Ok(()), ListSigns::finish)
}

/// Reads each line by its own syntax.
pub fn read_rules(
    lines: impl Iterator<Item = Result<(u64, String), ReadError>>,
    is_filter_list: bool,
    found: &mut Collector<'_>,
) -> Result<(), ReadError> {
    let (kind, comments) = (found.kind, found.options.comments());
    let mut syntax = Syntax::new(kind, &comments, is_filter_list);
    let (mut revocable, mut cancelled) = (Vec::new(), HashSet::new());
    let no_memory = |error| ReadError::Whole(Flaw::NoMemory(error));
    for line in lines {
        let (number, raw) = line?;
        let line = raw.trim_matches(is_padding);
        match syntax.read(line) {
            Some(Rule::Comment) => {}
            Some(Rule::Host(member)) => found.take(member)?,
            Some(Rule::Blocks(hosts)) => {
                (hosts.into_iter()).try_for_each(|host| take_host(found, number, line, host))?;
            }
            Some(Rule::Revocable(rule)) => {
                revocable.try_reserve(1).map_err(no_memory)?;
                revocable.push((number, rule));
            }
            Some(Rule::Cancels(rule, why)) => {
                cancelled.try_reserve(1).map_err(no_memory)?;
                cancelled.insert(rule);
                found.skip(why, number, line);
            }
            Some(Rule::Nothing(why)) => found.skip(why, number, line),
            None if line.starts_with("{\"") || matches!(line, "[" | "{") => {
                return Err(ReadError::Line(number, Flaw::JsonAfterText));
            }
            None => {
                let bare = without_comment(line, &comments);
                let is_heading = found.members == 0
                    && revocable.is_empty()
                    && !bare
                        .split_whitespace()
                        .take(3)
                        .any(|word| resembles(kind, word))
                    && found.skip_as_heading(number, line);
                if !is_heading {
                    found.reject(number, flaw_of(kind, bare.as_bytes()))?;
                }
            }
        }
    }
    for (number, rule) in revocable {
        match cancelled.contains(&rule) {
            true => found.skip(Skip::Cancelled, number, &rule.member),
            false => found.take(rule.member)?,
        }
    }
    Ok(())
}

fn take_host(
    found: &mut Collector<'_>,
    number: u64,
    line: &str,
    host: &str,
) -> Result<(), ReadError> {
    let kind = found.kind;
    let name = host.trim_matches(['*', '.']);
    match spelled(kind, host.as_bytes()) {
        Some(member) => return found.take(member),
        // Only the rules about names are still unchecked.
        None if kind == Kind::Ip || is_address(host) => found.skip(Skip::OtherKind, number, line),
        // A top-level domain, or a pattern.
        None if !name.contains('.') || name.contains('*') => {
            found.skip(Skip::Partial, number, line)
        }
        None => found.reject(number, flaw_of(kind, host.as_bytes()))?,
    }
    Ok(())
}
