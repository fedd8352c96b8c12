//! The local socket's protocol, and its guards.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::Shutdown,
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    process::Command,
    thread,
};

use serde_json::{Value, json};

use crate::{
    hosts, lines,
    support::{DEADLINE, Device, Process, Serving, eventually},
};

struct Client(BufReader<UnixStream>);

impl Client {
    fn connect(device: &Device) -> Self {
        let stream = dotset::socket::connect(&device.dir).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// The peer may rightly hang up part way.
    fn send(&mut self, line: impl AsRef<[u8]>) -> &mut Self {
        self.0
            .get_mut()
            .write_all(&[line.as_ref(), b"\n"].concat())
            .ok();
        self
    }

    /// Empty once the peer has hung up.
    fn line(&mut self) -> String {
        let mut line = String::new();
        if let Err(error) = self.0.read_line(&mut line) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        line.trim_end().into()
    }

    fn reply(&mut self) -> Value {
        self.line().parse().unwrap()
    }
}

fn running() -> (Device, Serving) {
    let device = Device::blank();
    let peer = device.serve(&[]);
    (device, peer)
}

#[test]
fn the_documented_conversation_holds() {
    let (device, _peer) = running();
    let (mut client, mut replies) = (Client::connect(&device), 0);
    for line in include_str!("../../docs/building/socket.md").lines() {
        if let Some(request) = line.strip_prefix("→ ") {
            client.send(request);
        } else if let Some(reply) = line.strip_prefix("← ") {
            assert_eq!(client.reply(), reply.parse::<Value>().unwrap());
            replies += 1;
        }
    }
    assert!(replies >= 10);
}

#[test]
fn standings_name_each_set_and_mark_where_batches_end() {
    let (device, _peer) = running();
    let mut client = Client::connect(&device);
    client.send(r#"{"op":"standings","sets":["a","b*"],"follow":true}"#);
    let mut expect = |lines: &[&str]| {
        lines
            .iter()
            .for_each(|line| assert_eq!(client.line(), *line))
    };
    expect(&[r#"{"snapshot":{"count":0}}"#]);
    device.ok(&["add", "unwatched", "x"]);
    let set = r#"{"set":"b2:remove-wins"}"#;
    let record = |deadline: u64| {
        format!(r#"{{"set":"b2:remove-wins","member":"y","expires_ms":{deadline}}}"#)
    };
    // The second only renews the deadline, which no `watch` would tell.
    for deadline in [9_000_000_000_000, 9_000_000_000_001] {
        device
            .run_with_input(&["import", "-"], record(deadline))
            .ok();
        let standing = format!(r#"{{"standings":[{{"member":"y","expires_ms":{deadline}}}]}}"#);
        expect(&[set, &standing, r#"{"batch_end":{}}"#]);
    }
    device.ok(&["remove", "b2:remove-wins", "y"]);
    expect(&[set, r#"{"standings":[{"member":"y","gone":true}]}"#]);
}

#[test]
fn only_the_owner_has_any_right_to_the_socket_whatever_the_umask() {
    let device = Device::blank();
    let mut lax = Command::new("sh");
    lax.args([
        "-c",
        r#"umask 0; exec "$0" serve --listen 127.0.0.1:0"#,
        env!("CARGO_BIN_EXE_dotset"),
    ]);
    let _peer = Serving::start(lax.env("DOTSET_DIR", &device.dir));
    assert_eq!(
        fs::metadata(device.dir.join("socket"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

#[test]
fn garbage_gets_an_error_and_ends_only_its_own_connection() {
    let (device, _peer) = running();
    let mut bystander = Client::connect(&device);
    let garbage: [(Vec<u8>, &str); 9] = [
        (br#"{"op":"import","members":[]}"#.into(), "bad_request"),
        (b"\xff\x00".into(), "bad_request"),
        (b"[".repeat(100_000), "bad_request"),
        (
            br#"{"op":"add","set":"s","members":["x"],"ttl":5}"#.into(),
            "bad_request",
        ),
        (
            br#"{"op":"add","set":"s","members":[{"hex":"f"}]}"#.into(),
            "bad_request",
        ),
        (br#"{"members":["x"]}"#.into(), "bad_request"),
        (
            br#"{"op":"add","set":"s","members":["x"],"more":true}
                {"members":[],"pairs":[]}"#
                .into(),
            "bad_request",
        ),
        (br#"{"op":"dance","fast":true}"#.into(), "unknown_op"),
        (vec![b'x'; 3 << 20], "too_large"),
    ];
    for (line, code) in garbage {
        let mut client = Client::connect(&device);
        assert_eq!(client.send(line).reply()["error"]["code"], code);
        assert_eq!(client.line(), "");
    }
    assert_eq!(
        bystander.send(r#"{"op":"sets"}"#).reply(),
        json!({ "ok": { "count": 0 } })
    );
}

/// Stands in for a peer of another release, and returns all that its first client sent.
fn peer_of_another_release(device: &Device) -> thread::JoinHandle<Vec<String>> {
    fs::remove_file(device.dir.join("socket")).ok();
    let listener = UnixListener::bind(device.dir.join("socket")).unwrap();
    thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        let greeting = json!({ "protocol": 1, "version": "0.0.1", "name": "a", "dir": null });
        let answer = |_: &String| writeln!(&stream, "{}", json!({ "ok": greeting })).unwrap();
        let requests = BufReader::new(&stream).lines().map_while(Result::ok);
        requests.inspect(answer).collect()
    })
}

#[test]
fn a_command_asks_nothing_of_a_peer_of_another_release_and_says_to_restart_it() {
    let device = Device::found("a");
    for command in [
        &["contains", "set", "x"][..],
        &["add", "set", "x"],
        &["status", "--check"],
    ] {
        let peer = peer_of_another_release(&device);
        let outcome = device.run(command);
        assert!(outcome.stderr.contains("is dotset 0.0.1"), "{outcome:?}");
        outcome.fails_with("restart the peer");
        assert_eq!(peer.join().unwrap(), [r#"{"op":"hello"}"#]);
    }
}

#[test]
fn a_watch_ends_when_its_peer_comes_back_as_another_release() {
    let (device, peer) = running();
    device.ok(&["add", "set", "x"]);
    let watch = device.spawn(&["watch", "set"]);
    assert_eq!(watch.line(), "+x");
    peer.stop();
    let _other = peer_of_another_release(&device);
    watch.finish().fails_with("restart the peer");
}

#[test]
fn a_write_that_is_cut_short_writes_nothing() {
    let (device, _peer) = running();
    device.ok(&["add", "set", "kept"]);
    let mut client = Client::connect(&device);
    client.send(r#"{"op":"replace","set":"set","members":["half"],"more":true}"#);
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.line(), "");
    assert_eq!(device.list("set"), ["kept"]);
}

#[test]
fn clients_that_never_read_hold_up_neither_others_nor_the_peers_stop() {
    let (device, peer) = running();
    device
        .run_with_input(&["add", "set", "--from", "-"], lines(&hosts(0..30_000)))
        .ok();
    let _deaf = ["list", "watch"].map(|op| {
        let mut client = Client::connect(&device);
        assert!(
            client
                .send(json!({ "op": op, "set": "set" }).to_string())
                .reply()["members"]
                .is_array()
        );
        client
    });
    device.ok(&["add", "set", "more"]);
    assert_eq!(device.list("set").len(), 30_001);
    peer.stop();
}

#[test]
fn idle_clients_give_way_when_the_peer_is_full() {
    let (device, _peer) = running();
    let _idle: Vec<_> = (0..300).map(|_| Client::connect(&device)).collect();
    device.ok(&["add", "set", "x"]);
}

#[test]
fn watchers_are_bounded_and_free_their_places_when_they_leave() {
    let (device, _peer) = running();
    let watch = || {
        let mut client = Client::connect(&device);
        let reply = client.send(r#"{"op":"watch","set":"set"}"#).reply();
        (client, reply)
    };
    let watchers: Vec<_> = (0..256).map(|_| watch()).collect();
    assert!(
        watchers
            .iter()
            .all(|(_, reply)| reply["snapshot"].is_object())
    );
    assert_eq!(watch().1["error"]["code"], "busy");
    drop(watchers);
    eventually("there is room again", || watch().1["snapshot"].is_object());
}

#[test]
#[ignore = "needs Python"]
fn the_python_client_writes_reads_and_watches() {
    let (device, _peer) = running();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/client.py");
    let python = Process::spawn(Command::new("python3").arg(script).arg(&device.dir));
    assert_eq!(python.line(), r"banned: ['203.0.113.7', b'\xff\x00']");
    assert_eq!(python.line(), "watching 2 members");
    device.ok(&["remove", "banned", "203.0.113.7"]);
    assert_eq!(python.line(), "removed '203.0.113.7'");
}

#[test]
fn newcomers_to_a_full_peer_do_not_wait_in_turn() {
    let (device, _peer) = running();
    let watch = |_| {
        let mut client = Client::connect(&device);
        assert!(client.send(r#"{"op":"watch","set":"set"}"#).reply()["snapshot"].is_object());
        client
    };
    let _watchers: Vec<_> = (0..256).map(watch).collect();
    // In turn, the last would hear nothing within the deadline.
    let newcomers: Vec<_> = (0..40).map(|_| Client::connect(&device)).collect();
    for mut client in newcomers.into_iter().rev() {
        assert_eq!(client.reply()["error"]["code"], "busy");
    }
}

#[test]
#[ignore = "needs some seconds in a debug build"]
fn slow_readers_of_long_members_stay_within_the_budget() {
    let (device, peer) = running();
    let members: Vec<_> = (0..10_000).map(|n| format!("{n:016384}")).collect();
    device
        .run_with_input(&["add", "set", "--from", "-"], lines(&members))
        .ok();
    let kibibytes = |field: &str| -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", peer.process.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let before = kibibytes("VmRSS");
    let ask = |op| {
        let mut client = Client::connect(&device);
        client.send(json!({ "op": op, "set": "set" }).to_string());
        client
    };
    let mut slow = ["list", "watch"]
        .repeat(10)
        .into_iter()
        .map(ask)
        .collect::<Vec<_>>();
    let replies: Vec<_> = slow.iter_mut().map(Client::reply).collect();
    let served = replies
        .iter()
        .filter(|reply| reply["members"].is_array())
        .count();
    let busy = replies
        .iter()
        .filter(|reply| reply["error"]["code"] == "busy")
        .count();
    assert_eq!((served, busy), (13, 7));
    let growth = kibibytes("VmHWM") - before;
    println!("the peer grew by {} MiB", growth >> 10);
    // Each request has its first 4 MiB free.
    assert!(growth < (2048 + 20 * 4) << 10);
}
