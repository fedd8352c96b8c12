//! Members that send too much, or read too little.

use std::{fs, net::SocketAddr, time::Instant};

use futures_util::FutureExt;
use tokio::net::UdpSocket;

use super::*;

const MIB: usize = 1 << 20;

/// Of the whole process, mock included.
fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split("VmRSS:").nth(1).unwrap().split_whitespace();
    words.next().unwrap().parse::<usize>().unwrap() * 1024
}

/// Adds 2 MiB, which is more than a stream takes before it is read.
async fn fill(peer: &Peer) {
    let members = (0..128).map(|number| vec![number; 16 * 1024]);
    peer.bytes("bulk").unwrap().add_all(members).await.unwrap();
}

/// Passes datagrams to and from `target`. After the first 64 kB, those from it go at 3 kB/s.
async fn slow_link_to(target: SocketAddr) -> SocketAddr {
    let near = UdpSocket::bind(LOOPBACK).await.unwrap();
    let far = UdpSocket::bind(LOOPBACK).await.unwrap();
    let address = near.local_addr().unwrap();
    tokio::spawn(async move {
        let (_, dialler) = near.peek_from(&mut [0; 2048]).await.unwrap();
        let carry = async |from: &UdpSocket, by: &UdpSocket, to, slow_after| {
            let (mut datagram, mut carried) = (vec![0; 1 << 16], 0);
            while let Ok(length) = from.recv(&mut datagram).await {
                carried += length;
                if carried > slow_after {
                    tokio::time::sleep(Duration::from_secs(length as u64) / 3_000).await;
                }
                by.send_to(&datagram[..length], to).await.ok();
            }
        };
        tokio::join!(
            carry(&near, &far, target, usize::MAX),
            carry(&far, &near, dialler, 64_000)
        );
    });
    address
}

#[tokio::test]
async fn a_member_gets_no_further_streams() {
    let group = Group::start().await;
    let mock = group.mock("mock").await;
    group.assert_syncs("before").await;
    assert!(mock.connection().open_bi().now_or_never().is_none());
    assert!(mock.connection().open_uni().now_or_never().is_none());
}

#[tokio::test]
async fn a_member_that_boasts_and_never_answers_does_not_hold_up_repair_from_others() {
    let group = Group::start().await;
    let (mut mock, no_pushes) = (group.mock("mock").await, "drop=1,only=push");
    group.victim.set_faults(no_pushes.parse().unwrap());
    group.honest.set_faults(no_pushes.parse().unwrap());
    let digests = vec![boastful_digest(); 20];
    let boast = async {
        while mock.sender.send(&digests).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = boast => panic!("digests are no reason to disconnect"),
        () = async {
            group.assert_syncs("first").await;
            group.assert_syncs("second").await;
        } => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux, and the process to itself"]
async fn floods_from_a_member_that_does_not_read_take_little_memory() {
    let group = Group::start().await;
    fill(&group.victim).await;
    group.honest.wait_for(1, DEADLINE).await.unwrap();
    let (mut mock, before) = (group.mock("mock").await, resident_bytes());

    // Each Ask is 15 kB of runs, and calls for a full Answer.
    let scattered = vec![(7u64.to_le_bytes(), 0u8, vec![(1u8, 0u8); 7_500])];
    let (mut ask, mut sent) = (ask_for_all(0, &scattered), 0);
    let flood = async {
        while sent < 24 * MIB {
            ask[1] = (ask[1] + 1) % 128;
            sent += ask.len();
            mock.sender.send(&[ask.clone()]).await.unwrap();
        }
    };
    tokio::join!(flood, group.assert_syncs("amid the Asks"));
    let after_asks = resident_bytes().saturating_sub(before);

    let set = group.victim.bytes("bulk").unwrap();
    for _ in 0..32 {
        set.clear().await.unwrap();
        fill(&group.victim).await;
    }
    group.assert_syncs("amid the pushes").await;
    let after_pushes = resident_bytes().saturating_sub(before);

    println!("24 MiB of Asks took {after_asks} bytes, and 64 MiB of pushes {after_pushes}");
    assert!(after_asks < 16 * MIB && after_pushes < 48 * MIB);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs 40 seconds"]
async fn a_member_that_stops_reading_is_disconnected_and_a_slow_one_is_not() {
    let group = Group::start().await;
    let link = slow_link_to(group.victim.local_addr().unwrap()).await;
    let slow = MockMember::connect(&group.identity("slow").await, link).await;
    let (mut slow, deaf) = (slow.unwrap(), group.mock("deaf").await);
    let neighbours = || {
        let devices = group.victim.status().peers;
        devices.iter().filter(|device| device.connected).count()
    };
    until("both are connected", || neighbours() == 3).await;

    let started = Instant::now();
    fill(&group.victim).await;
    let read_slowly = async { while slow.receiver.recv().await.is_ok() {} };
    let watch = async {
        group.assert_syncs("meanwhile").await;
        group.assert_accused("deaf", &deaf, "stopped reading").await;
        assert!(started.elapsed() >= Duration::from_secs(30));
        // The slow one's write began to wait at the same moment, so this outlasts its turn.
        tokio::time::sleep(Duration::from_secs(3)).await;
    };
    tokio::select! {
        () = read_slowly => panic!("the slow member was disconnected"),
        () = watch => assert_eq!(neighbours(), 2),
    }
}
