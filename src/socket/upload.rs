//! A write's members, held until all of them are known to be good.

use std::{
    collections::TryReserveError,
    io::{self, Write},
    marker::PhantomData,
};

use serde_json::json;

use super::request::{Item, Request};

/// A part is closed at this size. With one more member it still fits a line of the socket.
const PART_BYTES: usize = 256 << 10;

/// Items as JSON with commas between them, in parts: the form in which they will be sent, and a
/// compact one.
pub struct Upload<T> {
    parts: Vec<Vec<u8>>,
    open_part: Vec<u8>,
    count: usize,
    kind: PhantomData<T>,
}

impl<T: Item> Upload<T> {
    pub fn new() -> Self {
        Self {
            parts: Vec::new(),
            open_part: Vec::new(),
            count: 0,
            kind: PhantomData,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn push(&mut self, item: &T) -> Result<(), TryReserveError> {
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

    /// Writes `request` with the first part in place of its own items, and a line for each other part.
    pub(super) fn send(mut self, request: Request, out: &mut impl Write) -> io::Result<()> {
        let mut request = json!(request);
        if let Some(fields) = request.as_object_mut() {
            fields.retain(|name, _| name != T::FIELD && name != "more");
        }
        let mut opening = request.to_string();
        opening.pop();
        opening.push(',');
        self.parts.push(self.open_part);
        let mut parts = self.parts.into_iter().peekable();
        while let Some(part) = parts.next() {
            let head = format!(
                r#"{opening}"more":{},"{}":["#,
                parts.peek().is_some(),
                T::FIELD
            );
            out.write_all(&[head.as_bytes(), &part, b"]}\n"].concat())?;
            opening = "{".into();
        }
        Ok(())
    }
}
