//! Who is online, by members that expire: each device keeps renewing its own name, and one that
//! stops drops out of everyone's view without having to say goodbye.

use std::time::Duration;

use dotset::{Error, Event, Peer};

const HEARTBEAT: Duration = Duration::from_millis(400);
const ABSENT_AFTER: Duration = Duration::from_secs(2);

/// Keeps the peer's name in the set `online` until the peer shuts down.
async fn be_present(peer: Peer) -> Result<(), Error> {
    let online = peer.strings("online")?;
    loop {
        online.add_for(peer.name().as_str(), ABSENT_AFTER).await?;
        tokio::time::sleep(HEARTBEAT).await;
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let loopback = ([127, 0, 0, 1], 0).into();
    let desk = Peer::builder()
        .name("desk")
        .listen(loopback)
        .start()
        .await?;
    let phone = Peer::builder()
        .join(desk.invite("phone").await?)
        .listen(loopback)
        .start()
        .await?;
    let mut online = desk.strings("online")?.watch();
    tokio::spawn(be_present(desk.clone()));
    tokio::spawn(be_present(phone.clone()));

    while let Some(event) = online.next().await {
        match event {
            Event::Added(name) => {
                println!("{name} is online");
                if name == "phone" {
                    println!("(the phone's battery dies)");
                    phone.shutdown().await?;
                }
            }
            Event::Removed(name) => {
                println!("{name} is gone");
                break;
            }
            _ => {}
        }
    }
    desk.shutdown().await
}
