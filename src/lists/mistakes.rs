//! Noticing that a file is not the plain list that it was given as.

use super::{
    error::Flaw,
    spelling::{domain, is_host, range},
};
use crate::words::count;

/// Enough lines to tell a file's shape.
const SAMPLE: u64 = 200;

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

/// What the lines of a list without a format look like.
#[derive(Default)]
pub struct Shapes {
    comment_like: u64,
    sampled: u64,
    /// For each sampled line that seems to have a format, the flags that would read it.
    flags: Vec<&'static str>,
}

impl Shapes {
    pub fn see(&mut self, line: &str) {
        if line.starts_with(['#', ';']) {
            self.comment_like += 1;
        } else if self.sampled < SAMPLE && !line.is_empty() && !line.starts_with('!') {
            self.sampled += 1;
            self.flags.extend(flags_for(line));
        }
    }

    pub fn warn(&self, notes: &mut Vec<String>) {
        if self.comment_like > 0 {
            notes.push(format!(
                "note: {} starting with # or ; taken as members; to drop comments, use --comment '#' or --comment ';'",
                count(self.comment_like, "line")
            ));
        }
        let times = |flags: &&&str| self.flags.iter().filter(|other| other == flags).count() as u64;
        if let Some(flags) = self
            .flags
            .iter()
            .max_by_key(times)
            .filter(|flags| times(flags) * 3 >= self.sampled)
        {
            notes.push(format!(
                "warning: each whole line was taken as a member, but the file seems to need {flags}; --format plain says that whole lines are meant"
            ));
        }
    }
}

fn flags_for(line: &str) -> Option<&'static str> {
    let words: Vec<_> = line.split_whitespace().collect();
    let is_range = |word: &str| range(word.as_bytes()).is_some();
    let has_host_cell = || {
        line.split([',', ';'])
            .any(|cell| is_host(cell.trim_matches([' ', '"'])))
    };
    Some(match words[..] {
        // Every SSH key starts so, and may come after hosts or options.
        _ if line.contains(" AAAA") => return None,
        _ if line.starts_with("||") => "--format adblock",
        _ if ["{\"", "[\"", "[{"]
            .iter()
            .any(|start| line.starts_with(start))
            || line == "[" =>
        {
            "--format json"
        }
        _ if ["address=/", "local=/", "server=/"]
            .iter()
            .any(|start| line.starts_with(start)) =>
        {
            "--format dnsmasq"
        }
        [address, name, ..]
            if is_range(address) && (name == "localhost" || domain(name.as_bytes()).is_some()) =>
        {
            "--format hosts"
        }
        [first, _, ..] if is_range(first) => "--format columns",
        [first, second, ..] if is_host(first) && !second.starts_with(char::is_alphabetic) => {
            "--format columns"
        }
        _ if line.starts_with('"')
            && line.trim_end_matches(',').ends_with('"')
            && line.contains("\": \"") =>
        {
            "--format json"
        }
        _ if line.contains([',', ';']) && has_host_cell() => "--format csv",
        _ => return None,
    })
}
