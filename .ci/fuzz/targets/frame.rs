//! Frames from a neighbour, with time passing between them, at an engine that has some history and
//! an open wait. All that it says in return must be acceptable to a second engine.
#![no_main]

use std::time::Duration;

use dotset::{
    crdt::{Timestamp, Write},
    engine::{Engine, Now, Settings},
};

fn at(millis: u64) -> Now {
    Now::new(Duration::from_millis(millis), Timestamp::from_millis(millis))
}

/// Its ids and its writer are small numbers, so that the fuzzer can guess them.
fn engine(writer: u64) -> Engine {
    let mut settings = Settings::default();
    (settings.frame_bytes, settings.durable) = (200, false);
    Engine::new(settings, move || writer, at(0))
}

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, &[u8])>| {
    let set = "s".parse().unwrap();
    let (mut victim, mut witness) = (engine(1), engine(2));
    let history: Vec<_> = (0..100u8).map(|number| Write::add(&set, [number % 40])).collect();
    victim.write(&history, at(0)).unwrap();
    let link = victim.open_link("fuzzer".parse().unwrap(), at(0));
    let back = witness.open_link("victim".parse().unwrap(), at(0));
    victim.begin_wait(None, at(0));

    let mut millis = 0;
    for (pause, frame) in steps {
        millis += 10 * u64::from(pause);
        victim.handle_timeout(at(millis));
        while let Some(reply) = victim.poll_frame(&link, at(millis)) {
            witness.handle_frame(&back, &reply, at(millis)).unwrap();
        }
        if victim.handle_frame(&link, frame, at(millis)).is_err() {
            return;
        }
    }
});
