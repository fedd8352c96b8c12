//! A write's members, held until all of them are known to be good.

use std::{
    collections::TryReserveError,
    io::{self, Write},
};

use serde::Serialize;
use serde_json::Value;

/// A part is closed at this size. With one more member it still fits a line of the socket.
const PART_BYTES: usize = 256 << 10;

/// Items as JSON with commas between them, in parts: the form in which they will be sent, and a
/// compact one.
pub struct Upload {
    field: &'static str,
    parts: Vec<Vec<u8>>,
    open_part: Vec<u8>,
    count: u64,
}

impl Upload {
    /// Items for a request's `field`.
    pub fn new(field: &'static str) -> Self {
        Self {
            field,
            parts: Vec::new(),
            open_part: Vec::new(),
            count: 0,
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, item: &impl Serialize) -> Result<(), TryReserveError> {
        if self.open_part.len() >= PART_BYTES {
            let mut part = Vec::new();
            part.try_reserve_exact(self.open_part.len())?;
            part.append(&mut self.open_part);
            self.parts.push(part);
        }
        if !self.open_part.is_empty() {
            self.open_part.push(b',');
        }
        self.count += 1;
        serde_json::to_writer(&mut self.open_part, item).expect("items are plain data");
        Ok(())
    }

    /// Writes `request` with the first part, and a further line for each other part.
    pub fn send(mut self, request: &Value, out: &mut impl Write) -> io::Result<()> {
        let mut opening = request.to_string();
        opening.pop();
        opening.push(',');
        self.parts.push(self.open_part);
        let mut parts = self.parts.into_iter().peekable();
        while let Some(part) = parts.next() {
            let head = format!(
                r#"{opening}"more":{},"{}":["#,
                parts.peek().is_some(),
                self.field
            );
            out.write_all(&[head.as_bytes(), &part, b"]}\n"].concat())?;
            opening = "{".into();
        }
        Ok(())
    }
}
