//! A block of the history.
#![no_main]

mod stable;

use dotset::recode::recode_history;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    stable::assert_stable(bytes, recode_history);
});
