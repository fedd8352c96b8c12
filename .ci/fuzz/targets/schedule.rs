//! A chaos schedule: parsed and printed.
#![no_main]

mod stable;

use dotset::chaos::Schedule;

fn recode(bytes: &[u8]) -> Option<Vec<u8>> {
    let schedule: Schedule = str::from_utf8(bytes).ok()?.parse().ok()?;
    Some(schedule.to_string().into())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let starts = ["", "dotset-chaos 1\npeers 2\nguest ", "dotset-chaos 1\npeers 2\nguest add=s\n0s C "];
    for start in starts {
        stable::assert_stable(&[start.as_bytes(), bytes].concat(), recode);
    }
});
