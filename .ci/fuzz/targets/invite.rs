//! An invite: as any text, and under a right length and checksum as any body, and as a guest's
//! with some bytes changed, which reaches the grant and the generation in its certificate.
#![no_main]

use dotset::Invite;
use ring::digest::{SHA256, digest};

fn wrap(version: u8, body: &[u8]) -> String {
    let length = (body.len() as u32).to_be_bytes();
    let bytes = [&length[1..], body, &digest(&SHA256, body).as_ref()[..4]].concat();
    format!("dotset{version}-{}", data_encoding::BASE64URL_NOPAD.encode(&bytes))
}

/// Each three bytes are a place in the body, and its new value.
fn edited_guest(edits: &[u8]) -> Vec<u8> {
    let text = include_str!("../../../tests/golden/guest/invite").trim();
    let bytes = data_encoding::BASE64URL_NOPAD.decode(text["dotset2-".len()..].as_bytes());
    let mut body = bytes.unwrap().split_off(3);
    let len = body.len() - 4;
    body.truncate(len);
    for &[high, low, byte] in edits.as_chunks().0 {
        body[usize::from(u16::from_be_bytes([high, low])) % len] = byte;
    }
    body
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for text in [String::from_utf8_lossy(bytes).into_owned(), wrap(1, bytes), wrap(3, bytes), wrap(1, &edited_guest(bytes))] {
        match text.parse::<Invite>() {
            Ok(invite) => assert_eq!(
                invite.to_string().parse::<Invite>().unwrap().name(),
                invite.name()
            ),
            Err(error) => assert!(!error.to_string().contains(char::is_control)),
        }
    }
});
