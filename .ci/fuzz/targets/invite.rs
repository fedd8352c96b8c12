//! An invite: as any text, and as any body under a right length and checksum.
#![no_main]

use dotset::Invite;
use ring::digest::{SHA256, digest};

fn wrap(body: &[u8]) -> String {
    let length = (body.len() as u32).to_be_bytes();
    let bytes = [&length[1..], body, &digest(&SHA256, body).as_ref()[..4]].concat();
    format!("dotset1-{}", data_encoding::BASE64URL_NOPAD.encode(&bytes))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for text in [String::from_utf8_lossy(bytes).into_owned(), wrap(bytes)] {
        match text.parse::<Invite>() {
            Ok(invite) => assert_eq!(
                invite.to_string().parse::<Invite>().unwrap().name(),
                invite.name()
            ),
            Err(error) => assert!(!error.to_string().contains(char::is_control)),
        }
    }
});
