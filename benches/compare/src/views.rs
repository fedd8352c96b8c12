//! A member that holds many members, of which guests may read a few.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use dotset::{
    Grant, Right, SetId,
    crdt::Write,
    engine::{Engine, Guest, Now, Settings},
};

use crate::{members::Members, sets::SET_NAME};

/// The set that guests may read, and its size. The other members are in [`SET_NAME`].
pub const READABLE_SET: &str = "shared";
pub const READABLE: usize = 1000;

/// Where the readable members were written among the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Layout {
    /// One after another, in the middle.
    Together,
    /// At even distances.
    Scattered,
}

impl Layout {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Adds of `count` members. The readable ones are `Members::new(READABLE)`.
    pub fn writes(self, count: usize) -> Result<Vec<Write>> {
        let (readable_set, hidden_set): (SetId, SetId) = (READABLE_SET.parse()?, SET_NAME.parse()?);
        let (readable, hidden) = (Members::new(READABLE), Members::seeded(1, count));
        let mut writes = Vec::from_iter(hidden.iter().map(|it| Write::add(&hidden_set, it)));
        for (number, member) in readable.iter().enumerate() {
            let place = match self {
                Self::Together => count / 2 + number,
                Self::Scattered => number * count / READABLE,
            };
            writes[place] = Write::add(&readable_set, member);
        }
        Ok(writes)
    }
}

/// A member's engine, with no disk or network.
pub struct Host {
    engine: Engine,
    now: Now,
    guests: u8,
}

impl Host {
    pub fn new(count: usize, layout: Layout) -> Result<Self> {
        let now = Now::new(Duration::ZERO, SystemTime::now().into());
        let mut settings = Settings::default();
        settings.durable = false;
        let mut host = Self {
            engine: Engine::new(settings, || fastrand::u64(..), now),
            now,
            guests: 0,
        };
        host.write(&layout.writes(count)?)?;
        Ok(host)
    }

    /// Makes each of `writes` by itself.
    pub fn write(&mut self, writes: &[Write]) -> Result<()> {
        for write in writes.chunks(1) {
            self.engine.write(write, self.now)?;
            while self.engine.poll_event().is_some() {}
        }
        Ok(())
    }

    /// Has a guest call that may read `set`, under a grant that no other has. It leaves at once,
    /// and its view stays, since no time passes.
    pub fn add_view(&mut self, set: &str) -> Result<()> {
        self.guests += 1;
        let name = format!("guest-{}", self.guests);
        let grant = (Grant::default().with(Right::Read, set)?).with(Right::Read, &name)?;
        let guest = Guest::new(name.parse()?, [self.guests; 32], grant);
        let link = self.engine.open_guest_link(guest, self.now);
        ensure!(self.engine.has_frame(&link), "the guest is not served");
        self.engine.close_link(&link, self.now);
        Ok(())
    }
}
