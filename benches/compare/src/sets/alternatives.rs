//! The other libraries. Three have no set, so a map with members for keys stands in.

use anyhow::{Context, Result};
use automerge::{ReadDoc, sync::SyncDoc, transaction::Transactable};
use crdts::{CmRDT, CvRDT};
use yrs::{
    Map, ReadTxn, Transact,
    updates::{decoder::Decode, encoder::Encode},
};

use super::{Replicated, SET_NAME, Set};

/// The observed-remove set of `crdts`, with one-byte actors, encoded with postcard.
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

    fn remove(&mut self, member: &str) -> Result<()> {
        self.merge(self.remove_op(member))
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

    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.apply_encoded(self.remove_op(member))
    }

    fn decode(bytes: &[u8]) -> Result<OrswotOp> {
        Ok(postcard::from_bytes(bytes)?)
    }

    fn merge(&mut self, op: OrswotOp) -> Result<()> {
        self.set.apply(op);
        Ok(())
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

/// A `yrs` map, in the v1 encoding that its sync protocol uses.
pub struct Yrs {
    doc: yrs::Doc,
    map: yrs::MapRef,
}

impl Set for Yrs {
    fn new(_writer: u8) -> Self {
        let doc = yrs::Doc::new();
        Self {
            map: doc.get_or_insert_map(SET_NAME),
            doc,
        }
    }

    fn add(&mut self, member: &str) -> Result<()> {
        self.map.insert(&mut self.doc.transact_mut(), member, true);
        Ok(())
    }

    fn remove(&mut self, member: &str) -> Result<()> {
        self.map.remove(&mut self.doc.transact_mut(), member);
        Ok(())
    }

    fn contains(&self, member: &str) -> bool {
        self.map.contains_key(&self.doc.transact(), member)
    }

    fn count(&self) -> usize {
        self.map.len(&self.doc.transact()) as usize
    }
}

impl Replicated for Yrs {
    type Delta = yrs::Update;

    fn add_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        let mut transaction = self.doc.transact_mut();
        self.map.insert(&mut transaction, member, true);
        Ok(transaction.encode_update_v1())
    }

    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        let mut transaction = self.doc.transact_mut();
        self.map.remove(&mut transaction, member);
        Ok(transaction.encode_update_v1())
    }

    fn decode(bytes: &[u8]) -> Result<yrs::Update> {
        Ok(yrs::Update::decode_v1(bytes)?)
    }

    fn merge(&mut self, update: yrs::Update) -> Result<()> {
        Ok(self.doc.transact_mut().apply_update(update)?)
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(self
            .doc
            .transact()
            .encode_state_as_update_v1(&yrs::StateVector::default()))
    }

    fn merge_saved(&mut self, saved: &[u8]) -> Result<()> {
        self.merge(Self::decode(saved)?)
    }

    fn catch_up(&mut self, ahead: &mut Self) -> Result<usize> {
        let ask = self.doc.transact().state_vector().encode_v1();
        let answer = ahead
            .doc
            .transact()
            .encode_diff_v1(&yrs::StateVector::decode_v1(&ask)?);
        self.merge_saved(&answer)?;
        Ok(ask.len() + answer.len())
    }
}

/// A `loro` map.
pub struct Loro {
    doc: loro::LoroDoc,
    map: loro::LoroMap,
}

impl Loro {
    fn encoded(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<u8>> {
        let before = self.doc.oplog_vv();
        write(self)?;
        Ok(self.doc.export(loro::ExportMode::updates(&before))?)
    }
}

impl Set for Loro {
    fn new(_writer: u8) -> Self {
        let doc = loro::LoroDoc::new();
        Self {
            map: doc.get_map(SET_NAME),
            doc,
        }
    }

    fn add(&mut self, member: &str) -> Result<()> {
        self.map.insert(member, true)?;
        self.doc.commit();
        Ok(())
    }

    fn remove(&mut self, member: &str) -> Result<()> {
        self.map.delete(member)?;
        self.doc.commit();
        Ok(())
    }

    fn contains(&self, member: &str) -> bool {
        self.map.get(member).is_some()
    }

    fn count(&self) -> usize {
        self.map.len()
    }
}

impl Replicated for Loro {
    /// It imports only bytes.
    type Delta = Vec<u8>;

    fn add_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.encoded(|set| set.add(member))
    }

    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.encoded(|set| set.remove(member))
    }

    fn decode(bytes: &[u8]) -> Result<Vec<u8>> {
        Ok(bytes.to_vec())
    }

    fn merge(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.merge_saved(&bytes)
    }

    /// Not a shallow snapshot: that could no longer merge with a replica that was away.
    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(self.doc.export(loro::ExportMode::Snapshot)?)
    }

    fn merge_saved(&mut self, saved: &[u8]) -> Result<()> {
        self.doc.import(saved)?;
        Ok(())
    }

    fn catch_up(&mut self, ahead: &mut Self) -> Result<usize> {
        let ask = self.doc.oplog_vv().encode();
        let answer = ahead
            .doc
            .export(loro::ExportMode::updates(&loro::VersionVector::decode(
                &ask,
            )?))?;
        self.merge_saved(&answer)?;
        Ok(ask.len() + answer.len())
    }
}

/// The root map of an `automerge` document.
pub struct Automerge {
    doc: automerge::AutoCommit,
    /// What it knows of the one replica that it syncs with.
    partner: automerge::sync::State,
}

impl Automerge {
    fn last_change(&mut self) -> Result<Vec<u8>> {
        let change = self
            .doc
            .get_last_local_change()
            .context("the write made no change")?;
        Ok(change.raw_bytes().to_vec())
    }

    /// Keeps the part of the sync state that is meant to outlive a connection.
    fn reconnect(&mut self) -> Result<()> {
        self.partner = automerge::sync::State::decode(&self.partner.encode())?;
        Ok(())
    }

    /// Sends the next sync message, if there is one, and returns its size.
    fn tell(&mut self, other: &mut Self) -> Result<usize> {
        let Some(message) = self.doc.sync().generate_sync_message(&mut self.partner) else {
            return Ok(0);
        };
        let bytes = message.encode();
        let message = automerge::sync::Message::decode(&bytes)?;
        other
            .doc
            .sync()
            .receive_sync_message(&mut other.partner, message)?;
        Ok(bytes.len())
    }
}

impl Set for Automerge {
    fn new(_writer: u8) -> Self {
        Self {
            doc: automerge::AutoCommit::new(),
            partner: automerge::sync::State::new(),
        }
    }

    fn add(&mut self, member: &str) -> Result<()> {
        self.doc.put(automerge::ROOT, member, true)?;
        self.doc.commit();
        Ok(())
    }

    fn remove(&mut self, member: &str) -> Result<()> {
        self.doc.delete(automerge::ROOT, member)?;
        self.doc.commit();
        Ok(())
    }

    fn contains(&self, member: &str) -> bool {
        matches!(self.doc.get(automerge::ROOT, member), Ok(Some(_)))
    }

    fn count(&self) -> usize {
        self.doc.length(automerge::ROOT)
    }
}

impl Replicated for Automerge {
    type Delta = automerge::Change;

    fn add_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.add(member)?;
        self.last_change()
    }

    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.remove(member)?;
        self.last_change()
    }

    fn decode(bytes: &[u8]) -> Result<automerge::Change> {
        Ok(automerge::Change::from_bytes(bytes.to_vec())?)
    }

    fn merge(&mut self, change: automerge::Change) -> Result<()> {
        Ok(self.doc.apply_changes([change])?)
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(self.doc.save())
    }

    fn merge_saved(&mut self, saved: &[u8]) -> Result<()> {
        self.doc.load_incremental(saved)?;
        Ok(())
    }

    fn catch_up(&mut self, ahead: &mut Self) -> Result<usize> {
        self.reconnect()?;
        ahead.reconnect()?;
        let mut total = 0;
        loop {
            match self.tell(ahead)? + ahead.tell(self)? {
                0 => return Ok(total),
                bytes => total += bytes,
            }
        }
    }
}
