//! Peers that sync over byte streams, and one that is given an address while it runs.

use dotset::{Error, Peer, Problem, StreamLink};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::{DEADLINE, numbered, offline_invite, on_loopback, until};

pub async fn founder() -> Peer {
    Peer::builder()
        .name("a")
        .streams_only()
        .start()
        .await
        .unwrap()
}

pub async fn invited(admin: &Peer, name: &str) -> Peer {
    let invite = offline_invite(admin, name).await;
    Peer::builder()
        .join(invite)
        .streams_only()
        .start()
        .await
        .unwrap()
}

/// What each end comes to. The pipe is smaller than a datagram.
pub async fn link(from: &Peer, to: &Peer) -> [Result<StreamLink, Error>; 2] {
    let (near, far) = duplex(1000);
    tokio::join!(from.connect_over(near), to.accept_over(far)).into()
}

fn problem(at: &Peer, with: &Peer) -> Option<Problem> {
    let mut devices = at.status().peers.into_iter();
    devices.find(|device| device.name == *with.name())?.problem
}

async fn assert_syncs(a: &Peer, b: &Peer, set: &str) {
    a.strings(set)
        .unwrap()
        .add_all(numbered(0..20_000))
        .await
        .unwrap();
    b.strings(set).unwrap().add("from the other").await.unwrap();
    until("both have all", || {
        [a, b].map(|peer| peer.strings(set).unwrap().len()) == [20_001; 2]
    })
    .await;
}

#[tokio::test]
async fn two_peers_with_no_socket_sync_over_a_pipe_and_obey_faults() {
    let a = founder().await;
    let b = invited(&a, "b").await;
    assert_eq!(
        (a.local_addr(), problem(&a, &b)),
        (None, Some(Problem::NoStream))
    );
    let [at_b, at_a] = link(&b, &a).await.map(Result::unwrap);
    assert_eq!((at_a.device(), at_b.device()), (b.name(), a.name()));
    assert_syncs(&a, &b, "set").await;
    a.wait_for(1, DEADLINE).await.unwrap();
    let seen = a.status().peers.remove(0);
    assert!(seen.connected && seen.address.is_none() && seen.round_trip.is_some());

    a.set_faults("block=b".parse().unwrap());
    until("b sees the block", || b.status().peers[0].blocked).await;
    a.set_faults("off".parse().unwrap());
    assert_syncs(&b, &a, "later").await;

    a.shutdown().await.unwrap();
    assert_eq!(
        timeout(DEADLINE, at_b.closed()).await,
        Ok(Some(Problem::NoStream))
    );
    assert!(matches!(
        a.accept_over(duplex(1).0).await,
        Err(Error::ShutDown)
    ));
}

#[tokio::test]
async fn a_peer_on_tcp_syncs_with_one_on_udp_through_a_third() {
    let a = on_loopback().name("a").start().await.unwrap();
    let on_udp = on_loopback().join(a.invite("udp").await.unwrap());
    let (on_udp, on_tcp) = (on_udp.start().await.unwrap(), invited(&a, "tcp").await);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap())
        .await
        .unwrap();
    let (far, _) = listener.accept().await.unwrap();
    tokio::try_join!(on_tcp.connect_over(near), a.accept_over(far)).unwrap();
    assert_syncs(&on_tcp, &on_udp, "set").await;
}

#[tokio::test]
async fn a_stranger_and_a_revoked_device_get_nothing() {
    let (a, stranger) = (founder().await, founder().await);
    let b = invited(&a, "b").await;
    let [at_b, _] = link(&b, &a).await.map(Result::unwrap);
    a.revoke("b").await.unwrap();
    assert_eq!(
        timeout(DEADLINE, at_b.closed()).await,
        Ok(Some(Problem::ThisDeviceRevoked))
    );

    // This one has not heard of its revocation.
    let c = invited(&a, "c").await;
    a.revoke("c").await.unwrap();
    a.strings("secret").unwrap().add("x").await.unwrap();
    for (from, to) in [(&stranger, &a), (&a, &stranger)] {
        for end in link(from, to).await {
            assert!(
                matches!(end, Err(Error::Stream(Problem::AnotherGroup { .. }))),
                "{end:?}"
            );
        }
    }
    let [at_c, at_a] = link(&c, &a).await;
    assert!(
        matches!(at_c, Err(Error::Stream(Problem::ThisDeviceRevoked))),
        "{at_c:?}"
    );
    assert!(
        matches!(at_a, Err(Error::Stream(Problem::Revoked))),
        "{at_a:?}"
    );
    assert!(link(&a, &b).await.iter().all(Result::is_err));
    for peer in [&stranger, &b, &c] {
        assert!(peer.sets().is_empty());
    }
    assert_eq!(
        stranger.status().bytes_received + c.status().bytes_received,
        0
    );
}

/// Links two peers through a carrier that the test works, and stops it after the greeting.
async fn link_and_halt(from: &Peer, to: &Peer) -> (StreamLink, [DuplexStream; 2]) {
    let ((near, mut left), (far, mut right)) = (duplex(1 << 16), duplex(1 << 16));
    let link = tokio::select! {
        links = async { tokio::try_join!(from.connect_over(near), to.accept_over(far)) } => links.unwrap().1,
        _ = tokio::io::copy_bidirectional(&mut left, &mut right) => panic!("the carrier ended"),
    };
    (link, [left, right])
}

#[tokio::test]
async fn a_stream_that_stalls_or_ends_inside_a_frame_costs_only_its_link() {
    let a = founder().await;
    let (b, stalled, cut) = (
        invited(&a, "b").await,
        invited(&a, "c").await,
        invited(&a, "d").await,
    );
    let [_, kept] = link(&b, &a).await.map(Result::unwrap);
    let (stalled_link, _held) = link_and_halt(&stalled, &a).await;
    let (cut_link, [_left, mut right]) = link_and_halt(&cut, &a).await;
    right.write_all(&[4, 0, 1, 2, 3]).await.unwrap();
    right.shutdown().await.unwrap();

    assert_syncs(&a, &b, "set").await;
    for link in [cut_link, stalled_link] {
        assert_eq!(
            timeout(DEADLINE, link.closed()).await,
            Ok(Some(Problem::NoStream))
        );
    }
    // The peer lets go of the stream.
    timeout(DEADLINE, right.read_to_end(&mut Vec::new()))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        a.wait_for_all(DEADLINE).await.unwrap(),
        [kept.device().clone()]
    );

    assert!(link(&stalled, &a).await.iter().all(Result::is_ok));
    assert_syncs(&stalled, &b, "again").await;
}

#[tokio::test]
async fn a_stream_that_speaks_another_protocol_is_refused() {
    let (a, (near, mut far)) = (founder().await, duplex(100));
    far.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(matches!(
        a.accept_over(near).await,
        Err(Error::Stream(Problem::NoStream))
    ));
}

#[tokio::test]
async fn a_running_peer_takes_a_new_address() {
    let admin = founder().await;
    let start = async |name| {
        let invite = offline_invite(&admin, name).await;
        on_loopback().join(invite).start().await.unwrap()
    };
    let (b, c) = (start("b").await, start("c").await);
    assert!(matches!(b.connect("no such host"), Err(Error::Net(_))));
    let address = c.local_addr().unwrap().to_string();
    assert!(matches!(admin.connect(&address), Err(Error::NoUdp)));
    b.connect(&address).unwrap();
    assert_eq!(b.wait_for(1, DEADLINE).await.unwrap(), [c.name().clone()]);
}

#[tokio::test]
async fn a_guest_over_a_stream_gets_and_changes_only_what_it_may() {
    use dotset::{Grant, Right};
    let a = founder().await;
    for set in ["keys", "dns", "bans"] {
        let text = format!("in-{set}");
        let batch = a.batch().add(&a.strings(set).unwrap(), &text);
        batch.note(&text).commit().await.unwrap();
    }
    let grant = Grant::default().with(Right::Add, "bans").unwrap();
    let invite = a.invite_guest("g", grant.with(Right::Read, "dns").unwrap());
    let dir = tempfile::tempdir().unwrap();
    let guest = Peer::builder().dir(dir.path()).join(invite.await.unwrap());
    let guest = guest.streams_only().start().await.unwrap();
    let bans = guest.strings("bans").unwrap();
    bans.add("offline").await.unwrap();

    assert!(link(&guest, &a).await.iter().all(Result::is_ok));
    guest.wait_for(1, DEADLINE).await.unwrap();
    assert!(bans.clear().await.is_err() && guest.strings("dns").unwrap().add("x").await.is_err());
    assert_eq!(a.strings("bans").unwrap().len(), 2);
    assert!(guest.strings("keys").is_err() && guest.merge(&a.state()).await.is_err());
    assert!(a.merge(&guest.state()).await.unwrap().is_empty());
    assert!(a.strings("keys").unwrap().contains("in-keys"));

    guest.shutdown().await.unwrap();
    let store =
        String::from_utf8_lossy(&std::fs::read(dir.path().join("store")).unwrap()).into_owned();
    assert!(store.contains("in-dns") && !store.contains("in-keys"));
}
