//! An array, or JSON Lines, of strings or of objects. It is read an item at a time.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufRead, Read},
};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use super::{
    collector::Collector,
    error::{Flaw, ReadError, excerpt},
    options::Field,
    text::{MAX_LINE_LEN, check_size},
};
use crate::crdt::Member;

pub fn read(
    mut text: impl BufRead,
    field: Field,
    found: &mut Collector<'_>,
) -> Result<(), ReadError> {
    let start = text.fill_buf().map_err(ReadError::Io)?;
    let is_array = start.trim_ascii_start().starts_with(b"[");
    let meter = Meter::default();
    let mut json = serde_json::Deserializer::from_reader(Metered(text, &meter));
    let mut items = Items {
        field,
        found,
        meter: &meter,
        count: 0,
        lacking: None,
    };
    let outcome = match is_array {
        true => json.deserialize_seq(&mut items).and_then(|()| json.end()),
        false => (json.into_iter()).try_for_each(|item| items.take(item?)),
    };
    outcome.map_err(ReadError::Json)?;
    if let Some(number) = items.lacking {
        items.skip_metadata(number);
    }
    Ok(())
}

/// The bytes read in all, and at the end of the last item.
#[derive(Default)]
struct Meter {
    total: Cell<u64>,
    at_last_item: Cell<u64>,
}

/// Holds an item to the limit on a line.
struct Metered<'a, R>(R, &'a Meter);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (read, total) = (self.0.read(buffer)?, &self.1.total);
        total.set(total.get() + read as u64);
        match total.get() - self.1.at_last_item.get() <= MAX_LINE_LEN as u64 {
            true => Ok(read),
            false => Err(io::Error::other(
                "an item is too long; if the list is inside an object, pick it out with jq",
            )),
        }
    }
}

struct Items<'a, 'b> {
    field: Field,
    found: &'a mut Collector<'b>,
    meter: &'a Meter,
    count: u64,
    /// The latest item, if it lacked the field. The first and the last may, as metadata does.
    lacking: Option<u64>,
}

impl Items<'_, '_> {
    fn take<E: de::Error>(&mut self, item: Item) -> Result<(), E> {
        self.count += 1;
        self.meter.at_last_item.set(self.meter.total.get());
        self.try_take(item).map_err(E::custom)
    }

    fn try_take(&mut self, item: Item) -> Result<(), Flaw> {
        check_size(self.count, self.meter.total.get())?;
        match self.lacking.take() {
            Some(1) => self.skip_metadata(1),
            Some(number) => {
                let lacks = Flaw::ItemLacksField(number, self.field.to_string());
                self.found.skip_if_allowed(number, lacks)?;
            }
            None => {}
        }
        match self.text_of(item).transpose() {
            Some(text) => {
                let member = text.map(|text| vec![Member::new(text)]);
                self.found.take(self.count, member)?;
            }
            None => self.lacking = Some(self.count),
        }
        Ok(())
    }

    fn text_of(&mut self, item: Item) -> Result<Option<String>, Flaw> {
        let fields = match item {
            Item::Text(text) => return Ok(Some(text)),
            Item::Object(fields) => fields,
        };
        // Objects need not keep one order, so a number stands for a field of the first one.
        if let Field::Number(number) = self.field
            && let Some((name, _)) = fields.get(number.get() - 1)
        {
            if self.found.options.field.is_none() && fields.len() > 1 {
                self.found.notes.push(format!(
                    "note: the members are taken from the field {}; --field chooses another",
                    excerpt(name)
                ));
            }
            self.field = Field::Name(name.clone());
        }
        let is_wanted =
            |name: &String| matches!(&self.field, Field::Name(wanted) if wanted == name);
        match fields.into_iter().find(|(name, _)| is_wanted(name)) {
            None => Ok(None),
            Some((_, Value::String(text))) => Ok(Some(text)),
            Some((_, Value::Number(number))) => Ok(Some(number.to_string())),
            Some(_) => Err(Flaw::FieldNotText(self.field.to_string())),
        }
    }

    fn skip_metadata(&mut self, number: u64) {
        let why = || format!("it has no field {}", self.field);
        self.found.headers.add(number, why);
    }
}

impl<'de> Visitor<'de> for &mut Items<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(item) = array.next_element()? {
            self.take(item)?;
        }
        Ok(())
    }
}

enum Item {
    Text(String),
    /// Its fields in the order of the file, which a `Value` would not keep.
    Object(Vec<(String, Value)>),
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrObject)
    }
}

struct TextOrObject;

impl<'de> Visitor<'de> for TextOrObject {
    type Value = Item;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or an object")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Item, E> {
        Ok(Item::Text(text.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Item, A::Error> {
        let fields = std::iter::from_fn(|| object.next_entry().transpose());
        fields.collect::<Result<_, _>>().map(Item::Object)
    }
}
