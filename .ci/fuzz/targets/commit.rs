//! An engine's commits, loaded by a member and by a guest, and saved again.
#![no_main]

mod stable;

use std::time::Duration;

use dotset::{
    Grant,
    crdt::Timestamp,
    engine::{Engine, Now, Settings},
};

fn recode(commit: &[u8], grant: &Option<Grant>) -> Option<Vec<u8>> {
    let (mut settings, now) = (Settings::default(), Now::new(Duration::ZERO, Timestamp::default()));
    settings.grant = grant.clone();
    Some(Engine::open([commit], settings, || 1, now).ok()?.snapshot().to_bytes())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let grants = [None, Some(Grant::default().with_quota(0))];
    assert!(grants.iter().any(|grant| recode(bytes, grant).is_none()));
    for grant in &grants {
        stable::assert_stable(bytes, |commit| recode(commit, grant));
    }
});
