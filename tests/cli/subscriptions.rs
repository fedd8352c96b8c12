//! `subscribe`, against a web server on loopback.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use serde_json::Value;

use crate::support::{Device, eventually};

/// It gives each request the same reply, as raw bytes.
#[derive(Clone)]
struct Server {
    url: String,
    reply: Arc<Mutex<Reply>>,
    /// The head of each request, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

#[derive(Clone)]
enum Reply {
    /// With an ETag, which it honours.
    List(String),
    Raw(String),
    /// The connection stays open after these bytes.
    Stalled(String),
}

impl Server {
    fn new(list: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}/list?key=secret", listener.local_addr().unwrap()),
            reply: Arc::new(Mutex::new(Reply::List(list.into()))),
            requests: Arc::default(),
        };
        let (reply, requests) = (server.reply.clone(), server.requests.clone());
        thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                let (head, reply) = (head.to_lowercase(), reply.lock().unwrap().clone());
                let text = match &reply {
                    Reply::List(list) => whole(list, &head),
                    Reply::Raw(text) | Reply::Stalled(text) => text.clone(),
                };
                requests.lock().unwrap().push(head);
                stream.write_all(text.as_bytes()).ok();
                stalled.extend(matches!(reply, Reply::Stalled(_)).then_some(stream));
            }
        });
        server
    }

    fn answer(&self, reply: Reply) {
        *self.reply.lock().unwrap() = reply;
    }

    fn conditional_requests(&self) -> usize {
        let requests = self.requests.lock().unwrap();
        requests
            .iter()
            .filter(|it| it.contains("if-none-match"))
            .count()
    }
}

fn whole(list: &str, request: &str) -> String {
    let tag = format!("\"{}\"", xxhash_rust::xxh3::xxh3_64(list.as_bytes()));
    match request.contains(&format!("if-none-match: {tag}")) {
        true => "HTTP/1.1 304 Not Modified\r\n\r\n".into(),
        false => format!(
            "HTTP/1.1 200 OK\r\nETag: {tag}\r\nContent-Length: {}\r\n\r\n{list}",
            list.len()
        ),
    }
}

fn addresses(count: usize) -> String {
    (0..count)
        .map(|n| format!("203.0.113.{n} ; REF{n}\n"))
        .collect()
}

fn job(device: &Device) -> Value {
    device.json(&["jobs"])[0].clone()
}

#[test]
fn the_peer_keeps_a_set_equal_to_its_list_across_restarts_until_it_is_told_to_stop() {
    let server = Server::new("id,host,seen\n1,Ads.Example,today\n");
    let device = Device::found("a");
    let outcome = device.run(&["subscribe", "ads", &server.url, "--every", "1s"]);
    assert!(
        outcome.stderr.contains("once `dotset serve` runs"),
        "{outcome:?}"
    );
    assert_eq!(device.list("ads"), ["ads.example"]);
    assert_eq!(device.ok(&["kind", "ads"]), "domain\n");

    let peer = device.serve(&[]);
    eventually("it asks whether the list has changed", || {
        server.conditional_requests() > 0
    });
    device
        .run(&["add", "ads", "by-hand.example"])
        .fails_with("its next load would undo");
    let record = r#"{"set":"ads","member":"by-hand.example"}"#;
    device.run_with_input(&["import", "-"], record).ok();
    eventually("an unchanged list still mends the set", || {
        device.list("ads") == ["ads.example"]
    });
    peer.stop();

    // The field was settled by the first load, so a second one with names is no puzzle.
    server.answer(Reply::List(
        "id,host,seen\n1,new.example,by.example\n".into(),
    ));
    let _peer = device.serve(&[]);
    eventually("the new list is loaded", || {
        device.list("ads") == ["new.example"]
    });
    eventually("the job is current", || job(&device)["state"] == "current");

    device.ok(&["unsubscribe", "ads"]);
    assert_eq!(device.json(&["jobs"]), serde_json::json!([]));
    assert_eq!(device.list("ads"), ["new.example"]);
    device
        .run(&["unsubscribe", "ads"])
        .fails_with("no subscription");
}

#[test]
fn a_bad_download_changes_nothing_and_fails_the_job_on_every_member() {
    let (list, hub) = (addresses(40), Device::found("hub"));
    let (server, _hub) = (Server::new(&list), hub.serve(&[]));
    let device = hub.invite("b");
    let _peer = device.serve(&[]);
    let flags = ["--every", "1s", "--timeout", "2s"];
    device.ok(&[&["subscribe", "drop", &server.url], &flags[..]].concat());
    let head = |headers: &str| format!("HTTP/1.1 200 OK\r\n{headers}\r\n{}", addresses(39));
    for (reply, cause) in [
        (Reply::Raw(head("Content-Length: 9999\r\n")), "cut off"),
        (Reply::Raw(head("Connection: close\r\n")), "no length"),
        (
            Reply::Raw(
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n8\r\n1.2.3.4\n\r\n".into(),
            ),
            "cut off",
        ),
        (
            Reply::Stalled(head("Content-Length: 9999999999\r\n")),
            "has over",
        ),
        (
            Reply::Stalled(head("Content-Length: 9999\r\n")),
            "took over",
        ),
        (
            Reply::Raw("HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n".into()),
            "503",
        ),
        (
            Reply::List("<!DOCTYPE html>\n<p>Try again later".into()),
            "web page",
        ),
        (Reply::List(addresses(12)), "28 of the 40"),
        (Reply::List(String::new()), "no members"),
    ] {
        server.answer(reply);
        eventually(cause, || {
            job(&device)["failure"].to_string().contains(cause)
        });
        assert_eq!(device.list("drop").len(), 40);
    }
    eventually("the hub's check fails", || {
        hub.run(&["status", "--check"]).code == Some(1)
    });
    assert!(!hub.ok(&["jobs", "--json"]).contains("secret"));
    server.answer(Reply::List(addresses(41)));
    eventually("it recovers", || {
        hub.run(&["status", "--check"]).code == Some(0)
    });
    assert_eq!(device.list("drop").len(), 41);

    hub.run(&["subscribe", "drop", &server.url])
        .fails_with("b subscribes to drop already");
    hub.run(&["unsubscribe", "drop"]).fails_with("is on b");
}

#[test]
fn a_first_load_that_fails_leaves_no_subscription() {
    let (server, device) = (Server::new("some words\n"), Device::found("a"));
    device
        .run(&["subscribe", "x", &server.url])
        .fails_with("--as");
    device
        .run(&["subscribe", "x", "list.txt"])
        .fails_with("https://");
    // The server speaks no TLS.
    server.answer(Reply::Raw("HTTP/1.1 200 OK\r\n\r\n".into()));
    let https = server.url.replace("http:", "https:");
    device
        .run(&["subscribe", "x", &https, "--timeout", "1s"])
        .fails_with("nothing was written");
    assert_eq!(device.ok(&["sets"]), "");
    assert!(!device.dir.join("subscriptions.json").exists());
}

#[test]
fn of_two_devices_that_subscribed_apart_one_goes_on_and_the_other_fails() {
    let (server, a) = (Server::new(&addresses(3)), Device::found("a"));
    let b = a.invite("b");
    for device in [&a, &b] {
        device.ok(&["subscribe", "drop", &server.url, "--every", "1s"]);
    }
    let hub = a.serve(&[]);
    let _b = b.serve(&["--peer", &hub.address.to_string()]);
    eventually("b gives way", || {
        a.ok(&["jobs", "--json"]).contains("a also subscribes")
    });
    assert_eq!(job(&a)["state"], "current");
}

#[test]
fn a_file_of_format_1_is_kept_to() {
    let (server, device) = (
        Server::new("a,b\n203.0.113.1,203.0.113.2\n"),
        Device::found("a"),
    );
    let saved = include_str!("../golden/subscriptions-v1.json").replace("URL", &server.url);
    fs::write(device.dir.join("subscriptions.json"), saved).unwrap();
    let _peer = device.serve(&[]);
    eventually("the saved field is loaded", || {
        device.list("drop") == ["203.0.113.2"]
    });
    assert!(
        device
            .ok(&["list", "drop", "--long"])
            .contains("from the web")
    );
}

#[test]
fn neither_a_false_rival_nor_a_job_that_cannot_start_holds_up_a_subscription() {
    let (server, hub) = (Server::new(&addresses(3)), Device::found("hub"));
    let _hub = hub.serve(&[]);
    let guest = hub.invite_with("aaa", &["--read", "other"]);
    let _guest = guest.serve(&[]);
    let _claims = [(&guest, "subscription", "x"), (&hub, "app", "clash")].map(|(device, kind, name)| {
        let mut socket = dotset::socket::connect(&device.dir).unwrap();
        let job = serde_json::json!({
            "op": "job", "kind": kind, "name": name, "sets": ["drop:add-wins"], "state": "current"
        });
        writeln!(socket, "{job}").unwrap();
        socket
    });
    eventually("the hub has heard", || hub.json(&["jobs"]).get(1).is_some());
    hub.run(&["subscribe", "clash", &server.url])
        .fails_with("does not keep it");
    hub.ok(&["subscribe", "drop", &server.url, "--every", "1s"]);
    server.answer(Reply::List(addresses(4)));
    eventually("it is loaded again", || hub.list("drop").len() == 4);
}
