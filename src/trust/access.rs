//! Whether a device is a member or a guest, and how a certificate says so.

use rcgen::{CertificateParams, CustomExtension, ExtendedKeyUsagePurpose};
use serde::{Deserialize, Serialize};
use x509_parser::der_parser::Oid;

use super::{Error, Explain};
use crate::{crdt::Role, device::Grant};

/// dotset's own arc: a random GUID, under the arc that Microsoft sets aside for those.
const ARC: [u64; 14] = [
    1, 2, 840, 113556, 1, 8000, 2554, 21859, 11989, 23354, 17926, 46366, 10108455, 11804517,
];
/// The only extended key usage of a guest's certificate, so that no verifier that is ignorant of
/// grants takes it for a member's.
const GUEST_USAGE: u64 = 1;
/// The extension that holds the grant, as JSON in an octet string.
const GRANT_EXTENSION: u64 = 2;

fn oid(last: u64) -> Vec<u64> {
    [ARC.as_slice(), &[last]].concat()
}

fn is_own_oid(candidate: &Oid<'_>, last: u64) -> bool {
    candidate.iter().is_some_and(|arcs| arcs.eq(oid(last)))
}

/// The guests' usage, as the contents of its DER.
pub(super) fn guest_usage() -> Vec<u8> {
    let oid = yasna::models::ObjectIdentifier::new(oid(GUEST_USAGE));
    yasna::construct_der(|der| der.write_oid(&oid)).split_off(2)
}

/// What a device may do. The order of the variants is the wire format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Access {
    Member,
    Admin,
    Guest(Grant),
}

impl Access {
    pub fn role(&self) -> Role {
        match self {
            Self::Member => Role::Member,
            Self::Admin => Role::Admin,
            Self::Guest(_) => Role::Guest,
        }
    }

    pub fn grant(&self) -> Option<&Grant> {
        match self {
            Self::Guest(grant) => Some(grant),
            _ => None,
        }
    }

    pub fn is_guest(&self) -> bool {
        self.grant().is_some()
    }

    /// Decides between two rulings on one key: a guest's, then an admin's.
    pub(super) fn rank(&self) -> (Option<Vec<u8>>, bool) {
        (self.grant().map(Grant::to_bytes), *self == Self::Admin)
    }
}

/// Makes the certificate a guest's if there is a grant, and otherwise a member's.
pub(super) fn write_grant(
    params: &mut CertificateParams,
    grant: Option<&Grant>,
) -> Result<(), Error> {
    use ExtendedKeyUsagePurpose::{ClientAuth, Other, ServerAuth};
    params.extended_key_usages = vec![ServerAuth, ClientAuth];
    if let Some(grant) = grant {
        let json = serde_json::to_vec(grant).explain("cannot write the grant")?;
        let content = yasna::construct_der(|der| der.write_bytes(&json));
        params.extended_key_usages = vec![Other(oid(GUEST_USAGE))];
        params.custom_extensions = vec![CustomExtension::from_oid_content(
            &oid(GRANT_EXTENSION),
            content,
        )];
    }
    Ok(())
}

/// `None` for a member. A certificate that is partly a guest's is refused, since another
/// verifier might take it for a member's.
pub(super) fn grant_in(certificate: &[u8]) -> Result<Option<Grant>, Error> {
    const UNREADABLE: &str = "the device's certificate cannot be read";
    const BAD_GRANT: &str = "the grant in the guest's certificate cannot be read";
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).explain(UNREADABLE)?;
    let usages = parsed.extended_key_usage().explain(UNREADABLE)?;
    let has_usage = (usages.iter().flat_map(|usages| &usages.value.other))
        .any(|each| is_own_oid(each, GUEST_USAGE));
    let has_no_other = usages.is_some_and(|usages| {
        let usages = usages.value;
        usages.other.len() == 1 && !(usages.any || usages.server_auth || usages.client_auth)
    });
    let extensions = parsed.extensions().iter();
    let grants: Vec<_> = extensions
        .filter(|each| is_own_oid(&each.oid, GRANT_EXTENSION))
        .collect();
    match grants[..] {
        [] if !has_usage => Ok(None),
        [grant] if has_usage && has_no_other => {
            let json = yasna::parse_der(grant.value, |der| der.read_bytes()).explain(BAD_GRANT)?;
            serde_json::from_slice(&json).map(Some).explain(BAD_GRANT)
        }
        _ => Err(Error::Credentials(
            "a guest's certificate must have one grant and the guests' usage, and no usage of a member's".into(),
        )),
    }
}
