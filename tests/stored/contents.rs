//! All that a device holds as sorted lines, and what the story left on the admin `desk`.

use serde_json::Value;

use crate::{Release, Stored, support::Device};

/// An entry is its set and member, then `|` and its author, then `|` and its note.
const OF_EVERY_RELEASE: &[&str] = &[
    "admins:remove-wins ann|desk",
    "admins:remove-wins bob removed",
    "bans laptops|laptop",
    "bans latest|desk",
    "bans missed|desk",
    "bans noted|desk|ssh, 40 failed logins",
    "bans plain|desk",
    "bans timed until 32503680000000|desk",
    r#"bans {"hex":"fffe"}|desk"#,
    "retired:two-phase 7 removed",
    "retired:two-phase 8|desk",
    "seen:grow-only first|desk",
];
pub const ROLES: &[&str] = &[
    "roles:map db = new|desk|moved",
    "roles:map lease = held until 32503680000000|desk",
    "roles:map web = back|laptop",
    "roles:map web = front|desk",
];
const FOR_GUESTS: &[&str] = &[
    "kiosk kept|desk",
    "kiosk unwanted|desk",
    "sign kept|desk",
    "sign unwanted|desk",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents(Vec<String>);

impl Contents {
    pub fn of(device: &Device) -> Self {
        let mut lines = Vec::new();
        for set in device.json(&["sets"]).as_array().unwrap() {
            let set = set["set"].as_str().unwrap();
            let entries = device.json(&["list", set, "--long"]);
            let entries = entries.as_array().unwrap().iter();
            lines.extend(entries.map(|entry| format!("{set} {}", describe(entry))));
        }
        // Only an export shows remove marks.
        let marks = json_lines(&device.ok(&["export"])).into_iter();
        let marks = marks.filter(|record| record["removed"] == true);
        lines.extend(
            marks.map(|it| format!("{} {} removed", plain(&it["set"]), plain(&it["member"]))),
        );
        Self::default().with(&lines)
    }

    pub fn with(mut self, lines: &[impl ToString]) -> Self {
        self.0.extend(lines.iter().map(ToString::to_string));
        self.0.sort();
        self
    }

    /// Without the lines that start so.
    pub fn without(mut self, start: &str) -> Self {
        self.0.retain(|line| !line.starts_with(start));
        self
    }

    pub fn without_authors_and_notes(self) -> Self {
        let bare = self.0.iter().flat_map(|line| line.split('|').next());
        Self::default().with(&Vec::from_iter(bare))
    }
}

impl Stored {
    /// What the admin held at the end of the story.
    pub fn contents(&self) -> Contents {
        let bulk = Vec::from_iter((1..=200).map(|number| format!("bulk {number:03}|desk")));
        let sets = Contents::default().with(OF_EVERY_RELEASE).with(&bulk);
        match self.release {
            Release::V0_1 => sets.without_authors_and_notes(),
            _ => sets.with(ROLES).with(FOR_GUESTS),
        }
    }
}

fn describe(entry: &Value) -> String {
    let fields = [
        ("", "member"),
        (" = ", "value"),
        (" until ", "expires_ms"),
        ("|", "by"),
        ("|", "note"),
    ];
    let known = fields.into_iter().filter(|(_, it)| !entry[it].is_null());
    known
        .map(|(before, field)| format!("{before}{}", plain(&entry[field])))
        .collect()
}

pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}
