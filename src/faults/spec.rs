//! Which faults to inject, and how that is spelled.

use std::{collections::BTreeSet, fmt, num::NonZeroU64, str::FromStr, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::device::DeviceName;

const MAX_DELAY: Duration = Duration::from_secs(3600);

/// The two kinds of sync message that `only=` tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Push,
    Repair,
}

/// Some devices, or all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Devices {
    all: bool,
    named: BTreeSet<DeviceName>,
}

impl Devices {
    fn contains(&self, name: &DeviceName) -> bool {
        self.all || self.named.contains(name)
    }

    fn insert(&mut self, name: &str) -> Result<(), String> {
        if name == "all" {
            self.all = true;
        } else {
            self.named
                .insert(name.parse().map_err(|error| format!("{error}"))?);
        }
        Ok(())
    }

    fn spellings(&self) -> impl Iterator<Item = &str> {
        self.all
            .then_some("all")
            .into_iter()
            .chain(self.named.iter().map(DeviceName::as_str))
    }
}

/// A choice of faults, parsed from parts with commas between them. The default is `off`.
///
/// | part | effect on what is sent |
/// | --- | --- |
/// | `drop=0.3` | loses that share of messages |
/// | `duplicate=0.2` | sends that share twice |
/// | `delay=0ms..200ms`, `delay=50ms` | holds each one back, and so reorders them |
/// | `only=push`, `only=repair` | narrows the three above to one kind of message |
/// | `replay=0.01` | sends that share again, 2 to 20 seconds later |
/// | `rate=1MB/s` | slows each link |
/// | `block=NAME`, `block=all` | cuts the link both ways; repeatable |
/// | `block-out=NAME`, `block-out=all` | cuts it outwards only; repeatable |
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct FaultSpec {
    pub(super) drop: f64,
    pub(super) duplicate: f64,
    pub(super) replay: f64,
    pub(super) delay_min: Duration,
    pub(super) delay_max: Duration,
    pub(super) bytes_per_second: Option<NonZeroU64>,
    pub(super) only: Option<Kind>,
    block: Devices,
    block_out: Devices,
}

/// The text is no fault spec.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad fault {part:?}: {cause}")]
pub struct InvalidFaultSpec {
    part: String,
    cause: String,
}

impl FaultSpec {
    /// Whether there is no fault at all.
    pub fn is_off(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.bytes_per_second.is_some()
    }

    /// Whether the link to `name` is cut both ways. Whoever receives must drop what comes from it.
    pub fn blocks(&self, name: &DeviceName) -> bool {
        self.block.contains(name)
    }

    /// Whether nothing may be sent to `name`.
    pub fn blocks_out(&self, name: &DeviceName) -> bool {
        self.blocks(name) || self.block_out.contains(name)
    }

    /// The devices that `block` and `block-out` name.
    pub fn named_devices(&self) -> impl Iterator<Item = &DeviceName> {
        self.block.named.union(&self.block_out.named)
    }

    #[cfg(feature = "peer-base")]
    pub(crate) fn add_block(&mut self, name: DeviceName) {
        self.block.named.insert(name);
    }

    #[cfg(feature = "peer-base")]
    pub(crate) fn add_block_out(&mut self, name: DeviceName) {
        self.block_out.named.insert(name);
    }

    fn set(&mut self, part: &str) -> Result<(), String> {
        let (key, value) = part.split_once('=').unwrap_or((part, ""));
        let value = value.trim();
        match key.trim() {
            "drop" => self.drop = share(value)?,
            "duplicate" => self.duplicate = share(value)?,
            "replay" => self.replay = share(value)?,
            "delay" => {
                let (min, max) = value.split_once("..").unwrap_or((value, value));
                (self.delay_min, self.delay_max) = (delay(min)?, delay(max)?);
                if self.delay_min > self.delay_max {
                    return Err("the shorter delay goes first, as in delay=0ms..200ms".into());
                }
            }
            "rate" => self.bytes_per_second = Some(rate(value)?),
            "only" if value == "push" => self.only = Some(Kind::Push),
            "only" if value == "repair" => self.only = Some(Kind::Repair),
            "only" => return Err("use only=push or only=repair".into()),
            "block" => self.block.insert(value)?,
            "block-out" => self.block_out.insert(value)?,
            _ => {
                let known =
                    "drop=, duplicate=, delay=, replay=, rate=, only=, block= and block-out=";
                return Err(format!("use {known}, or just off"));
            }
        }
        Ok(())
    }
}

fn share(text: &str) -> Result<f64, String> {
    let share = text
        .parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| "use a share from 0 to 1, such as 0.3".into())
}

fn delay(text: &str) -> Result<Duration, String> {
    let delay = humantime::parse_duration(text.trim())
        .ok()
        .filter(|delay| *delay <= MAX_DELAY);
    delay.ok_or_else(|| "use times of up to 1h with their units, as in delay=0ms..200ms".into())
}

fn rate(text: &str) -> Result<NonZeroU64, String> {
    let size = text.strip_suffix("/s").unwrap_or(text);
    // A whole number goes first, since a size's parser rounds large ones.
    let bytes = size
        .parse()
        .or_else(|_| size.parse().map(|size: ByteSize| size.as_u64()));
    bytes
        .ok()
        .and_then(NonZeroU64::new)
        .ok_or_else(|| "use a rate above zero, such as rate=1MB/s".into())
}

impl FromStr for FaultSpec {
    type Err = InvalidFaultSpec;

    fn from_str(text: &str) -> Result<Self, InvalidFaultSpec> {
        let mut spec = Self::default();
        if text.trim() != "off" {
            for part in text
                .split(',')
                .map(str::trim)
                .filter(|part| !part.is_empty())
            {
                let invalid = |cause| InvalidFaultSpec {
                    part: part.chars().take(100).collect(),
                    cause,
                };
                spec.set(part).map_err(invalid)?;
            }
        }
        Ok(spec)
    }
}

/// Spells the spec so that it parses back to the same.
impl fmt::Display for FaultSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shares = [
            ("drop", self.drop),
            ("duplicate", self.duplicate),
            ("replay", self.replay),
        ];
        let mut parts: Vec<_> = shares
            .iter()
            .filter(|(_, share)| *share > 0.0)
            .map(|(key, share)| format!("{key}={share}"))
            .collect();
        if !self.delay_max.is_zero() {
            let spell = |delay| {
                humantime::format_duration(delay)
                    .to_string()
                    .replace(' ', "")
            };
            parts.push(format!(
                "delay={}..{}",
                spell(self.delay_min),
                spell(self.delay_max)
            ));
        }
        parts.extend(self.bytes_per_second.map(|rate| format!("rate={rate}/s")));
        parts.extend(self.only.map(|kind| {
            if kind == Kind::Push {
                "only=push"
            } else {
                "only=repair"
            }
            .into()
        }));
        parts.extend(self.block.spellings().map(|name| format!("block={name}")));
        parts.extend(
            self.block_out
                .spellings()
                .map(|name| format!("block-out={name}")),
        );
        f.pad(&if parts.is_empty() {
            "off".into()
        } else {
            parts.join(",")
        })
    }
}

impl TryFrom<String> for FaultSpec {
    type Error = InvalidFaultSpec;

    fn try_from(text: String) -> Result<Self, InvalidFaultSpec> {
        text.parse()
    }
}

impl From<FaultSpec> for String {
    fn from(spec: FaultSpec) -> Self {
        spec.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_reads_back_as_it_was_printed() {
        let text = "drop=0.3, duplicate=0.2,delay=0ms..1500ms,only=push,replay=0.01,rate=1MB/s,block=b,block=c,block-out=all,";
        let spec: FaultSpec = text.parse().unwrap();
        assert_eq!(
            spec.to_string(),
            "drop=0.3,duplicate=0.2,replay=0.01,delay=0s..1s500ms,rate=1000000/s,only=push,block=b,block=c,block-out=all"
        );
        assert_eq!(spec.to_string().parse(), Ok(spec));
        assert!("off".parse::<FaultSpec>().unwrap().is_off());
    }

    #[test]
    fn a_bad_part_is_named() {
        for part in [
            "drop=30",
            "drop=NaN",
            "drop",
            "delay=200",
            "delay=2s..1s",
            "delay=2h",
            "rate=0",
            "only=all",
            "block=",
            "dorp=1",
        ] {
            let error = format!("duplicate=0.1,{part}")
                .parse::<FaultSpec>()
                .unwrap_err();
            assert_eq!(error.part, part);
        }
    }
}
