//! A local network: hosts in network namespaces, on a bridge that has a namespace of its own.
//!
//! No namespace has a route out, so nothing here can reach the machine's own network.

use std::{
    io::Cursor,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::support::Process;

/// Deleted when dropped, and its interfaces and firewall rules with it.
struct Namespace(String);

impl Namespace {
    fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!(
            "dotset-test-{}-{}",
            std::process::id(),
            MADE.fetch_add(1, Relaxed)
        );
        Process::spawn(Command::new("ip").args(["netns", "add", &name]))
            .finish()
            .ok();
        Self(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0, program]);
        command
    }

    #[track_caller]
    fn feed(&self, program: &str, args: &[&str], input: &str) -> String {
        let input = Cursor::new(input.to_owned());
        Process::spawn_with_input(self.command(program).args(args), input)
            .finish()
            .ok()
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.feed("sh", &["-ec", script], "")
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        Command::new("ip")
            .args(["netns", "delete", &self.0])
            .status()
            .ok();
    }
}

/// Which addresses the hosts of a network have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Addressing {
    Ipv4,
    Ipv6,
    LinkLocal,
    /// All of the above, as most real hosts have.
    DualStack,
}

impl Addressing {
    /// From the ranges that are set aside for documentation.
    fn prefixes(self, number: u8) -> Vec<String> {
        let ipv4 = format!("192.0.2.{number}/24");
        let ipv6 = format!("2001:db8::{number}/64");
        let link_local = format!("fe80::{number}/64");
        match self {
            Self::Ipv4 => vec![ipv4],
            Self::Ipv6 => vec![ipv6, link_local],
            Self::LinkLocal => vec![link_local],
            Self::DualStack => vec![ipv4, ipv6, link_local],
        }
    }
}

#[derive(Clone)]
pub struct Lan(Arc<Switch>);

struct Switch {
    namespace: Namespace,
    addressing: Addressing,
    last_number: AtomicU8,
}

impl Lan {
    pub fn new(addressing: Addressing) -> Self {
        let namespace = Namespace::new();
        namespace.sh("ip link add name lan type bridge mcast_snooping 0
                      ip link set dev lan addrgenmode none
                      ip link set dev lan up");
        Self(Arc::new(Switch {
            namespace,
            addressing,
            last_number: AtomicU8::new(0),
        }))
    }

    /// Plugs in a new host.
    pub fn host(&self) -> Host {
        let number = self.fresh_number();
        let host = Host {
            lan: self.clone(),
            namespace: Namespace::new(),
            port: format!("port{number}"),
            number,
        };
        let (port, inside) = (&host.port, &host.namespace.0);
        self.0.namespace.sh(&format!(
            "ip link add name {port} type veth peer name eth0 netns {inside}
             ip link set dev {port} addrgenmode none
             ip link set dev {port} master lan up"
        ));
        host.sh(
            "ip link set dev lo up; ip link set dev eth0 addrgenmode none; ip link set dev eth0 up",
        );
        host.take_addresses();
        host
    }

    /// Replaces the nftables rules that every frame between two hosts must pass.
    pub fn filter(&self, rules: &str) {
        let ruleset = format!(
            "flush ruleset
             table bridge faults {{
                 chain forward {{
                     type filter hook forward priority 0
                     {rules}
                 }}
             }}"
        );
        self.0.namespace.feed("nft", &["-f", "-"], &ruleset);
    }

    pub fn heal(&self) {
        self.filter("");
    }

    /// From now on, only these pairs of hosts hear each other.
    pub fn allow_only(&self, pairs: &[(&Host, &Host)]) {
        let both_ways = pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
        let rules: String = both_ways
            .map(|(from, to)| format!("iifname {} oifname {} accept\n", from.port, to.port))
            .collect();
        self.filter(&(rules + "drop"));
    }

    /// The packets that each `counter` of the filter has seen.
    pub fn counters(&self) -> Vec<u64> {
        let ruleset = self.0.namespace.sh("nft list ruleset");
        let counts = ruleset.split("counter packets ").skip(1);
        counts
            .map(|rest| rest.split(' ').next().unwrap().parse().unwrap())
            .collect()
    }

    fn fresh_number(&self) -> u8 {
        self.0.last_number.fetch_add(1, Relaxed) + 1
    }
}

pub struct Host {
    lan: Lan,
    namespace: Namespace,
    /// Its end of the cable at the bridge.
    port: String,
    /// The last part of its addresses.
    number: u8,
}

impl Host {
    /// Runs on this host, and with mounts of its own.
    pub fn command(&self, program: &str) -> Command {
        self.namespace.command(program)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.namespace.sh(script)
    }

    pub fn ipv4(&self) -> String {
        format!("192.0.2.{}", self.number)
    }

    pub fn ipv6(&self) -> String {
        format!("2001:db8::{}", self.number)
    }

    /// Swaps every address for one that no host has had.
    pub fn change_address(&mut self) {
        self.number = self.lan.fresh_number();
        self.take_addresses();
    }

    /// Makes this host a home router. Every home has the same private addresses.
    pub fn with_host_behind_nat(self) -> Home {
        let closed = "chain in { type filter hook forward priority filter; iifname eth0 ct state new drop; }";
        Home {
            inside: self.route_for_another(closed),
            _router: Some(self),
        }
    }

    /// Gives this host a container, whose port 80 it publishes as 8080.
    pub fn with_container(&self) -> Home {
        let published = "chain in { type nat hook prerouting priority dstnat; iifname eth0 tcp dport 8080 dnat to 10.0.0.2:80; }";
        Home {
            inside: self.route_for_another(published),
            _router: None,
        }
    }

    /// A host behind this one's NAT. `chain` says what becomes of calls from outside.
    fn route_for_another(&self, chain: &str) -> Namespace {
        let inside = Namespace::new();
        self.sh(&format!(
            "ip link add name home type veth peer name eth0 netns {}
             ip address add 10.0.0.1/24 dev home
             ip link set dev home up
             echo 1 > /proc/sys/net/ipv4/ip_forward",
            inside.0
        ));
        let rules = format!(
            "table ip home {{
                chain out {{ type nat hook postrouting priority srcnat; oifname eth0 masquerade random; }}
                {chain}
            }}"
        );
        self.namespace.feed("nft", &["-f", "-"], &rules);
        inside.sh("ip link set dev lo up
                   ip address add 10.0.0.2/24 dev eth0
                   ip link set dev eth0 up
                   ip route add default via 10.0.0.1");
        inside
    }

    pub fn unplug(&self) {
        self.sh("ip link set dev eth0 down");
    }

    pub fn plug_in(&self) {
        self.sh("ip link set dev eth0 up");
        self.take_addresses();
    }

    fn take_addresses(&self) {
        let mut script = String::from("ip address flush dev eth0\n");
        for prefix in self.lan.0.addressing.prefixes(self.number) {
            let at_once = if prefix.contains(':') { "nodad" } else { "" };
            script += &format!("ip address add {prefix} dev eth0 {at_once}\n");
        }
        self.sh(&script);
    }
}

/// A host that calls out through a router.
pub struct Home {
    _router: Option<Host>,
    inside: Namespace,
}

impl Home {
    pub fn command(&self, program: &str) -> Command {
        self.inside.command(program)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.inside.sh(script)
    }
}
