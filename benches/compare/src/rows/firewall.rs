//! What one change among many bans costs on its way to the kernel.

use std::{
    fs,
    net::Ipv4Addr,
    process::{Child, Command, Stdio},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use dotset::crdt::Write;

use super::Bench;
use crate::{
    machine,
    peers::{self, until},
    table::{Row, Target, Unit, short},
};

const CHANGES: u32 = 40;
/// Linux counts a process's CPU in hundredths of a second.
const TICKS_A_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
enum Shape {
    Addresses,
    /// Each with a deadline of its own.
    Ranges,
}

pub async fn firewall(bench: &Bench) -> Result<Vec<Row>> {
    let (count, mut rows) = (bench.size(200_000), Vec::new());
    for (shape, name) in [
        (Shape::Addresses, "addresses"),
        (Shape::Ranges, "expiring ranges"),
    ] {
        let work = format!(
            "one change among {} {name} to the kernel: CPU",
            short(count)
        );
        let seconds = cpu_of_a_change(shape, count as u32).await?;
        rows.push(Row::new(work, Target::AtMost(0.1), Unit::Seconds, seconds));
    }
    Ok(rows)
}

async fn cpu_of_a_change(shape: Shape, count: u32) -> Result<f64> {
    let dir = peers::scratch()?;
    let peer = peers::builder(dir.path()).start().await?;
    peer.open_socket().await?;
    let set = peer.strings("bans")?;
    let address = |number: u32| Ipv4Addr::from_bits((11 << 24) + 512 * number);
    let ban = |number| match shape {
        Shape::Addresses => Write::add(set.id(), address(number).to_string()),
        Shape::Ranges => {
            let deadline = SystemTime::now() + Duration::from_secs(3600 + u64::from(number));
            let range = format!("{}/{}", address(number), 24 + number % 8);
            Write::add_until(set.id(), range, deadline.into())
        }
    };
    peer.write(Vec::from_iter((0..count).map(ban))).await?;
    let single = |number| Ipv4Addr::from_bits(address(number).to_bits() + 300).to_string();
    set.add(&single(count)).await?;

    let mut command = Command::new(machine::dotset_binary()?);
    command
        .arg("--dir")
        .arg(dir.path())
        .args(["firewall", "bans"]);
    let firewall = Running(command.spawn()?);
    until("the table is loaded", || is_blocked(&single(count))).await?;
    let cpu = || Ok::<_, anyhow::Error>(machine::own_cpu()? + firewall.cpu()?);
    let before = cpu()?;
    for member in (0..CHANGES / 2).map(|change| single(change * (count / CHANGES))) {
        set.add(&member).await?;
        until("the ban is in the kernel", || is_blocked(&member)).await?;
        set.remove(&member).await?;
        until("the ban has left the kernel", || !is_blocked(&member)).await?;
    }
    let seconds = (cpu()? - before) / f64::from(CHANGES);
    drop(firewall);
    Command::new("nft").arg("flush ruleset").status()?;
    peer.shutdown().await?;
    Ok(seconds)
}

/// It tries a deletion and does not commit it, since `nft get` would read every element.
fn is_blocked(address: &str) -> bool {
    let deletion = format!("delete element inet dotset ipv4_32 {{ {address} }}");
    let mut nft = Command::new("nft");
    let status = nft
        .args(["--check", &deletion])
        .stderr(Stdio::null())
        .status();
    status.is_ok_and(|status| status.success())
}

struct Running(Child);

impl Running {
    /// With that of the children that it has waited for.
    fn cpu(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let (_, fields) = stat.rsplit_once(") ").context("no fields in stat")?;
        let ticks = fields.split(' ').skip(11).take(4).map(str::parse::<f64>);
        Ok(ticks.sum::<Result<f64, _>>()? / TICKS_A_SECOND)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
