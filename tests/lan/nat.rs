//! Devices behind NAT: through a hub, and with the iroh example and no third peer.

use std::path::Path;

use crate::{
    machine::{BINARY, Machine},
    network::{Addressing, Home, Lan},
    support::{Device, Process, Serving, eventually},
};

fn example(name: &str) -> String {
    let path = format!(
        "{}/examples/iroh/target/debug/examples/{name}",
        env!("CARGO_MANIFEST_DIR")
    );
    assert!(
        Path::new(&path).exists(),
        "run `cargo build --examples` in examples/iroh first"
    );
    path
}

#[test]
#[ignore = "needs root"]
fn a_device_joins_through_a_hub_when_its_admin_is_behind_nat() {
    let internet = Lan::new(Addressing::Ipv4);
    let homes = [(); 2].map(|()| internet.host().with_host_behind_nat());
    let serve = |home: &Home, device: &Device, args: &[&str]| {
        let mut serve = home.command(BINARY);
        Serving::start(serve.arg("--dir").arg(&device.dir).arg("serve").args(args))
    };
    let admin = Device::found("admin");
    admin.ok(&["add", "set", "from the admin"]);
    let mut hub = Machine::join(&internet, "hub", &admin.ok(&["invite", "hub"]));
    hub.start(&[]);
    let _admins_peer = serve(&homes[0], &admin, &["--peer", &hub.host.ipv4()]);
    admin.ok(&["wait"]);

    let device = admin.invite("laptop");
    let _devices_peer = serve(&homes[1], &device, &[]);
    device.ok(&["wait"]);
    assert_eq!(device.list("set"), ["from the admin"]);
}

#[test]
#[ignore = "needs root, and the iroh example built"]
fn two_devices_behind_separate_nats_sync_over_iroh() {
    let internet = Lan::new(Addressing::Ipv4);
    let server = internet.host();
    let listen = format!("{}:3340", server.ipv4());
    let relay = Process::spawn(server.command(&example("relay")).arg(listen));
    let url = relay.line();
    let homes = [(); 2].map(|()| internet.host().with_host_behind_nat());

    let a = Device::found("a");
    let b = a.invite("b");
    let members: Vec<_> = (0..20_000).map(|n| format!("{n:050}")).collect();
    a.ok(&[
        "add",
        "set",
        "--from",
        &a.file("members", members.join("\n")),
    ]);
    let start = |home: usize, device: &Device, other: &[&str]| {
        let mut sync = homes[home].command(&example("sync"));
        Process::spawn(
            sync.args(["--relay", &url, "--dir"])
                .arg(&device.dir)
                .args(other),
        )
    };
    let first = start(0, &a, &[]);
    let id = first.line();
    let second = start(1, &b, &[&id]);
    second.line();
    b.ok(&["wait", "--peers", "1", "--timeout", "50s"]);
    assert_eq!(b.list("set"), members);

    // The caller finds the other again after a restart.
    drop(first);
    b.ok(&["add", "reply", "x"]);
    let again = start(0, &a, &[]);
    assert_eq!(again.line(), id);
    eventually("the write comes back", || a.list("reply") == ["x"]);
}
