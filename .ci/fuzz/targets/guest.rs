//! Frames from a guest that may add to `bans`, write `own` and read `dns`. Nothing else may change
//! at the member, and no entry of `keys` may reach the guest.
#![no_main]

use std::time::Duration;

use dotset::{
    Grant, Right,
    crdt::{Author, Delta, Dot, Entry, Replica, Role, Run, Timestamp, Write, Writer},
    engine::{Engine, Guest, Now, Settings},
};

const SECRET: &[u8] = b"a secret that no fuzzer guesses";
const KEY_ID: [u8; 32] = [7; 32];

fn at(millis: u64) -> Now {
    Now::new(Duration::from_millis(millis), Timestamp::from_millis(millis))
}

/// Its ids and its writer are small numbers, so that the fuzzer can guess them.
fn member() -> Engine {
    let mut settings = Settings::default();
    (settings.frame_bytes, settings.durable) = (200, false);
    let mut member = Engine::new(settings, || 1, at(0));
    for name in ["bans", "own", "dns", "keys", "dns:remove-wins", "own:grow-only"] {
        let (set, start) = (name.parse().unwrap(), if name == "keys" { SECRET } else { b"" });
        let adds = (0..5).map(|number| Write::add(&set, [start, &[number]].concat()));
        member.write(&adds.collect::<Vec<_>>(), at(0)).unwrap();
    }
    let put = Write::put(&"bans".parse().unwrap(), "key", "value");
    member.write(&[put], at(0)).unwrap();
    member
}

/// A true birth and one add. A fuzzer could not find the hash that a birth needs.
fn first_write() -> Delta {
    let mut guest = Replica::new(Writer::new(0));
    guest.set_author(&Author::new("fuzzer", Role::Guest, KEY_ID), 0);
    guest.add(&"bans".parse().unwrap(), "first").unwrap()
}

/// The entries that the guest may neither make nor remove, and the dots of other writers.
fn protected(member: &Replica) -> (Vec<(Dot, Entry)>, Vec<Run>) {
    let is_guests = |writer| member.author_of(writer).is_some_and(|by| by.key_id == KEY_ID);
    let entries = member.entries().filter(|(dot, entry)| match entry.set().to_string().as_str() {
        "own:grow-only" => !is_guests(dot.writer),
        _ if entry.set().name() == "own" => false,
        _ if entry.set().name() == "bans" => !is_guests(dot.writer) || entry.put().is_some(),
        _ => true,
    });
    let seen = member.seen().filter(|run| !is_guests(run.writer));
    (entries.collect(), seen.collect())
}

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, &[u8])>| {
    let rights = [(Right::Add, "bans"), (Right::Write, "own"), (Right::Read, "dns")];
    let grant = rights.iter().try_fold(Grant::default().with_quota(5), |grant, (right, name)| {
        grant.with(*right, name)
    });
    let (mut member, first) = (member(), first_write());
    let before = protected(member.replica());
    let guest = Guest::new("fuzzer".parse().unwrap(), KEY_ID, grant.unwrap());
    let link = member.open_guest_link(guest, at(0));
    let push = [&[1], &first.to_bytes()[..]].concat();
    member.handle_frame(&link, &push, at(0)).unwrap();
    assert!(member.replica().contains(&"bans".parse().unwrap(), "first"));

    // In a frame, eight bytes of 0xaa stand for the guest's own writer.
    let own = first.live().next().unwrap().0.writer.bits().to_le_bytes();
    let mut millis = 0;
    for (pause, frame) in steps {
        let mut frame = frame.to_vec();
        while let Some(at) = frame.windows(8).position(|bytes| bytes == [0xaa; 8]) {
            frame[at..at + 8].copy_from_slice(&own);
        }
        let result = member.handle_frame(&link, &frame, at(millis));
        millis += 10 * u64::from(pause);
        member.handle_timeout(at(millis));
        while let Some(reply) = member.poll_frame(&link, at(millis)) {
            assert!(!reply.windows(SECRET.len()).any(|bytes| bytes == SECRET));
        }
        assert_eq!(protected(member.replica()), before);
        if result.is_err() {
            return;
        }
    }
});
