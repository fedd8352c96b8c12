//! Whole batches, as the command line shows them.

use std::fs;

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
    // With `--every` it writes whatever it has, also while a batch's lines are coming.
    let mirror = counting_mirror(&b, &["--every", "1ms"]);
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

#[test]
fn a_mirror_keeps_together_a_batch_that_writes_to_its_exceptions_too() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    let mirror = counting_mirror(&device, &["--every", "1ms", "--except", "spared"]);
    let record = |set, member: &str| format!("{{\"set\":\"{set}\",\"member\":\"{member}\"}}\n");
    let mut records = record("set", "kept");
    for set in ["set", "spared"] {
        records.extend(hosts(0..4999).iter().map(|member| record(set, member)));
    }
    device.run_with_input(&["import", "-"], records).ok();
    eventually("the batch is mirrored", || {
        let line = mirror.line();
        assert!(line == " 0" || line == "kept 1", "{line:?}");
        line == "kept 1"
    });
    assert_eq!(fs::read(device.scratch().join("file")).unwrap(), b"kept\n");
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
