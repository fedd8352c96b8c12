//! A member as one line of text, and back.
//!
//! Nearly every member is its own line. One that could forge a line, act on a terminal or be
//! changed by `--from` is quoted as the shell would have it, `$'two\nlines'`. Real lists hold no
//! such lines, as they do hold backslashes and plain quotes, and the form can be pasted into a command.

use std::fmt::{self, Write};

use super::error::Flaw;
use crate::crdt::Member;

const OPENING: &str = "$'";

/// Whether `c` could break a line, act on a terminal, hide, or reorder the text around it.
pub fn is_hazard(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// Whether `--from` drops `c` from the ends of a line.
pub fn is_padding(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

fn needs_escape(c: char) -> bool {
    is_hazard(c) || c == char::REPLACEMENT_CHARACTER
}

/// Displays a member as one line.
pub struct Line<'a>(pub &'a [u8]);

impl Line<'_> {
    /// Adds the line, with its end, to `out`.
    pub fn push_to(&self, out: &mut String) {
        match self.plain() {
            Some(text) => out.push_str(text),
            None => out.push_str(&self.to_string()),
        }
        out.push('\n');
    }

    fn plain(&self) -> Option<&str> {
        str::from_utf8(self.0).ok().filter(|text| {
            let padded = text.starts_with(is_padding) || text.ends_with(is_padding);
            !(text.is_empty() || padded || text.starts_with(OPENING) || text.contains(needs_escape))
        })
    }
}

/// Adds a line with a member, or with a key, a tab and its value.
pub fn push_row(out: &mut String, member: &[u8], value: Option<&Member>) {
    Line(member).push_to(out);
    if let Some(value) = value {
        out.pop();
        out.push('\t');
        Line(value).push_to(out);
    }
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(text) = self.plain() {
            return f.write_str(text);
        }
        f.write_str(OPENING)?;
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    '\n' | '\r' | '\t' | '\\' | '\'' => write!(f, "{}", c.escape_default())?,
                    _ if needs_escape(c) => write_hex(f, c.encode_utf8(&mut [0; 4]).as_bytes())?,
                    _ => f.write_char(c)?,
                }
            }
            write_hex(f, chunk.invalid())?;
        }
        f.write_char('\'')
    }
}

fn write_hex(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
}

/// The member that a quoted line begins with, and the rest of the line. `None` if it is not quoted.
pub fn unquote(line: &str) -> Result<Option<(Vec<u8>, &str)>, Flaw> {
    let Some(mut rest) = line.strip_prefix(OPENING) else {
        return Ok(None);
    };
    let mut member = Vec::new();
    loop {
        let special = rest.find(['\\', '\'']).ok_or(Flaw::UnclosedQuote)?;
        member.extend(&rest.as_bytes()[..special]);
        let (byte, length) = match rest.as_bytes()[special..] {
            [b'\'', ..] => return Ok(Some((member, &rest[special + 1..]))),
            [_, b'n', ..] => (b'\n', 2),
            [_, b'r', ..] => (b'\r', 2),
            [_, b't', ..] => (b'\t', 2),
            [_, byte @ (b'\\' | b'\''), ..] => (byte, 2),
            [_, b'x', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                let byte = u8::from_str_radix(&rest[special + 2..special + 4], 16);
                (byte.map_err(|_| Flaw::UnknownEscape)?, 4)
            }
            _ => return Err(Flaw::UnknownEscape),
        };
        member.push(byte);
        rest = &rest[special + length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_members_are_their_own_lines() {
        for member in [
            "example.com",
            r"\\host\share",
            r#""quoted""#,
            "$(id)",
            "a b",
            "größe",
            "it's",
            "#tag",
        ] {
            assert_eq!(Line(member.as_bytes()).to_string(), member);
            assert!(unquote(member).unwrap().is_none());
        }
    }

    #[test]
    fn any_bytes_come_back_from_a_harmless_line() {
        let pieces: [&[u8]; 14] = [
            b"$",
            b"'",
            b"$'",
            b"\\",
            b"x",
            b"4",
            b"n",
            b" ",
            b"\n",
            b"\0",
            b"\xff",
            b"\xc2",
            b"\x9b",
            "\u{202e}".as_bytes(),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let member: Vec<u8> = (0..random.usize(..6))
                .flat_map(|_| pieces[random.usize(..pieces.len())])
                .copied()
                .collect();
            let line = Line(&member).to_string();
            assert!(
                !line.is_empty()
                    && !line.contains(is_hazard)
                    && line.trim_matches(is_padding) == line,
                "{line:?}"
            );
            assert_eq!(
                unquote(&line).unwrap().unwrap_or((line.clone().into(), "")),
                (member, "")
            );
        }
    }

    #[test]
    fn a_broken_quote_is_refused() {
        for line in ["$'open", r"$'a\", r"$'\q'", r"$'\x4'", r"$'\xé'", r"$'\é'"] {
            assert!(unquote(line).is_err(), "{line}");
        }
    }
}
