use std::sync::Arc;

use rustls::{pki_types::UnixTime, time_provider::TimeProvider};

use super::*;
use crate::{
    crdt::Right,
    device::Grant,
    net::{dial::Effort, testing::MockMember},
};

#[tokio::test]
async fn frames_of_every_size_cross_in_both_directions() {
    let mut a = Host::start(founded("a"), &[]).await;
    let mut b = a.invite("b").await;
    let (mut at_a, mut at_b) = (a.link().await, b.link().await);
    assert_eq!((&at_a.name, &at_b.name), (&name("b"), &name("a")));

    let frames: Vec<_> = (0..64)
        .map(|n| vec![n as u8; [0, 1, 65_535][n % 3]])
        .collect();
    for (sender, receiver) in [
        (&mut at_a.sender, &mut at_b.receiver),
        (&mut at_b.sender, &mut at_a.receiver),
    ] {
        let receive_all = async {
            for frame in &frames {
                assert_eq!(receiver.recv().await.unwrap(), frame);
            }
        };
        soon(async { tokio::join!(sender.send(&frames), receive_all) })
            .await
            .0
            .unwrap();
    }
    assert!(a.network.udp_bytes_sent() > 21 * 65_535);
}

#[tokio::test]
async fn two_that_dial_each_other_at_once_end_with_one_connection() {
    for _ in 0..10 {
        let (founder, _silent) = absent_founder();
        let mut a = Host::start(invited(&founder, "a"), &[]).await;
        let mut b = Host::start(invited(&founder, "b"), &[]).await;
        for (host, other, address) in [(&a, "b", b.address()), (&b, "a", a.address())] {
            host.roster.note_advertised(&name(other), vec![address]);
        }
        let (mut at_a, mut at_b) = (Vec::new(), Vec::new());
        let open = |links: &[Link]| links.iter().filter(|link| link.control.is_open()).count();
        until(|| {
            at_a.extend(a.links.try_recv());
            at_b.extend(b.links.try_recv());
            assert!(open(&at_a) <= 1 && open(&at_b) <= 1);
            // Beside it is only the dial to the founder.
            open(&at_a) == 1 && open(&at_b) == 1 && a.dialler().endpoint.open_connections() <= 2
        })
        .await;
        assert!(at_a.len() <= 2 && at_b.len() <= 2);
        assert_eq!((a.problem("b"), a.network.notices()), (None, vec![]));
    }
}

#[tokio::test]
async fn shutdown_frees_the_port_while_links_are_held_and_a_restart_reconnects() {
    let mut a = Host::start(founded("a"), &[]).await;
    let mut b = a.invite("b").await;
    let (_held, old) = (a.link().await, b.link().await);
    a.network.shutdown().await;
    soon(old.control.closed()).await;
    until(|| matches!(b.problem("a"), Some(Problem::Unreachable { .. }))).await;

    let _again = Host::start_with(a.roster.clone(), config(a.address(), &[])).await;
    until(|| b.is_connected("a")).await;
    assert_eq!(b.problem("a"), None);
}

#[tokio::test]
async fn a_killed_peer_that_restarts_replaces_its_connection_and_is_no_twin() {
    let mut a = Host::start(founded("a"), &[]).await;
    let b = a.invite("b").await;
    let old = a.link().await;
    b.dialler().socket.close();

    let _again = Host::start(Roster::open(b.roster.identity(), None).unwrap(), &[]).await;
    let _new = a.link().await;
    assert!(
        matches!(old.control.ending().await, link::Ending::Said(_)),
        "it timed out instead"
    );
    assert_eq!(a.problem("b"), None);
}

#[tokio::test]
async fn a_peer_that_falls_silent_shows_as_unreachable() {
    let a = Host::start(founded("a"), &[]).await;
    let b = a.invite("b").await;
    until(|| a.is_connected("b")).await;
    b.dialler().socket.close();
    until(|| matches!(a.problem("b"), Some(Problem::Unreachable { .. }))).await;
}

#[tokio::test]
async fn a_sparing_dial_costs_a_fraction_at_a_silent_address() {
    let cost = async |effort| {
        let silent = std::net::UdpSocket::bind(LOOPBACK).unwrap();
        let host = Host::start(founded("a"), &[]).await;
        let dialler = host.dialler();
        let met = dialler.meet(&[silent.local_addr().unwrap()], effort).await;
        assert!(matches!(met, Err(Problem::Unreachable { .. })));
        until(|| dialler.endpoint.open_connections() == 0).await;
        host.network.udp_bytes_sent()
    };
    let (full, sparing) = tokio::join!(cost(Effort::Full), cost(Effort::Sparing));
    println!("{full} bytes, and {sparing} when sparing");
    assert!(sparing <= 2 * 1200 && full > 2 * sparing);
}

#[tokio::test]
async fn a_sparing_dial_reaches_a_device_that_is_back() {
    let (founder, _silent) = absent_founder();
    let mut b = Host::start(invited(&founder, "b"), &[]).await;
    let a = Host::start(founder, &[]).await;
    let met = b.dialler().meet(&[a.address()], Effort::Sparing).await;
    assert_eq!(met, Ok(Some(name("founder"))));
    assert_eq!(b.link().await.name, name("founder"));
}

#[tokio::test]
async fn an_identity_running_twice_is_diagnosed_everywhere_and_does_not_flap() {
    let mut a = Host::start(founded("a"), &[]).await;
    let first = a.invite("b").await;
    let _replaced = a.link().await;
    let second = a.invite("b").await;
    let kept = a.link().await;

    until(|| a.problem("b") == Some(Problem::RunningTwice)).await;
    for copy in [&first, &second] {
        until(|| copy.network.notices() == [Notice::RunningTwice]).await;
    }
    let hellos = || {
        a.network
            .local
            .hellos
            .load(std::sync::atomic::Ordering::Relaxed)
    };
    until(|| hellos() >= 6).await;
    assert!(kept.control.is_open() && a.links.is_empty());
}

#[tokio::test]
async fn a_peer_that_dials_itself_stays_quiet() {
    let mut a = Host::start(founded("a"), &[]).await;
    assert_eq!(
        a.dialler().meet(&[a.address()], Effort::Full).await,
        Ok(None)
    );
    assert!(a.network.notices().is_empty() && a.network.devices().is_empty());
    assert!(a.links.try_recv().is_err());
}

#[tokio::test]
async fn another_device_at_an_address_is_named_and_the_right_one_is_still_tried() {
    let (founder, _silent) = absent_founder();
    let a = Host::start(invited(&founder, "a"), &[]).await;
    let b = Host::start(invited(&founder, "b"), &[]).await;
    let c = Host::start(invited(&founder, "c"), &[]).await;
    a.roster.note_advertised(&name("b"), vec![c.address()]);
    let wrong = Problem::AnotherDevice {
        address: c.address(),
        name: name("c"),
    };
    until(|| a.problem("b").as_ref() == Some(&wrong) && a.is_connected("c")).await;

    a.roster
        .note_advertised(&name("b"), vec![c.address(), b.address()]);
    until(|| a.is_connected("b")).await;
}

#[tokio::test]
async fn gossiped_addresses_outlast_a_restart_and_the_founder() {
    let dir = tempfile::tempdir().unwrap();
    let a = Host::start(founded("a"), &[]).await;
    let identity = invited(&a.roster, "b").identity();
    let open = || Roster::open(identity.clone(), Some(dir.path())).unwrap();
    let c = a.invite("c").await;
    let b = Host::start(open(), &[]).await;
    until(|| b.is_connected("c")).await;
    a.network.shutdown().await;
    b.network.shutdown().await;

    let b = Host::start(open(), &[]).await;
    until(|| b.is_connected("c") && c.is_connected("b")).await;
}

#[tokio::test]
async fn a_failing_disk_is_reported_and_stops_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let obstacle = dir.path().join("roster.new");
    std::fs::create_dir(&obstacle).unwrap();
    let a = Host::start(founded("a"), &[]).await;
    let roster = Roster::open(invited(&a.roster, "b").identity(), Some(dir.path()));
    let b = Host::start(roster.unwrap(), &[]).await;
    until(|| b.is_connected("a") && b.has_notice(|n| matches!(n, Notice::RosterNotSaved { .. })))
        .await;

    std::fs::remove_dir(obstacle).unwrap();
    until(|| b.network.notices().is_empty() && dir.path().join("roster.json").exists()).await;
}

#[tokio::test]
async fn a_large_group_keeps_a_bounded_number_of_neighbours() {
    let mut hosts = vec![Host::start(founded("founder"), &[]).await];
    let rosters: Vec<_> = (1..24)
        .map(|n| invited(&hosts[0].roster, &format!("d{n}")))
        .collect();
    for roster in rosters {
        hosts.push(Host::start(roster, &[]).await);
    }
    until(|| {
        hosts
            .iter()
            .all(|host| (8..=16).contains(&host.neighbours()))
    })
    .await;
    until(|| {
        hosts[0]
            .network
            .devices()
            .iter()
            .any(|d| d.problem == Some(Problem::NotNeighbour))
    })
    .await;
}

#[tokio::test]
async fn an_idle_group_of_five_sends_little_and_changes_no_roster() {
    let mut hosts = vec![Host::start(founded("a"), &[]).await];
    for device in ["b", "c", "d", "e"] {
        hosts.push(hosts[0].invite(device).await);
    }
    until(|| hosts.iter().all(|host| host.neighbours() == 4)).await;
    let a = &hosts[0];
    // Windows longer than the keep-alive, until one is past the handshakes and the MTU probes.
    soon(async {
        loop {
            let (before, mut changes) = (a.network.udp_bytes_sent(), a.roster.changes());
            let unchanged = timeout(Duration::from_secs(3), changes.next())
                .await
                .is_err();
            let sent = a.network.udp_bytes_sent() - before;
            if unchanged && sent < 1500 {
                break println!("{sent} bytes in 3 s");
            }
        }
    })
    .await;
}

#[tokio::test]
async fn misbehaviour_shows_on_both_sides_with_its_text_escaped() {
    let mut a = Host::start(founded("a"), &[]).await;
    let b = a.invite("b").await;
    let reason = "bad\n\x1b[31mrange".to_owned();
    until(|| b.is_connected("a")).await;
    a.link().await.control.close_for_misbehaviour(&reason);

    until(|| {
        a.problem("b")
            == Some(Problem::Misbehaved {
                reason: reason.clone(),
            })
    })
    .await;
    let accused = Problem::ThisDeviceMisbehaved { reason };
    until(|| b.problem("a").as_ref() == Some(&accused)).await;
    assert!(!accused.to_string().contains(char::is_control));
}

#[tokio::test]
async fn a_stream_that_ends_inside_a_frame_is_misbehaviour() {
    let mut a = Host::start(founded("a"), &[]).await;
    let mut mock = MockMember::connect(&invited(&a.roster, "b").identity(), a.address())
        .await
        .unwrap();
    let mut link = a.link().await;
    link.sender.send(&[vec![7]]).await.unwrap();
    assert_eq!(soon(mock.receiver.recv()).await.unwrap(), vec![7]);
    mock.raw_stream().write_all(&[0, 9, 1]).await.unwrap();
    mock.raw_stream().finish().unwrap();
    assert_eq!(soon(link.receiver.recv()).await, Err(Closed));
    assert_eq!(
        soon(mock.accusation()).await.unwrap(),
        "a stream ended inside a frame"
    );
}

#[derive(Debug)]
struct StoppedClock(Duration);

impl TimeProvider for StoppedClock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(self.0))
    }
}

#[tokio::test]
async fn clocks_at_1970_and_ten_years_ahead_connect() {
    let ahead = std::time::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(3653 * 86_400);
    let start = |roster, time| {
        let clock = Arc::new(StoppedClock(time));
        Host::new(
            Network::start(
                roster,
                FleetFile::default(),
                NetConfig {
                    clock,
                    ..config(LOOPBACK, &[])
                },
            )
            .unwrap(),
        )
    };
    for (first, second) in [(Duration::ZERO, ahead), (ahead, Duration::ZERO)] {
        let a = start(founded("a"), first);
        let b = start(invited(&a.roster, "b"), second);
        until(|| a.is_connected("b") && b.is_connected("a")).await;
    }
}

#[tokio::test]
async fn two_full_rosters_that_each_outgrow_the_window_are_exchanged() {
    let a = founded("a");
    let b = invited(&a, "b");
    let grant = (0..10).try_fold(Grant::default(), |grant, n| {
        grant.with(Right::Read, &format!("{n:050}"))
    });
    let (grant, signer) = (grant.unwrap(), a.identity().signer().unwrap());
    for n in 0..4000usize {
        let (roster, name) = ([&a, &b][n % 2], name(&format!("{n:064}")));
        let granted = Ruling::Granted {
            name: name.clone(),
            serial: 1,
            grant: grant.clone(),
        };
        let signed = SignedRuling::new(granted, a.group(), &signer).unwrap();
        let records = Records {
            successors: Vec::new(),
            records: vec![Record::Ruling(signed)],
        };
        roster.merge_records(&records).unwrap();
        roster.merge_contact(address::Contact {
            name,
            version: 1,
            addresses: Vec::new(),
        });
    }
    let a = Host::start(a, &[]).await;
    let b = Host::start(b, &[a.address()]).await;
    until(|| {
        [&a, &b]
            .iter()
            .all(|host| host.roster.devices().len() == 4001)
    })
    .await;
}
