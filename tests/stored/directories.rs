//! The directories of an admin, a member and guests.

use std::fs;

use serde_json::{Value, json};

use crate::{
    Release, Stored,
    contents::{Contents, ROLES, json_lines, plain},
    support::{Device, eventually},
    sync,
};

/// Each device that `device` knows, with its role if that is known, and whether it is revoked.
pub fn roster(device: &Device) -> Vec<String> {
    let line = |peer: &Value| match (&peer["role"], peer["problem"]["code"] == "revoked") {
        (_, true) => format!("{} revoked", plain(&peer["name"])),
        (Value::Null, _) => plain(&peer["name"]),
        (role, _) => format!("{} {}", plain(&peer["name"]), plain(role)),
    };
    Vec::from_iter(
        device.status()["peers"]
            .as_array()
            .unwrap()
            .iter()
            .map(line),
    )
}

/// Asserts that each row has the fields that were recorded for it. It may have gained others.
#[track_caller]
fn assert_rows(rows: &[Value], recorded: &[Value]) {
    assert_eq!(rows.len(), recorded.len());
    for (row, recorded) in rows.iter().zip(recorded) {
        for (field, value) in recorded.as_object().unwrap() {
            assert_eq!(&row[field], value, "{field} of {row}");
        }
    }
}

/// The directory `name` reaches the admin, and is shut out with `code`.
#[track_caller]
fn assert_shut_out(stored: &Stored, name: &str, code: &str) {
    let (desk, device) = (stored.device("desk"), stored.device(name));
    let desks_peer = desk.serve(&[]);
    let _peer = device.serve(&["--peer", &desks_peer.address.to_string()]);
    eventually("it is told why", || {
        let status = device.status();
        let mut peers = status["peers"].as_array().unwrap().iter();
        peers.any(|peer| peer["problem"]["code"] == code)
    });
    assert_eq!(Contents::of(&desk), stored.contents());
}

#[test]
fn an_admin_has_its_sets_and_roster_and_still_invites() {
    for stored in Stored::by_each_release() {
        let desk = stored.device("desk");
        assert_eq!(Contents::of(&desk), stored.contents());
        let status = desk.status();
        assert!(status["name"] == "desk" && status["role"] == "admin");
        // The device `gone` was invited, and then forgotten.
        let devices: &[&str] = match stored.release {
            Release::V0_1 => &["laptop", "phone", "stolen revoked"],
            _ => &[
                "kiosk guest",
                "laptop member",
                "phone member",
                "sign guest",
                "stolen revoked",
                "till guest",
            ],
        };
        assert_eq!(roster(&desk), devices);

        desk.ok(&["add", "bans", "today"]);
        let (desks_peer, newcomer) = (desk.serve(&[]), desk.invite("newcomer"));
        sync(&newcomer, &desks_peer);
        desks_peer.stop();
        let expected = stored.contents().with(&["bans today|desk"]);
        assert_eq!(Contents::of(&newcomer), expected);
        assert_eq!(Contents::of(&desk), expected);
    }
}

#[test]
fn entries_keep_their_times() {
    let stored = Stored::by(Release::V0_2);
    let entries = stored.device("desk").json(&["list", "bans", "--long"]);
    let recorded: Vec<Value> = serde_json::from_str(&stored.text("bans.json")).unwrap();
    assert_rows(entries.as_array().unwrap(), &recorded);
}

#[test]
fn a_members_gaps_stay_gaps_and_are_repaired() {
    for stored in Stored::by_each_release() {
        let (desk, laptop) = (stored.device("desk"), stored.device("laptop"));
        let stale = match stored.release {
            Release::V0_1 => "bans stale",
            _ => "bans stale|desk",
        };
        let behind = stored.contents().without("bans missed").with(&[stale]);
        assert_eq!(Contents::of(&laptop), behind);

        // Had the gap been read as seen, this would remove `missed` from the desk.
        sync(&laptop, &desk.serve(&[]));
        assert_eq!(Contents::of(&laptop), stored.contents());
        assert_eq!(Contents::of(&desk), stored.contents());
    }
}

#[test]
fn a_revoked_device_stays_shut_out() {
    for stored in Stored::by_each_release() {
        assert_shut_out(&stored, "stolen", "this_device_revoked");
    }
}

#[test]
fn a_replaced_key_stays_shut_out() {
    let stored = Stored::by(Release::V0_2);
    assert_shut_out(&stored, "sign-old-key", "this_device_key_replaced");
}

/// What a guest holds once the writes that it made offline are in its store.
fn with_unsent(guest: &str) -> (Contents, [String; 3]) {
    let own = [
        format!("{guest} kept|desk"),
        format!("{guest} unsent|{guest}|offline"),
        format!("{guest}:map key = value|{guest}"),
    ];
    (Contents::default().with(ROLES).with(&own), own)
}

#[track_caller]
fn assert_unsent_writes_arrive(stored: &Stored, name: &str) {
    let (desk, guest) = (stored.device("desk"), stored.device(name));
    let grant = json!({"read": ["roles"], "add": [], "write": [name], "quota": 300});
    assert_eq!(guest.status()["grant"], grant);

    sync(&guest, &desk.serve(&[]));
    let (view, own) = with_unsent(name);
    assert_eq!(Contents::of(&guest), view);
    // The guest's removal arrives, and nothing goes that was only hidden from it.
    let expected = stored.contents().without(name).with(&own);
    assert_eq!(Contents::of(&desk), expected);
}

#[test]
fn a_guests_unsent_writes_and_removals_reach_a_member() {
    let stored = Stored::by(Release::V0_2);
    let (view, _) = with_unsent("kiosk");
    assert_eq!(Contents::of(&stored.device("kiosk")), view);
    assert_unsent_writes_arrive(&stored, "kiosk");
}

#[test]
fn the_writes_that_a_new_key_set_aside_become_an_export() {
    let stored = Stored::by(Release::V0_2);
    let (desk, sign) = (stored.device("desk"), stored.device("sign"));
    let said = sign.run(&["status"]).stderr;
    assert!(
        said.contains("count=2") && said.contains("removes"),
        "{said}"
    );
    assert!(!stored.path("sign/unsent").exists());
    let desks_peer = desk.serve(&[]);
    sync(&sign, &desks_peer);
    assert_eq!(Contents::of(&desk), stored.contents());

    sign.ok(&["import", stored.path("sign/unsent.jsonl").to_str().unwrap()]);
    sync(&sign, &desks_peer);
    let imported = ["sign unsent|sign", "sign:map key = value|sign"];
    assert_eq!(Contents::of(&desk), stored.contents().with(&imported));
}

#[test]
fn a_damaged_file_of_unsent_writes_is_refused_or_only_exported() {
    let stored = Stored::by(Release::V0_2);
    let (sign, path) = (stored.device("sign"), stored.path("sign/unsent"));
    let whole = fs::read(&path).unwrap();
    for length in [0, 1, whole.len() / 2, whole.len() - 1] {
        fs::write(&path, &whole[..length]).unwrap();
        sign.run(&["list", "sign"])
            .fails_with("`unsent` is damaged");
        assert_eq!(fs::read(&path).unwrap(), whole[..length]);
    }
    // It has no checksum, so a changed member is not noticed.
    let mut flipped = whole.clone();
    flipped[whole.windows(6).position(|it| it == b"unsent").unwrap()] ^= 1;
    fs::write(&path, flipped).unwrap();
    let desk = stored.device("desk");
    sync(&sign, &desk.serve(&[]));
    assert_eq!(Contents::of(&desk), stored.contents());
    assert!(stored.text("sign/unsent.jsonl").contains("tnsent"));
}

#[test]
fn a_store_keeps_its_bytes_until_it_is_written_to() {
    let stored = Stored::by(Release::V0_2);
    for (name, set, version) in [("desk", "bans", 3), ("kiosk", "kiosk", 4)] {
        let device = stored.device(name);
        let store = || fs::read(device.dir.join("store")).unwrap();
        let before = store();
        device.ok(&["export"]);
        assert!(store() == before, "{name}");
        device.ok(&["add", set, "today"]);
        assert_eq!(store()[8], version);
    }
}

#[test]
fn a_history_has_every_line_and_can_be_undone() {
    let stored = Stored::by(Release::V0_2);
    let desk = stored.device("desk");
    let recorded = json_lines(&stored.text("log.json"));
    assert_eq!(recorded.len(), 227);
    assert_rows(&json_lines(&desk.ok(&["log", "--json"])), &recorded);

    desk.ok(&["undo", "--since", "2020-01-01", "--by", "laptop"]);
    let undone = stored.contents().without("bans laptops");
    assert_eq!(Contents::of(&desk), undone.without("roles:map web = back"));

    // The new changes follow the old ones, with no gap between the two formats.
    let later = desk.run(&["log", "--json"]);
    let rows = json_lines(&later.stdout);
    assert_rows(&rows[..recorded.len()], &recorded);
    assert!(
        rows.len() > recorded.len() && !later.stderr.contains("lacks"),
        "{later:?}"
    );
}
