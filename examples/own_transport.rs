//! The sets alone, over a transport of your own: here, UDP datagrams on loopback. It needs no
//! feature of the crate, and no async runtime.

use std::{
    error::Error,
    hash::{BuildHasher, RandomState},
    net::UdpSocket,
    time::Duration,
};

use dotset::crdt::{Delta, Replica, SetId, Writer};

const DATAGRAM: usize = 1200;

struct Device {
    replica: Replica,
    socket: UdpSocket,
}

impl Device {
    fn new() -> std::io::Result<Self> {
        // A new random writer at every start, so that no dot is ever made twice.
        let writer = Writer::new(RandomState::new().hash_one(()));
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        Ok(Self {
            replica: Replica::new(writer),
            socket,
        })
    }

    /// Each piece is a delta of its own, safe to lose, repeat or reorder.
    fn send(&self, delta: &Delta, to: &mut Self) -> Result<(), Box<dyn Error>> {
        for piece in delta.split(DATAGRAM) {
            self.socket
                .send_to(&piece.to_bytes(), to.socket.local_addr()?)?;
            to.receive()?;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<(), Box<dyn Error>> {
        let mut datagram = [0; DATAGRAM];
        let length = self.socket.recv(&mut datagram)?;
        for change in self
            .replica
            .merge(&Delta::from_bytes(&datagram[..length])?)
            .changes()
        {
            println!("  {:?} {:?}", change.kind, change.member);
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let groceries: SetId = "groceries".parse()?;
    let (mut kitchen, mut shop) = (Device::new()?, Device::new()?);

    println!("milk is added and sent");
    let milk = kitchen.replica.add(&groceries, "milk")?;
    kitchen.send(&milk, &mut shop)?;

    println!("milk is removed and tea is added, and both messages are lost");
    kitchen.replica.remove(&groceries, "milk")?;
    kitchen.replica.add(&groceries, "tea")?;

    // Trade fingerprints now and then. When they differ, the whole state mends any loss.
    if kitchen.replica.fingerprint() != shop.replica.fingerprint() {
        println!("the fingerprints differ, so the state is sent");
        kitchen.send(&kitchen.replica.state(), &mut shop)?;
    }

    println!("the first message arrives again, and changes nothing");
    kitchen.send(&milk, &mut shop)?;
    assert_eq!(shop.replica.fingerprint(), kitchen.replica.fingerprint());
    println!("the shop has {:?}", shop.replica.members(&groceries));
    Ok(())
}
