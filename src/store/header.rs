//! The start of a store: what it is, whose it is, and how far it has got.
//!
//! It stands outside the database, so that any release can name the version of any store,
//! whatever becomes of redb's own format.

use xxhash_rust::xxh3::xxh3_64;

use super::{Cause, GuestKey, Owner, StoreFile};

/// A role's format versions. The earlier has no ledger and no names of batches.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Versions {
    earlier: u32,
    current: u32,
}

const MEMBERS: Versions = Versions {
    earlier: 1,
    current: 3,
};
/// Read as a member's, a guest's store would spread all that is hidden from it as removed.
const GUESTS: Versions = Versions {
    earlier: 2,
    current: 4,
};
pub(super) const VERSION: u32 = GUESTS.current;
/// A whole page, which keeps the database's pages aligned with the disk's.
pub(super) const LEN: u64 = 4096;

const MAGIC: &[u8; 8] = b"dotset\0\n";
const CHECKSUM_LEN: usize = size_of::<u64>();
const IDENTITY_LEN: usize = MAGIC.len() + size_of::<u32>() + 16 + CHECKSUM_LEN;
const GUEST_LEN: usize = size_of::<GuestKey>() + CHECKSUM_LEN;
/// In a sector of its own, because each commit rewrites it.
const RECEIPT_AT: u64 = 512;
const RECEIPT_LEN: usize = size_of::<u64>() + CHECKSUM_LEN;

pub(super) fn write(disk: &StoreFile, owner: Owner) -> Result<(), Cause> {
    disk.set_len(LEN)?;
    let guest = owner.guest.map(|guest| seal(&guest.0));
    Ok(disk.write(
        0,
        &[current_identity(owner), guest.unwrap_or_default()].concat(),
    )?)
}

pub(super) fn is_current(disk: &StoreFile, owner: Owner) -> Result<bool, Cause> {
    Ok(read_identity(disk)? == *current_identity(owner))
}

/// Gives the store the current version, durably.
pub(super) fn upgrade(disk: &StoreFile, owner: Owner) -> Result<(), Cause> {
    disk.write(0, &current_identity(owner))?;
    Ok(disk.sync_data()?)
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
    let found = read_identity(disk)?;
    let Some(versions) = [MEMBERS, GUESTS]
        .into_iter()
        .find(|it| it.fit(&found, group))
    else {
        let version = unseal(&found).and_then(|it| it.strip_prefix(MAGIC)?.first_chunk());
        return Err(match version.copied().map(u32::from_le_bytes) {
            None => Cause::damaged("it does not start as a dotset store does"),
            Some(0) => Cause::damaged("it has no format version"),
            Some(..=VERSION) => Cause::OtherGroup,
            Some(newer) => Cause::NewerFormat(newer),
        });
    };
    let guest = (versions == GUESTS).then(|| read_guest(disk)).transpose()?;
    Ok(Owner { group, guest })
}

impl Versions {
    /// A power cut during an upgrade may leave each byte as either version has it.
    fn fit(self, found: &[u8; IDENTITY_LEN], group: [u8; 16]) -> bool {
        let (earlier, current) = (identity(self.earlier, group), identity(self.current, group));
        (0..IDENTITY_LEN).all(|at| found[at] == earlier[at] || found[at] == current[at])
    }
}

fn read_identity(disk: &StoreFile) -> Result<[u8; IDENTITY_LEN], Cause> {
    let mut identity = [0; IDENTITY_LEN];
    disk.read(0, &mut identity)?;
    Ok(identity)
}

fn read_guest(disk: &StoreFile) -> Result<GuestKey, Cause> {
    let mut guest = [0; GUEST_LEN];
    disk.read(IDENTITY_LEN as u64, &mut guest)?;
    let guest = unseal(&guest).and_then(<[u8]>::first_chunk).copied();
    guest
        .map(GuestKey)
        .ok_or_else(|| Cause::damaged("its grant is unreadable"))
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

fn current_identity(owner: Owner) -> Vec<u8> {
    identity(owner.guest.map_or(MEMBERS, |_| GUESTS).current, owner.group)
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
