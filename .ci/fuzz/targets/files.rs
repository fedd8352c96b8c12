//! A block of the history, and the file `unsent`.
#![no_main]

mod stable;

use dotset::recode::{recode_history, recode_unsent};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    stable::assert_stable(bytes, recode_history);
    stable::assert_stable(bytes, recode_unsent);
});
