//! The filters of ad blockers. Only a rule about a whole host can be a member.

use super::{
    rule::{Revocable, Rule, Skip},
    spelling::{EXCEPTION, is_host, is_number, is_of_other_kind, spelled},
};
use crate::crdt::Kind;

pub fn is_comment(line: &str) -> bool {
    line.starts_with('!') || is_title(line)
}

/// Whether only a filter list begins so.
pub fn is_title(line: &str) -> bool {
    ["[adblock", "! title:"].iter().any(|title| {
        (line.get(..title.len())).is_some_and(|start| start.eq_ignore_ascii_case(title))
    })
}

/// Whether these lines begin a filter list, in which any text is a valid pattern.
pub fn is_filter_list(lines: &[&str]) -> bool {
    let rules = lines.iter().filter(|line| line.starts_with("||")).count();
    lines.iter().any(|line| is_title(line))
        || rules * 2 > lines.len()
        || rules > 0 && lines.iter().any(|line| is_comment(line))
}

/// `||ads.example^`, `@@||pay.example^`, and the other rules that start with an anchor.
pub fn anchored(kind: Kind, line: &str) -> Option<Rule<'static>> {
    let exception = line.strip_prefix(EXCEPTION);
    let rule = exception.unwrap_or(line).strip_prefix('|')?;
    if rule.starts_with(char::is_whitespace) {
        return None;
    }
    let rule = rule.strip_prefix('|').unwrap_or(rule);
    Some(whole_host(kind, rule, exception.is_some()).unwrap_or(Rule::Nothing(Skip::Partial)))
}

fn whole_host(kind: Kind, rule: &str, is_exception: bool) -> Option<Rule<'static>> {
    let (pattern, options) = rule.split_once('$').unwrap_or((rule, ""));
    let host = pattern
        .strip_suffix('|')
        .unwrap_or(pattern)
        .strip_suffix('^')?;
    let (mut is_important, mut cancels) = (false, false);
    for option in options.split_terminator(',') {
        match option {
            "important" => is_important = true,
            "badfilter" => cancels = true,
            "all" => {}
            _ => return None,
        }
    }
    // What looks like a prefix length is a path here.
    if host.contains('/') {
        return None;
    }
    if is_of_other_kind(kind, host) {
        return Some(Rule::Nothing(Skip::OtherKind));
    }
    let mark = if is_exception { EXCEPTION } else { "" };
    let rule = Revocable {
        member: spelled(kind, format!("{mark}{host}").as_bytes())?,
        is_important,
    };
    Some(match cancels {
        true => Rule::Cancels(rule, Skip::Cancelled),
        false => Rule::Revocable(rule),
    })
}

/// Whether `line` is, in any list, about a path or about part of a page.
pub fn is_pattern(line: &str) -> bool {
    let hides = line.split_once('#').is_some_and(|(sites, rest)| {
        let is_site = |c: char| c.is_alphanumeric() || ".,~*-_".contains(c);
        let marks = ["#", "@#", "?#", "$#", "%#"];
        sites.chars().all(is_site) && marks.iter().any(|mark| rest.starts_with(mark))
    });
    let has_path = line.split_once('/').is_some_and(|(host, path)| {
        let is_url = host.ends_with(':') && path.starts_with('/');
        host.is_empty() || is_url || is_host(host) && !path.get(..1).is_some_and(is_number)
    });
    hides || has_path && !line.contains([',', ';', ' ', '\t'])
}
