//! The members that every contender is given.

/// The bytes in a member.
pub const MEMBER_LEN: usize = 24;

/// Seeded random members, printable so that libraries with string keys can take the same ones.
pub struct Members(String);

impl Members {
    /// The first `count` members of the usual sequence.
    pub fn new(count: usize) -> Self {
        Self::seeded(0, count)
    }

    /// Members of another sequence, which shares none with the others.
    pub fn seeded(seed: u64, count: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed).fork();
        Self(
            (0..count * MEMBER_LEN)
                .map(|_| random.alphanumeric())
                .collect(),
        )
    }

    pub fn count(&self) -> usize {
        self.0.len() / MEMBER_LEN
    }

    pub fn get(&self, index: usize) -> &str {
        &self.0[index * MEMBER_LEN..][..MEMBER_LEN]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.count()).map(|index| self.get(index))
    }
}

impl<'a> FromIterator<&'a str> for Members {
    fn from_iter<I: IntoIterator<Item = &'a str>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

/// A set of steady size whose members keep changing.
pub struct Churn<'a> {
    members: &'a Members,
    live: Vec<&'a str>,
    next: usize,
    random: fastrand::Rng,
}

/// One member comes, and a random one of those before it goes.
pub struct Cycle<'a> {
    pub added: &'a str,
    pub removed: &'a str,
}

impl<'a> Churn<'a> {
    /// The size of the set.
    pub const LIVE: usize = 1000;

    /// Starts with the first [`Self::LIVE`] of `members`, and has a cycle for each of the rest.
    pub fn new(members: &'a Members) -> Self {
        Self {
            members,
            live: members.iter().take(Self::LIVE).collect(),
            next: Self::LIVE,
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// What the set should hold now.
    pub fn live(&self) -> &[&'a str] {
        &self.live
    }
}

impl<'a> Iterator for Churn<'a> {
    type Item = Cycle<'a>;

    fn next(&mut self) -> Option<Cycle<'a>> {
        let added = (self.next < self.members.count()).then(|| self.members.get(self.next))?;
        self.next += 1;
        let removed = std::mem::replace(&mut self.live[self.random.usize(..Self::LIVE)], added);
        Some(Cycle { added, removed })
    }
}
