//! A line that is one member, and the comments around it.

use super::{
    error::Flaw,
    quote::{is_padding, unquote},
};
use crate::crdt::Member;

/// The whole line, which may be quoted.
pub fn member(line: &str, comments: &[String]) -> Result<Option<Member>, Flaw> {
    match (without_comment(line, comments), unquote(line)?) {
        ("", _) => Ok(None),
        (plain, None) => Ok(Some(Member::new(plain))),
        (_, Some((member, rest))) => match without_comment(rest, comments) {
            "" => Ok(Some(Member::new(member))),
            _ => Err(Flaw::TextAfterQuote),
        },
    }
}

/// A comment starts the line, or follows white space.
pub fn without_comment<'a>(line: &'a str, markers: &[String]) -> &'a str {
    let starts = markers.iter().filter_map(|marker| {
        let mut places = line.match_indices(marker).map(|(at, _)| at);
        places.find(|&at| at == 0 || line[..at].ends_with(is_padding))
    });
    starts
        .min()
        .map_or(line, |at| line[..at].trim_end_matches(is_padding))
}
