//! A published list, in each format that `--from` reads. The first byte chooses the flags.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../../src/cli"]
mod cli {
    pub mod input;
    pub mod lists;
    pub mod output;
    pub mod progress;
    pub mod quote;
    pub mod upload;
}

use std::{path::PathBuf, sync::LazyLock};

use clap::Parser;
use cli::lists::ListArgs;

const FORMATS: [&str; 10] = [
    "--format plain --comment #",
    "--format columns --field 2",
    "--format hosts",
    "--format adblock",
    "--format dnsmasq",
    "--format csv",
    "--format csv --field a",
    "--format json",
    "--format json --field a",
    "",
];
const SPELLINGS: [&str; 4] = ["", "--as ip", "--as domain", "--as ip --skip-invalid"];

#[derive(Parser)]
struct Command {
    #[arg(long)]
    from: PathBuf,
    #[command(flatten)]
    list: ListArgs,
}

static COMMANDS: LazyLock<Vec<Command>> = LazyLock::new(|| {
    let lines = FORMATS.map(|format| SPELLINGS.map(|it| format!("add --from x {format} {it}")));
    let parse = |line: &String| Command::parse_from(line.split_whitespace());
    lines.as_flattened().iter().map(parse).collect()
});

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let list = &COMMANDS[usize::from(input.0) % COMMANDS.len()].list;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input.1).unwrap();
    let errors = [list.read(file.path()).err(), list.read_pairs(file.path()).err()];
    for error in errors.into_iter().flatten() {
        assert!(!format!("{error:#}").contains(char::is_control), "{error:#?}");
    }
});
