//! Whole batches, as the command line shows them.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixListener,
    sync::mpsc,
    thread,
};

use crate::{
    hosts, lines,
    support::{Device, Process, eventually},
};

/// Its command prints the first line of the file, and then how many lines that has.
fn counting_mirror(device: &Device, flags: &[&str]) -> Process {
    let file = device.file("file", "");
    let count = r#"echo "$(head -n 1 "$DOTSET_FILE")" $(wc -l < "$DOTSET_FILE")"#;
    let mirror = device.spawn(&[&["mirror", "set", &file, "--exec", count], flags].concat());
    assert_eq!(mirror.line(), " 0");
    mirror
}

#[test]
fn a_mirror_never_writes_half_a_batch() {
    let a = Device::found("a");
    let _a = a.serve(&["--faults", "drop=0.2,duplicate=0.2,delay=0ms..50ms"]);
    let b = a.invite("b");
    let _b = b.serve(&[]);
    let mirror = counting_mirror(&b, &[]);
    for round in 0..5 {
        let members = hosts(round * 5000..(round + 1) * 5000);
        let replace = ["replace", "set", "--from", "-", "--max-remove", "100%"];
        a.run_with_input(&replace, lines(&members)).ok();
        let (before, after) = (
            match round {
                0 => " 0".into(),
                _ => format!("{} 5000", hosts((round - 1) * 5000..round * 5000)[0]),
            },
            format!("{} 5000", members[0]),
        );
        eventually("the batch is mirrored", || {
            let line = mirror.line();
            assert!(line == before || line == after, "{line:?}");
            line == after
        });
    }
}

/// A directory whose socket leads to `device`'s, for one client. Each `added` line waits for a turn.
fn in_slow_motion(device: &Device) -> (Device, mpsc::SyncSender<()>) {
    let (slow, (give_turn, turns)) = (device.beside("slow"), mpsc::sync_channel(0));
    fs::create_dir(&slow.dir).unwrap();
    let listener = UnixListener::bind(slow.dir.join("socket")).unwrap();
    let peer = dotset::socket::connect(&device.dir).unwrap();
    thread::spawn(move || -> io::Result<()> {
        let (mut client, _) = listener.accept()?;
        let (mut requests, mut to_peer) = (client.try_clone()?, peer.try_clone()?);
        thread::spawn(move || io::copy(&mut requests, &mut to_peer));
        for line in BufReader::new(peer).lines() {
            let line = line?;
            if line.starts_with(r#"{"added""#) {
                turns.recv().ok();
            }
            writeln!(client, "{line}")?;
        }
        Ok(())
    });
    (slow, give_turn)
}

#[test]
fn a_mirror_waits_for_the_end_of_a_batch_that_writes_to_its_exceptions_too() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    let (slow, give_turn) = in_slow_motion(&device);
    let mirror = counting_mirror(&slow, &["--every", "100ms", "--except", "spared"]);
    let records = r#"{"set":"set","member":"kept"}
        {"set":"set","member":"x"}
        {"set":"spared","member":"x"}"#;
    device.run_with_input(&["import", "-"], records).ok();
    for _ in records.lines() {
        for _ in 0..3 {
            assert_eq!(mirror.line(), " 0");
        }
        give_turn.send(()).unwrap();
    }
    eventually("the batch is mirrored", || {
        let line = mirror.line();
        assert!(line == " 0" || line == "kept 1", "{line:?}");
        line == "kept 1"
    });
}

#[test]
fn a_replace_of_several_batches_adds_before_it_removes() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    let replace = |members: &[String]| {
        let replace = ["replace", "set", "--from", "-", "--max-remove", "100%"];
        device.run_with_input(&replace, lines(members)).ok()
    };
    replace(&hosts(0..6000));
    let watch = device.spawn(&["watch", "set"]);
    let signs = |count| String::from_iter((0..count).map(|_| watch.line().remove(0)));
    assert_eq!(signs(6000), "+".repeat(6000));
    replace(&hosts(6000..16_000));
    assert_eq!(signs(16_000), "+".repeat(10_000) + &"-".repeat(6000));
}
