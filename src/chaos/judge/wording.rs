//! Values, marks and stamps as a finding's sentence has them.

use crate::crdt::{Mark, MarkKind, Member, Stamp};

pub fn value(value: Option<&Member>) -> String {
    value.map_or("no value".into(), |value| format!("{value:?}"))
}

pub fn values(values: &[Member]) -> String {
    list(values.iter().map(|it| value(Some(it))))
}

pub fn marks(marks: &[Mark]) -> String {
    list(marks.iter().map(|mark| {
        let nth = if mark.first { "first" } else { "repeated" };
        let kind = match mark.kind {
            MarkKind::Add => "add",
            MarkKind::Remove => "remove",
        };
        let until = mark.deadline.map(|at| format!(" until {at}"));
        format!("a {nth} {kind}{}", until.unwrap_or_default())
    }))
}

pub fn author(name: Option<&str>) -> &str {
    name.unwrap_or("an unknown device")
}

pub fn stamp(stamp: Option<&Stamp>) -> String {
    match stamp.map(|stamp| (stamp.at(), stamp.note())) {
        None => "no stamp".into(),
        Some((at, None)) => format!("the time {at} and no note"),
        Some((at, Some(note))) => format!("the time {at} and the note {note:?}"),
    }
}

pub fn list(items: impl Iterator<Item = String>) -> String {
    let list = items.reduce(|list, item| format!("{list} and {item}"));
    list.unwrap_or("nothing".into())
}
