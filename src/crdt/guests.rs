//! What a replica keeps about guests: which writers each guest's key has, and, at a guest, which
//! dots it removed itself.

use std::sync::Arc;

use super::{Dot, DotSet, Entry, Replica, Role, Run, Seen, Span, Writer};

impl Replica {
    /// The writers that were born to the guest `name`, under any key.
    pub(crate) fn writers_of_guest(&self, name: &Arc<str>) -> impl Iterator<Item = Writer> {
        let keys = (name.clone(), [0; 32])..=(name.clone(), [u8::MAX; 32]);
        (self.guest_keys.range(keys)).flat_map(|(_, key_id)| self.writers_of_key(key_id))
    }

    pub(crate) fn writers_of_key(&self, key_id: &[u8; 32]) -> impl Iterator<Item = Writer> {
        let (first, last) = (Span::ALL.start.writer, Span::ALL.end.writer);
        self.guest_writers
            .range((*key_id, first)..=(*key_id, last))
            .map(|&(_, writer)| writer)
    }

    pub(crate) fn has_guests(&self) -> bool {
        !self.guest_writers.is_empty()
    }

    pub(crate) fn is_of_key(&self, writer: Writer, key_id: &[u8; 32]) -> bool {
        self.guest_writers.contains(&(*key_id, writer))
    }

    /// How many dots the guest `name` has made, at most.
    pub(crate) fn dots_of_guest(&self, name: &Arc<str>) -> u64 {
        let writers = self.writers_of_guest(name);
        writers
            .filter_map(|writer| self.end_of_entries(writer))
            .fold(0, u64::saturating_add)
    }

    pub(crate) fn own_removals(&self) -> &Seen {
        &self.own_removals
    }

    pub(crate) fn note_own_removal(&mut self, run: Run) {
        self.own_removals.insert(run);
    }

    /// A member has these removals on disk.
    pub(crate) fn forget_own_removals(&mut self, delivered: &DotSet) {
        let recorded = std::mem::take(&mut self.own_removals);
        let left = recorded
            .within(Span::ALL)
            .flat_map(|run| delivered.missing(run));
        left.for_each(|run| self.own_removals.insert(run));
    }

    pub(super) fn note_birth(&mut self, dot: Dot, entry: &Entry) {
        if let Some((author, _)) = entry
            .birth()
            .filter(|(author, _)| author.role == Role::Guest)
        {
            self.guest_writers.insert((author.key_id, dot.writer));
            self.guest_keys.insert((author.name, author.key_id));
        }
    }

    /// Whether `dot` is a guest's, and not its birth.
    pub(super) fn is_guests(&self, dot: Dot) -> bool {
        dot.counter > 0
            && self
                .author_of(dot.writer)
                .is_some_and(|author| author.role == Role::Guest)
    }
}
