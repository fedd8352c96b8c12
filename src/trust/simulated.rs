//! Identities that are the same in every run. Anyone can make their keys, so they are only for
//! simulated peers, which have no network.

use rcgen::KeyPair;

use super::{
    Error, Explain, Identity, authority::KeyedAuthority, group_id::short_hash,
    identity::Credentials,
};
use crate::device::{DeviceName, Grant};

impl Identity {
    /// A device of the one simulated group. It is no admin, so it cannot invite or revoke.
    pub(crate) fn simulated(name: &DeviceName, grant: Option<&Grant>) -> Result<Self, Error> {
        let (authority, key) = (
            KeyedAuthority::with_key(&key_of("")?)?,
            key_of(name.as_str())?,
        );
        let credentials = Credentials::first_of(authority, &key, name, grant)?;
        Self::parse(Credentials {
            authority_key: None,
            ..credentials
        })
    }
}

fn key_of(name: &str) -> Result<KeyPair, Error> {
    /// What comes before an Ed25519 key in PKCS #8 (RFC 8410).
    const HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let key = [HEADER, &short_hash::<32>(name.as_bytes())].concat();
    KeyPair::try_from(key).explain("cannot make a key")
}
