//! A key, a tab and a value on each line, each of them quoted as a member would be.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    path::Path,
};

use crate::{crdt::Member, socket::JsonPair};
use anyhow::{Context, Result, ensure};

use super::{LeftOut, excerpt, lines, mistakes::check_not_an_error_page};
use crate::cli::{
    input::{self, Source},
    output::{count, note},
    quote::is_padding,
    upload::Upload,
};

/// A comment takes a whole line here, since a value may well hold its marker.
pub fn read_pairs(path: &Path, comments: &[String]) -> Result<Upload> {
    let (mut pairs, mut keys, hasher) = (Upload::new("pairs"), HashSet::new(), RandomState::new());
    let [mut repeated, mut comment_like, mut quoted] = <[LeftOut; 3]>::default();
    Source::open(path)?.for_each_line(|number, line| {
        let start = line.trim_start_matches(is_padding);
        if comments.iter().any(|marker| start.starts_with(marker)) {
            return Ok(());
        }
        if pairs.count() == 0 {
            check_not_an_error_page(start)?;
        }
        let (key, value) = pair_in(line.trim_end_matches(['\r', '\n']))?;
        keys.try_reserve(1)
            .ok()
            .context("there is no memory for more: split the file")?;
        for (lines, is_such) in [
            (&mut repeated, !keys.insert(hasher.hash_one(&key))),
            (&mut comment_like, start.starts_with(['#', ';'])),
            (&mut quoted, start.starts_with('"') && key.ends_with(b"\"")),
        ] {
            if is_such {
                lines.add(number, || excerpt(&key));
            }
        }
        pairs.push(&JsonPair::from((key, value)))
    })?;
    for (lines, what) in [
        (
            repeated,
            "with a key that came before, whose last value counts",
        ),
        (
            comment_like,
            "starting with # or ; taken as keys, which --comment '#' would drop",
        ),
        (
            quoted,
            "with double quotes, which stay part of the key and the value",
        ),
    ] {
        if let Some((number, key)) = lines.first {
            note(format_args!(
                "note: {} {what}; first line {number}: {key}",
                count(lines.count, "line")
            ));
        }
    }
    Ok(pairs)
}

fn pair_in(line: &str) -> Result<(Member, Member)> {
    input::check_printable(line)?;
    let (key, value) = line
        .split_once('\t')
        .context("it has no tab between a key and a value")?;
    // Spreadsheets pad rows with tabs.
    let value = value.trim_end_matches(is_padding);
    ensure!(
        !value.contains('\t'),
        r"it has more than two columns; for a tab in a value, quote it as in $'a\tb'"
    );
    let [key, value] = [key, value].map(|text| lines::plain(text.trim_matches(is_padding), &[]));
    let key = key?.context("its key is empty; if that is meant, write $''")?;
    let value =
        value?.context("it has no value, as a title would; if an empty one is meant, write $''")?;
    input::check_pair(&key, &value).map(|()| (key, value))
}
