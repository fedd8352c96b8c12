//! The machine that a peer runs on, which is real or simulated.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::disk::{DiskThread, Save};
use crate::{
    crdt::Timestamp,
    device::DeviceName,
    net::{DeviceReport, Network},
    peer::Error,
    sync::Fleet,
    trust::Roster,
};

/// All that a running peer asks of the world outside it.
pub(crate) trait Host: Send + Sync {
    fn wall_clock(&self) -> Timestamp;

    fn random(&self) -> u64;

    /// Whether long work may go to another thread. In a simulation that would be a race.
    fn has_threads(&self) -> bool;

    fn has_disk(&self) -> bool;

    /// Begins a commit. It is called under the peer's lock.
    fn save(&self, save: Save);

    /// Whether links to other devices can come about.
    fn is_online(&self) -> bool;

    /// The real network. A simulation opens links by itself.
    fn network(&self) -> Option<&Network> {
        None
    }

    /// The other devices, for the status.
    fn devices(&self) -> Vec<DeviceReport>;

    /// Where members had links within the last day, by name.
    fn member_addresses(&self) -> Vec<(DeviceName, IpAddr)> {
        Vec::new()
    }

    /// Returns once the directory is free. Later commits are dropped.
    fn close_disk(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

pub(in crate::peer) struct RealHost {
    pub disk: Mutex<Option<DiskThread>>,
    pub reach: Reach,
}

/// How a real host knows of the other devices.
pub(in crate::peer) enum Reach {
    Online(Box<Network>),
    /// By what the directory remembers.
    Offline(Roster, Box<Fleet>),
}

impl Host for RealHost {
    fn wall_clock(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn random(&self) -> u64 {
        random()
    }

    fn has_threads(&self) -> bool {
        true
    }

    fn has_disk(&self) -> bool {
        self.disk.lock().is_some()
    }

    fn save(&self, save: Save) {
        if let Some(disk) = &*self.disk.lock() {
            disk.save(save);
        }
    }

    fn is_online(&self) -> bool {
        self.network().is_some()
    }

    fn network(&self) -> Option<&Network> {
        match &self.reach {
            Reach::Online(network) => Some(network),
            Reach::Offline(..) => None,
        }
    }

    fn devices(&self) -> Vec<DeviceReport> {
        match &self.reach {
            Reach::Online(network) => network.devices(),
            Reach::Offline(roster, fleet) => {
                let mut reports = DeviceReport::from_roster(roster);
                for report in &mut reports {
                    report.news = fleet.news_of(&report.name, Duration::ZERO);
                }
                reports
            }
        }
    }

    fn member_addresses(&self) -> Vec<(DeviceName, IpAddr)> {
        match &self.reach {
            Reach::Online(network) => network.member_addresses(),
            Reach::Offline(_, fleet) => (fleet.member_addresses())
                .map(|(name, address)| (name.clone(), address))
                .collect(),
        }
    }

    fn close_disk(&self) -> BoxFuture<'_, ()> {
        let disk = self.disk.lock().take();
        Box::pin(async {
            if let Some(disk) = disk {
                disk.close().await;
            }
        })
    }
}

/// Bits from the system, afresh at each call.
pub(in crate::peer) fn random() -> u64 {
    getrandom::u64().expect("the system has a source of randomness")
}

/// Runs `work` where it may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.try_into_panic())
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_cancelled)) => Err(Error::ShutDown),
    }
}
