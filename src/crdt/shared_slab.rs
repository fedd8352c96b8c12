//! Values under small numbers, in a store that is quick to clone.

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
};

const CHUNK_LEN: usize = 32;

/// A clone shares each chunk of values until either copy changes one of them.
#[derive(Clone)]
pub(super) struct SharedSlab<T> {
    chunks: Vec<Arc<[Option<T>; CHUNK_LEN]>>,
    free: Vec<u32>,
}

impl<T> Default for SharedSlab<T> {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            free: Vec::new(),
        }
    }
}

impl<T: Clone> SharedSlab<T> {
    /// Returns the value's number, which may be that of one which was removed.
    pub fn insert(&mut self, value: T) -> u32 {
        let number = self.free.pop().unwrap_or_else(|| {
            let first = (self.chunks.len() * CHUNK_LEN) as u32;
            self.chunks.push(Arc::new([const { None }; CHUNK_LEN]));
            self.free
                .extend((first + 1..first + CHUNK_LEN as u32).rev());
            first
        });
        *self.slot(number) = Some(value);
        number
    }

    pub fn remove(&mut self, number: u32) {
        *self.slot(number) = None;
        self.free.push(number);
    }

    fn slot(&mut self, number: u32) -> &mut Option<T> {
        let chunk = &mut self.chunks[number as usize / CHUNK_LEN];
        &mut Arc::make_mut(chunk)[number as usize % CHUNK_LEN]
    }
}

impl<T> Index<u32> for SharedSlab<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        let slot = &self.chunks[number as usize / CHUNK_LEN][number as usize % CHUNK_LEN];
        slot.as_ref().expect("the number is in use")
    }
}

impl<T: Clone> IndexMut<u32> for SharedSlab<T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        self.slot(number).as_mut().expect("the number is in use")
    }
}
