//! What Linux says of this machine and this process.

use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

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

/// The bytes that this process has resident now.
pub fn resident() -> Result<f64> {
    bytes("/proc/self/status", "VmRSS")
}

/// The bytes that this process has written to files so far.
pub fn bytes_written() -> Result<f64> {
    Ok(field("/proc/self/io", "wchar")?.parse()?)
}

/// The CPU seconds of this process so far.
pub fn own_cpu() -> Result<f64> {
    cpu(UsageWho::RUSAGE_SELF)
}

/// The CPU seconds of the children that it has waited for.
pub fn children_cpu() -> Result<f64> {
    cpu(UsageWho::RUSAGE_CHILDREN)
}

fn cpu(who: UsageWho) -> Result<f64> {
    let usage = getrusage(who)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// The `dotset` that `run` has built.
pub fn dotset_binary() -> Result<std::ffi::OsString> {
    std::env::var_os("DOTSET_BINARY")
        .context("DOTSET_BINARY is not set: start this with benches/compare/run")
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
