//! A key, a tab and a value on each line, each of them quoted as a member would be.

use std::{
    collections::{HashSet, TryReserveError},
    hash::{BuildHasher, RandomState},
    io::Read,
};

use super::{
    collector::Tally,
    error::{Flaw, ReadError, excerpt},
    mistakes::{check_not_an_error_page, is_plainly_a_comment},
    plain,
    quote::is_padding,
    text::{check_pair, check_printable, for_each_line},
};
use crate::{crdt::Member, words::count};

/// Hands each key and value of `list` to `keep`. A comment takes a whole line here, since a value
/// may well hold its marker.
pub fn read_pairs(
    list: impl Read,
    comments: &[String],
    notes: &mut Vec<String>,
    mut keep: impl FnMut(Member, Member) -> Result<(), TryReserveError>,
) -> Result<(), ReadError> {
    let (mut keys, hasher) = (HashSet::new(), RandomState::new());
    let [mut repeated, mut quoted] = <[Tally<String>; 2]>::default();
    for_each_line(list, |number, line| {
        let start = line.trim_start_matches(is_padding);
        if comments.iter().any(|marker| start.starts_with(marker)) {
            return Ok(());
        }
        if keys.is_empty() {
            check_not_an_error_page(start)?;
        }
        if comments.is_empty() && is_plainly_a_comment(start.split('\t').next().unwrap_or_default())
        {
            return Err(Flaw::CommentAsKey);
        }
        let (key, value) = pair_in(line.trim_end_matches(['\r', '\n']))?;
        keys.try_reserve(1)?;
        for (lines, is_such) in [
            (&mut repeated, !keys.insert(hasher.hash_one(&key))),
            (&mut quoted, start.starts_with('"') && key.ends_with(b"\"")),
        ] {
            if is_such {
                lines.add(number, || excerpt(&key));
            }
        }
        keep(key, value).map_err(Flaw::from)
    })?;
    for (lines, what) in [
        (
            repeated,
            "with a key that came before, whose last value counts",
        ),
        (
            quoted,
            "with double quotes, which stay part of the key and the value",
        ),
    ] {
        if let Some((number, key)) = lines.first {
            notes.push(format!(
                "note: {} {what}; first line {number}: {key}",
                count(lines.count, "line")
            ));
        }
    }
    Ok(())
}

fn pair_in(line: &str) -> Result<(Member, Member), Flaw> {
    check_printable(line)?;
    let (key, value) = line.split_once('\t').ok_or(Flaw::NoTab)?;
    // Spreadsheets pad rows with tabs.
    let value = value.trim_end_matches(is_padding);
    if value.contains('\t') {
        return Err(Flaw::ExtraColumn);
    }
    let [key, value] = [key, value].map(|text| plain::member(text.trim_matches(is_padding), &[]));
    let (key, value) = (key?.ok_or(Flaw::NoKey)?, value?.ok_or(Flaw::NoValue)?);
    check_pair(&key, &value)?;
    Ok((key, value))
}
