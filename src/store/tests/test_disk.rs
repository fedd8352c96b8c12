//! A file in memory that fails at a chosen step, and knows what a power cut would leave of it.

use std::{io, sync::Arc};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use redb::{BackendError, StorageBackend};

#[derive(Clone, Debug)]
pub struct TestDisk(Arc<Mutex<State>>);

#[derive(Clone, Copy, Debug, Default)]
pub enum Fault {
    #[default]
    None,
    /// That step fails. If it is a sync, its writes stay readable but never reach the disk.
    Once(usize),
    /// That step fails, and all after it.
    From(usize),
    /// Every write fails.
    Full,
}

#[derive(Debug, Default)]
pub struct State {
    /// What reads see.
    pub bytes: Vec<u8>,
    pub fault: Fault,
    /// Calls of any kind so far.
    pub steps: usize,
    pub syncs: usize,
    pub edits: usize,
    pub written: usize,
    durable: Vec<u8>,
    unsynced: Vec<Edit>,
}

#[derive(Debug)]
enum Edit {
    Resize(usize),
    Write(usize, Vec<u8>),
}

impl Edit {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(len) => bytes.resize(*len, 0),
            Self::Write(at, data) => bytes[*at..][..data.len()].copy_from_slice(data),
        }
    }

    /// Applies any pieces of the edit, down to single bytes.
    fn tear(&self, bytes: &mut Vec<u8>, rng: &mut Rng) {
        let Self::Write(at, data) = self else {
            return self.apply(bytes);
        };
        let piece_len = 1 << rng.u32(..=12);
        for (number, piece) in data.chunks(piece_len).enumerate() {
            let start = at + number * piece_len;
            let place = bytes.get_mut(start..start + piece.len());
            if let Some(place) = place.filter(|_| rng.bool()) {
                place.copy_from_slice(piece);
            }
        }
    }
}

impl State {
    fn step(&mut self, writes: bool) -> io::Result<()> {
        let step = self.steps;
        self.steps += 1;
        let fails = match self.fault {
            Fault::None => false,
            Fault::Once(at) => step == at,
            Fault::From(at) => step >= at,
            Fault::Full => writes,
        };
        if fails {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn edit(&mut self, edit: Edit) {
        edit.apply(&mut self.bytes);
        self.unsynced.push(edit);
        self.edits += 1;
    }
}

impl TestDisk {
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(State {
            durable: bytes.clone(),
            bytes,
            ..State::default()
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// What is left if the process dies now.
    pub fn after_kill(&self) -> Self {
        Self::holding(self.state().bytes.clone())
    }

    /// What is left if the power goes now, and takes every unsynced edit with it.
    pub fn after_power_cut(&self) -> Self {
        Self::holding(self.state().durable.clone())
    }

    /// What is left if the power goes now, and each unsynced edit is lost, torn or kept.
    pub fn after_torn_power_cut(&self, rng: &mut Rng) -> Self {
        let state = self.state();
        let mut bytes = state.durable.clone();
        for edit in &state.unsynced {
            let fits = !matches!(edit, Edit::Write(at, data) if at + data.len() > bytes.len());
            match rng.u8(..4) {
                0 => {}
                2.. if fits => edit.apply(&mut bytes),
                _ => edit.tear(&mut bytes, rng),
            }
        }
        Self::holding(bytes)
    }
}

impl StorageBackend for TestDisk {
    fn len(&self) -> Result<u64, BackendError> {
        let mut state = self.state();
        state.step(false)?;
        Ok(state.bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let mut state = self.state();
        state.step(false)?;
        let mut rest = state.bytes.get(offset as usize..).unwrap_or_default();
        Ok(io::Read::read_exact(&mut rest, out)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut state = self.state();
        state.step(true)?;
        state.edit(Edit::Resize(len as usize));
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let state = &mut *self.state();
        if let Err(error) = state.step(false) {
            if let Fault::Once(_) = state.fault {
                state.unsynced.retain(|e| matches!(e, Edit::Resize(_)));
            }
            return Err(error.into());
        }
        state.syncs += 1;
        for edit in state.unsynced.drain(..) {
            edit.apply(&mut state.durable);
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut state = self.state();
        let result = state.step(true);
        let len = match (&result, state.fault) {
            (Ok(()), _) => data.len(),
            (Err(_), Fault::Once(_)) => data.len() / 2,
            (Err(_), _) => return Ok(result?),
        };
        state.written += len;
        state.edit(Edit::Write(offset as usize, data[..len].to_vec()));
        Ok(result?)
    }
}
