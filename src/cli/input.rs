//! Reading files as people save them.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use dotset::{
    crdt::{Member, WriteError},
    socket::{JsonMember, Record},
};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    output::{count, note},
    progress::Progress,
    quote::{is_padding, unquote},
    upload::Upload,
};

/// Room for the longest member with every byte escaped.
const MAX_LINE_LEN: usize = 128 << 10;
const MAX_LINES: u64 = 16_000_000;
const MAX_BYTES: u64 = 1 << 30;

/// The members in a file of one a line. `comments` are the markers that begin a comment.
pub fn members(path: &Path, comments: &[String]) -> Result<Upload> {
    let (mut members, mut comment_like) = (Upload::new("members"), 0);
    for_each_line(path, |line| {
        comment_like += u64::from(comments.is_empty() && line.starts_with(['#', ';']));
        member_in(line, comments)?.map_or(Ok(()), |member| members.push(&JsonMember(member)))
    })?;
    if comment_like > 0 {
        note(format_args!(
            "note: {} starting with # or ; taken as members; to drop comments, use --comment '#' or --comment ';'",
            count(comment_like, "line")
        ));
    }
    Ok(members)
}

/// The records in a file that `export` wrote.
pub fn records(path: &Path) -> Result<Upload> {
    let mut records = Upload::new("records");
    for_each_line(path, |line| {
        let record: Record = serde_json::from_str(line).map_err(not_a_record)?;
        check_length(&record.0.member)?;
        records.push(&record)
    })?;
    Ok(records)
}

/// The text of a small file, such as an invite.
pub fn text(path: &Path) -> Result<String> {
    let mut text = String::new();
    for_each_line(path, |line| {
        ensure!(
            text.len() < MAX_LINE_LEN,
            "the file is too long for what it should hold"
        );
        text.extend([line, "\n"]);
        Ok(())
    })?;
    Ok(text)
}

pub fn check_length(member: &[u8]) -> Result<()> {
    ensure!(
        member.len() <= Member::MAX_LEN,
        WriteError::MemberTooLong(member.len())
    );
    Ok(())
}

fn not_a_record(error: serde_json::Error) -> anyhow::Error {
    let cause = error.to_string();
    let cause: String = cause
        .split(" at line ")
        .next()
        .unwrap_or_default()
        .chars()
        .take(200)
        .collect();
    anyhow::anyhow!(
        "{cause}; `import` takes what `export` prints, and `add --from` takes a plain list"
    )
}

fn member_in(line: &str, comments: &[String]) -> Result<Option<Member>> {
    if let Some(control) = line.chars().find(|&c| c.is_control() && c != '\t') {
        bail!(
            r"it holds the control character {control:?}; if that is meant, quote the member as in $'a\x1bb'"
        );
    }
    ensure!(
        !line.contains(char::REPLACEMENT_CHARACTER),
        "it holds U+FFFD, the mark of damaged text: mend the line"
    );
    let member = match (without_comment(line, comments), unquote(line)?) {
        ("", _) => return Ok(None),
        (plain, None) => Member::new(plain),
        (_, Some((member, rest))) => {
            ensure!(
                without_comment(rest, comments).is_empty(),
                "it goes on after its closing quote"
            );
            Member::new(member)
        }
    };
    check_length(&member).map(|()| Some(member))
}

/// A comment starts the line, or follows white space.
fn without_comment<'a>(line: &'a str, markers: &[String]) -> &'a str {
    let starts = markers.iter().filter_map(|marker| {
        let mut places = line.match_indices(marker).map(|(at, _)| at);
        places.find(|&at| at == 0 || line[..at].ends_with(is_padding))
    });
    starts
        .min()
        .map_or(line, |at| line[..at].trim_end_matches(is_padding))
}

/// Hands over each line that is not blank, without its padding. An error names the line.
fn for_each_line(path: &Path, mut each: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let Source { name, bytes, size } = Source::open(path)?;
    let text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    let mut text = BufReader::with_capacity(1 << 16, text);
    let progress = size.map(|size| (Progress::new("reading"), size));
    let (mut line, mut bytes_read) = (Vec::new(), 0);
    for number in 1.. {
        line.clear();
        let read = (&mut text)
            .take(MAX_LINE_LEN as u64 + 1)
            .read_until(b'\n', &mut line);
        if read.with_context(|| format!("cannot read {name}"))? == 0 {
            break;
        }
        bytes_read += line.len() as u64;
        ensure!(
            number <= MAX_LINES && bytes_read <= MAX_BYTES,
            "nothing was written: {name} has more than 16 million lines or 1 GiB; split it"
        );
        let taken =
            trimmed(&line).and_then(|line| if line.is_empty() { Ok(()) } else { each(line) });
        taken.with_context(|| format!("nothing was written: {name}, line {number}"))?;
        if let Some((progress, size)) = progress.as_ref().filter(|_| number % 10_000 == 0) {
            progress.set(bytes_read, *size);
        }
    }
    Ok(())
}

fn trimmed(line: &[u8]) -> Result<&str> {
    ensure!(
        !line.contains(&0),
        "it holds a zero byte, so this is binary, or UTF-16 without a byte-order mark: save it as UTF-8"
    );
    ensure!(
        !line.trim_ascii().contains(&b'\r'),
        "its lines end in CR alone: save the file with LF or CRLF"
    );
    ensure!(
        line.len() <= MAX_LINE_LEN,
        "it is too long: a member has at most {} bytes",
        Member::MAX_LEN
    );
    let text = str::from_utf8(line).ok();
    Ok(text
        .context(r"it is not UTF-8: save the file as UTF-8, or quote raw bytes as in $'\xff'")?
        .trim_matches(is_padding))
}

struct Source {
    name: String,
    bytes: Box<dyn Read>,
    size: Option<u64>,
}

impl Source {
    fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            if io::stdin().is_terminal() {
                note("reading what you type; end with Ctrl-D");
            }
            return Ok(Self {
                name: "standard input".into(),
                bytes: Box::new(io::stdin().lock()),
                size: None,
            });
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let size = file
            .metadata()
            .ok()
            .filter(|file| file.is_file())
            .map(|file| file.len());
        Ok(Self {
            name,
            bytes: Box::new(file),
            size,
        })
    }
}
