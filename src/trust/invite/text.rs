//! An invite as one line that is safe in a shell.

use data_encoding::BASE64URL_NOPAD;

use crate::trust::{Error, group_id::short_hash};

/// The body's length takes three bytes, so that it is exactly the first four characters.
const LENGTH_BYTES: usize = 3;
const CHECKSUM_BYTES: usize = 4;
/// The longest body whose line has at most 300 characters.
pub(super) const SHORT_BODY_BYTES: usize = 212;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::trust) enum Form {
    Offline,
    Once,
}

pub(in crate::trust) fn wrap(form: Form, body: &[u8]) -> String {
    let version = match form {
        Form::Offline => 1,
        Form::Once => 3,
    };
    let [_, length @ ..] = (body.len() as u32).to_be_bytes();
    let bytes = [&length, body, &short_hash::<CHECKSUM_BYTES>(body)].concat();
    format!("dotset{version}-{}", BASE64URL_NOPAD.encode(&bytes))
}

pub(super) fn unwrap(pasted: &str) -> Result<(Form, Vec<u8>), Error> {
    // Terminals and mail wrap long lines, and editors add a byte-order mark.
    let line = pasted.replace(|c: char| c.is_whitespace() || c == '\u{feff}', "");
    let (version, text) = (line.strip_prefix("dotset"))
        .and_then(|rest| rest.split_once('-'))
        .ok_or(Error::NotAnInvite)?;
    let form = match version.parse::<u32>() {
        Ok(1 | 2) => Form::Offline,
        Ok(3) => Form::Once,
        Ok(4..) => return Err(Error::InviteTooNew),
        _ => return Err(Error::NotAnInvite),
    };
    let text = text.as_bytes();
    let decode = |text| {
        BASE64URL_NOPAD
            .decode(text)
            .map_err(|_| Error::InviteDamaged)
    };

    let header = text
        .get(..BASE64URL_NOPAD.encode_len(LENGTH_BYTES))
        .ok_or(Error::InviteCut)?;
    let length = decode(header)?
        .into_iter()
        .fold(0, |sum, byte| sum << 8 | usize::from(byte));
    if text.len() < BASE64URL_NOPAD.encode_len(LENGTH_BYTES + length + CHECKSUM_BYTES) {
        return Err(Error::InviteCut);
    }
    match decode(&text[header.len()..])?.split_at_checked(length) {
        Some((body, checksum)) if checksum == short_hash::<CHECKSUM_BYTES>(body) => {
            Ok((form, body.to_vec()))
        }
        _ => Err(Error::InviteDamaged),
    }
}
