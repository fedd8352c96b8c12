//! Two engines as WebAssembly, which converge though half of their frames are lost.
//!
//! ```sh
//! cargo build --examples --target wasm32-unknown-unknown
//! node run.mjs target/wasm32-unknown-unknown/debug/examples/converge.wasm
//! ```
//!
//! There `std` has no clock and no randomness, and the engine asks it for neither. To need no
//! bindings, this steps its own clock and seeds a generator. A browser app must not: it passes
//! `performance.now()` and `Date.now()` as [`Now`], and `crypto.getRandomValues` as the entropy.

use std::{error::Error, time::Duration};

use dotset::{
    crdt::{SetId, Timestamp, Write},
    engine::{Engine, LinkId, Now, Settings},
};
use fastrand::Rng;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const TICK: Duration = Duration::from_millis(100);

struct Device {
    engine: Engine,
    link: LinkId,
}

impl Device {
    fn linked_to(other: &str, mut entropy: Rng, now: Now) -> Outcome<Self> {
        let mut settings = Settings::default();
        settings.durable = false;
        let mut engine = Engine::new(settings, move || entropy.u64(..), now);
        let link = engine.open_link(other.parse()?, now);
        Ok(Self { engine, link })
    }

    fn send(&mut self, to: &mut Self, mut is_lost: impl FnMut() -> bool, now: Now) -> Outcome {
        self.engine.handle_timeout(now);
        while let Some(frame) = self.engine.poll_frame(&self.link, now) {
            if !is_lost() {
                to.engine.handle_frame(&to.link, &frame, now)?;
            }
        }
        // An app would update its view from these.
        while self.engine.poll_event().is_some() {}
        Ok(())
    }

    fn has_just(&self, set: &SetId, members: &[&str]) -> bool {
        let replica = self.engine.replica();
        replica.member_count(set) == members.len()
            && members.iter().all(|member| replica.contains(set, member))
    }
}

/// Lets a minute pass, in which each frame is lost with the chance `loss`.
fn exchange(a: &mut Device, b: &mut Device, loss: f64, rng: &mut Rng, now: &mut Now) -> Outcome {
    for _ in 0..600 {
        *now = Now::new(now.monotonic + TICK, now.wall.saturating_add(TICK));
        a.send(b, || rng.f64() < loss, *now)?;
        b.send(a, || rng.f64() < loss, *now)?;
    }
    Ok(())
}

fn main() -> Outcome {
    let mut rng = Rng::with_seed(1);
    let mut now = Now::new(Duration::ZERO, Timestamp::from_millis(1_800_000_000_000));
    let mut kitchen = Device::linked_to("shop", rng.fork(), now)?;
    let mut shop = Device::linked_to("kitchen", rng.fork(), now)?;
    let list: SetId = "groceries".parse()?;
    let add = |item| Write::add(&list, item);
    let remove = |item| Write::remove(&list, item);

    kitchen.engine.write(&[add("milk"), add("tea")], now)?;
    exchange(&mut kitchen, &mut shop, 0.5, &mut rng, &mut now)?;
    assert!(shop.has_just(&list, &["milk", "tea"]));

    // Cut off from each other, one removes milk while the other adds it again.
    shop.engine.write(&[remove("milk"), remove("tea")], now)?;
    kitchen.engine.write(&[add("milk"), add("eggs")], now)?;
    exchange(&mut kitchen, &mut shop, 1.0, &mut rng, &mut now)?;
    assert!(shop.has_just(&list, &[]));

    // The add wins, because the remove had not seen it.
    exchange(&mut kitchen, &mut shop, 0.5, &mut rng, &mut now)?;
    assert!(kitchen.has_just(&list, &["eggs", "milk"]));
    assert!(shop.has_just(&list, &["eggs", "milk"]));
    Ok(())
}
