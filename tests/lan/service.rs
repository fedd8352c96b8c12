//! Machines that run the files in contrib, and the commands of the manual.
//!
//! There is no systemd here. A unit's command runs with the account, capabilities and directories
//! that the unit gives it, but not in its sandbox. `.ci/package` runs the units themselves.

use std::{fs, process::Command};

use crate::{
    machine::{BINARY, Machine, until},
    network::{Host, Lan},
    support::{Outcome, Process, Serving},
};

pub const CONTRIB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/contrib");

// Accounts, as `setpriv` options. 61000 is the group `dotset`, and 61009 `dotset-readers`.
const SERVICE: &str = "--reuid 61000 --regid 61000 --groups 61009";
pub const ROOT: &str = "";
pub const OPERATOR: &str = "--reuid 61001 --regid 61001 --groups 61000";
pub const STRANGER: &str = "--reuid 61002 --regid 61002 --clear-groups";
pub const FIREWALL: &str =
    "--reuid 61003 --regid 61003 --groups 61009 --inh-caps +net_admin --ambient-caps +net_admin";

pub fn command_of(unit: &str) -> String {
    let unit = fs::read_to_string(format!("{CONTRIB}/systemd/{unit}")).unwrap();
    let command = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart="));
    command.unwrap().into()
}

/// The line of a page of the docs that has `words`.
pub fn documented(page: &str, words: &str) -> String {
    let page = fs::read_to_string(format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let line = page.lines().find(|line| line.contains(words));
    line.unwrap().trim_start_matches("sudo ").into()
}

impl Machine {
    /// One that has the binary and the accounts, and a directory that is not set up.
    pub fn installed(lan: &Lan, name: &str) -> Self {
        let mut machine = Self::blank(lan, name);
        let script = r#"install -d bin lib run; install "$1/fail2ban/dotset-unban" bin
                        ln "$0" bin 2>/dev/null || install "$0" bin
                        printf 'dotset:x:61000:\ndotset-readers:x:61009:\n' > group; chmod 644 group
                        install -d -o 61000 -g 61000 -m 700 lib/dotset
                        install -d -o 61000 -g 61000 run/dotset"#;
        let mut set_up = Command::new("sh");
        set_up.current_dir(machine.device.scratch());
        Process::spawn(set_up.args(["-ec", script, BINARY, CONTRIB]))
            .finish()
            .ok();
        machine.device.dir = machine.device.scratch().join("lib/dotset");
        machine
    }

    /// A founder whose peer runs as the service.
    pub fn hub(lan: &Lan) -> Self {
        let mut hub = Self::installed(lan, "hub");
        hub.dotset_as(SERVICE, "init --name hub").ok();
        hub.start_service();
        hub
    }

    /// A new machine of this one's group, invited with these flags, whose peer runs as the service.
    pub fn enrol(&self, lan: &Lan, name: &str, flags: &str) -> Self {
        let mut machine = Self::installed(lan, name);
        let invite = self.dotset_as(ROOT, &format!("invite {name} {flags}")).ok();
        machine
            .dotset_as(SERVICE, &format!("init --join {invite}"))
            .ok();
        machine.start_service();
        machine.ok(&["wait"]);
        machine
    }

    /// A guest with the grant that the recipes give a server.
    pub fn enrol_server(&self, lan: &Lan, name: &str) -> Self {
        let invite = documented("running/blocking.md", "invite web1");
        let flags = invite.split_once("web1 ").unwrap().1;
        self.enrol(lan, name, flags.split('>').next().unwrap())
    }

    pub fn service_command(&self) -> Command {
        let serve = format!("umask 077; exec {}", command_of("dotset.service"));
        let mut serve = self.as_account(SERVICE, &serve);
        serve.env("RUNTIME_DIRECTORY", "/run/dotset");
        serve
    }

    pub fn start_service(&mut self) {
        self.peer = Some(Serving::start(&mut self.service_command()));
    }

    /// The shipped unit's command, once its table is current.
    pub fn start_firewall(&self) -> Process {
        let command = format!("set -f; exec {}", command_of("dotset-firewall.service"));
        let firewall = Process::spawn(&mut self.as_account(FIREWALL, &command));
        until("the firewall is current", [self], |machine| {
            let jobs = machine.device.json(&["jobs"]);
            let mut jobs = jobs.as_array().unwrap().iter();
            jobs.any(|job| {
                job["device"] == *self.name
                    && job["kind"] == "firewall"
                    && job["state"] == "current"
            })
        });
        firewall
    }

    pub fn as_account(&self, account: &str, script: &str) -> Command {
        let mut command = self.host.command("sh");
        let enter = format!(
            "mount -n --bind bin /usr/local/bin; mount -n --bind group /etc/group
             mount -n --bind lib /var/lib; mount -n --bind run /run
             PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
             exec setpriv {account} sh -ec \"$0\""
        );
        command.current_dir(self.device.scratch());
        command
            .env("DOTSET_DIR", "/var/lib/dotset")
            .env("no_proxy", "*");
        command.args(["-ec", &enter, script]);
        command
    }

    pub fn spawn_as_root(&self, script: &str) -> Process {
        Process::spawn(&mut self.as_account(ROOT, script))
    }

    pub fn dotset_as(&self, account: &str, args: &str) -> Outcome {
        Process::spawn(&mut self.as_account(account, &format!("exec dotset {args}"))).finish()
    }

    /// What dotset's own table holds, if it is there.
    pub fn table(&self) -> String {
        self.host.sh("nft list table inet dotset 2>&1 || true")
    }

    pub fn passes_check(&self) -> bool {
        self.run(&["status", "--check"]).code == Some(0)
    }

    /// nginx, which serves the folder `www` with these directives in its `http` and `server` blocks.
    pub fn start_nginx(&self, http: &str, server: &str) -> Process {
        fs::create_dir_all(self.device.scratch().join("www")).unwrap();
        self.device.file("www/page", "");
        let settings = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{ access_log off; {http} server {{ listen 80; listen [::]:80; root www; {server} }} }}"
        );
        self.device.file("nginx.conf", settings);
        let mut nginx = self.host.command("sh");
        nginx.current_dir(self.device.scratch());
        let nginx =
            Process::spawn(nginx.args(["-c", "exec nginx -e stderr -p $PWD -c nginx.conf"]));
        until("nginx serves", [self], |_| {
            self.host.gets("127.0.0.1") == "200"
        });
        nginx
    }
}

/// Prints the HTTP status of a page at `server`, which is 000 if the packets are dropped.
pub fn fetch(server: &str) -> String {
    format!(
        "curl -s --noproxy '*' -m 2 -o /dev/null -w '%{{http_code}}' 'http://{server}/page' || true"
    )
}

impl Host {
    /// See [`fetch`].
    pub fn gets(&self, server: &str) -> String {
        self.sh(&fetch(server))
    }
}
