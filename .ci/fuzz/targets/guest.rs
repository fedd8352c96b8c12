//! Frames from a guest that may add to `bans`, write `own` and read `dns`. Nothing else may change
//! at the member, and no entry of `keys` may reach the guest.
#![no_main]

use std::time::Duration;

use dotset::{
    Grant, Right,
    crdt::{Author, Dot, Entry, MarkKind, Replica, Role, Run, SetId, Stamp, Timestamp, Write},
    engine::{Engine, Guest, Now, Settings},
};

const SECRET: &[u8] = b"a secret that no fuzzer guesses";
const SETS: [&str; 8] = [
    "bans",
    "bans:remove-wins",
    "bans:two-phase",
    "own",
    "own:grow-only",
    "dns",
    "dns:remove-wins",
    "keys",
];
const KEY_ID: [u8; 32] = [7; 32];

fn at(millis: u64) -> Now {
    Now::new(Duration::from_millis(millis), Timestamp::from_millis(millis))
}

/// Its ids and its writer are small numbers, so that the fuzzer can guess them.
fn member() -> Engine {
    let mut settings = Settings::default();
    (settings.frame_bytes, settings.durable) = (200, false);
    let mut member = Engine::new(settings, || 1, at(0));
    for name in SETS {
        let (set, start) = (name.parse().unwrap(), if name == "keys" { SECRET } else { b"" });
        let adds = (0..5).map(|number| Write::add(&set, [start, &[number]].concat()));
        member.write(&adds.collect::<Vec<_>>(), at(0)).unwrap();
    }
    let put = Write::put(&"bans".parse().unwrap(), "key", "value");
    member.write(&[put], at(0)).unwrap();
    member
}

/// A copy of the member's replica that writes as the guest, and checks no right. A fuzzer could
/// not find the hash that a birth needs.
fn forger(member: &Engine, nonce: u8) -> Replica {
    let mut forger = member.replica().clone();
    forger.set_author(&Author::new("fuzzer", Role::Guest, KEY_ID), nonce.into());
    forger
}

/// The start of an Answer to the Ask `number` that opens a pass and ends it. Its delta follows.
fn answer(number: u8) -> Vec<u8> {
    let (new_snapshot, no_heads, covers_staged) = ([0; 18], [0; 2], [1]);
    [&[3, number, 0][..], &new_snapshot, &no_heads, &covers_staged, &[0; 4]].concat()
}

/// An offer or an Answer with one write of any kind, and then pairs of a place and a byte to change.
fn forged(forger: &mut Replica, recipe: &[u8]) -> Option<Vec<u8>> {
    let (&[route, set, kind, number], edits) = recipe.split_first_chunk()?;
    let set: SetId = SETS[usize::from(set) % SETS.len()].parse().unwrap();
    let write = match kind % 6 {
        0 => Write::add(&set, [number]),
        1 => Write::add_until(&set, [number], Timestamp::from_millis(number.into())),
        2 => Write::remove(&set, [number]),
        3 => Write::put(&set.name().parse().unwrap(), [number], []),
        4 => Write::add(&set, [number]).stamped(&Stamp::new(Timestamp::default(), None).unwrap()),
        _ => {
            let (dot, entry) = forger.entries().nth(number.into())?;
            Write::retire(entry.set(), dot)
        }
    };
    let offer = || vec![10, route % 16, route % 16 + 1, 0];
    let start = if route < 128 { offer() } else { answer(route % 16) };
    let mut frame = [start, forger.write(&write).ok()?.0.to_bytes()].concat();
    for &[place, byte] in edits.as_chunks().0 {
        let place = usize::from(place) % frame.len();
        frame[place] = byte;
    }
    Some(frame)
}

/// The entries that the guest may neither make nor remove, and the dots of other writers.
fn protected(member: &Replica) -> (Vec<(Dot, Entry)>, Vec<Run>) {
    let is_guests = |writer| member.author_of(writer).is_some_and(|by| by.key_id == KEY_ID);
    let entries = member.entries().filter(|(dot, entry)| match entry.set().to_string().as_str() {
        "own:grow-only" => !is_guests(dot.writer),
        _ if entry.set().name() == "own" => false,
        _ if entry.set().name() == "bans" => {
            let hides = entry.mark().is_some_and(|mark| mark.kind == MarkKind::Remove);
            !is_guests(dot.writer) || hides || entry.put().is_some()
        }
        _ => true,
    });
    // The member names each batch that it takes.
    let is_own_names = |run: &Run| run.writer == member.writer() && run.start >= 1 << 63;
    let seen = member.seen().filter(|run| !is_guests(run.writer) && !is_own_names(run));
    (entries.collect(), seen.collect())
}

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, &[u8])>| {
    let rights = [(Right::Add, "bans"), (Right::Write, "own"), (Right::Read, "dns")];
    let grant = rights.iter().try_fold(Grant::default().with_quota(5), |grant, (right, name)| {
        grant.with(*right, name)
    });
    let mut member = member();
    let mut forgers = [0, 1].map(|nonce| forger(&member, nonce));
    let first = forgers[0].add(&"bans".parse().unwrap(), "first").unwrap();
    let before = protected(member.replica());
    let guest = Guest::new("fuzzer".parse().unwrap(), KEY_ID, grant.unwrap());
    let link = member.open_guest_link(guest, at(0));
    // A member takes no offer before its first pass from the guest has ended.
    let mut frames = std::iter::from_fn(|| member.poll_frame(&link, at(0)));
    let ask = frames.find(|frame| frame[0] == 2).unwrap();
    member.handle_frame(&link, &[answer(ask[1]), first.to_bytes()].concat(), at(0)).unwrap();
    assert!(member.replica().contains(&"bans".parse().unwrap(), "first"));

    let mut millis = 0;
    for (pause, bytes) in steps {
        let frame = match bytes {
            [which @ 128..=255, recipe @ ..] => forged(&mut forgers[usize::from(which % 2)], recipe),
            _ => None,
        };
        let frame = frame.unwrap_or_else(|| bytes.to_vec());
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
