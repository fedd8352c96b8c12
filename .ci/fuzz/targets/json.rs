//! A grant as certificates hold it, a pair on the socket, and a record of `import`.
#![no_main]

mod stable;

use dotset::{
    Grant,
    socket::{JsonPair, Record},
};
use serde::{Serialize, de::DeserializeOwned};

/// A value of each type, in which the fuzzer's bytes take the place of one `@`.
const SAMPLES: [&str; 7] = [
    "@",
    r#"{"read":[@],"add":["a*"],"write":["b"],"quota":1}"#,
    r#"{"read":[],"add":[],"write":[],"quota":@}"#,
    r#"{"key":"k","value":@}"#,
    r#"{"set":"@","member":"m"}"#,
    r#"{"set":"s:map","member":"m","value":@}"#,
    r#"{"set":"s:remove-wins","member":"m",@}"#,
];

fn recode<T: Serialize + DeserializeOwned>(json: &[u8]) -> Option<Vec<u8>> {
    Some(serde_json::to_vec(&serde_json::from_slice::<T>(json).ok()?).unwrap())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    for json in SAMPLES.map(|sample| sample.replace('@', text)) {
        stable::assert_stable(json.as_bytes(), recode::<Grant>);
        stable::assert_stable(json.as_bytes(), recode::<JsonPair>);
        stable::assert_stable(json.as_bytes(), recode::<Record>);
    }
});
