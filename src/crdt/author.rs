//! Who a writer is. Its first write also makes a *birth*, at counter 0, which is never retired.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Dot, Entry, Replica, SetId, Writer, entry::Body};

/// What a device may do in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// It holds everything, and may write anything.
    Member,
    /// A member that may also invite and revoke.
    Admin,
    /// It reads and writes only what it was granted.
    Guest,
    /// A role from a later release, by its code.
    Other(u8),
}

impl Role {
    fn code(self) -> u8 {
        match self {
            Self::Member => 0,
            Self::Admin => 1,
            Self::Guest => 2,
            Self::Other(code) => code,
        }
    }

    fn from_code(code: u8) -> Self {
        let mut known = [Self::Member, Self::Admin, Self::Guest].into_iter();
        known
            .find(|role| role.code() == code)
            .unwrap_or(Self::Other(code))
    }
}

/// The device behind a writer. Two authors with one name are the same device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Author {
    /// The device's name. Another device wrote it, so treat it as any other text from outside.
    pub name: Arc<str>,
    /// Its role when it wrote.
    pub role: Role,
    /// The SHA-256 of its public key.
    pub key_id: [u8; 32],
}

/// A birth's body. `docs/formats.md` has the bytes.
#[derive(Serialize, Deserialize)]
enum Birth<'a> {
    Device {
        name: &'a str,
        role: u8,
        key_id: [u8; 32],
        #[serde(with = "postcard::fixint::le")]
        nonce: u64,
    },
}

impl Author {
    /// The longest name, in bytes.
    pub const MAX_NAME_LEN: usize = 255;

    /// An author. A name that is too long is cut.
    pub fn new(name: &str, role: Role, key_id: [u8; 32]) -> Self {
        Self {
            name: name[..name.floor_char_boundary(Self::MAX_NAME_LEN)].into(),
            role,
            key_id,
        }
    }

    /// The writer that this author has with `nonce`. Another key cannot readily get the same.
    pub fn writer(&self, nonce: u64) -> Writer {
        let hash = Sha256::new()
            .chain_update(self.key_id)
            .chain_update(nonce.to_le_bytes());
        let first = hash.finalize().into_iter().take(8);
        Writer::new(first.fold(0, |bits, byte| bits << 8 | u64::from(byte)))
    }

    pub(crate) fn birth(&self, nonce: u64) -> Entry {
        let birth = Birth::Device {
            name: &self.name,
            role: self.role.code(),
            key_id: self.key_id,
            nonce,
        };
        Entry {
            set: SetId::of_births(),
            body: Body::from_bytes(&super::encode(&birth)),
        }
    }
}

impl Entry {
    /// The author and the nonce, if this is a birth.
    pub fn birth(&self) -> Option<(Author, u64)> {
        let Birth::Device {
            name,
            role,
            key_id,
            nonce,
        } = self.read_birth()?;
        Some((Author::new(name, Role::from_code(role), key_id), nonce))
    }

    /// Bytes after the known fields are left for later releases.
    fn read_birth(&self) -> Option<Birth<'_>> {
        let read = || postcard::take_from_bytes(self.body.bytes()).ok();
        Some(self.set.holds_births().then(read)??.0)
    }
}

impl Replica {
    /// Writes as `author` from now on, with the writer that it has with `nonce`. Draw the nonce
    /// afresh at random, as you would a writer. The next write that makes a dot also makes the birth.
    pub fn set_author(&mut self, author: &Author, nonce: u64) {
        self.set_writer(author.writer(nonce));
        self.author = Some(author.name.clone());
        self.is_guest = author.role == Role::Guest;
        self.pending_birth =
            (self.seen.end_of(self.writer()).is_none()).then(|| author.birth(nonce));
    }

    /// The device behind `writer`; `None` if it has no birth, or that has not arrived.
    pub fn author_of(&self, writer: Writer) -> Option<Author> {
        Some(self.birth_of(writer)?.birth()?.0)
    }

    pub(super) fn birth_of(&self, writer: Writer) -> Option<&Entry> {
        self.live_entry(Dot::new(writer, 0))
    }

    /// Whether this device made `dot`, in any run; `None` if nobody is known to have. A guest
    /// may retire only its own dots, so it takes those for another's.
    pub(crate) fn is_mine(&self, dot: Dot) -> Option<bool> {
        if dot.writer == self.writer() {
            return Some(true);
        }
        let is_mine = self
            .author_name(dot.writer)
            .map(|name| self.author.as_deref() == Some(name));
        is_mine.or(self.is_guest.then_some(false))
    }

    pub(crate) fn author_name(&self, writer: Writer) -> Option<&str> {
        let Birth::Device { name, .. } = self.birth_of(writer)?.read_birth()?;
        Some(name)
    }
}
