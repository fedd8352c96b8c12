use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
};

use serde_json::{Value, json};

use super::{DEADLINE, Device};

/// A program on a peer's local socket.
pub struct Caller(BufReader<UnixStream>);

impl Caller {
    pub fn connect(device: &Device) -> Self {
        Self::new(dotset::socket::connect(&device.dir).unwrap())
    }

    pub fn new(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// The line that ends the reply.
    pub fn call(&mut self, request: Value) -> Value {
        writeln!(self.0.get_mut(), "{request}").unwrap();
        let lines = (&mut self.0).lines();
        let mut replies = lines.map(|line| line.unwrap().parse::<Value>().unwrap());
        (replies.find(|reply| reply["ok"].is_object() || reply["error"].is_object())).unwrap()
    }

    /// Reports a job that acts on the set `bans`.
    #[track_caller]
    pub fn report(&mut self, name: &str, state: &str) {
        let job =
            json!({"op": "job", "kind": "app", "name": name, "sets": ["bans"], "state": state});
        assert_eq!(self.call(job), json!({"ok": {}}));
    }

    /// The addresses that are spared, each as `DEVICE ADDRESS`.
    pub fn spared(&mut self) -> Vec<String> {
        let reply = self.call(json!({"op": "spared"}));
        let addresses = reply["ok"]["addresses"].as_array().unwrap().iter();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        addresses
            .map(|each| text(&each["device"]) + " " + &text(&each["address"]))
            .collect()
    }
}
