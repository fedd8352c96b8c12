//! The example scripts, built into the page.

use dotset::lab::{NarratedStep, Script, ScriptError, Setup};
use serde::Serialize;

macro_rules! examples {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../examples/", $name, ".lab")))),*]
    };
}

/// Each script's name and text, in the order of the page's menu.
const EXAMPLES: &[(&str, &str)] = examples![
    "beacon",
    "remove-saw-both",
    "revoke-add-wins",
    "revoke-remove-wins",
    "revoke-two-phase",
    "multi-value",
    "growth",
    "restore-tombstone",
    "restore-compact",
    "flaw-discard-tombstones",
    "flaw-remove-by-value",
    "flaw-remove-by-range",
    "flaw-wrap-counter",
    "flaw-maxima-as-clock",
];

#[derive(Serialize)]
pub struct Story {
    name: &'static str,
    /// The first sentence of the script's opening comment.
    title: String,
    intro: String,
    replicas: Vec<String>,
    setup: Setup,
    steps: Vec<NarratedStep>,
}

pub fn all() -> Result<Vec<Story>, ScriptError> {
    let story = |&(name, text): &(&'static str, &str)| {
        let script: Script = text.parse()?;
        let (title, intro) = script.intro().split_once(". ").unwrap_or((name, ""));
        Ok(Story {
            name,
            title: title.into(),
            intro: intro.into(),
            replicas: script.replicas().to_vec(),
            setup: script.setup(),
            steps: script.steps(),
        })
    };
    EXAMPLES.iter().map(story).collect()
}
