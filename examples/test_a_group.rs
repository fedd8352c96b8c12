//! A test of five peers through a partition, a crash and a lossy network, in virtual time.

use std::{error::Error, time::Duration};

use dotset::chaos::Group;

fn main() -> Result<(), Box<dyn Error>> {
    let admins = "admins:remove-wins".parse()?;
    let mut group = Group::new(5, 42);
    group.add(0, &admins, "mallory")?;
    group.assert_converged();

    group.set_faults("drop=0.3,duplicate=0.2,delay=0ms..200ms".parse()?);
    group.partition(&[0, 1]);
    group.remove(0, &admins, "mallory")?;
    group.add(4, &admins, "mallory")?;
    group.add(4, &admins, "alice")?;
    group.run_for(Duration::from_secs(3));
    assert!(!group.contains(1, &admins, "mallory") && group.contains(4, &admins, "mallory"));

    group.crash(0);
    group.heal();
    group.assert_converged();
    assert!(!group.contains(4, &admins, "mallory"), "the remove wins");
    assert!(group.contains(0, &admins, "alice"));

    let (members, stats) = (group.members(0, &admins), group.stats());
    println!(
        "all five hold {members:?}, after {} of {} messages were dropped",
        stats.faults.dropped, stats.messages
    );
    Ok(())
}
