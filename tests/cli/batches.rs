//! Whole batches, as the command line shows them.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixListener,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use crate::{
    hosts, lines,
    support::{Device, Process, eventually},
};

/// Its command prints the first line of the file, and then how many lines that has.
fn counting_mirror(device: &Device) -> Process {
    let file = device.file("file", "");
    let count = r#"echo "$(head -n 1 "$DOTSET_FILE")" $(wc -l < "$DOTSET_FILE")"#;
    let mirror = device.spawn(&["mirror", "set", &file, "--exec", count]);
    assert_eq!(mirror.line(), " 0");
    mirror
}

#[test]
fn a_mirror_never_writes_half_a_batch() {
    let a = Device::found("a");
    let _a = a.serve(&["--faults", "drop=0.2,duplicate=0.2,delay=0ms..50ms"]);
    let b = a.invite("b");
    let _b = b.serve(&[]);
    let mirror = counting_mirror(&b);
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

/// A directory whose socket leads to `device`'s. Each `standings` line waits for a turn.
fn in_slow_motion(device: &Device) -> (Device, mpsc::SyncSender<()>) {
    let (slow, (give_turn, turns)) = (device.beside("slow"), mpsc::sync_channel(0));
    fs::create_dir(&slow.dir).unwrap();
    let listener = UnixListener::bind(slow.dir.join("socket")).unwrap();
    let (dir, turns) = (device.dir.clone(), Arc::new(Mutex::new(turns)));
    thread::spawn(move || -> io::Result<()> {
        loop {
            let ((mut client, _), peer) = (listener.accept()?, dotset::socket::connect(&dir)?);
            let (mut requests, mut to_peer) = (client.try_clone()?, peer.try_clone()?);
            thread::spawn(move || io::copy(&mut requests, &mut to_peer));
            let turns = turns.clone();
            thread::spawn(move || {
                BufReader::new(peer).lines().try_for_each(|line| {
                    let line = line?;
                    if line.starts_with(r#"{"standings""#) {
                        turns.lock().unwrap().recv().ok();
                    }
                    writeln!(client, "{line}")
                })
            });
        }
    });
    (slow, give_turn)
}

#[test]
fn a_mirror_waits_for_the_end_of_a_batch_that_writes_to_its_exceptions_too() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    let (slow, give_turn) = in_slow_motion(&device);
    let file = device.scratch().join("file");
    let flags = ["--every", "100ms", "--except", "spared"];
    let _mirror = slow.spawn(&[&["mirror", "set", file.to_str().unwrap()], &flags[..]].concat());
    let next_text = || {
        eventually("the file is written", || file.exists());
        let text = fs::read_to_string(&file).unwrap();
        fs::remove_file(&file).unwrap();
        text
    };
    assert_eq!(next_text(), "");
    let records = r#"{"set":"set","member":"kept"}
        {"set":"set","member":"x"}
        {"set":"spared","member":"x"}"#;
    device.run_with_input(&["import", "-"], records).ok();
    give_turn.send(()).unwrap();
    assert_eq!([(); 4].map(|()| next_text()), [""; 4]);
    give_turn.send(()).unwrap();
    eventually("the batch is mirrored", || {
        let text = next_text();
        assert!(text.is_empty() || text == "kept\n", "{text:?}");
        !text.is_empty()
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
