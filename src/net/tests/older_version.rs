//! A device that offers only `dotset/1`.

use std::sync::Arc;

use quinn::Side;

use super::*;
use crate::net::{
    control::Farewell,
    link::Ending,
    testing::{handshake, member_tls},
};

const OLDER: &[&[u8]] = &[b"dotset/1"];

fn older_configs(roster: &Roster) -> tls::Configs {
    let clock = Arc::new(rustls::time_provider::DefaultTimeProvider);
    tls::Configs::offering(OLDER, roster, clock).unwrap()
}

/// Completes each handshake, and then says nothing.
fn listen_as_older(roster: &Roster) -> quinn::Endpoint {
    let endpoint = quinn::Endpoint::server(older_configs(roster).server, LOOPBACK).unwrap();
    let calls = endpoint.clone();
    tokio::spawn(async move {
        while let Some(call) = calls.accept().await {
            if let Ok(connection) = call.await {
                connection.closed().await;
            }
        }
    });
    endpoint
}

async fn dial_as_older(roster: &Roster, address: SocketAddr) -> Ending {
    let mut tls = member_tls(&roster.identity());
    tls.alpn_protocols = vec![OLDER[0].into()];
    let connection = handshake(tls, address).await.unwrap();
    soon(LinkControl::new(connection).ending()).await
}

#[tokio::test]
async fn an_older_device_is_named_at_any_address_until_it_is_upgraded() {
    let (founder, _silent) = absent_founder();
    let old = invited(&founder, "old");
    let endpoint = listen_as_older(&old);
    // Only its address is known here, as after an mDNS announcement.
    let mut a = Host::start(invited(&founder, "a"), &[endpoint.local_addr().unwrap()]).await;
    until(|| a.problem("old") == Some(Problem::OlderVersion)).await;
    assert!(a.links.is_empty());
    assert!(!Problem::OlderVersion.is_harmless() && !Problem::OlderVersion.is_not_found());

    let _upgraded = Host::start(old, &[a.address()]).await;
    assert_eq!(a.link().await.name, name("old"));
    assert_eq!(a.problem("old"), None);
}

#[tokio::test]
async fn an_older_caller_is_told_and_a_failed_dial_to_it_does_not_hide_the_cause() {
    let a = Host::start(founded("a"), &[]).await;
    let old = invited(&a.roster, "old");
    let ending = dial_as_older(&old, a.address()).await;
    assert!(
        matches!(&ending, Ending::Heard(Farewell::Misbehaved(text)) if text.contains("upgrade")),
        "{ending:?}"
    );
    assert_eq!(a.problem("old"), Some(Problem::OlderVersion));

    let stranger = Host::start(founded("stranger"), &[]).await;
    (a.roster).note_advertised(&name("old"), vec![stranger.address()]);
    until(|| stranger.has_notice(|notice| matches!(notice, Notice::Refused { .. }))).await;
    assert_eq!(a.problem("old"), Some(Problem::OlderVersion));
    assert!(a.links.is_empty());
}

#[tokio::test]
async fn an_older_device_at_anothers_address_or_with_a_replaced_key_is_not_mistaken() {
    let a = Host::start(founded("a"), &[]).await;
    let endpoint = listen_as_older(&invited(&a.roster, "old"));
    let address = endpoint.local_addr().unwrap();
    a.roster.note_advertised(&name("b"), vec![address]);
    let another = Problem::AnotherDevice {
        address,
        name: name("old"),
    };
    until(|| a.problem("b").as_ref() == Some(&another)).await;
    assert_eq!(a.problem("old"), Some(Problem::OlderVersion));

    let void = invited(&a.roster, "c");
    let replace = InviteOptions::default().replace(true);
    a.roster.invite(&name("c"), &replace).unwrap();
    dial_as_older(&void, a.address()).await;
    until(|| a.problem("c") == Some(Problem::KeyReplaced)).await;
}

#[tokio::test]
async fn an_older_device_is_named_at_either_end_of_a_byte_stream() {
    for side in [Side::Client, Side::Server] {
        let streams_only = || NetConfig {
            udp: false,
            ..config(LOOPBACK, &[])
        };
        let a = Host::start_with(founded("a"), streams_only()).await;
        let old = Host::start_with(invited(&a.roster, "old"), streams_only()).await;
        let (here, there) = tokio::io::duplex(1 << 16);
        let configs = older_configs(&old.roster);
        // The older end makes the handshake, and then says nothing.
        let older_end = tunnel::handshake(&old.network.local, &configs, !side, there);
        let both = async { tokio::join!(a.network.open_stream(side, here), older_end) };
        let (outcome, _older_end) = soon(both).await;
        assert_eq!(outcome.unwrap_err(), Problem::OlderVersion);
        assert_eq!(a.problem("old"), Some(Problem::OlderVersion));
        assert!(a.links.is_empty());
    }
}

#[tokio::test]
async fn news_through_a_neighbour_shows_that_a_device_was_upgraded() {
    let a = Host::start(founded("a"), &[]).await;
    let old = invited(&a.roster, "old");
    dial_as_older(&old, a.address()).await;
    assert_eq!(a.problem("old"), Some(Problem::OlderVersion));

    let b = invited(&a.roster, "b");
    let mock = testing::MockMember::connect(&b.identity(), a.address()).await;
    let mut mock = mock.unwrap();
    let sighting = sighting_of("old");
    (mock.control_stream.0.send_control([sighting]).await).unwrap();
    until(|| a.problem("old") != Some(Problem::OlderVersion)).await;
}

#[tokio::test(start_paused = true)]
async fn only_an_older_version_is_remembered_past_time_and_later_failures() {
    let mut diagnoses = diagnosis::Diagnoses::default();
    diagnoses.note_problem(&name("old"), Problem::OlderVersion);
    for device in ["old", "other"] {
        diagnoses.note_problem(&name(device), Problem::NoStream);
    }
    tokio::time::advance(Duration::from_secs(3600)).await;
    assert_eq!(
        diagnoses.problem(&name("old")),
        Some(&Problem::OlderVersion)
    );
    assert_eq!(diagnoses.problem(&name("other")), None);
}
