//! Finding the peer, and taking turns at the directory.

use std::fs;

use dotset::Peer;
use nix::sys::signal::Signal;

use crate::{
    hosts,
    support::{Device, Process, eventually},
};

#[test]
fn a_directory_that_was_never_set_up_is_an_error_and_is_not_made() {
    let device = Device::blank();
    device.run(&["add", "set", "x"]).fails_with("never set up");
    assert!(!device.dir.exists());
}

#[test]
fn a_command_that_overtakes_the_first_serve_waits_for_it() {
    let device = Device::blank();
    let add = Process::spawn(
        device
            .command(&["add", "set", "x"])
            .env("RUST_LOG", "dotset=debug"),
    );
    eventually("it has found nothing", || {
        add.stderr().contains("may be starting")
    });
    // So that it does not matter how long the peer takes to start.
    add.signal(Signal::SIGSTOP);
    let _peer = device.serve(&[]);
    add.signal(Signal::SIGCONT);
    add.finish().ok();
    assert_eq!(device.list("set"), ["x"]);
}

#[test]
fn watch_needs_a_running_peer() {
    Device::found("a")
        .run(&["watch", "set"])
        .fails_with("start `dotset serve`");
}

#[test]
fn commands_and_a_starting_peer_take_turns() {
    let (device, members) = (Device::found("a"), hosts(0..16));
    let add = |member: &String| device.spawn(&["add", "set", member]);
    let mut adds: Vec<_> = members[..8].iter().map(add).collect();
    let peer = device.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    adds.extend(members[8..].iter().map(add));
    assert!(peer.line().starts_with("listening on"));
    adds.into_iter().for_each(|add| drop(add.finish().ok()));
    assert_eq!(device.list("set"), members);
}

#[test]
fn a_second_peer_is_refused_and_the_first_goes_on() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    device
        .run(&["serve", "--listen", "127.0.0.1:0"])
        .fails_with("already runs");
    assert!(device.status()["listen"].is_string());
}

#[test]
fn a_deep_directory_works_also_after_a_kill() {
    let mut device = Device::blank();
    device.dir.push("deep/".repeat(50));
    let peer = device.serve(&[]);
    device.ok(&["add", "set", "running"]);
    drop(peer);
    assert!(
        fs::exists(device.dir.join("socket")).unwrap(),
        "a kill leaves the socket"
    );
    device.ok(&["add", "set", "stopped"]);

    let peer = device.serve(&[]);
    assert_eq!(device.status()["listen"], peer.address.to_string());
    assert_eq!(device.list("set"), ["running", "stopped"]);
    peer.stop();
    assert!(!fs::exists(device.dir.join("socket")).unwrap());
}

#[test]
fn the_command_line_works_on_an_app_once_it_opens_the_socket() {
    let (device, runtime) = (Device::blank(), tokio::runtime::Runtime::new().unwrap());
    let app = runtime
        .block_on(Peer::builder().dir(&device.dir).offline().start())
        .unwrap();
    device
        .run(&["list", "set", "--lock-timeout", "100ms"])
        .fails_with("opens no socket");

    runtime.block_on(app.open_socket()).unwrap();
    device.ok(&["add", "set", "x"]);
    assert!(app.strings("set").unwrap().contains("x"));

    let watch = device.spawn(&["watch", "set"]);
    assert_eq!(watch.line(), "+x");
    drop(app);
    eventually("a client does not keep the peer alive", || {
        watch.stderr().contains("lost the peer")
    });
    assert_eq!(device.list("set"), ["x"]);
}

#[test]
fn a_crowd_of_commands_gets_through_even_if_the_queue_stands_still() {
    let (device, members) = (Device::found("a"), hosts(0..40));
    let add_all = |set, members: &[String]| {
        let add = |member: &String| device.spawn(&["add", set, member]);
        let adds: Vec<_> = members.iter().map(add).collect();
        adds.into_iter().for_each(|add| drop(add.finish().ok()));
        assert_eq!(device.list(set), members);
    };
    add_all("queued", &members);
    // As a suspended command at the head of the queue would.
    let head = fs::File::open(&device.dir).unwrap();
    head.lock().unwrap();
    add_all("stuck", &members[..3]);
}

#[test]
fn a_peer_outlasts_the_deletion_of_its_socket_and_lock() {
    let device = Device::blank();
    let peer = device.serve(&[]);
    for file in ["socket", "lock"] {
        fs::remove_file(device.dir.join(file)).unwrap();
    }
    assert_eq!(device.status()["listen"], peer.address.to_string());
    assert!(peer.process.stderr().contains("socket was deleted"));
}

#[test]
fn a_deleted_store_refuses_writes_and_still_exports() {
    let device = Device::blank();
    let _peer = device.serve(&[]);
    device.ok(&["add", "set", "before"]);
    fs::remove_file(device.dir.join("store")).unwrap();
    device
        .run(&["add", "set", "after"])
        .fails_with("store was deleted");
    assert!(device.ok(&["status"]).contains("store was deleted"));
    assert!(device.ok(&["export"]).contains("before"));
}
