//! The simulator, and through it the sync that it runs.

#[cfg(feature = "cli")]
mod command;
mod endings;
mod files;
mod group;
mod guests;
mod maps;
mod orswot;
mod progress;
mod protocol;
mod provenance;
#[cfg(feature = "peer")]
mod quic;
mod seeds;
mod trial;

use dotset::chaos::Plan;

fn plan(pin: impl FnOnce(&mut Plan)) -> Plan {
    let mut plan = Plan::default();
    pin(&mut plan);
    plan
}
