//! The start of a store: what it is, whose it is, and how far it has got.
//!
//! It stands outside the database, so that any release can name the version of any store,
//! whatever becomes of redb's own format.

use xxhash_rust::xxh3::xxh3_64;

use super::{Cause, StoreFile};

pub(super) const VERSION: u32 = 1;
/// A whole page, which keeps the database's pages aligned with the disk's.
pub(super) const LEN: u64 = 4096;

const MAGIC: &[u8; 8] = b"dotset\0\n";
const CHECKSUM_LEN: usize = size_of::<u64>();
const IDENTITY_LEN: usize = MAGIC.len() + size_of::<u32>() + 16 + CHECKSUM_LEN;
/// In a sector of its own, because it is the only part that is ever rewritten.
const RECEIPT_AT: u64 = 512;
const RECEIPT_LEN: usize = size_of::<u64>() + CHECKSUM_LEN;

pub(super) fn write(disk: &StoreFile, group: [u8; 16]) -> Result<(), Cause> {
    disk.set_len(LEN)?;
    Ok(disk.write(0, &identity(VERSION, group))?)
}

/// Notes that `commits` commits are durable.
///
/// The receipt needs no sync: it follows the commit's own, so it may lag and can never lead.
pub(super) fn write_receipt(disk: &StoreFile, commits: u64) -> Result<(), Cause> {
    Ok(disk.write(RECEIPT_AT, &seal(&commits.to_le_bytes()))?)
}

/// Refuses all but a store of this version and group. Returns the commits that it must hold.
pub(super) fn check(disk: &StoreFile, group: [u8; 16]) -> Result<u64, Cause> {
    let len = disk.len()?;
    if len == 0 {
        return Err(Cause::damaged("it is empty"));
    }
    let mut identity = [0; IDENTITY_LEN];
    disk.read(0, &mut identity)?;
    let (version, owner) = unseal(&identity)
        .and_then(|identity| identity.strip_prefix(MAGIC)?.split_first_chunk())
        .ok_or_else(|| Cause::damaged("it does not start as a dotset store does"))?;
    match u32::from_le_bytes(*version) {
        VERSION if owner == group => {}
        VERSION => return Err(Cause::OtherGroup),
        0 => return Err(Cause::damaged("it has no format version")),
        newer => return Err(Cause::NewerFormat(newer)),
    }
    if len <= LEN {
        return Err(Cause::damaged("it is cut short"));
    }
    let mut receipt = [0; RECEIPT_LEN];
    disk.read(RECEIPT_AT, &mut receipt)?;
    // A power cut may tear the receipt, which then promises nothing.
    let receipt = unseal(&receipt).and_then(<[u8]>::first_chunk);
    Ok(receipt.map_or(0, |commits| u64::from_le_bytes(*commits)))
}

pub(super) fn identity(version: u32, group: [u8; 16]) -> Vec<u8> {
    seal(&[&MAGIC[..], &version.to_le_bytes(), &group].concat())
}

fn seal(bytes: &[u8]) -> Vec<u8> {
    [bytes, &xxh3_64(bytes).to_le_bytes()].concat()
}

fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = sealed.split_last_chunk()?;
    (xxh3_64(bytes) == u64::from_le_bytes(*checksum)).then_some(bytes)
}
