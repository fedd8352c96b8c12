//! A backup: as any bytes, as any body under a right length and checksum, and as the golden
//! backup's keys with any roster or any state.
#![no_main]

use dotset::Backup;
use ring::digest::{SHA256, digest};

const GOLDEN: &[u8] = include_bytes!("../../../tests/golden/backup-v1");

type Parts<'a> = (&'a [u8], &'a [u8], bool, &'a [u8], &'a [u8]);

fn seal(body: &[u8]) -> Vec<u8> {
    let length = (24 + body.len() + 32) as u64;
    let summed = [&GOLDEN[..16], &length.to_be_bytes(), body].concat();
    [&summed, digest(&SHA256, &summed).as_ref()].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (keys, roster, behind, unsent, state): Parts = postcard::from_bytes(&GOLDEN[24..]).unwrap();
    let with = |roster: &[u8], state: &[u8]| {
        seal(&postcard::to_stdvec(&(keys, roster, behind, unsent, state)).unwrap())
    };
    for file in [
        bytes.to_vec(),
        seal(bytes),
        with(bytes, state),
        with(roster, bytes),
    ] {
        match Backup::from_bytes(file.clone()) {
            Ok(backup) => assert_eq!(backup.as_bytes(), file),
            Err(error) => assert!(!error.to_string().contains(char::is_control)),
        }
    }
});
