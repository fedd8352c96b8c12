//! The start of a store: what it is, whose it is, and how far it has got.
//!
//! It stands outside the database, so that any release can name the version of any store,
//! whatever becomes of redb's own format.

use xxhash_rust::xxh3::xxh3_64;

use super::{Cause, GuestKey, Owner, StoreFile};

const MEMBERS_VERSION: u32 = 1;
/// Read as a member's, a guest's store would spread all that is hidden from it as removed.
const GUESTS_VERSION: u32 = 2;
pub(super) const VERSION: u32 = GUESTS_VERSION;
/// A whole page, which keeps the database's pages aligned with the disk's.
pub(super) const LEN: u64 = 4096;

const MAGIC: &[u8; 8] = b"dotset\0\n";
const CHECKSUM_LEN: usize = size_of::<u64>();
const IDENTITY_LEN: usize = MAGIC.len() + size_of::<u32>() + 16 + CHECKSUM_LEN;
const GUEST_LEN: usize = size_of::<GuestKey>() + CHECKSUM_LEN;
/// In a sector of its own, because it is the only part that is ever rewritten.
const RECEIPT_AT: u64 = 512;
const RECEIPT_LEN: usize = size_of::<u64>() + CHECKSUM_LEN;

pub(super) fn write(disk: &StoreFile, owner: Owner) -> Result<(), Cause> {
    disk.set_len(LEN)?;
    let header = match owner.guest {
        None => identity(MEMBERS_VERSION, owner.group),
        Some(guest) => [identity(GUESTS_VERSION, owner.group), seal(&guest.0)].concat(),
    };
    Ok(disk.write(0, &header)?)
}

/// Notes that `commits` commits are durable.
///
/// The receipt needs no sync: it follows the commit's own, so it may lag and can never lead.
pub(super) fn write_receipt(disk: &StoreFile, commits: u64) -> Result<(), Cause> {
    Ok(disk.write(RECEIPT_AT, &seal(&commits.to_le_bytes()))?)
}

/// Refuses all but a store of a known version and of `group`.
pub(super) fn owner(disk: &StoreFile, group: [u8; 16]) -> Result<Owner, Cause> {
    if disk.len()? == 0 {
        return Err(Cause::damaged("it is empty"));
    }
    let mut identity = [0; IDENTITY_LEN];
    disk.read(0, &mut identity)?;
    let (version, owner) = unseal(&identity)
        .and_then(|identity| identity.strip_prefix(MAGIC)?.split_first_chunk())
        .ok_or_else(|| Cause::damaged("it does not start as a dotset store does"))?;
    let guest = match u32::from_le_bytes(*version) {
        0 => return Err(Cause::damaged("it has no format version")),
        MEMBERS_VERSION | GUESTS_VERSION if owner != group => return Err(Cause::OtherGroup),
        MEMBERS_VERSION => None,
        GUESTS_VERSION => {
            let mut guest = [0; GUEST_LEN];
            disk.read(IDENTITY_LEN as u64, &mut guest)?;
            let guest = unseal(&guest).and_then(<[u8]>::first_chunk);
            Some(GuestKey(
                *guest.ok_or_else(|| Cause::damaged("its grant is unreadable"))?,
            ))
        }
        newer => return Err(Cause::NewerFormat(newer)),
    };
    Ok(Owner { group, guest })
}

/// Refuses all but a store of `expected`. Returns the commits that it must hold.
pub(super) fn check(disk: &StoreFile, expected: Owner) -> Result<u64, Cause> {
    if owner(disk, expected.group)? != expected {
        return Err(Cause::OtherGrant);
    }
    if disk.len()? <= LEN {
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
