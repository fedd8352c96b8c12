//! Two peers, one invite, and a member that travels from one to the other.

use dotset::{Event, Peer};

#[tokio::main]
async fn main() -> Result<(), dotset::Error> {
    let loopback = ([127, 0, 0, 1], 0).into();
    let desk = Peer::builder()
        .name("desk")
        .listen(loopback)
        .start()
        .await?;
    let invite = desk.invite("laptop").await?;
    let laptop = Peer::builder()
        .join(invite)
        .listen(loopback)
        .start()
        .await?;

    let mut changes = laptop.strings("banned")?.watch();
    desk.strings("banned")?.add("203.0.113.7").await?;
    while let Some(event) = changes.next().await {
        if let Event::Added(address) = event {
            println!("the laptop hears that {address} is banned");
            break;
        }
    }
    Ok(())
}
