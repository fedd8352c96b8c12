//! The commits that an app's own disk kept, as `make/engine_logs.rs` wrote them.

use std::{fs, time::Duration};

use dotset::{
    Grant, Right,
    crdt::{Author, Member, Role, Timestamp},
    engine::{Engine, Guest, Now, Settings},
};

use crate::{Release, Stored};

const DEADLINE: Timestamp = Timestamp::from_millis(32_503_680_000_000);

fn at(millis: u64) -> Now {
    let time = Timestamp::from_millis(1_700_000_100_000 + millis);
    Now::new(Duration::from_millis(millis), time)
}

fn open(log: &str, grant: Option<Grant>) -> Engine {
    let stored = Stored::by(Release::V0_2);
    let files = fs::read_dir(stored.path(log)).unwrap();
    let commits = files.map(|file| fs::read(file.unwrap().path()).unwrap());
    let mut settings = Settings::default();
    settings.grant = grant;
    Engine::open(commits, settings, || fastrand::u64(..), at(0)).unwrap()
}

/// Each entry of the set `bans`, with its author and its note.
fn bans(engine: &Engine) -> Vec<String> {
    let (replica, set) = (engine.replica(), "bans".parse().unwrap());
    let mut lines = Vec::new();
    for member in replica.members(&set) {
        for entry in replica.entries_of(&set, &member) {
            let note = entry.stamp.as_ref().and_then(|stamp| stamp.note());
            let (member, by) = (str::from_utf8(&member).unwrap(), entry.by.unwrap().name);
            lines.push(format!("{member}|{by}|{}", note.unwrap_or_default()));
        }
    }
    lines
}

#[track_caller]
fn assert_has_the_other_sets(engine: &Engine) {
    let replica = engine.replica();
    for (set, members) in [
        ("admins:remove-wins", ["ann"]),
        ("retired:two-phase", ["8"]),
        ("seen:grow-only", ["first"]),
    ] {
        let held = replica.members(&set.parse().unwrap());
        assert_eq!(held, members.map(Member::new), "{set}");
    }
    for (set, member) in [("admins:remove-wins", "bob"), ("retired:two-phase", "7")] {
        let marks = replica.marks(&set.parse().unwrap(), member);
        assert!(!marks.is_empty(), "{set} lost the remove mark of {member}");
    }
    let roles = "roles:map".parse().unwrap();
    assert_eq!(replica.key_count(&roles), 1);
    assert_eq!(replica.get_all(&roles, "db"), [Member::new("new")]);
}

#[test]
fn a_members_log_opens_whole() {
    let mut desk = open("member.log", None);
    assert_eq!(
        bans(&desk),
        ["noted|desk|why", "timed|desk|", "unwanted|desk|"]
    );
    assert_has_the_other_sets(&desk);

    let just_before = DEADLINE.saturating_sub(Duration::from_millis(1));
    for (time, is_there) in [(just_before, true), (DEADLINE, false)] {
        desk.handle_time(Now::new(Duration::ZERO, time));
        assert_eq!(
            desk.replica().contains(&"bans".parse().unwrap(), "timed"),
            is_there
        );
    }
}

#[test]
fn a_commit_that_is_written_today_is_refused_with_any_bit_flipped_or_cut_short() {
    for (log, grant) in [("member.log", None), ("guest.log", Some(kiosks_grant()))] {
        let commit = open(log, grant.clone()).snapshot().to_bytes();
        let opens = |commit: &[u8]| {
            let mut settings = Settings::default();
            settings.grant = grant.clone();
            Engine::open([commit], settings, || fastrand::u64(..), at(0)).is_ok()
        };
        assert!(opens(&commit));
        for bit in 0..8 * commit.len() {
            let mut flipped = commit.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(
                !opens(&flipped) && !opens(&commit[..bit / 8]),
                "bit {bit} of {log}"
            );
        }
    }
}

fn kiosks_grant() -> Grant {
    let grant = Grant::default().with(Right::Write, "bans").unwrap();
    grant.with_quota(300)
}

#[test]
fn a_guests_log_opens_whole_and_its_unsent_writes_reach_a_member() {
    let grant = kiosks_grant();
    let (mut desk, mut kiosk) = (
        open("member.log", None),
        open("guest.log", Some(grant.clone())),
    );
    let expected = ["noted|desk|why", "timed|desk|", "unsent|kiosk|"];
    assert_eq!(bans(&kiosk), expected);

    kiosk.set_author(Author::new("kiosk", Role::Guest, [2; 32]));
    let guest = Guest::new("kiosk".parse().unwrap(), [2; 32], grant);
    let to_kiosk = desk.open_guest_link(guest, at(0));
    let to_desk = kiosk.open_link("desk".parse().unwrap(), at(0));
    for now in (0..100).map(|tick| at(100 * tick)) {
        for engine in [&mut desk, &mut kiosk] {
            engine.handle_timeout(now);
            while engine.poll_commit().is_some() {
                engine.handle_saved(now);
            }
        }
        while let Some(frame) = desk.poll_frame(&to_kiosk, now) {
            kiosk.handle_frame(&to_desk, &frame, now).unwrap();
        }
        while let Some(frame) = kiosk.poll_frame(&to_desk, now) {
            desk.handle_frame(&to_kiosk, &frame, now).unwrap();
        }
    }
    assert_eq!(bans(&desk), expected);
    assert_eq!(bans(&kiosk), expected);
    assert_has_the_other_sets(&desk);
}
