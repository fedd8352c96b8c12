//! Enums whose variants have names in files, flags and reports.

/// The word is none of those that could stand there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no {what} {word:?}: choose from {known}")]
pub struct UnknownName {
    what: &'static str,
    word: String,
    known: String,
}

impl UnknownName {
    pub(crate) fn unknown(what: &'static str, word: &str, names: &[&str]) -> Self {
        Self {
            what,
            word: word.chars().take(64).collect(),
            known: names.join(", "),
        }
    }
}

/// Declares such an enum. `$what` is its kind in a sentence, and `$error` is what parsing an
/// unknown word gives, made by `$error::unknown(what, word, names)`.
macro_rules! named {
    ($(#[$meta:meta])* $kind:ident, $what:literal, $error:ty {
        $($(#[$attribute:ident $(= $doc:literal)?])* $variant:ident = $name:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $kind {
            $($(#[$attribute $(= $doc)?])* $variant,)*
        }

        impl $kind {
            #[doc = concat!("Every ", $what, " of this release.")]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// How it is spelled.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What it is, in a sentence.
            #[allow(dead_code, reason = "reports explain only some kinds")]
            pub(crate) fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!($($($doc,)?)*).trim_ascii_start(),)*
                }
            }
        }

        impl std::str::FromStr for $kind {
            type Err = $error;

            fn from_str(word: &str) -> Result<Self, $error> {
                match word {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(<$error>::unknown($what, word, &[$($name),*])),
                }
            }
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl serde::Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }
    };
}

pub(crate) use named;
