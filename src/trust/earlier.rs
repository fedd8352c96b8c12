//! The certificates by which a guest shows that it had a key before its present one.

use std::time::Duration;

use rustls::pki_types::UnixTime;
use serde::{Deserialize, Serialize};

use super::{DeviceKey, Verifier, authority::Authority, blob::Blob, grant_in};

/// A guest's earlier certificate, then any intermediates. With it, members take that key's writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EarlierKey(pub Vec<Blob>);

impl EarlierKey {
    /// The most that a guest keeps, and that a member checks.
    pub const MAX: usize = 16;

    /// The key's id, if `authority` certified it for a guest of the same name as `present`, and not
    /// in a later generation. It may have expired or been replaced since.
    pub fn id_before(&self, present: &DeviceKey, authority: &Authority) -> Option<[u8; 32]> {
        let chain: Vec<_> = self.0.iter().map(Blob::as_certificate).collect();
        let (leaf, intermediates) = chain.split_first()?;
        grant_in(leaf).ok()??;
        let verifier = Verifier::new(authority).ok()?;
        (verifier.verify_guest(leaf, intermediates, self.valid_from()?)).ok()?;
        let key = DeviceKey::from_certificate(leaf).ok()?;
        (key.name == present.name && key.generation <= present.generation).then(|| key.id_bytes())
    }

    fn valid_from(&self) -> Option<UnixTime> {
        let start = |certificate: &Blob| {
            let (_, parsed) = x509_parser::parse_x509_certificate(&certificate.0).ok()?;
            u64::try_from(parsed.validity().not_before.timestamp().max(0)).ok()
        };
        let latest = self.0.iter().filter_map(start).max()?;
        Some(UnixTime::since_unix_epoch(Duration::from_secs(latest)))
    }
}
