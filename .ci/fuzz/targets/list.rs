//! A published list, in each format that `--from` reads. The first byte chooses the options.
#![no_main]

#[allow(dead_code, unexpected_cfgs)]
#[path = "../../../src/addresses.rs"]
mod addresses;
#[allow(dead_code, unused_imports)]
#[path = "../../../src/lists/mod.rs"]
mod lists;
#[allow(dead_code)]
#[path = "../../../src/words.rs"]
mod words;

use dotset::crdt::{self, Kind};
use lists::{ListFormat::*, ListOptions};

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (choice, list) = (usize::from(input.0), input.1);
    let (format, field) = [
        (Some(Plain), None),
        (Some(Columns), Some("2")),
        (Some(Hosts), None),
        (Some(Adblock), None),
        (Some(Dnsmasq), None),
        (Some(Csv), None),
        (Some(Csv), Some("a")),
        (Some(Json), None),
        (Some(Json), Some("a")),
        (None, Some("a")),
        (None, None),
        (None, None),
        (None, None),
    ][choice / 4 % 13];
    let options = ListOptions {
        format,
        fields: Vec::from_iter(field.map(|field| field.parse().unwrap())),
        delimiter: None,
        kind: [None, Some(Kind::Ip), Some(Kind::Domain), Some(Kind::Ip)][choice % 4],
        skip_invalid: choice % 4 == 3,
        comment_markers: Vec::from_iter((format == Some(Plain)).then(|| "#".into())),
    };
    let mut notes = Vec::new();
    let keep = &mut |member: crdt::Member| {
        if let Some(kind) = options.kind {
            assert_eq!(lists::spell(kind, &member).ok(), Some(member));
        }
        Ok(())
    };
    let errors = [
        lists::read_members(list, &options, &mut notes, keep).err(),
        lists::find_kind(list, &options).err(),
        lists::read_pairs(list, &options.comment_markers, &mut notes, |_, _| Ok(())).err(),
    ];
    for message in errors.iter().flatten().map(ToString::to_string).chain(notes) {
        assert!(!message.contains(char::is_control), "{message:?}");
    }
});
