//! The members that every contender is given.

/// The bytes in a member, unless a row says otherwise.
pub const MEMBER_LEN: usize = 24;

/// Seeded random members, printable so that libraries with string keys can take the same ones.
pub struct Members {
    joined: String,
    len: usize,
}

impl Members {
    /// The first `count` members of the usual sequence.
    pub fn new(count: usize) -> Self {
        Self::seeded(0, count)
    }

    /// Members of another sequence, which shares none with the others.
    pub fn seeded(seed: u64, count: usize) -> Self {
        Self::with_len(MEMBER_LEN, seed, count)
    }

    /// Members of `len` bytes each.
    pub fn with_len(len: usize, seed: u64, count: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed).fork();
        let joined = (0..count * len).map(|_| random.alphanumeric()).collect();
        Self { joined, len }
    }

    /// These and `others`, which are as long, in a random order.
    pub fn shuffled_with(&self, others: &Self) -> Self {
        let mut all: Vec<_> = self.iter().chain(others.iter()).collect();
        fastrand::Rng::with_seed(0).shuffle(&mut all);
        Self {
            joined: all.concat(),
            len: self.len,
        }
    }

    pub fn count(&self) -> usize {
        self.joined.len() / self.len
    }

    pub fn get(&self, index: usize) -> &str {
        &self.joined[index * self.len..][..self.len]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.count()).map(|index| self.get(index))
    }
}
