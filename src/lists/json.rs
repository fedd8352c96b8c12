//! JSON or JSON Lines, read a value at a time.
//!
//! A value's field is the path of keys that leads to it, such as `prefixes.cidr`. Arrays are no
//! part of a path.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fmt,
    io::{self, Read},
};

use serde::{
    Deserializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};

use super::{
    collector::{Collector, Unit},
    error::{Flaw, ReadError},
    fields::{self, Values},
    options::Field,
    spelling::is_address,
    text::{MAX_LINE_LEN, check_size},
};
use crate::crdt::Kind;

/// The most fields among which one is searched for, and the longest path.
const MAX_FIELDS: usize = 4096;
const MAX_PATH_LEN: usize = 4096;
/// Stands in a path for a key that is an address.
const ANY_KEY: &str = "*";

/// Hands the members to `found`, and returns the fields that held them.
pub fn read(text: impl io::BufRead, found: &mut Collector<'_>) -> Result<Vec<Field>, ReadError> {
    found.unit = Unit::JsonValue;
    let mut wanted = found.options.fields.clone();
    if wanted.is_empty() && found.kind == Kind::Text {
        wanted.push(Field::at(0));
    }
    let meter = Meter::default();
    let mut walk = Walk {
        kind: found.kind,
        wanted: wanted.into_iter().map(Wanted::new).collect(),
        paths: Vec::new(),
        candidates: BTreeMap::new(),
        path: String::new(),
        values: 0,
        meter: &meter,
    };
    let mut json = serde_json::Deserializer::from_reader(Metered(text, &meter));
    // `end` fails, and takes nothing but white space, while another document follows.
    while let Err(more) = json.end() {
        if more.is_io() {
            return Err(ReadError::Json(more));
        }
        walk.deserialize(&mut json).map_err(ReadError::Json)?;
    }
    match (walk.values, walk.wanted.is_empty()) {
        (0, _) => Ok(found.options.fields.clone()),
        (_, true) => hand_over_the_one(walk.candidates, found),
        (_, false) => (walk.wanted.into_iter().map(|wanted| wanted.hand_to(found))).collect(),
    }
}

fn hand_over_the_one(
    candidates: BTreeMap<String, Values>,
    found: &mut Collector<'_>,
) -> Result<Vec<Field>, ReadError> {
    // The last key is enough to name a field, if no other path ends in it.
    let last_key = |path: &str| path.rsplit('.').next().unwrap_or_default().to_owned();
    let mut paths_by_key = BTreeMap::<String, usize>::new();
    candidates
        .keys()
        .for_each(|path| *paths_by_key.entry(last_key(path)).or_default() += 1);
    let name = |path: &String| match paths_by_key[&last_key(path)] {
        1 => Field::Name(last_key(path)),
        _ => Field::Name(path.clone()),
    };
    let fields = Vec::from_iter(candidates.iter().map(|(path, values)| (name(path), values)));
    let position = fields::choose(&fields)?;
    let chosen = position.and_then(|position| candidates.into_iter().nth(position));
    let (path, values) = chosen.ok_or_else(|| found.no_members())?;
    values.hand_to(found)?;
    Ok(Vec::from_iter(
        (!path.is_empty()).then_some(Field::Name(path)),
    ))
}

/// A field that was asked for.
struct Wanted {
    field: Field,
    at_that_path: Option<Values>,
    /// At the longer paths that end in it. They count only if that very path has nothing.
    deeper: Option<Values>,
}

impl Wanted {
    fn new(field: Field) -> Self {
        Self {
            field,
            at_that_path: None,
            deeper: None,
        }
    }

    fn values_at(&mut self, path: &str) -> Option<&mut Values> {
        let Field::Name(name) = &self.field else {
            return None;
        };
        match path.strip_suffix(name)? {
            "" => Some(self.at_that_path.get_or_insert_default()),
            above if above.ends_with('.') => Some(self.deeper.get_or_insert_default()),
            _ => None,
        }
    }

    fn hand_to(self, found: &mut Collector<'_>) -> Result<Field, ReadError> {
        let values = match (self.at_that_path, self.deeper) {
            (Some(values), Some(deeper)) if values.is_empty() => Some(deeper),
            (values, deeper) => values.or(deeper),
        };
        let lacking = || ReadError::Whole(Flaw::NoField(self.field.to_string()));
        values.ok_or_else(lacking)?.hand_to(found)?;
        Ok(self.field)
    }
}

/// The bytes read in all, and at the end of the last value.
#[derive(Default)]
struct Meter {
    total: Cell<u64>,
    at_last_value: Cell<u64>,
}

/// Holds a value to the limit on a line.
struct Metered<'a, R>(R, &'a Meter);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (read, total) = (self.0.read(buffer)?, &self.1.total);
        total.set(total.get() + read as u64);
        match total.get() - self.1.at_last_value.get() <= MAX_LINE_LEN as u64 {
            true => Ok(read),
            false => Err(io::Error::other("a value is too long")),
        }
    }
}

struct Walk<'a> {
    kind: Kind,
    wanted: Vec<Wanted>,
    /// In the order in which they came, for as long as a wanted number stands for none yet.
    paths: Vec<String>,
    /// Every field that has text, if none is wanted.
    candidates: BTreeMap<String, Values>,
    path: String,
    values: u64,
    meter: &'a Meter,
}

impl Walk<'_> {
    /// Takes a value that is no array or object. `None` is one that has no text, such as null.
    fn take<E: de::Error>(&mut self, text: Option<&str>) -> Result<(), E> {
        self.try_take(text).map_err(E::custom)
    }

    fn try_take(&mut self, text: Option<&str>) -> Result<(), Flaw> {
        self.values += 1;
        self.meter.at_last_value.set(self.meter.total.get());
        check_size(self.values, self.meter.total.get())?;
        self.name_numbered_fields()?;
        let (kind, number) = (self.kind, self.values);
        let text = text.filter(|text| kind == Kind::Text || !text.is_empty());
        for wanted in &mut self.wanted {
            if let Some((values, text)) = wanted.values_at(&self.path).zip(text) {
                values.add(kind, number, text)?;
            }
        }
        if let Some(text) = text.filter(|_| self.wanted.is_empty()) {
            let values = match self.candidates.get_mut(&self.path) {
                Some(values) => values,
                None => self.candidates.entry(self.path.clone()).or_default(),
            };
            values.add(kind, number, text)?;
        }
        match self.candidates.len() <= MAX_FIELDS {
            true => Ok(()),
            false => Err(Flaw::TooManyFields),
        }
    }

    /// Objects need not keep one order, so a number stands for the path that first came in that place.
    fn name_numbered_fields(&mut self) -> Result<(), Flaw> {
        let is_numbered = |wanted: &Wanted| matches!(wanted.field, Field::Number(_));
        if !self.wanted.iter().any(is_numbered) || self.paths.contains(&self.path) {
            return Ok(());
        }
        if self.paths.len() == MAX_FIELDS {
            return Err(Flaw::TooManyFields);
        }
        for wanted in &mut self.wanted {
            if wanted.field == Field::at(self.paths.len()) {
                wanted.field = Field::Name(self.path.clone());
            }
        }
        self.paths.push(self.path.clone());
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.take(Some(text))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.take(Some(&number.to_string()))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.take(Some(&number.to_string()))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        self.take(Some(&serde_json::Value::from(number).to_string()))
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        self.take(None)
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.take(None)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let mut is_empty = true;
        while array.next_element_seed(&mut *self)?.is_some() {
            is_empty = false;
        }
        // The field exists, though it holds nothing today.
        match is_empty && !self.path.is_empty() {
            true => self.take(None),
            false => Ok(()),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let above = self.path.len();
        while let Some(key) = object.next_key::<String>()? {
            if above > 0 {
                self.path.push('.');
            }
            if self.kind == Kind::Ip && is_address(&key) {
                self.path.push_str(ANY_KEY);
                self.take(Some(&key))?;
                self.path.push_str(".value");
            } else {
                self.path.push_str(&key);
            }
            if self.path.len() > MAX_PATH_LEN {
                return Err(de::Error::custom("a key is too long"));
            }
            object.next_value_seed(&mut *self)?;
            self.path.truncate(above);
        }
        Ok(())
    }
}
