//! From a list, as people publish it, to members.

use std::{io::Read, iter};

use super::{
    collector::{Collector, Keep},
    error::{Flaw, ReadError},
    json,
    layout::{self, Layout},
    lines,
    mistakes::{check_not_an_error_page, check_not_json_on_one_line},
    options::{Field, ListOptions},
    quote::is_padding,
    table,
    text::{Lines, decode},
};
use crate::crdt::Kind;

/// The layout is told from this much of a list's start.
const START_BYTES: usize = 256 << 10;
const START_LINES: usize = 2000;

/// Hands each member of `list` to `keep`. The `notes` are for the user, even after an error.
///
/// Returns `options` with the field that was found, so that a later version of the list is read
/// from that same field.
pub fn read_members(
    list: impl Read,
    options: &ListOptions,
    notes: &mut Vec<String>,
    keep: Keep<'_>,
) -> Result<ListOptions, ReadError> {
    let mut found = Collector::new(options, keep);
    let fields = collect(list, &mut found)?;
    found.finish(notes)?;
    Ok(ListOptions {
        fields,
        ..options.clone()
    })
}

/// The kind that `options` give, or else the one that `list` plainly has.
pub fn find_kind(list: &[u8], options: &ListOptions) -> Result<Kind, ReadError> {
    if let Some(kind) = options.kind {
        return Ok(kind);
    }
    match (
        count_as(Kind::Ip, list, options),
        count_as(Kind::Domain, list, options),
    ) {
        (Err(error), Err(_) | Ok(0)) | (Ok(0), Err(error)) => Err(error),
        (addresses, names) => match (addresses.unwrap_or(0), names.unwrap_or(0)) {
            (addresses, names) if addresses > names * 4 => Ok(Kind::Ip),
            (addresses, names) if names > addresses * 4 => Ok(Kind::Domain),
            _ => Err(ReadError::Whole(Flaw::NoPlainKind)),
        },
    }
}

/// How many members of this kind `list` has, or 0 if it has more that is invalid.
fn count_as(kind: Kind, list: &[u8], options: &ListOptions) -> Result<usize, ReadError> {
    let options = ListOptions {
        kind: Some(kind),
        skip_invalid: true,
        ..options.clone()
    };
    let keep = &mut |_| Ok(());
    let mut found = Collector::new(&options, keep);
    match collect(list, &mut found) {
        Ok(_) if found.members as u64 > found.invalid.count => Ok(found.members),
        Ok(_) | Err(ReadError::Whole(Flaw::NoMembers { .. })) => Ok(0),
        Err(ReadError::Whole(Flaw::SeveralFields { members, .. })) => Ok(members),
        Err(error) => Err(error),
    }
}

/// Returns the fields that held the members.
fn collect(list: impl Read, found: &mut Collector<'_>) -> Result<Vec<Field>, ReadError> {
    let options = found.options;
    options.check().map_err(ReadError::Whole)?;
    let (mut text, mut opening) = (decode(list), Vec::new());
    (text.by_ref().take(4096).read_to_end(&mut opening)).map_err(ReadError::Io)?;
    let text = opening.as_slice().chain(text);
    if layout::is_json(options, &opening) {
        return json::read(text, found);
    }
    if !options.is_described() {
        check_not_json_on_one_line(&opening)?;
    }

    let mut lines = Lines::new(text);
    let mut rest = iter::from_fn(|| {
        let line = lines.next().transpose()?;
        Some(line.map(|(number, line)| (number, String::from_utf8_lossy(line).into_owned())))
    })
    .filter(|line| !matches!(line, Ok((_, line)) if line.chars().all(is_padding)))
    .fuse();
    let (mut start, mut bytes) = (Vec::new(), 0);
    while start.len() < START_LINES
        && bytes < START_BYTES
        && let Some(line) = rest.next()
    {
        let (number, line): (u64, String) = line?;
        if start.is_empty() {
            check_not_an_error_page(line.trim_matches(is_padding))
                .map_err(|flaw| ReadError::Line(number, flaw))?;
        }
        bytes += line.len();
        start.push((number, line));
    }
    let trimmed = Vec::from_iter(start.iter().map(|(_, line)| line.trim_matches(is_padding)));
    let layout = Layout::find(options, &trimmed);
    let lines = start.into_iter().map(Ok).chain(rest);
    match layout {
        Layout::Plain => lines::read_plain(lines, found)?,
        Layout::Rules { is_filter_list } => lines::read_rules(lines, is_filter_list, found)?,
        Layout::Table(separator) => return table::read(lines, separator, found),
    }
    Ok(Vec::new())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(list: &str, options: &ListOptions) -> (ListOptions, Vec<String>) {
        let mut members = Vec::new();
        let keep = &mut |member: crate::crdt::Member| {
            members.extend(member.as_str().map(String::from));
            Ok(())
        };
        let settled = read_members(list.as_bytes(), options, &mut Vec::new(), keep).unwrap();
        (settled, members)
    }

    #[test]
    fn a_kind_is_found_only_where_it_is_plain() {
        for (list, kind) in [
            ("# title\n192.0.2.1\n", Some(Kind::Ip)),
            ("0.0.0.0 ads.example\n", Some(Kind::Domain)),
            (
                r#"{"v4":["192.0.2.1"],"v6":["2001:db8::1"]}"#,
                Some(Kind::Ip),
            ),
            ("192.0.2.1,ads.example\n", None),
            ("192.0.2.1\nads.example\n", None),
            ("ads.example\nAda\nGrace\n", None),
            ("", None),
        ] {
            match find_kind(list.as_bytes(), &ListOptions::default()) {
                Ok(found) => assert_eq!(Some(found), kind, "{list}"),
                Err(error) => assert!(
                    kind.is_none() && error.to_string().contains("--as"),
                    "{list}"
                ),
            }
        }
    }

    #[test]
    fn the_settled_field_reads_a_later_list_that_has_gained_a_rival() {
        let options = ListOptions {
            kind: Some(Kind::Ip),
            ..ListOptions::default()
        };
        for (first, field, later) in [
            (
                "n,ip\n1,192.0.2.1\n",
                json!("ip"),
                "ip,by\n192.0.2.2,192.0.2.9\n",
            ),
            ("ssh 192.0.2.1\n", json!(2), "192.0.2.9 192.0.2.2\n"),
            (
                r#"{"all":[{"ip":"192.0.2.1"}]}"#,
                json!("all.ip"),
                r#"{"ip":"192.0.2.9","all":[{"ip":"192.0.2.2"}]}"#,
            ),
        ] {
            let saved = json!(read(first, &options).0);
            assert_eq!(
                (&saved["kind"], &saved["fields"]),
                (&json!("ip"), &json!([field]))
            );
            assert_eq!(
                read(later, &serde_json::from_value(saved).unwrap()).1,
                ["192.0.2.2"]
            );
        }
    }
}
