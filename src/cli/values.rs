//! Values that several options take.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};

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
