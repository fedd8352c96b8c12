//! The libraries that have maps and no set. Unless `MAP`, each value is `true`, to stand in for one.

use anyhow::{Context, Result};
use automerge::{ReadDoc, sync::SyncDoc, transaction::Transactable};
use yrs::{
    Map, ReadTxn, Transact,
    updates::{decoder::Decode, encoder::Encode},
};

use super::{Repairable, Replicated, SET_NAME, Set};

/// A `yrs` map, in the v1 encoding that its sync protocol uses.
pub struct Yrs<const MAP: bool> {
    doc: yrs::Doc,
    map: yrs::MapRef,
}

impl<const MAP: bool> Yrs<MAP> {
    fn insert(&self, transaction: &mut yrs::TransactionMut<'_>, member: &str) {
        let value: yrs::Any = if MAP { member.into() } else { true.into() };
        self.map.insert(transaction, member, value);
    }
}

impl<const MAP: bool> Set for Yrs<MAP> {
    fn new(_writer: u8) -> Self {
        let doc = yrs::Doc::new();
        Self {
            map: doc.get_or_insert_map(SET_NAME),
            doc,
        }
    }

    fn add(&mut self, member: &str) -> Result<()> {
        self.insert(&mut self.doc.transact_mut(), member);
        Ok(())
    }

    fn contains(&self, member: &str) -> bool {
        self.map.contains_key(&self.doc.transact(), member)
    }

    fn count(&self) -> usize {
        self.map.len(&self.doc.transact()) as usize
    }
}

impl<const MAP: bool> Replicated for Yrs<MAP> {
    type Delta = yrs::Update;

    fn add_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        let mut transaction = self.doc.transact_mut();
        self.insert(&mut transaction, member);
        Ok(transaction.encode_update_v1())
    }

    fn decode(bytes: &[u8]) -> Result<yrs::Update> {
        Ok(yrs::Update::decode_v1(bytes)?)
    }

    fn merge(&mut self, update: yrs::Update) -> Result<()> {
        Ok(self.doc.transact_mut().apply_update(update)?)
    }
}

impl Repairable for Yrs<false> {
    fn remove(&mut self, member: &str) -> Result<()> {
        self.map.remove(&mut self.doc.transact_mut(), member);
        Ok(())
    }

    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        let mut transaction = self.doc.transact_mut();
        self.map.remove(&mut transaction, member);
        Ok(transaction.encode_update_v1())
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
pub struct Loro<const MAP: bool> {
    doc: loro::LoroDoc,
    map: loro::LoroMap,
}

impl<const MAP: bool> Loro<MAP> {
    fn encoded(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<u8>> {
        let before = self.doc.oplog_vv();
        write(self)?;
        Ok(self.doc.export(loro::ExportMode::updates(&before))?)
    }
}

impl<const MAP: bool> Set for Loro<MAP> {
    fn new(_writer: u8) -> Self {
        let doc = loro::LoroDoc::new();
        Self {
            map: doc.get_map(SET_NAME),
            doc,
        }
    }

    fn add(&mut self, member: &str) -> Result<()> {
        let value: loro::LoroValue = if MAP { member.into() } else { true.into() };
        self.map.insert(member, value)?;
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

impl<const MAP: bool> Replicated for Loro<MAP> {
    /// It imports only bytes.
    type Delta = Vec<u8>;

    fn add_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.encoded(|set| set.add(member))
    }

    fn decode(bytes: &[u8]) -> Result<Vec<u8>> {
        Ok(bytes.to_vec())
    }

    fn merge(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.doc.import(&bytes)?;
        Ok(())
    }
}

impl Repairable for Loro<false> {
    fn remove(&mut self, member: &str) -> Result<()> {
        self.map.delete(member)?;
        self.doc.commit();
        Ok(())
    }

    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.encoded(|set| set.remove(member))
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
pub struct Automerge<const MAP: bool> {
    doc: automerge::AutoCommit,
    /// What it knows of the one replica that it syncs with.
    partner: automerge::sync::State,
}

impl<const MAP: bool> Automerge<MAP> {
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

impl<const MAP: bool> Set for Automerge<MAP> {
    fn new(_writer: u8) -> Self {
        Self {
            doc: automerge::AutoCommit::new(),
            partner: automerge::sync::State::new(),
        }
    }

    fn add(&mut self, member: &str) -> Result<()> {
        let value: automerge::ScalarValue = if MAP { member.into() } else { true.into() };
        self.doc.put(automerge::ROOT, member, value)?;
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

impl<const MAP: bool> Replicated for Automerge<MAP> {
    type Delta = automerge::Change;

    fn add_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.add(member)?;
        self.last_change()
    }

    fn decode(bytes: &[u8]) -> Result<automerge::Change> {
        Ok(automerge::Change::from_bytes(bytes.to_vec())?)
    }

    fn merge(&mut self, change: automerge::Change) -> Result<()> {
        Ok(self.doc.apply_changes([change])?)
    }
}

impl Repairable for Automerge<false> {
    fn remove(&mut self, member: &str) -> Result<()> {
        self.doc.delete(automerge::ROOT, member)?;
        self.doc.commit();
        Ok(())
    }

    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        self.remove(member)?;
        self.last_change()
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
