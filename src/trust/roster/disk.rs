//! Keeping the roster on disk.

use std::path::Path;

use parking_lot::MutexGuard;

use super::{Roster, issued::InviteState, state::State};
use crate::trust::{Error, Identity, files, register::Revision};

const FILE_NAME: &str = "roster.json";

/// A change that has no effect unless it is on disk. While one is open, nothing else is saved.
pub(super) struct Transaction<'a> {
    roster: &'a Roster,
    saved: MutexGuard<'a, Revision>,
}

impl Transaction<'_> {
    /// `edit` runs twice: on a copy, which is saved, and then on the roster, where gossip may have
    /// come meanwhile.
    pub fn commit(mut self, edit: impl Fn(&mut State) -> Result<(), Error>) -> Result<(), Error> {
        let mut draft = self.roster.snapshot();
        let base = draft.book.revision;
        edit(&mut draft)?;
        draft.follow_register();
        // After a failed write, the disk may have either state.
        *self.saved = 0;
        self.roster.write(&draft)?;
        self.roster.try_change(|state| {
            *self.saved = Revision::from(state.book.revision == base) * (base + 1);
            edit(state)
        })
    }

    pub fn save_identity(&self, identity: &Identity) -> Result<(), Error> {
        (self.roster.0.dir.iter()).try_for_each(|dir| identity.save(dir))
    }
}

impl Roster {
    /// Blocks on the disk.
    pub(crate) fn open(identity: Identity, dir: Option<&Path>) -> Result<Self, Error> {
        let path = dir.map(|dir| dir.join(FILE_NAME));
        let bytes = path
            .as_deref()
            .map(files::read_bytes)
            .transpose()?
            .flatten();
        let state = match path.zip(bytes) {
            Some((path, bytes)) => State::decode(&path, &bytes, identity.clone())?,
            None => State::new(identity.clone()),
        };
        Ok(Self::new(state, identity, dir))
    }

    /// A roster in memory, from what [`to_backup`](Self::to_backup) gave.
    pub(crate) fn from_backup(identity: Identity, bytes: &[u8]) -> Result<Self, Error> {
        let state = State::decode(Path::new(FILE_NAME), bytes, identity.clone())?;
        Ok(Self::new(state, identity, None))
    }

    /// The identity and the roster's file at one moment. Unused invites are left out, or a restore
    /// would let one work a second time.
    pub(crate) fn to_backup(&self) -> (Identity, Vec<u8>) {
        let mut state = self.snapshot();
        (state.issued.invites).retain(|invite| invite.state != InviteState::Unused);
        (state.identity.clone(), state.encode())
    }

    /// A backup has the present authority's key, if this device does.
    pub(crate) fn note_backed_up(&self) {
        if self.is_only_admin() {
            self.change(|state| {
                state.issued.backed_up = state.register.lineage().current_id();
                true
            });
            // If the disk fails, the status only asks for another backup.
            self.save().ok();
        }
    }

    pub(crate) fn to_file(&self) -> Vec<u8> {
        self.snapshot().encode()
    }

    /// Saves a copy, for a peer that is yet to start in `dir`.
    pub(crate) fn save_in(&self, dir: &Path) -> Result<(), Error> {
        files::write_bytes(&dir.join(FILE_NAME), &self.to_file())
    }

    /// Blocks until every change so far is on disk.
    pub(crate) fn save(&self) -> Result<(), Error> {
        let mut saved = self.0.saved.lock();
        if self.0.dir.is_some() && self.state().book.revision != *saved {
            let state = self.snapshot();
            self.write(&state)?;
            *saved = state.book.revision;
        }
        Ok(())
    }

    /// Also yields the state to decide on.
    pub(super) fn begin(&self) -> (Transaction<'_>, State) {
        let saved = self.0.saved.lock();
        let transaction = Transaction {
            roster: self,
            saved,
        };
        (transaction, self.snapshot())
    }

    fn write(&self, state: &State) -> Result<(), Error> {
        (self.0.dir.iter())
            .try_for_each(|dir| files::write_bytes(&dir.join(FILE_NAME), &state.encode()))
    }
}
