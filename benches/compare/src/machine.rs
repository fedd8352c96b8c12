//! What Linux says of this machine and this process.

use std::{fs, thread};

use anyhow::{Context, Result, ensure};

/// The hardware, in one line.
pub fn describe() -> Result<String> {
    Ok(format!(
        "{}, {} cores, {:.0} GB of memory, Linux {}",
        field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into()),
        thread::available_parallelism()?,
        bytes("/proc/meminfo", "MemTotal")? / 1e9,
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
    ))
}

/// The most bytes that this process has had resident.
pub fn peak_resident() -> Result<f64> {
    bytes("/proc/self/status", "VmHWM")
}

/// Fails unless loopback is the only interface that has an address.
pub fn require_only_loopback() -> Result<()> {
    let interfaces = if_addrs::get_if_addrs()?;
    ensure!(
        !interfaces.is_empty() && interfaces.iter().all(if_addrs::Interface::is_loopback),
        "this runs only in a network namespace that has loopback and nothing else: start it with benches/compare/run"
    );
    Ok(())
}

fn bytes(file: &str, name: &str) -> Result<f64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse::<f64>()? * 1024.0)
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file)?;
    let found = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name);
    Ok(found
        .with_context(|| format!("{file} has no {name}"))?
        .1
        .trim()
        .into())
}
