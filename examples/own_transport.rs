//! The engine over a transport of your own: here, UDP datagrams on loopback, of which every third
//! is lost. It needs no feature of the crate, and no async runtime.

use std::{
    error::Error,
    hash::{BuildHasher, RandomState},
    net::UdpSocket,
    thread,
    time::{Duration, Instant, SystemTime},
};

use dotset::{
    crdt::{SetId, Write},
    engine::{Engine, Event, Now, Settings},
};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// Adds `item`, and syncs with `other` for two seconds.
fn run(name: &str, other: &str, socket: &UdpSocket, item: &str) -> Outcome {
    let started = Instant::now();
    let now = || Now::new(started.elapsed(), SystemTime::now().into());
    let mut settings = Settings::default();
    settings.frame_bytes = 1200;
    // With a disk, store each `engine.poll_commit()`, and start from them with `Engine::open`.
    settings.durable = false;
    let mut engine = Engine::new(settings, || RandomState::new().hash_one(()), now());

    let groceries: SetId = "groceries".parse()?;
    engine.write(&[Write::add(&groceries, item)], now())?;
    // The engine believes its links, so a real transport must authenticate the other device.
    let link = engine.open_link(other.parse()?, now());

    let (mut datagram, mut sent) = (vec![0; 65_535], 0);
    while started.elapsed() < Duration::from_secs(2) {
        while let Some(frame) = engine.poll_frame(&link, now()) {
            sent += 1;
            if sent % 3 != 0 {
                socket.send(&frame)?;
            }
        }
        while let Some(event) = engine.poll_event() {
            if let Event::Changed(changes) = event {
                for change in changes.members {
                    println!(
                        "{name}: {:?} {:?}, {:?}",
                        change.kind, change.member, changes.origin
                    );
                }
            }
        }
        let sleep = engine.poll_timeout().saturating_sub(started.elapsed());
        socket.set_read_timeout(Some(sleep.max(Duration::from_millis(1))))?;
        if let Ok(length) = socket.recv(&mut datagram) {
            engine.handle_frame(&link, &datagram[..length], now())?;
        }
        engine.handle_timeout(now());
    }
    println!("{name} has {:?}", engine.replica().members(&groceries));
    Ok(())
}

fn main() -> Outcome {
    let (kitchen, shop) = (
        UdpSocket::bind("127.0.0.1:0")?,
        UdpSocket::bind("127.0.0.1:0")?,
    );
    kitchen.connect(shop.local_addr()?)?;
    shop.connect(kitchen.local_addr()?)?;
    thread::scope(|scope| {
        let other = scope.spawn(|| run("shop", "kitchen", &shop, "tea"));
        run("kitchen", "shop", &kitchen, "milk")?;
        other.join().expect("it does not panic")
    })
}
