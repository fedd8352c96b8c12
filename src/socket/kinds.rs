//! The request that reads or declares a set's kind.

use super::{
    failure::{Code, Failure},
    json::parse_set,
    reply::DeclaredKind,
    request,
    session::{Outcome, Session},
};
use crate::crdt::Write;

impl Session<'_> {
    /// `writes` without the declarations that would overrule a kind, or that a guest may not make.
    pub fn without_needless_kinds(&self, mut writes: Vec<Write>) -> Vec<Write> {
        let is_member = self.peer.status().grant.is_none();
        let has_none = |write: &Write| {
            self.peer
                .read(|replica| replica.declared_kinds(&write.set).is_empty())
        };
        writes.retain(|write| write.kind().is_none() || (is_member && has_none(write)));
        writes
    }

    pub fn kind(&mut self, request: request::Kind) -> Outcome<request::Kind> {
        let set = parse_set(&request.set)?;
        self.peer.check_readable(&set)?;
        let declared = || self.peer.read(|replica| replica.declared_kinds(&set));
        if let Some(kind) = request.kind {
            if set.is_map() {
                return Err(Failure::new(Code::Invalid, "a map has no kind"));
            }
            let known = declared();
            if known != [kind] && (known.is_empty() || !request.if_none) {
                self.block_on(self.peer.write([Write::declare(&set, kind)]))?;
            }
        }
        Ok(match declared()[..] {
            [kind] => DeclaredKind {
                kind: Some(kind),
                rivals: Vec::new(),
            },
            ref rivals => DeclaredKind {
                kind: None,
                rivals: rivals.to_vec(),
            },
        })
    }
}
