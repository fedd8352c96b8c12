//! A user's operation, as a schedule holds it.

use std::fmt;

use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

/// One line of JSON. Every run reads its operations from this, so a saved file replays exactly.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Operation(String);

impl Operation {
    /// # Panics
    ///
    /// If JSON cannot hold `op`, which is a mistake in the test.
    pub fn of<Op: Serialize + DeserializeOwned>(op: &Op) -> Self {
        let text = serde_json::to_string(op).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse::<Op>(&text))
            .unwrap_or_else(|cause| {
                panic!("an operation must survive being saved as JSON: {cause}")
            })
    }

    /// Takes the JSON of an `Op`, which a comment may follow.
    pub fn parse<Op: DeserializeOwned>(text: &str) -> Result<Self, String> {
        let unfit = |error| format!("this is no operation of this test: {error}");
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        values.next().transpose().map_err(unfit)?;
        let (json, rest) = text.split_at(values.byte_offset());
        if rest.trim_start().starts_with(|first| first != '#') {
            return Err("an operation is one JSON value, and only a comment may follow it".into());
        }
        serde_json::from_str::<Op>(json).map_err(unfit)?;
        Ok(Self(json.into()))
    }

    /// `Op` is the type that it was made or parsed with.
    pub fn read<Op: DeserializeOwned>(&self) -> Op {
        serde_json::from_str(&self.0).expect("it was read as this type before")
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
