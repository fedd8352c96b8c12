//! Telling from its start whether a list is JSON, a table, or lines that stand alone.

use super::{
    adblock,
    options::{ListFormat, ListOptions},
    plain::without_comment,
    rows::Separator,
    rule::{Rule, Skip},
    spelling::spelled,
    syntax::Syntax,
};
use crate::crdt::Kind;

/// Of those that split as many rows, the earliest is taken.
const SEPARATORS: [Separator; 5] = [
    Separator::Mark('\t'),
    Separator::Mark(','),
    Separator::Mark(';'),
    Separator::Mark('|'),
    Separator::WhiteSpace,
];

/// Of a list that is not JSON.
pub enum Layout {
    /// Each line is a member.
    Plain,
    /// Each line has its own syntax.
    Rules {
        is_filter_list: bool,
    },
    Table(Separator),
}

pub fn is_json(options: &ListOptions, start: &[u8]) -> bool {
    let mut marks = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    let opens = matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'"' | b'{' | b'[' | b']'))
    );
    match options.format {
        Some(format) => format == ListFormat::Json,
        None => opens && options.checked_kind() != Kind::Text,
    }
}

impl Layout {
    /// `start` is the first lines, without their padding.
    pub fn find(options: &ListOptions, start: &[&str]) -> Self {
        let (kind, comments) = (options.checked_kind(), options.comments());
        let rows = || start.iter().map(|line| without_comment(line, &comments));
        let is_filter_list =
            options.format == Some(ListFormat::Adblock) || adblock::is_filter_list(start);
        match (options.format, options.delimiter) {
            (_, Some(mark)) => Self::Table(Separator::Mark(mark)),
            (Some(ListFormat::Columns), _) => Self::Table(Separator::WhiteSpace),
            (Some(ListFormat::Csv), _) => {
                let found = best_separator(kind, rows()).map(|(separator, _)| separator);
                let mark =
                    found.filter(|&found| kind != Kind::Text && found != Separator::WhiteSpace);
                Self::Table(mark.unwrap_or(Separator::Mark(',')))
            }
            _ if kind == Kind::Text => Self::Plain,
            (None, _) if !options.fields.is_empty() => {
                let found = best_separator(kind, rows()).map(|(separator, _)| separator);
                Self::Table(found.unwrap_or(Separator::WhiteSpace))
            }
            (None, _) if !is_filter_list => match table_in(kind, &comments, start) {
                Some(separator) => Self::Table(separator),
                None => Self::Rules { is_filter_list },
            },
            _ => Self::Rules { is_filter_list },
        }
    }
}

/// The separator, if more lines are rows than have the syntax of some program.
fn table_in(kind: Kind, comments: &[String], start: &[&str]) -> Option<Separator> {
    let (mut syntax, mut unknown, mut rules) = (Syntax::new(kind, comments, false), Vec::new(), 0);
    for line in start {
        match syntax.read(line) {
            None => unknown.push(without_comment(line, comments)),
            // These could be rows as well.
            Some(
                Rule::Comment | Rule::Host(_) | Rule::Nothing(Skip::Redirect | Skip::OtherKind),
            ) => {}
            Some(_) => rules += 1,
        }
    }
    let (separator, rows) = best_separator(kind, unknown.into_iter())?;
    (rows > rules).then_some(separator)
}

/// The separator that frees a member in the most lines, and how many those are.
fn best_separator<'a>(
    kind: Kind,
    lines: impl Iterator<Item = &'a str> + Clone,
) -> Option<(Separator, usize)> {
    let frees_a_member = |separator: Separator, line: &str| {
        let is_member = |cell: &&str| *cell != line && spelled(kind, cell.as_bytes()).is_some();
        separator.split(line).iter().any(is_member)
    };
    let rows = |separator| {
        lines
            .clone()
            .filter(|line| frees_a_member(separator, line))
            .count()
    };
    let scores = SEPARATORS
        .into_iter()
        .rev()
        .map(|separator| (separator, rows(separator)));
    scores
        .max_by_key(|&(_, rows)| rows)
        .filter(|&(_, rows)| rows > 0)
}
