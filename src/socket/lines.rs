//! One connection as lines of JSON, with limits on their length and on waiting.

use std::{
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write},
    mem,
    os::unix::net::UnixStream,
    time::Duration,
};

use serde::de::DeserializeOwned;

use super::{
    failure::{Code, Failure},
    json::Size,
    reply::Reply,
};
use crate::os::unless_hung_up;

const MAX_LINE_LEN: usize = 1 << 20;
/// A client that takes none of its reply for this long is dropped.
pub(super) const STALL: Duration = Duration::from_secs(30);
/// How often a read that waits asks whether to go on waiting.
const READ_TICK: Duration = Duration::from_secs(1);
/// Members per line of a reply, in bytes. Escapes can make a line six times as long.
pub(super) const PART_BYTES: usize = 64 << 10;

pub(super) struct Lines<'a> {
    reader: BufReader<&'a UnixStream>,
    writer: BufWriter<&'a UnixStream>,
}

impl<'a> Lines<'a> {
    pub fn new(stream: &'a UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        unless_hung_up(stream.set_read_timeout(Some(READ_TICK)))?;
        unless_hung_up(stream.set_write_timeout(Some(STALL)))?;
        Ok(Self {
            reader: BufReader::new(stream),
            writer: BufWriter::with_capacity(PART_BYTES, stream),
        })
    }

    /// The next line that is not blank. `keep_waiting` is asked whenever the client is slow.
    pub fn read<T: DeserializeOwned>(
        &mut self,
        keep_waiting: impl Fn() -> Result<(), Failure>,
    ) -> Result<T, Failure> {
        let mut line = Vec::new();
        loop {
            let room = MAX_LINE_LEN + 1 - line.len();
            match (&mut self.reader)
                .take(room as u64)
                .read_until(b'\n', &mut line)
            {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) =>
                {
                    keep_waiting()?
                }
                Err(error) => return Err(error.into()),
                Ok(_) if line.len() > MAX_LINE_LEN => {
                    let way_out =
                        r#"a line has at most 1 MiB: send the members in parts, with "more": true"#;
                    return Err(Failure::new(Code::TooLarge, way_out));
                }
                Ok(_) if line.is_empty() => {
                    return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
                }
                Ok(_) if line.trim_ascii().is_empty() => line.clear(),
                Ok(_) => return serde_json::from_slice(&line).map_err(bad_request),
            }
        }
    }

    pub fn queue(&mut self, line: Reply) -> io::Result<()> {
        serde_json::to_writer(&mut self.writer, &line)?;
        self.writer.write_all(b"\n")
    }

    /// Queues `items` in lines of bounded length, and returns how many there were.
    pub fn queue_all<T: Size>(
        &mut self,
        line: fn(Vec<T>) -> Reply,
        items: impl IntoIterator<Item = T>,
    ) -> io::Result<usize> {
        let (mut part, mut bytes, mut count) = (Vec::new(), 0, 0);
        for item in items {
            // Room for a record's other fields keeps lines bounded when members are tiny.
            bytes += item.size() + 128;
            count += 1;
            part.push(item);
            if bytes >= PART_BYTES {
                self.queue(line(mem::take(&mut part)))?;
                bytes = 0;
            }
        }
        if !part.is_empty() {
            self.queue(line(part))?;
        }
        Ok(count)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    pub fn send(&mut self, line: Reply) -> io::Result<()> {
        self.queue(line)?;
        self.flush()
    }

    /// Drops what is queued, where a flush would wait for a stalled client all over again.
    pub fn abandon(self) {
        drop(self.writer.into_parts());
    }
}

fn bad_request(error: serde_json::Error) -> Failure {
    // The cause can quote the client's text, which may be as long as the line.
    let cause: String = error.to_string().chars().take(300).collect();
    Failure::new(Code::BadRequest, format!("the line is no request: {cause}"))
}
