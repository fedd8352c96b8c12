//! A lab script: parsed, and run on the kernel that it names.
#![no_main]

use dotset::lab::{Lab, Script};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let outcome = text
        .parse::<Script>()
        .and_then(|script| match Lab::builtin(script.setup()) {
            Ok(lab) => lab.run(&script),
            Err(_) => Ok(Vec::new()),
        });
    if let Err(error) = outcome {
        assert!(!error.to_string().contains(char::is_control));
    }
});
