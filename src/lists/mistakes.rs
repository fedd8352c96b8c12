//! Noticing that a file is not the plain list that it was given as.

use super::{
    adblock,
    error::{Flaw, ReadError, excerpt},
    rows::Separator,
    rule::{Rule, Skip},
    spelling::{is_address, is_host, is_plainly_a_name},
    syntax::Syntax,
};
use crate::crdt::Kind;

/// Enough lines to tell what most of a file is.
const SAMPLE: u64 = 1000;

/// Refuses the first line of what a web server sends in place of a list.
pub fn check_not_an_error_page(first_line: &str) -> Result<(), Flaw> {
    const PAGES: [&str; 6] = ["<!doctype", "<html", "<head", "<body", "<?xml", "<!--"];
    const REASONS: [&str; 9] = [
        "bad ",
        "unauthorized",
        "forbidden",
        "not found",
        "page not found",
        "too many",
        "internal",
        "service unavailable",
        "gateway",
    ];
    let line = first_line.to_ascii_lowercase();
    let is_status = line.split_once([':', ' ']).is_some_and(|(code, reason)| {
        matches!(code.parse(), Ok(400..600_u16))
            && REASONS
                .iter()
                .any(|known| reason.trim_start().starts_with(known))
    });
    match is_status || PAGES.iter().any(|tag| line.starts_with(tag)) {
        true => Err(Flaw::ErrorPage),
        false => Ok(()),
    }
}

/// Refuses a list in JSON whose one line may be too long to be read as a line at all.
pub fn check_not_json_on_one_line(opening: &[u8]) -> Result<(), ReadError> {
    let line = String::from_utf8_lossy(opening);
    match line.starts_with(['{', '[']) && !line.contains('\n') && is_row_with_a_host(&line) {
        true => Err(ReadError::Line(1, Flaw::UnexpectedSyntax(excerpt(opening)))),
        false => Ok(()),
    }
}

/// Whether it starts with marks that stand alone, as `# title` does and `#tag` does not.
pub fn is_plainly_a_comment(line: &str) -> bool {
    let word = line.split_whitespace().next().unwrap_or_default();
    word.starts_with(['#', ';']) && word.chars().all(|c| c.is_ascii_punctuation())
}

/// Watches the lines of a file about which nothing was said, for the signs of a published list.
#[derive(Default)]
pub struct ListSigns {
    sampled: u64,
    /// Of the sampled lines, those that are one host, and those that hold hosts in some syntax.
    hosts: u64,
    rules: u64,
    /// The first line that is more than a host, and what is wrong with it if this is a list.
    first_sign: Option<(u64, Flaw)>,
    first_wildcard: Option<(u64, Flaw)>,
    wildcards: u64,
}

impl ListSigns {
    /// Refuses a line that leaves no doubt.
    pub fn see(&mut self, number: u64, line: &str) -> Result<(), Flaw> {
        let comment = || Flaw::UnexpectedComment(excerpt(line));
        let syntax = || Flaw::UnexpectedSyntax(excerpt(line));
        if is_plainly_a_comment(line) {
            return Err(comment());
        }
        if self.sampled == 0 && (matches!(line, "[" | "{" | "[{") || adblock::is_title(line)) {
            return Err(syntax());
        }
        if line.starts_with(['#', ';', '!']) && !is_row_with_a_host(line) {
            self.first_sign.get_or_insert_with(|| (number, comment()));
        } else if self.sampled < SAMPLE {
            self.sampled += 1;
            if is_host(line) && line.starts_with(['*', '.']) {
                self.wildcards += 1;
                self.first_wildcard
                    .get_or_insert_with(|| (number, syntax()));
            } else if is_host(line) {
                self.hosts += 1;
            } else if has_list_syntax(line) {
                self.rules += 1;
                self.first_sign.get_or_insert_with(|| (number, syntax()));
            }
        } else if self.is_mostly_hosts()
            && line.contains([' ', '\t', ',', '|', '='])
            && has_list_syntax(line)
        {
            return Err(syntax());
        }
        Ok(())
    }

    /// Among hosts one sign is enough. A few wildcards are none, since they are names to a reader.
    pub fn finish(self) -> Result<(), ReadError> {
        let is_common = |lines: u64| lines > 0 && lines * 3 >= self.sampled;
        let is_list = self.is_mostly_hosts() || is_common(self.rules);
        let are_wildcards = is_common(self.wildcards);
        let sign = self.first_sign.filter(|_| is_list);
        match sign.or(self.first_wildcard.filter(|_| are_wildcards)) {
            Some((number, flaw)) => Err(ReadError::Line(number, flaw)),
            None => Ok(()),
        }
    }

    fn is_mostly_hosts(&self) -> bool {
        (self.hosts + self.rules + self.wildcards) * 2 > self.sampled
    }
}

fn has_list_syntax(line: &str) -> bool {
    // Every SSH key starts so, and may come after hosts or options.
    if line.contains(" AAAA") && !line.contains(" AAAA ") {
        return false;
    }
    let comments = ["#".into(), ";".into()];
    match Syntax::new(Kind::Domain, &comments, false).read(line) {
        // Paths and URLs are ordinary text too.
        Some(Rule::Nothing(Skip::Partial)) => line.starts_with("||"),
        Some(Rule::Host(_)) => line.contains(char::is_whitespace),
        Some(Rule::Comment | Rule::Nothing(Skip::Header)) | None => is_row_with_a_host(line),
        Some(_) => true,
    }
}

fn is_row_with_a_host(line: &str) -> bool {
    let starts_with_one = match Separator::WhiteSpace.split(line)[..] {
        [first, second, ..] => {
            is_address(first)
                || is_plainly_a_name(first) && !second.starts_with(char::is_alphabetic)
        }
        _ => false,
    };
    // In prose a space follows the mark, and a file's name may pass for a domain.
    let is_one = |cell: &str| is_address(cell.trim()) || is_plainly_a_name(cell);
    const MARKS: [char; 5] = [',', ';', '\t', '|', '"'];
    starts_with_one || line.contains(MARKS) && line.split(MARKS).any(is_one)
}
