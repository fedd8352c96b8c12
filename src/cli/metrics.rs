//! `serve --metrics`: the peer's status, in Prometheus's words.

use std::{
    collections::VecDeque,
    fmt,
    net::{Shutdown, SocketAddr},
};

use crate::{DeviceStatus, Notice, Peer, Problem, Status};
use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
    serve::ListenerExt,
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};

const MAX_CONNECTIONS: usize = 32;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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
    let page = tokio::task::spawn_blocking(|| {
        let (mut registry, mut page) = (Registry::with_prefix("dotset"), String::new());
        registry.register_collector(Box::new(Metrics(peer)));
        text::encode(&mut page, &registry).ok().map(|()| page)
    });
    let page = page.await.ok().flatten();
    page.map(|page| ([(CONTENT_TYPE, OPEN_METRICS)], page))
        .ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

#[derive(Debug)]
struct Metrics(Peer);

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut page, status) = (Page(encoder), self.0.status());
        page.own(&status)?;
        page.devices(&status.peers)?;
        let sets = self
            .0
            .sets()
            .into_iter()
            .map(|set| (set.id.to_string(), gauge(set.members)));
        page.family(
            "set_members",
            "Members of each set.",
            MetricType::Gauge,
            "set",
            sets,
        )?;
        let maps = self
            .0
            .maps()
            .into_iter()
            .map(|map| (map.id.name().into(), gauge(map.keys)));
        page.family(
            "map_keys",
            "Keys of each map.",
            MetricType::Gauge,
            "map",
            maps,
        )
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn own(&mut self, status: &Status) -> fmt::Result {
        let connected = status
            .peers
            .iter()
            .filter(|device| device.connected)
            .count();
        self.single(
            "entries",
            "Live entries in all sets.",
            gauge(status.entries),
        )?;
        self.single(
            "peers_connected",
            "Devices that are connected.",
            gauge(connected),
        )?;
        self.single(
            "disk_failing",
            "Whether the disk is refusing writes.",
            gauge(status.disk_error.is_some().into()),
        )?;
        self.single(
            "needs_attention",
            "Whether this device or one that it knows needs attention.",
            gauge(status.needs_attention.into()),
        )?;
        let is_hook = |notice: &&Notice| matches!(notice, Notice::HookFailing { .. });
        self.single(
            "hooks_failing",
            "Mirrors and other hooks of this device that are failing.",
            gauge(status.notices.iter().filter(is_hook).count()),
        )?;
        self.single(
            "notices",
            "Troubles that belong to no one device.",
            gauge(status.notices.len()),
        )?;
        self.single(
            "sent_bytes",
            "Bytes of sync messages sent.",
            ConstCounter::new(status.bytes_sent),
        )?;
        self.single(
            "received_bytes",
            "Bytes of sync messages received.",
            ConstCounter::new(status.bytes_received),
        )?;
        self.single(
            "conflicts",
            "Times that two entries claimed one dot.",
            ConstCounter::new(status.conflicts),
        )?;
        self.single(
            "unclosed_passes",
            "Times that repair applied removals before it had every entry.",
            ConstCounter::new(status.unclosed_passes),
        )?;
        self.single(
            "catching_up",
            "Whether this device has yet to fetch the group's sets for the first time.",
            gauge(status.catching_up.into()),
        )?;
        let counts = status.faults;
        let faults = [
            ("dropped", counts.dropped),
            ("duplicated", counts.duplicated),
            ("delayed", counts.delayed),
            ("replayed", counts.replayed),
            ("blocked", counts.blocked),
        ];
        let faults = faults.map(|(fault, count)| (fault.into(), ConstCounter::new(count)));
        self.family(
            "faults",
            "Messages that met an injected fault.",
            MetricType::Counter,
            "fault",
            faults,
        )
    }

    fn devices(&mut self, devices: &[DeviceStatus]) -> fmt::Result {
        let mut each = |name, help, value: fn(&DeviceStatus) -> Option<f64>| {
            let devices = devices.iter();
            let devices = devices.filter(|device| device.problem != Some(Problem::Revoked));
            let values = devices.filter_map(|device| {
                Some((device.name.to_string(), ConstGauge::new(value(device)?)))
            });
            self.family(name, help, MetricType::Gauge, "peer", values)
        };
        each(
            "peer_connected",
            "Whether the device is connected.",
            |device| Some(device.connected.into()),
        )?;
        each(
            "peer_reached",
            "Whether it is connected, or current news of it comes through a neighbour.",
            |device| Some((device.connected || device.via.is_some()).into()),
        )?;
        each(
            "peer_needs_attention",
            "Whether it has a trouble that someone should mend.",
            |device| Some(device.needs_attention.into()),
        )?;
        each(
            "peer_disk_failing",
            "Whether its disk is refusing writes.",
            |device| device.disk_failing.map(f64::from),
        )?;
        each(
            "peer_hook_failing",
            "Whether a mirror or another hook is failing there.",
            |device| device.hook_failing.map(f64::from),
        )?;
        each(
            "peer_in_sync",
            "Whether its digest equals this peer's.",
            |device| Some(device.in_sync.into()),
        )?;
        each(
            "peer_out_of_sync_seconds",
            "How long it has been connected and not in sync.",
            |device| {
                device
                    .connected
                    .then(|| device.out_of_sync_for.unwrap_or_default().as_secs_f64())
            },
        )?;
        each(
            "peer_round_trip_seconds",
            "The connection's round-trip time.",
            |device| Some(device.round_trip?.as_secs_f64()),
        )?;
        each(
            "peer_refused_writes",
            "Writes of this guest that were refused since the start.",
            |device| device.grant.as_ref().map(|_| device.refused as f64),
        )?;
        each(
            "peer_backing_off",
            "Whether this guest's writes are ignored for the moment.",
            |device| device.grant.as_ref().map(|_| device.backing_off.into()),
        )?;
        each(
            "peer_clock_differs",
            "Whether its clock is over 30 seconds from this one.",
            |device| Some(device.differing_clock.is_some().into()),
        )
    }

    fn single(&mut self, name: &str, help: &str, metric: impl EncodeMetric) -> fmt::Result {
        metric.encode(
            self.0
                .encode_descriptor(name, help, None, metric.metric_type())?,
        )
    }

    fn family<M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        label: &str,
        metrics: impl IntoIterator<Item = (String, M)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        metrics
            .into_iter()
            .try_for_each(|(value, metric)| metric.encode(family.encode_family(&[(label, value)])?))
    }
}

fn gauge(count: usize) -> ConstGauge<u64> {
    ConstGauge::new(count as u64)
}
