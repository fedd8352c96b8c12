//! The identity file and the roster: as any bytes, and as stored ones with some bytes changed,
//! which reaches their certificates, rulings, hand-overs and invites.
#![no_main]

mod stable;

use dotset::recode::{recode_identity, recode_roster};

const ADMIN: &[u8] = include_bytes!("../../../tests/golden/rotated/admin/keys/identity.json");
const WAITING: &[u8] = include_bytes!("../../../tests/golden/rotated/waiting/keys/identity.json");
const ROSTER: &[u8] = include_bytes!("../../../tests/golden/rotated/admin/roster.json");

/// Each three bytes are a place in the file, and its new value.
fn edited(file: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut bytes = file.to_vec();
    for &[high, low, byte] in edits.as_chunks().0 {
        bytes[usize::from(u16::from_be_bytes([high, low])) % file.len()] = byte;
    }
    bytes
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for identity in [bytes, &edited(ADMIN, bytes), &edited(WAITING, bytes)] {
        stable::assert_stable(identity, recode_identity);
    }
    for roster in [bytes, &edited(ROSTER, bytes)] {
        stable::assert_stable(roster, |roster| recode_roster(ADMIN, roster));
    }
});
