//! The README's first command.

use crate::support::{Process, dotset};

#[test]
fn the_demo_tells_its_story_and_passes_its_checks() {
    let told = Process::spawn(dotset().arg("demo")).finish().ok();
    for line in [
        "B  {beacon}  live dots: A:1 B:1",
        "ok: B's concurrent add survives",
        "ok: C received it twice",
        "ok: no peer's state changed",
        "ok: the digests are equal",
    ] {
        assert!(told.contains(line), "{line:?} is not in:\n{told}");
    }
}
