//! Real networks on loopback, and the formats.

mod connecting;
mod discovery;
mod formats;
mod guests;
mod older_version;
mod own_pki;
mod trust;

use std::{net::SocketAddr, time::Duration};

use tokio::{sync::mpsc, time::timeout};

use super::{testing::LOOPBACK, *};
use crate::{
    sync::{FleetMessage, Health, JobDescription, JobHealth, JobState, SentHealth, Sighting},
    trust::{tests::*, *},
};

const DEADLINE: Duration = Duration::from_secs(60);

fn config(listen: SocketAddr, peers: &[SocketAddr]) -> NetConfig {
    let peers = peers.iter().map(ToString::to_string).collect();
    NetConfig {
        udp: true,
        listen: Some(listen),
        peers,
        discovery: false,
        seed: 1,
        clock: std::sync::Arc::new(rustls::time_provider::DefaultTimeProvider),
    }
}

fn sighting_of(device: &str) -> control::ControlMessage {
    control::ControlMessage::Fleet(FleetMessage::Sighting(Sighting {
        name: name(device),
        serial: 300,
        lost: false,
        age_seconds: Some(3),
        period_seconds: 10,
        health: SentHealth::Whole(Health {
            version: "0.2.0".into(),
            disk_failing: true,
            roaming: false,
            jobs: vec![JobHealth {
                description: JobDescription::new("j", ["s"]),
                state: JobState::Failing,
                needs_attention: true,
                failure: Some("no".into()),
            }],
        }),
        success_ages_seconds: vec![Some(7)],
    }))
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(DEADLINE, future)
        .await
        .expect("the deadline passed")
}

async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// A running network that keeps the links that it is handed.
struct Host {
    roster: Roster,
    network: Network,
    links: mpsc::UnboundedReceiver<Link>,
}

impl Host {
    async fn start(roster: Roster, peers: &[SocketAddr]) -> Self {
        Self::start_with(roster, config(LOOPBACK, peers)).await
    }

    async fn start_with(roster: Roster, config: NetConfig) -> Self {
        Self::new(Network::start(roster, FleetFile::default(), config).unwrap())
    }

    fn new((network, mut arrivals): (Network, mpsc::Receiver<Link>)) -> Self {
        let (keep, links) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while arrivals
                .recv()
                .await
                .is_some_and(|link| keep.send(link).is_ok())
            {}
        });
        Self {
            roster: network.local.roster.clone(),
            network,
            links,
        }
    }

    async fn invite(&self, device: &str) -> Self {
        Self::start(invited(&self.roster, device), &[]).await
    }

    fn address(&self) -> SocketAddr {
        self.network.local_addr().unwrap()
    }

    fn dialler(&self) -> &dial::Dialler {
        self.network.dialler.as_ref().unwrap()
    }

    async fn link(&mut self) -> Link {
        soon(self.links.recv()).await.unwrap()
    }

    fn report(&self, device: &str) -> Option<DeviceReport> {
        self.network
            .devices()
            .into_iter()
            .find(|report| report.name == name(device))
    }

    fn is_connected(&self, device: &str) -> bool {
        self.report(device).is_some_and(|report| report.connected)
    }

    fn problem(&self, device: &str) -> Option<Problem> {
        self.report(device)?.problem
    }

    fn has_notice(&self, matches: impl Fn(&Notice) -> bool) -> bool {
        self.network.notices().iter().any(matches)
    }

    fn neighbours(&self) -> usize {
        self.network
            .devices()
            .iter()
            .filter(|report| report.connected)
            .count()
    }
}
