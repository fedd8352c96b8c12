//! The example scripts, built into the page.

use crate::lab::{NarratedStep, Script, ScriptError, Setup};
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
    title: String,
    intro: String,
    replicas: Vec<String>,
    setup: Setup,
    steps: Vec<NarratedStep>,
}

impl Story {
    fn new(name: &'static str, title: &str, intro: &str, script: &Script) -> Self {
        Self {
            name,
            title: title.into(),
            intro: intro.into(),
            replicas: script.replicas().to_vec(),
            setup: script.setup(),
            steps: script.narrated_steps(),
        }
    }

    /// A script of the reader's own.
    pub fn loaded(script: &Script) -> Self {
        let note =
            "The page takes the script’s steps. `dotset lab run` also checks its `expect` lines.";
        let intro = format!("{} {note}", script.intro);
        Self::new("loaded", "Your script", intro.trim_start(), script)
    }
}

/// An example's title is the first sentence of its opening comment.
pub fn all() -> Result<Vec<Story>, ScriptError> {
    let story = |&(name, text): &(&'static str, &str)| {
        let script: Script = text.parse()?;
        let (title, intro) = script.intro.split_once(". ").unwrap_or((name, ""));
        Ok(Story::new(name, title, intro, &script))
    };
    EXAMPLES.iter().map(story).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_story_asks_before_each_step_and_answers_after_it() {
        for story in super::all().unwrap() {
            for step in story.steps {
                let is_told = step.before.ends_with('?') && !step.after.is_empty();
                assert!(is_told, "{}: {step:?}", story.name);
            }
        }
    }

    #[test]
    fn the_menu_has_every_example() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
        let paths = files.map(|file| file.unwrap().path());
        let scripts = paths.filter(|path| path.extension() == Some("lab".as_ref()));
        assert_eq!(scripts.count(), super::EXAMPLES.len());
    }
}
