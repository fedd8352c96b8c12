//! `serve --metrics`: the peer's status, in Prometheus's words.

use std::{
    collections::VecDeque,
    fmt::Display,
    net::{Shutdown, SocketAddr},
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
    serve::ListenerExt,
};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};

use crate::{
    net::Problem,
    peer::{DeviceStatus, JobStatus, Peer, Status},
    socket::JobState,
};

const MAX_CONNECTIONS: usize = 32;
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn start(peer: &Peer, address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve metrics on {address}"))?;
    tracing::info!("metrics at http://{}/metrics", listener.local_addr()?);
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .with_state(peer.clone());
    tokio::spawn(axum::serve(listener.tap_io(close_oldest()), routes).into_future());
    Ok(())
}

/// Keeps connections that never close from using up the peer's descriptors.
fn close_oldest() -> impl FnMut(&mut TcpStream) {
    let mut latest = VecDeque::new();
    move |connection| {
        latest.extend(SockRef::from(&*connection).try_clone());
        if latest.len() > MAX_CONNECTIONS
            && let Some(oldest) = latest.pop_front()
        {
            oldest.shutdown(Shutdown::Both).ok();
        }
    }
}

async fn scrape(State(peer): State<Peer>) -> impl IntoResponse {
    let page = tokio::task::spawn_blocking(move || page_of(&peer)).await;
    page.map(|page| ([(CONTENT_TYPE, TEXT_FORMAT)], page))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

fn page_of(peer: &Peer) -> String {
    let (mut page, status) = (Page::default(), peer.status());
    for (name, help, read) in GAUGES {
        page.family(name, help, [([], read(&status))]);
    }
    for (name, help, read) in COUNTERS {
        page.family(name, help, [([], read(&status))]);
    }
    let counts = status.faults;
    let faults = [
        ("dropped", counts.dropped),
        ("duplicated", counts.duplicated),
        ("delayed", counts.delayed),
        ("replayed", counts.replayed),
        ("blocked", counts.blocked),
    ];
    let faults = faults.map(|(fault, count)| ([("fault", fault.into())], count));
    let help = "Messages that met an injected fault.";
    page.family("faults_total", help, faults);

    let is_current = |device: &&DeviceStatus| device.problem != Some(Problem::Revoked);
    for (name, help, read) in DEVICE_GAUGES {
        let devices = status.peers.iter().filter(is_current);
        let samples =
            devices.filter_map(|device| Some(([("peer", device.name.to_string())], read(device)?)));
        page.family(name, help, samples);
    }

    let others = status.peers.iter().flat_map(|device| &device.jobs);
    let jobs: Vec<_> = status.jobs.iter().chain(others).collect();
    for (name, help, read) in JOB_GAUGES {
        let samples = jobs.iter().filter_map(|job| {
            let labels = [
                ("device", job.device.to_string()),
                ("kind", job.description.kind.to_string()),
                ("name", job.description.name.clone()),
            ];
            Some((labels, read(job)?))
        });
        page.family(name, help, samples);
    }

    let (sets, maps) = (peer.sets().into_iter(), peer.maps().into_iter());
    let sets = sets.map(|set| ([("set", set.id.to_string())], set.members));
    page.family("set_members", "Members of each set.", sets);
    let maps = maps.map(|map| ([("map", map.id.name().into())], map.keys));
    page.family("map_keys", "Keys of each map.", maps);
    page.0
}

/// A name, its help, and how to read the value.
type Metric<Of, Value> = (&'static str, &'static str, fn(&Of) -> Value);

#[rustfmt::skip]
const GAUGES: &[Metric<Status, usize>] = &[
    ("entries", "Live entries in all sets.", |status| status.entries),
    ("peers_connected", "Devices that are connected.",
        |status| status.peers.iter().filter(|device| device.connected).count()),
    ("disk_failing", "Whether the disk is refusing writes.",
        |status| status.disk_error.is_some().into()),
    ("needs_attention", "Whether this device or one that it knows needs attention.",
        |status| status.needs_attention.into()),
    ("hooks_failing", "Jobs of this device that are failing.",
        |status| status.jobs.iter().filter(|job| job.state == JobState::Failing).count()),
    ("notices", "Troubles that belong to no one device.", |status| status.notices.len()),
    ("catching_up", "Whether this device has yet to fetch the group's sets for the first time.",
        |status| status.catching_up.into()),
    ("unsent", "Whether this device has writes that no other is known to have on disk.",
        |status| status.unsent.into()),
];

#[rustfmt::skip]
const COUNTERS: &[Metric<Status, u64>] = &[
    ("sent_bytes_total", "Bytes of sync messages sent.", |status| status.bytes_sent),
    ("received_bytes_total", "Bytes of sync messages received.", |status| status.bytes_received),
    ("conflicts_total", "Times that two entries claimed one dot.", |status| status.conflicts),
];

/// A device is left out where its value is `None`.
#[rustfmt::skip]
const DEVICE_GAUGES: &[Metric<DeviceStatus, Option<f64>>] = &[
    ("peer_connected", "Whether the device is connected.", |device| Some(device.connected.into())),
    ("peer_reached", "Whether it is connected, or current news of it comes through a neighbour.",
        |device| Some((device.connected || device.via.is_some()).into())),
    ("peer_needs_attention", "Whether it has a trouble that someone should mend.",
        |device| Some(device.needs_attention.into())),
    ("peer_disk_failing", "Whether its disk is refusing writes.",
        |device| device.disk_failing.map(f64::from)),
    ("peer_hook_failing", "Whether a job is failing there.",
        |device| device.hook_failing.map(f64::from)),
    ("peer_roaming", "Whether it comes and goes, so that its absence needs no attention.",
        |device| Some(device.roaming.into())),
    ("peer_in_sync", "Whether it differs from this peer at most by writes on their way.",
        |device| Some(device.in_sync.into())),
    ("peer_out_of_sync_seconds", "How long it has been connected and not in sync.",
        |device| device.connected.then(|| device.out_of_sync_for.unwrap_or_default().as_secs_f64())),
    ("peer_round_trip_seconds", "The connection's round-trip time.",
        |device| Some(device.round_trip?.as_secs_f64())),
    ("peer_refused_writes", "Writes of this guest that were refused since the start.",
        |device| device.grant.as_ref().map(|_| device.refused as f64)),
    ("peer_backing_off", "Whether this guest's writes are ignored for the moment.",
        |device| device.grant.as_ref().map(|_| device.backing_off.into())),
    ("peer_clock_differs", "Whether its clock is over 30 seconds from this one.",
        |device| Some(device.differing_clock.is_some().into())),
];

/// A job is left out where its value is `None`.
#[rustfmt::skip]
const JOB_GAUGES: &[Metric<JobStatus, Option<f64>>] = &[
    ("job_needs_attention", "Whether the job is failing, stopped, or behind for 15 seconds.",
        |job| Some(job.needs_attention.into())),
    ("job_failing", "Whether its latest try failed.",
        |job| Some((job.state == JobState::Failing).into())),
    ("job_stopped", "Whether it has stopped, or its device is away.",
        |job| Some((job.state == JobState::Stopped).into())),
    ("job_last_success_seconds", "When it last succeeded, in Unix time.",
        |job| Some((job.last_success?.as_millis() / 1000) as f64)),
];

#[derive(Default)]
struct Page(String);

impl Page {
    /// By Prometheus's convention, a name that ends in `_total` is a counter's.
    fn family<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = ([(&'static str, String); N], impl Display)>,
    ) {
        let kind = match name.ends_with("_total") {
            true => "counter",
            false => "gauge",
        };
        self.0 += &format!("# HELP dotset_{name} {help}\n# TYPE dotset_{name} {kind}\n");
        for (labels, value) in samples {
            let labels = labels.map(|(label, text)| format!("{label}=\"{}\"", escape(&text)));
            self.0 += &match N {
                0 => format!("dotset_{name} {value}\n"),
                _ => format!("dotset_{name}{{{}}} {value}\n", labels.join(",")),
            };
        }
    }
}

fn escape(label: &str) -> String {
    (label.replace('\\', r"\\").replace('"', r#"\""#)).replace('\n', r"\n")
}
