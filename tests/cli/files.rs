//! Files as people save them.

use std::{io, process::Command};

use crate::support::{Device, Process};

const CLEAN: &str = "a.example\nb#c.example\nzürich.example\n";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn however_a_list_was_saved_it_gives_the_same_set() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let files: [Vec<u8>; 8] = [
        CLEAN.replace('\n', "\r\n").into(),
        windows.clone().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        windows.repeat(2).into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', " \t\n\n \n\u{a0} ").into(),
        format!("# title\n; more\n{}", CLEAN.replace('\n', " # why\n")).into(),
    ];
    for (number, file) in files.into_iter().enumerate() {
        let set = number.to_string();
        device.ok(&[
            "add",
            &set,
            "--from",
            &device.file("list", file),
            "--comment",
            "#",
            "--comment",
            ";",
        ]);
        assert_eq!(device.ok(&["list", &set]), CLEAN, "file {number}");
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_is_written() {
    let device = Device::found("a");
    let _peer = device.serve(&[]);
    let lines: [(Vec<u8>, &str); 6] = [
        (b"z\xfcrich".into(), "it is not UTF-8"),
        (utf16("wide", u16::to_le_bytes), "it holds a zero byte"),
        (b"a\rb".into(), "its lines end in CR"),
        (b"\x1b[2J".into(), "it holds the control character"),
        (b"$'open".into(), "it opens a quote"),
        (
            vec![b'x'; 16 * 1024 + 1],
            "a member has at most 16384 bytes",
        ),
    ];
    for (line, cause) in lines {
        device
            .run_with_input(
                &["add", "set", "--from", "-"],
                [b"good\n\n", &line[..]].concat(),
            )
            .fails_with(&format!("line 3: {cause}"));
    }
    let good = r#"{"set":"set","member":"good"}"#;
    for bad in [
        "plain",
        r#"{"set":"set"}"#,
        r#"{"set":"set","member":"x","ttl":5}"#,
        r#"{"set":"a:b","member":"x"}"#,
    ] {
        device
            .run_with_input(&["import", "-"], format!("{good}\n{bad}\n"))
            .fails_with("line 2: ");
    }
    assert_eq!(device.ok(&["export"]), "");
}

#[test]
fn the_longest_member_survives_with_every_byte_escaped() {
    let (device, line) = (
        Device::found("a"),
        format!("$'{}'\n", r"\x01".repeat(16 * 1024)),
    );
    device
        .run_with_input(&["add", "set", "--from", "-"], &*line)
        .ok();
    let export = device.ok(&["export"]);
    device.ok(&["clear", "set"]);
    device.run_with_input(&["import", "-"], export).ok();
    assert!(device.ok(&["list", "set"]) == line);
}

#[test]
fn an_endless_line_is_refused_under_a_memory_cap() {
    let device = Device::found("a");
    for args in ["add set --from -", "import -"] {
        let mut capped = Command::new("sh");
        capped.args([
            "-c",
            &format!("ulimit -d 100000; exec \"$0\" {args}"),
            env!("CARGO_BIN_EXE_dotset"),
        ]);
        Process::spawn_with_input(capped.env("DOTSET_DIR", &device.dir), io::repeat(b'x'))
            .finish()
            .fails_with("line 1: it is too long");
    }
}
