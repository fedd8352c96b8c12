//! Writes a file for each commit of a member's engine and of a guest's, in the current directory.

use std::{error::Error, fs, time::Duration};

use dotset::{
    Grant, Right,
    crdt::{Author, Role, Stamp, Timestamp, Write},
    engine::{Engine, Guest, Now, Settings},
};

fn main() -> Result<(), Box<dyn Error>> {
    let time = Timestamp::from_millis(1_700_000_000_000);
    let deadline = Timestamp::from_millis(32_503_680_000_000);
    let now = Now::new(Duration::ZERO, time);
    let mut saved = 0;
    let mut save = |engine: &mut Engine, log: &str| {
        fs::create_dir_all(log).unwrap();
        while let Some(commit) = engine.poll_commit() {
            saved += 1;
            fs::write(format!("{log}/{saved:02}"), commit.to_bytes()).unwrap();
            engine.handle_saved(now);
        }
    };
    let (bans, roles) = ("bans".parse()?, "roles:map".parse()?);
    let (admins, retired) = ("admins:remove-wins".parse()?, "retired:two-phase".parse()?);

    let mut desk = Engine::new(Settings::default(), || fastrand::u64(..), now);
    desk.set_author(Author::new("desk", Role::Member, [1; 32]));
    for write in [
        Write::add(&bans, "noted").stamped(&Stamp::new(time, Some("why"))?),
        Write::add_until(&bans, "timed", deadline),
        Write::add(&bans, "unwanted"),
        Write::add(&bans, "lifted"),
        Write::remove(&bans, "lifted"),
        Write::add(&admins, "ann"),
        Write::remove(&admins, "bob"),
        Write::add(&retired, "7"),
        Write::add(&retired, "8"),
        Write::remove(&retired, "7"),
        Write::add(&"seen:grow-only".parse()?, "first"),
        Write::put(&roles, "db", "old"),
        Write::put(&roles, "db", "new"),
    ] {
        desk.write(&[write], now)?;
        save(&mut desk, "member.log");
    }

    let grant = Grant::default().with(Right::Write, "bans")?.with_quota(300);
    let mut settings = Settings::default();
    settings.grant = Some(grant.clone());
    let mut kiosk = Engine::new(settings, || fastrand::u64(..), now);
    kiosk.set_author(Author::new("kiosk", Role::Guest, [2; 32]));
    let to_kiosk = desk.open_guest_link(Guest::new("kiosk".parse()?, [2; 32], grant), now);
    let to_desk = kiosk.open_link("desk".parse()?, now);
    for tick in 0..100 {
        let now = Now::new(Duration::from_millis(100 * tick), time);
        desk.handle_timeout(now);
        kiosk.handle_timeout(now);
        while let Some(frame) = desk.poll_frame(&to_kiosk, now) {
            kiosk.handle_frame(&to_desk, &frame, now)?;
        }
        while let Some(frame) = kiosk.poll_frame(&to_desk, now) {
            desk.handle_frame(&to_kiosk, &frame, now)?;
        }
        save(&mut kiosk, "guest.log");
    }
    // These never reach the member.
    for write in [
        Write::add(&bans, "unsent"),
        Write::remove(&bans, "unwanted"),
    ] {
        kiosk.write(&[write], now)?;
        save(&mut kiosk, "guest.log");
    }
    Ok(())
}
