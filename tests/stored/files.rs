//! The files that users keep outside a directory.

use serde_json::Value;

use crate::{
    Release, Stored,
    contents::{Contents, json_lines},
    directories::roster,
    support::{Device, Process, dotset},
    sync,
};

#[test]
fn an_unused_invite_joins() {
    for stored in Stored::by_each_release() {
        let phone = Device::blank().join(&stored.text("member.invite"));
        sync(&phone, &stored.device("desk").serve(&[]));
        assert_eq!(Contents::of(&phone), stored.contents());
        let status = phone.status();
        assert!(status["name"] == "phone" && status["role"] == "member");
    }
}

#[test]
fn an_unused_invite_for_a_guest_joins_with_its_grant() {
    let stored = Stored::by(Release::V0_2);
    let desk = stored.device("desk");
    let till = Device::blank().join(&stored.text("guest.invite"));
    till.ok(&["add", "bans", "tills"]);
    sync(&till, &desk.serve(&[]));

    let all = stored.contents().with(&["bans tills|till"]);
    assert_eq!(Contents::of(&desk), all);
    let hidden = ["admins", "bulk", "kiosk", "retired", "seen", "sign"];
    let view = hidden.into_iter().fold(all, Contents::without);
    assert_eq!(Contents::of(&till), view);
    till.run(&["clear", "bans"]).fails_with("guest");
}

#[test]
fn a_backup_restores_the_same_admin() {
    let stored = Stored::by(Release::V0_2);
    let (restored, backup) = (Device::blank(), stored.path("desk.backup"));
    restored.ok(&["init", "--restore", backup.to_str().unwrap()]);
    assert_eq!(Contents::of(&restored), stored.contents());
    assert_eq!(roster(&restored), roster(&stored.device("desk")));
    let status = restored.status();
    assert!(status["name"] == "desk" && status["role"] == "admin");

    let laptop = stored.device("laptop");
    sync(&laptop, &restored.serve(&[]));
    assert_eq!(Contents::of(&laptop), stored.contents());
}

#[test]
fn an_export_imports() {
    for stored in Stored::by_each_release() {
        let device = Device::found("new");
        device.ok(&["import", stored.path("export.jsonl").to_str().unwrap()]);
        // An export has only the winner of a conflict.
        let records = json_lines(&stored.text("export.jsonl"));
        let has_front = records.iter().any(|record| record["value"] == "front");
        let loser = if has_front { "back" } else { "front" };
        let expected = stored
            .contents()
            .without(&format!("roles:map web = {loser}"));
        assert_eq!(
            Contents::of(&device).without_authors_and_notes(),
            expected.without_authors_and_notes()
        );
    }
}

#[test]
fn a_schedule_replays_with_the_same_steps() {
    let is_step = |line: &&str| line.starts_with(|first: char| first.is_ascii_digit());
    for stored in Stored::by_each_release() {
        for file in (1..=6).map(|seed| format!("{seed}.chaos")) {
            let mut replay = dotset();
            replay.current_dir(stored.path(""));
            replay.args(["chaos", "--replay", &file, "--save", "again", "--json"]);
            let mut run: Value = Process::spawn(&mut replay).finish().ok().parse().unwrap();
            let mut recorded: Value = stored.text(&format!("{file}.json")).parse().unwrap();
            // The record counts the clones of guests, which do nothing.
            for counts in [&mut run, &mut recorded] {
                counts["mishaps"].as_object_mut().unwrap().remove("clone");
            }
            for count in ["operations", "mishaps"] {
                assert_eq!(run[count], recorded[count], "{count} of {file}");
            }

            let (old, new) = (stored.text(&file), stored.text("again"));
            let (old_steps, old_settings): (Vec<_>, Vec<_>) =
                old.lines().skip(1).partition(is_step);
            let (steps, settings): (Vec<_>, Vec<_>) = new.lines().partition(is_step);
            assert_eq!(steps, old_steps, "{file}");
            for setting in old_settings {
                assert!(settings.contains(&setting), "{file} lost {setting}");
            }
        }
    }
}
