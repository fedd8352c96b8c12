//! Costs that must follow the work, and not the size of something else.

use std::{
    io::{BufRead, BufReader, Write as _},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use dotset::crdt::{Timestamp, Write};

use super::{Bench, Contender, best_of, least_of};
use crate::{
    machine,
    members::Members,
    peers::{self, Device, PATIENCE},
    probe::Running,
    sets::SET_NAME,
    table::{Figure, Row, Target, Unit, short},
};

const TEN_TIMES_THE_WORK: Target = Target::AtMostTimes(15.0);

pub fn entries(bench: &Bench) -> Result<Vec<Row>> {
    let (few, many) = (bench.size(10_000), bench.size(100_000));
    let cpu = |count| least_of(|| bench.runtime.block_on(cpu_of_entries(count)));
    let figures = cpu(many)?.into_iter().zip(cpu(few)?);
    let rows = ["write", "merge", "reopen", "remove"]
        .into_iter()
        .zip(figures);
    Ok(rows
        .map(|(step, (for_many, for_few))| {
            let work = format!("{} entries on one member: CPU to {step}", short(many));
            Row::new(work, TEN_TIMES_THE_WORK, Unit::Seconds, for_many)
                .against(Figure::new(format!("dotset at {}", short(few)), for_few))
        })
        .collect())
}

/// CPU seconds to write, merge, reopen and remove. Each deadline is earlier than the last, so that
/// no add retires another.
async fn cpu_of_entries(count: usize) -> Result<[f64; 4]> {
    let (source, mut sink) = (
        Device::found(&Members::new(0)).await?,
        Device::found(&Members::new(0)).await?,
    );
    let set = source.peer.strings(SET_NAME)?;
    let tomorrow = Timestamp::from(SystemTime::now() + Duration::from_secs(86_400));
    let writes: Vec<_> = (0..count as u64)
        .rev()
        .map(|later| {
            Write::add_until(
                set.id(),
                "x",
                tomorrow.saturating_add(Duration::from_secs(later)),
            )
        })
        .collect();
    let ((), write) = cpu_of(source.peer.write(&writes)).await?;
    let state = source.peer.state();
    let (_, merge) = cpu_of(sink.peer.merge(&state)).await?;
    sink.peer.shutdown().await?;
    let reopen;
    (sink.peer, reopen) = cpu_of(peers::builder(sink.dir.path()).existing().start()).await?;
    let entries = sink.peer.status().entries;
    ensure!(entries == count, "{entries} entries instead of {count}");
    let ((), remove) = cpu_of(sink.peer.strings(SET_NAME)?.remove("x")).await?;
    peers::check(&sink.peer, [])?;
    peers::stop([source, sink]).await?;
    Ok([write, merge, reopen, remove])
}

async fn cpu_of<T>(work: impl Future<Output = Result<T, dotset::Error>>) -> Result<(T, f64)> {
    let before = machine::own_cpu()?;
    Ok((work.await?, machine::own_cpu()? - before))
}

pub fn one_shots(bench: &Bench) -> Result<Vec<Row>> {
    let binary = machine::dotset_binary()?;
    let many = bench.size(300).max(10);
    let figures = best_of([many, many / 10].map(|count| {
        let binary = Path::new(&binary);
        Contender::new(format!("dotset at {count}"), move || {
            cpu_of_commands(binary, count)
        })
    }))?;
    let work = format!("{many} `add` commands at once, with no peer: CPU");
    Ok(vec![Row::of(
        work,
        TEN_TIMES_THE_WORK,
        Unit::Seconds,
        &figures,
    )])
}

fn cpu_of_commands(binary: &Path, count: usize) -> Result<f64> {
    let dir = peers::scratch()?;
    let dotset = |arguments: &[&str]| {
        let mut command = Command::new(binary);
        command.arg("--dir").arg(dir.path()).args(arguments);
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    let finish = |child: std::process::Child| {
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    };
    finish(dotset(&["init", "--name", "founder"])?)?;
    let before = machine::children_cpu()?;
    let members = Members::new(count);
    let running: Vec<_> = members
        .iter()
        .map(|member| dotset(&["add", SET_NAME, member]))
        .collect();
    for command in running {
        finish(command?)?;
    }
    let cpu = machine::children_cpu()? - before;
    let listed = finish(dotset(&["list", SET_NAME])?)?.lines().count();
    ensure!(listed == count, "{listed} members instead of {count}");
    Ok(cpu)
}

pub async fn clear(bench: &Bench) -> Result<Vec<Row>> {
    let members = Members::new(bench.size(1_000_000));
    let device = Device::found(&Members::new(0)).await?;
    let set = device.peer.strings(SET_NAME)?;
    let at_first = machine::bytes_written()?;
    set.add_all(members.iter()).await?;
    let after_adds = machine::bytes_written()?;
    ensure!(
        set.clear().await? == members.count(),
        "`clear` missed some members"
    );
    let by_clear = machine::bytes_written()? - after_adds;
    device.stop_and_check(&Members::new(0)).await?;
    let work = format!("`clear` of {}: bytes written", short(members.count()));
    Ok(vec![
        Row::new(work, Target::AtMostTimes(2.0), Unit::Bytes, by_clear)
            .against(Figure::new("the adds", after_adds - at_first)),
    ])
}

pub fn idle_wait(bench: &Bench) -> Result<Vec<Row>> {
    let counts = [bench.size(4_000_000), bench.size(1000)];
    let mut pairs = Vec::new();
    for count in counts {
        pairs.push(
            bench
                .runtime
                .block_on(peers::mesh(2, &Members::new(count)))?,
        );
    }
    let figures = best_of(counts.iter().zip(&pairs).map(|(count, pair)| {
        Contender::new(format!("dotset at {}", short(*count)), || {
            bench.runtime.block_on(median_wait(&pair[0]))
        })
    }))?;
    bench
        .runtime
        .block_on(peers::stop(pairs.into_iter().flatten()))?;
    let work = format!("an idle `wait` at {}, median", short(counts[0]));
    Ok(vec![Row::of(
        work,
        Target::AtMostTimes(2.0),
        Unit::Seconds,
        &figures,
    )])
}

async fn median_wait(device: &Device) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..100 {
        let started = Instant::now();
        device.peer.wait_for(1, PATIENCE).await?;
        samples.push(started.elapsed());
    }
    Ok(peers::percentile(&mut samples, 50))
}

const SLOW_CLIENTS: usize = 32;
const LARGEST_MEMBER: usize = 16 << 10;

pub fn socket(bench: &Bench) -> Result<Vec<Row>> {
    const BUDGET: f64 = (2_u64 << 30) as f64;
    let count = bench.size(10_000);
    let growth = Running::probe("slow-clients", count, &[])?.figure()?;
    let work = format!(
        "{SLOW_CLIENTS} stalled readers of {} members of 16 KiB: memory",
        short(count)
    );
    Ok(vec![Row::new(
        work,
        Target::AtMost(BUDGET),
        Unit::Bytes,
        growth,
    )])
}

/// How far resident memory grows while clients of the socket ask for a set, and stop reading.
pub async fn slow_clients_probe(count: usize) -> Result<f64> {
    let device = Device::found(&Members::new(0)).await?;
    let set = device.peer.strings(SET_NAME)?;
    for numbers in Vec::from_iter(0..count).chunks(100) {
        set.add_all(
            numbers
                .iter()
                .map(|number| format!("{number:0LARGEST_MEMBER$}")),
        )
        .await?;
    }
    device.peer.open_socket().await?;
    let before = machine::resident()?;
    let mut clients = Vec::new();
    for op in ["list", "watch"].iter().cycle().take(SLOW_CLIENTS) {
        let mut client = dotset::socket::connect(device.dir.path())?;
        client.set_read_timeout(Some(PATIENCE))?;
        writeln!(client, r#"{{"op":"{op}","set":"{SET_NAME}"}}"#)?;
        clients.push(BufReader::new(client));
    }
    let mut served = 0;
    for client in &mut clients {
        let mut line = String::new();
        client.read_line(&mut line)?;
        let is_served = line.starts_with(r#"{"members""#);
        ensure!(
            is_served || line.contains(r#""busy""#),
            "a client got {line}"
        );
        served += usize::from(is_served);
    }
    ensure!(served > 0, "every client was refused");
    let growth = machine::peak_resident()? - before;
    drop(clients);
    peers::stop([device]).await?;
    Ok(growth)
}
