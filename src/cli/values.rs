//! Values that several options take.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};

use crate::crdt::{SetPattern, Timestamp};

/// A length of time, such as `90s` or `1h 30m`.
pub fn time(text: &str) -> Result<Duration> {
    // `30M` would be months, and a shorter ban cannot cut that one.
    let mut units = text.split(|c: char| !c.is_alphabetic());
    ensure!(
        units.all(|unit| unit != "M"),
        "M could be minutes or months: write m, or months"
    );
    Ok(humantime::parse_duration(text)?)
}

/// A moment in the past: a length of time back from now, a date, or a date and a time in UTC.
pub fn since(text: &str) -> Result<Timestamp> {
    let now = SystemTime::now();
    if !text.contains(['-', ':']) {
        return Ok(now
            .checked_sub(time(text)?)
            .unwrap_or(UNIX_EPOCH)
            .max(UNIX_EPOCH)
            .into());
    }
    let moment = ["", ":00", " 00:00:00"]
        .iter()
        .find_map(|rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok())
        .context(
            "write a time back from now, as in 12h, or a moment in UTC, as in 2026-01-02T03:04:05Z",
        )?;
    ensure!(moment <= now, "that is in the future; moments are in UTC");
    Ok(moment.into())
}

/// A time between repeats.
pub fn interval(text: &str) -> Result<Duration> {
    let interval = time(text)?;
    ensure!(interval >= Duration::from_millis(100), "the least is 100ms");
    Ok(interval)
}

/// `time` as the socket takes it.
pub fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// An address to listen on.
pub fn address(text: &str) -> Result<SocketAddr> {
    text.parse().ok().context(
        "write IP:PORT, as in 127.0.0.1:7380 for this machine only, or 0.0.0.0:7380 for every IPv4 address",
    )
}

/// What separates the fields of CSV.
pub fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\t" => Ok(b'\t'),
        &[mark] if mark.is_ascii_punctuation() && mark != b'"' => Ok(mark),
        _ => anyhow::bail!("write one punctuation mark, or tab"),
    }
}

/// A set's name, which may end in `*`. It refuses what is meant as several, and would match none.
pub fn name_or_prefix(text: &str) -> Result<String> {
    let name = text.split(':').next().unwrap_or_default();
    ensure!(
        !name.contains(','),
        "give each set by itself, with no comma"
    );
    ensure!(
        !name.strip_suffix('*').unwrap_or(name).contains('*'),
        "a * matches other names only at the end"
    );
    Ok(text.into())
}

pub fn pattern(text: &str) -> Result<SetPattern> {
    Ok(name_or_prefix(text)?.parse()?)
}
