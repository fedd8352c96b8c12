//! A guest either gets its writes to a member, or says why not.

use crate::{
    hosts, lines,
    support::{Device, eventually},
};

#[test]
fn a_guest_that_lengthens_its_bans_gets_them_or_a_refusal() {
    let member = Device::found("member");
    let _member = member.serve(&[]);
    let guest = member.invite_with("guest", &["--add", "bans", "--quota", "100"]);
    let _guest = guest.serve(&[]);
    guest.ok(&["wait"]);
    let bans = hosts(0..50);
    let ban =
        |ttl| guest.run_with_input(&["add", "bans", "--from", "-", "--ttl", ttl], lines(&bans));
    ban("3s").ok();
    ban("4s").ok();
    // A refusal lasts only until the short bans have expired.
    eventually("the long bans are made", || {
        let outcome = ban("1h");
        let is_made = outcome.code == Some(0);
        if !is_made {
            outcome.fails_with("quota");
        }
        is_made
    });
    guest.ok(&["wait"]);
    let in_half_an_hour =
        dotset::crdt::Timestamp::from(std::time::SystemTime::now()).as_millis() + 1_800_000;
    let entries = member.json(&["list", "bans", "--long"]);
    let entries = entries.as_array().unwrap().iter();
    let long = entries.filter(|entry| entry["expires_ms"].as_u64() > Some(in_half_an_hour));
    assert_eq!(
        Vec::from_iter(long.map(|entry| entry["member"].as_str().unwrap())),
        bans
    );
}

#[test]
fn a_guest_names_the_cause_when_a_member_holds_its_writes_back() {
    let member = Device::found("member");
    let _member = member.serve(&[]);
    let guest = member.invite_with("guest", &["--add", "bans", "--quota", "2"]);
    let peer = guest.serve(&[]);
    guest.ok(&["add", "bans", "a", "b"]);
    guest.ok(&["wait"]);
    peer.stop();

    // Without its store it cannot know that it has used its quota up.
    std::fs::remove_file(guest.dir.join("store")).unwrap();
    guest.ok(&["add", "bans", "c"]);
    let _peer = guest.serve(&[]);
    eventually("it has heard why", || {
        guest.status()["peers"][0]["holdback"]["code"] == "over_quota"
    });
    let (waited, status) = (
        guest.run(&["wait", "--timeout", "500ms"]),
        guest.run(&["status", "--check"]),
    );
    let cause = "held back, since they would pass its quota";
    assert_eq!((waited.code, status.code), (Some(1), Some(1)));
    assert!(
        waited.stderr.lines().next().unwrap().contains(cause),
        "{}",
        waited.stderr
    );
    assert!(status.stdout.contains(cause), "{}", status.stdout);
    let status = guest.status();
    assert_eq!(
        [&status["unsent"], &status["peers"][0]["needs_attention"]],
        [true, true]
    );
    assert_eq!(member.list("bans"), ["a", "b"]);

    member.ok(&["remove", "bans", "a"]);
    guest.ok(&["wait"]);
    assert_eq!(member.list("bans"), ["b", "c"]);
    assert!(guest.status()["peers"][0]["holdback"].is_null());
}
