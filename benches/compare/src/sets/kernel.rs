//! dotset's kernel.

use anyhow::{Result, ensure};
use dotset::crdt::{Delta, MapId, Policy, Replica, SetId, Writer};

use super::{Repairable, Replicated, SET_NAME, Set};

/// A replica, and the one add-wins set that is written to.
#[derive(Clone)]
pub struct Kernel {
    pub replica: Replica,
    id: SetId,
}

impl Kernel {
    /// Writes as the `number`th of a seeded sequence of random writers from now on.
    pub fn set_writer(&mut self, number: u64) {
        self.replica
            .set_writer(Writer::new(fastrand::Rng::with_seed(number).u64(..)));
    }
}

impl Set for Kernel {
    fn new(writer: u8) -> Self {
        let id = SetId::new(SET_NAME, Policy::AddWins).expect("the name is valid");
        let writer = Writer::new(fastrand::Rng::with_seed(writer.into()).u64(..));
        Self {
            replica: Replica::new(writer),
            id,
        }
    }

    fn add(&mut self, member: &str) -> Result<()> {
        std::hint::black_box(self.replica.add(&self.id, member)?);
        Ok(())
    }

    fn contains(&self, member: &str) -> bool {
        self.replica.contains(&self.id, member)
    }

    fn count(&self) -> usize {
        self.replica.member_count(&self.id)
    }
}

impl Replicated for Kernel {
    type Delta = Delta;

    fn add_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        Ok(self.replica.add(&self.id, member)?.to_bytes())
    }

    fn decode(bytes: &[u8]) -> Result<Delta> {
        Ok(Delta::from_bytes(bytes)?)
    }

    fn merge(&mut self, delta: Delta) -> Result<()> {
        self.replica.merge(&delta);
        Ok(())
    }
}

impl Repairable for Kernel {
    fn remove(&mut self, member: &str) -> Result<()> {
        self.replica.remove(&self.id, member)?;
        Ok(())
    }

    fn remove_encoded(&mut self, member: &str) -> Result<Vec<u8>> {
        Ok(self.replica.remove(&self.id, member)?.to_bytes())
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(self.replica.state().to_bytes())
    }

    fn merge_saved(&mut self, saved: &[u8]) -> Result<()> {
        self.merge(Self::decode(saved)?)
    }

    fn catch_up(&mut self, ahead: &mut Self) -> Result<usize> {
        let cost = dotset::internals::repair(&mut self.replica, &mut ahead.replica);
        ensure!(
            self.replica.fingerprint() == ahead.replica.fingerprint(),
            "repair left a difference"
        );
        Ok(cost.bytes)
    }
}

/// A replica, and the one map that is written to.
pub struct KernelMap {
    kernel: Kernel,
    id: MapId,
}

impl Set for KernelMap {
    fn new(writer: u8) -> Self {
        Self {
            kernel: Kernel::new(writer),
            id: MapId::new(SET_NAME).expect("the name is valid"),
        }
    }

    fn add(&mut self, key: &str) -> Result<()> {
        std::hint::black_box(self.kernel.replica.put(&self.id, key, key)?);
        Ok(())
    }

    fn contains(&self, key: &str) -> bool {
        let value = self.kernel.replica.get(&self.id, key);
        value.is_some_and(|value| value.as_bytes() == key.as_bytes())
    }

    fn count(&self) -> usize {
        self.kernel.replica.key_count(&self.id)
    }
}

impl Replicated for KernelMap {
    type Delta = Delta;

    fn add_encoded(&mut self, key: &str) -> Result<Vec<u8>> {
        Ok(self.kernel.replica.put(&self.id, key, key)?.to_bytes())
    }

    fn decode(bytes: &[u8]) -> Result<Delta> {
        Kernel::decode(bytes)
    }

    fn merge(&mut self, delta: Delta) -> Result<()> {
        self.kernel.merge(delta)
    }
}
