//! A request on the socket, and so a grant as certificates hold it, a pair, and a record of `import`.
#![no_main]

mod stable;

/// Requests, in which the fuzzer's bytes take the place of one `@`.
const SAMPLES: [&str; 12] = [
    "@",
    r#"{"op":"invite","name":"n","grant":@}"#,
    r#"{"op":"invite","name":"n","grant":{"read":[@],"add":["a*"],"write":["b"],"quota":1}}"#,
    r#"{"op":"invite","name":"n","grant":{"read":[],"add":[],"write":[],"quota":@}}"#,
    r#"{"op":"grant","name":"n","grant":@}"#,
    r#"{"op":"rotate","keep":[@],"drop":["a"],"ca":"@"}"#,
    r#"{"op":"put","set":"s:map","pairs":[@]}"#,
    r#"{"op":"put","set":"s:map","pairs":[{"key":"k","value":@}]}"#,
    r#"{"op":"import","records":[@]}"#,
    r#"{"op":"import","records":[{"set":"@","member":"m"}]}"#,
    r#"{"op":"import","records":[{"set":"s:map","member":"m","value":@}]}"#,
    r#"{"op":"import","records":[{"set":"s:remove-wins","member":"m",@}]}"#,
];

libfuzzer_sys::fuzz_target!(|text: &str| {
    for json in SAMPLES.map(|sample| sample.replace('@', text)) {
        stable::assert_stable(json.as_bytes(), dotset::socket::recode_request);
    }
});
