//! A fault spec: parsed, printed, and put to work.
#![no_main]

use std::time::Duration;

use dotset::faults::{FaultSpec, Faults, Traffic};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<FaultSpec>() {
        Ok(spec) => {
            assert_eq!(spec.to_string().parse().as_ref(), Ok(&spec));
            let (mut faults, to) = (Faults::new(spec, 1), "b".parse().unwrap());
            faults.send(&to, (), Traffic::push(usize::MAX), Duration::ZERO);
            while faults.poll(&to, Duration::MAX).is_some() {}
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
