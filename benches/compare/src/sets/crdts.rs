//! The set and the map of `crdts`, with one-byte actors, encoded with postcard.

use anyhow::Result;
use crdts::{CmRDT, CvRDT, MVReg};

use super::{Repairable, Replicated, Set};

/// Its observed-remove set.
pub struct Orswot {
    set: crdts::Orswot<String, u8>,
    actor: u8,
}

type OrswotOp = crdts::orswot::Op<String, u8>;

impl Orswot {
    fn add_op(&self, member: &str) -> OrswotOp {
        self.set.add(
            member.to_owned(),
            self.set.read_ctx().derive_add_ctx(self.actor),
        )
    }

    fn remove_op(&self, member: &str) -> OrswotOp {
        let member = member.to_owned();
        let context = self.set.contains(&member).derive_rm_ctx();
        self.set.rm(member, context)
    }

    fn apply_encoded(&mut self, op: OrswotOp) -> Result<Vec<u8>> {
        let bytes = postcard::to_stdvec(&op)?;
        self.set.apply(op);
        Ok(bytes)
    }
}

impl Set for Orswot {
    fn new(actor: u8) -> Self {
        Self {
            set: crdts::Orswot::new(),
            actor,
        }
    }

    fn add(&mut self, member: &str) -> Result<()> {
        self.merge(self.add_op(member))
    }

    fn contains(&self, member: &str) -> bool {
        self.set.contains(&member.to_owned()).val
    }

    fn count(&self) -> usize {
        self.set.iter().count()
    }
}

impl Replicated for Orswot {
    type Delta = OrswotOp;

    fn add_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.apply_encoded(self.add_op(member))
    }

    fn decode(bytes: &[u8]) -> Result<OrswotOp> {
        Ok(postcard::from_bytes(bytes)?)
    }

    fn merge(&mut self, op: OrswotOp) -> Result<()> {
        self.set.apply(op);
        Ok(())
    }
}

impl Repairable for Orswot {
    fn remove(&mut self, member: &str) -> Result<()> {
        self.merge(self.remove_op(member))
    }

    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.apply_encoded(self.remove_op(member))
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(&self.set)?)
    }

    fn merge_saved(&mut self, saved: &[u8]) -> Result<()> {
        self.set.merge(postcard::from_bytes(saved)?);
        Ok(())
    }

    /// It keeps no log of operations, so the whole state is the only repair that it has.
    fn catch_up(&mut self, ahead: &mut Self) -> Result<usize> {
        let saved = ahead.save()?;
        self.merge_saved(&saved)?;
        Ok(saved.len())
    }
}

type Register = MVReg<String, u8>;
type MapOp = crdts::map::Op<String, Register, u8>;

/// Its `Map` of multi-value registers.
pub struct CrdtsMap {
    map: crdts::Map<String, Register, u8>,
    actor: u8,
}

impl CrdtsMap {
    fn put_op(&self, key: &str) -> MapOp {
        let context = self.map.read_ctx().derive_add_ctx(self.actor);
        self.map.update(key, context, |register, context| {
            register.write(key.to_owned(), context)
        })
    }
}

impl Set for CrdtsMap {
    fn new(actor: u8) -> Self {
        Self {
            map: crdts::Map::new(),
            actor,
        }
    }

    fn add(&mut self, key: &str) -> Result<()> {
        self.merge(self.put_op(key))
    }

    fn contains(&self, key: &str) -> bool {
        let register = self.map.get(&key.to_owned()).val;
        register.is_some_and(|register| register.read().val == [key])
    }

    fn count(&self) -> usize {
        self.map.len().val
    }
}

impl Replicated for CrdtsMap {
    type Delta = MapOp;

    fn add_encoded(&mut self, key: &str) -> Result<Vec<u8>> {
        let op = self.put_op(key);
        let bytes = postcard::to_stdvec(&op)?;
        self.merge(op).map(|()| bytes)
    }

    fn decode(bytes: &[u8]) -> Result<MapOp> {
        Ok(postcard::from_bytes(bytes)?)
    }

    fn merge(&mut self, op: MapOp) -> Result<()> {
        self.map.apply(op);
        Ok(())
    }
}
