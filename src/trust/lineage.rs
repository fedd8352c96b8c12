//! The group's authorities: the first, and each one that it has handed over to.

use std::sync::Arc;

use rustls::RootCertStore;
use serde::{Deserialize, Serialize};

use super::{
    AuthorityId, DeviceKey, Error, Exclusion, GroupId,
    authority::{Authority, Signer},
    blob::Blob,
    ruling::statement,
};

/// A device is sent all hand-overs in one frame when it joins.
const MAX_BYTES: usize = 48 << 10;
/// webpki follows no more intermediates than six, and an authority of your own may need one.
const MAX_IN_CERTIFICATE: usize = 5;

/// An authority's word that another has taken its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HandOver {
    /// The new authority's subject and key, certified by the old. As an intermediate, it lets a
    /// device that has not heard shake hands with one that the new authority invited.
    pub certificate: Blob,
    /// The admin that acted. A device that knows it to be shut out does not follow. That stops only
    /// an unchanged program, as a signature would: the authority's key can make any device.
    pub by: DeviceKey,
    pub signature: Blob,
}

impl HandOver {
    pub(super) fn new(
        successor: &Blob,
        by: DeviceKey,
        group: GroupId,
        signer: &Signer,
    ) -> Result<Self, Error> {
        let certificate = signer.certify_successor(successor)?;
        let signature = signer.sign(&Self::statement(group, &certificate, &by))?;
        Ok(Self {
            certificate,
            by,
            signature,
        })
    }

    pub(super) fn statement(group: GroupId, certificate: &Blob, by: &DeviceKey) -> Vec<u8> {
        statement("hand-over", group, &crate::crdt::encode(&(certificate, by)))
    }
}

/// Empty on a device that has yet to join.
#[derive(Clone)]
pub(crate) struct Lineage {
    pub group: GroupId,
    authorities: Vec<Arc<Authority>>,
    hand_overs: Vec<HandOver>,
}

/// How another device's lineage stands to this one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kinship {
    Same,
    Behind,
    Ahead,
    /// One authority has handed over twice, and the two follow different successors.
    Rival,
}

impl Lineage {
    pub fn unknown(group: GroupId) -> Self {
        Self {
            group,
            authorities: Vec::new(),
            hand_overs: Vec::new(),
        }
    }

    pub fn new(first: &Blob, hand_overs: &[HandOver]) -> Result<Self, Error> {
        let first = Authority::from_certificate(first)?;
        let mut lineage = Self::unknown(first.id.as_group());
        lineage.authorities.push(first.into());
        hand_overs.iter().try_fold(lineage, Self::followed_by)
    }

    pub fn followed_by(mut self, hand_over: &HandOver) -> Result<Self, Error> {
        let statement = HandOver::statement(self.group, &hand_over.certificate, &hand_over.by);
        if !(self.current()).is_some_and(|it| it.has_signed(&statement, &hand_over.signature)) {
            return Err(Error::Credentials(
                "a hand-over was not signed by the authority".into(),
            ));
        }
        let next = Authority::from_certificate(&hand_over.certificate)?;
        if self.has(next.id) {
            return Err(Error::Credentials(
                "the new authority must have a key that this group has not used".into(),
            ));
        }
        self.authorities.push(next.into());
        self.hand_overs.push(hand_over.clone());
        match crate::crdt::encode(&self.hand_overs).len() <= MAX_BYTES {
            true => Ok(self),
            false => Err(Error::TooManyHandOvers),
        }
    }

    pub fn first(&self) -> Option<&Authority> {
        self.authorities.first().map(Arc::as_ref)
    }

    pub fn current(&self) -> Option<&Authority> {
        self.authorities.last().map(Arc::as_ref)
    }

    pub fn current_id(&self) -> Option<AuthorityId> {
        self.current().map(|authority| authority.id)
    }

    pub fn has(&self, id: AuthorityId) -> bool {
        self.authorities.iter().any(|each| each.id == id)
    }

    pub fn hand_overs(&self) -> &[HandOver] {
        &self.hand_overs
    }

    /// The ids of the authorities after the first.
    pub fn successors(&self) -> Vec<AuthorityId> {
        self.authorities.iter().skip(1).map(|it| it.id).collect()
    }

    /// `theirs` are another device's [`successors`](Self::successors).
    pub fn kinship(&self, theirs: &[AuthorityId]) -> Kinship {
        let ours = self.successors();
        match (ours.starts_with(theirs), theirs.starts_with(&ours)) {
            (true, true) => Kinship::Same,
            (true, false) => Kinship::Behind,
            (false, true) => Kinship::Ahead,
            (false, false) => Kinship::Rival,
        }
    }

    /// Whether an authority before the current one signed `proof`.
    pub fn is_earlier_ruling(&self, proof: &Exclusion) -> bool {
        let earlier = self.authorities.iter().rev().skip(1);
        proof
            .forms()
            .any(|it| earlier.clone().any(|by| it.is_from(self.group, by)))
    }

    /// For TLS, which takes a certificate of any of them. The register then judges it.
    pub fn roots(&self) -> RootCertStore {
        (self.authorities.iter())
            .flat_map(|each| each.roots.roots.iter().cloned())
            .collect()
    }

    /// What follows a certificate of the current authority, the latest first.
    pub fn intermediates(&self) -> impl Iterator<Item = Blob> {
        let latest = self.hand_overs.iter().rev().take(MAX_IN_CERTIFICATE);
        latest.map(|each| each.certificate.clone())
    }
}
