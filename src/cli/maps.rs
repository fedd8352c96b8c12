//! `put` and `get`. The commands for sets do the rest for maps too.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, path::PathBuf};

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::{
    directory::Directory,
    input,
    output::{count, note, print, print_verdict},
    set_name::SetName,
    write::EntryArgs,
};
use crate::{
    crdt::{MapId, Member},
    lists::{Line, check_pair},
    socket::{JsonMember, JsonPair, Upload, request},
};

#[derive(clap::Args)]
pub struct Put {
    /// NAME, or NAME:map
    map: MapId,
    /// The key; put -- before a key or value that starts with a dash
    #[arg(required_unless_present = "from", requires = "value", conflicts_with_all = ["from", "markers"])]
    key: Option<OsString>,
    /// Its value
    value: Option<OsString>,
    /// Read a key, a tab and a value from each line of a file; - is standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Drop the lines that begin with this, such as '#'; repeatable
    #[arg(long = "comment", value_name = "MARKER", value_parser = NonEmptyStringValueParser::new())]
    markers: Vec<String>,
    #[command(flatten)]
    entry: EntryArgs,
}

#[derive(clap::Args)]
pub struct Get {
    /// NAME, or NAME:map
    map: MapId,
    /// The key; put -- before one that starts with a dash
    key: OsString,
    /// Print each concurrent value, the winner first
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn put(dir: &Directory, args: Put) -> Result<()> {
    let mut pairs = match &args.from {
        Some(file) => input::pairs(file, &args.markers)?,
        None => Upload::new(),
    };
    if let Some((key, value)) = args.key.zip(args.value) {
        let [key, value] = [key, value].map(|text| Member::new(text.as_bytes()));
        ensure!(
            !key.is_empty(),
            "nothing was written: the key is empty, as an unset variable would be; if that is meant, give it to --from as $''"
        );
        check_pair(&key, &value)?;
        pairs.push(&JsonPair::from((key, value)))?;
    }
    let (map, listed) = (args.map.to_string().parse::<SetName>()?, pairs.count());
    map.check_not_padded()?;
    let request = request::Put {
        set: map.to_string(),
        ttl_ms: args.entry.ttl.0,
        note: args.entry.note.note,
        ..Default::default()
    };
    dir.write(request, pairs)?;
    if args.from.is_some() {
        note(format_args!("put the {} listed", count(listed, "pair")));
    }
    Ok(())
}

pub fn get(dir: &Directory, args: Get) -> Result<bool> {
    let (map, key) = (args.map, args.key.as_bytes());
    let answer = dir.open()?.call(request::Get {
        set: map.to_string(),
        key: JsonMember(Member::new(key)),
    })?;
    let values = &answer.values;
    if args.json {
        print_verdict(&answer)?;
    } else if values.is_empty() {
        note(format_args!("{map} has no key {}", Line(key)));
    } else {
        let (mut lines, shown) = (String::new(), if args.all { values.len() } else { 1 });
        values[..shown]
            .iter()
            .for_each(|value| Line(&value.0).push_to(&mut lines));
        print(lines)?;
    }
    Ok(!values.is_empty())
}
