//! What `status` is told of each other device.

use std::{net::SocketAddr, time::Duration};

use super::Problem;
use crate::{
    device::DeviceName,
    sync::News,
    trust::{Access, Roster},
};

/// What is known of another device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceReport {
    pub name: DeviceName,
    pub access: Option<Access>,
    pub connected: bool,
    /// Where it is connected, or else its likeliest address.
    pub address: Option<SocketAddr>,
    pub rtt: Option<Duration>,
    /// Why it is not connected, or why it is suspect although it is.
    pub problem: Option<Problem>,
    pub news: News,
}

impl DeviceReport {
    /// Every other device, by name, as far as the roster alone can tell.
    pub(crate) fn from_roster(roster: &Roster) -> Vec<Self> {
        let report = |name: DeviceName, address, problem| Self {
            access: roster.access_of(&name),
            name,
            connected: false,
            address,
            rtt: None,
            news: News::default(),
            problem,
        };
        let members = (roster.devices().into_iter()).map(|(name, at)| {
            let absent = if roster.is_guest(&name) {
                Problem::GuestAway
            } else {
                Problem::NoAddress
            };
            report(name, at, at.is_none().then_some(absent))
        });
        let revoked = roster.revoked().into_iter();
        let revoked = revoked.map(|name| report(name, None, Some(Problem::Revoked)));
        let mut reports: Vec<_> = members.chain(revoked).collect();
        reports.sort_by(|a, b| a.name.cmp(&b.name));
        reports
    }
}
