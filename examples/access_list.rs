//! Why an access list is a remove-wins set. While two offices are cut off from each other, one
//! withdraws a badge and the other renews it. Under add-wins, the badge would still open doors.

use std::{error::Error, time::Duration};

use dotset::{FaultSpec, Peer};

const PATIENCE: Duration = Duration::from_secs(30);
const BADGE: &str = "badge-17";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let loopback = ([127, 0, 0, 1], 0).into();
    let north = Peer::builder()
        .name("north")
        .listen(loopback)
        .start()
        .await?;
    let south = Peer::builder()
        .join(north.invite("south").await?)
        .listen(loopback)
        .start()
        .await?;

    for (set, still_opens) in [("doors:add-wins", true), ("doors:remove-wins", false)] {
        let (at_north, at_south) = (north.strings(set)?, south.strings(set)?);
        at_north.add(BADGE).await?;
        north.wait_for(1, PATIENCE).await?;

        north.set_faults("block=south".parse()?);
        at_north.remove(BADGE).await?;
        at_south.add(BADGE).await?;
        north.set_faults(FaultSpec::default());
        north.wait_for(1, PATIENCE).await?;

        println!(
            "{set}: {BADGE} {}",
            if at_south.contains(BADGE) {
                "still opens doors"
            } else {
                "is shut out"
            }
        );
        assert_eq!(
            [at_north.contains(BADGE), at_south.contains(BADGE)],
            [still_opens; 2]
        );
    }

    // A remove beats only the adds that had not seen it, so access can be granted again.
    let doors = south.strings("doors:remove-wins")?;
    doors.add(BADGE).await?;
    println!("granted again on purpose: {}", doors.contains(BADGE));
    Ok(())
}
