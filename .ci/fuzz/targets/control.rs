//! A control message, and the reason for which a connection was closed.
#![no_main]

mod stable;

use dotset::recode::{recode_control, recode_farewell};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    stable::assert_stable(bytes, recode_control);
    stable::assert_stable(bytes, recode_farewell);
});
