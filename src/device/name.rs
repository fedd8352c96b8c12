//! The name by which a device is known.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// A device's name, as its certificate gives it. It is the device's identity in its group.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct DeviceName(Arc<str>);

impl DeviceName {
    /// The longest name, in bytes: what a certificate's common name holds.
    pub const MAX_LEN: usize = 64;

    /// A valid name that is close to `text`, such as `Pixel 2` for `Pixel (2)`. A valid name stays
    /// as it is. Different texts can give one name, so compare it with the names in use.
    pub fn from_text(text: &str) -> Self {
        let mut name = String::new();
        let text = text.replace(['\u{2018}', '\u{2019}'], "'");
        for part in text
            .split(|c| !is_allowed(c))
            .filter(|part| !part.is_empty())
        {
            if !(name.is_empty() || name.ends_with(' ') || part.starts_with(' ')) {
                name.push('-');
            }
            name.push_str(part);
        }
        let name = name.trim_start();
        let name = name[..name.floor_char_boundary(Self::MAX_LEN)].trim_end();
        name.parse().unwrap_or_else(|_| Self("device".into()))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The text cannot name a device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} cannot name a device: use 1 to 64 bytes of letters, digits, inner spaces and \
     . _ - @ ' (and not \"all\", which fault specs use), as in {close:?}",
    close = DeviceName::from_text(&self.0)
)]
pub struct InvalidDeviceName(String);

impl FromStr for DeviceName {
    type Err = InvalidDeviceName;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let valid = (1..=Self::MAX_LEN).contains(&name.len())
            && name.chars().all(is_allowed)
            && name.trim() == name
            && name != "all";
        if valid {
            Ok(Self(name.into()))
        } else {
            Err(InvalidDeviceName(
                name.chars().take(2 * Self::MAX_LEN).collect(),
            ))
        }
    }
}

/// By fixed ranges, since Unicode's list of letters grows, and every release must agree on a name.
/// The gaps hold the characters that are invisible or turn text around.
fn is_allowed(c: char) -> bool {
    match c {
        '\u{61c}' | '\u{2000}'..='\u{206f}' | '\u{feff}' => false,
        '\u{c0}'.. => true,
        _ => c.is_ascii_alphanumeric() || " ._-@'".contains(c),
    }
}

impl TryFrom<String> for DeviceName {
    type Error = InvalidDeviceName;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
