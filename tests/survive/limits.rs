//! Past a limit of `docs/limits.md` comes a refusal, under a cap on memory and time.

use std::{
    io::{self, Read},
    process::Command,
};

use crate::support::{Device, Outcome, Process, Serving, eventually};

/// 100 MB of data, and 30 seconds of processor time.
const CAPS: &str = "ulimit -d 100000; ulimit -t 30";

fn capped(device: &Device, caps: &str, args: &[&str]) -> Command {
    let mut command = Command::new("sh");
    let script = format!(r#"{caps}; exec "$0" "$@""#);
    command.args(["-c", &script, env!("CARGO_BIN_EXE_dotset")]);
    // Each thread's stack counts as data, and their number would depend on the machine.
    command.envs(["TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS"].map(|name| (name, "2")));
    command.env("DOTSET_DIR", &device.dir).args(args);
    command
}

fn run(device: &Device, args: &[&str], input: impl Read + Send + 'static) -> Outcome {
    Process::spawn_with_input(&mut capped(device, CAPS, args), input).finish()
}

/// The same line for ever.
fn endless(line: &str) -> impl Read + Send + 'static {
    struct Endless(io::Cursor<String>);

    impl Read for Endless {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            if self.0.position() == self.0.get_ref().len() as u64 {
                self.0.set_position(0);
            }
            self.0.read(buffer)
        }
    }

    Endless(io::Cursor::new(format!("{line}\n").repeat(64)))
}

#[test]
fn a_member_and_a_name_may_reach_their_limits_and_no_more() {
    let device = Device::found("a");
    let add = |name: usize, member: usize| {
        let args = ["add", &"s".repeat(name), &"m".repeat(member)];
        run(&device, &args, io::empty())
    };
    add(255, 16_385).fails_with("16384 bytes");
    add(256, 16_384).fails_with("255 bytes");
    assert_eq!(device.ok(&["export"]), "");
    add(255, 16_384).ok();
    assert_eq!(device.list(&"s".repeat(255)), ["m".repeat(16_384)]);

    let invite = |name: usize| run(&device, &["invite", &"d".repeat(name)], io::empty());
    invite(65).fails_with("64");
    invite(64).ok();
}

#[test]
fn an_import_is_held_to_the_same_limits() {
    let device = Device::found("a");
    for (name, member, limit) in [(256, 1, "255 bytes"), (1, 16_385, "16384 bytes")] {
        let record = serde_json::json!({ "set": "s".repeat(name), "member": "m".repeat(member) });
        run(&device, &["import", "-"], endless(&record.to_string())).fails_with(limit);
    }
}

#[test]
fn endless_good_lines_are_refused_when_memory_runs_out() {
    let (device, member) = (Device::found("a"), "m".repeat(16_000));
    let record = format!(r#"{{"set":"set","member":"{member}"}}"#);
    run(&device, &["add", "set", "--from", "-"], endless(&member)).fails_with("split the file");
    run(&device, &["import", "-"], endless(&record)).fails_with("split the file");
    assert_eq!(device.ok(&["export"]), "");
}

#[test]
#[ignore = "needs some seconds in a debug build"]
fn endless_blank_lines_are_refused() {
    let (device, input) = (Device::found("a"), io::repeat(b'\n'));
    run(&device, &["add", "set", "--from", "-"], input).fails_with("16 million lines");
}

#[test]
fn an_endless_script_schedule_or_invite_is_refused() {
    let device = Device::blank();
    for (args, cause) in [
        (["lab", "run", "-"], "at most"),
        (["chaos", "--replay", "/dev/stdin"], "at most"),
        (["init", "--join", "@-"], "too long"),
    ] {
        run(&device, &args, io::repeat(b'x')).fails_with(cause);
        run(&device, &args, endless("# more")).fails_with(cause);
    }
}

#[test]
fn a_peer_that_ran_out_of_descriptors_serves_again_once_its_clients_leave() {
    let (device, caps) = (Device::found("a"), format!("{CAPS}; ulimit -n 40"));
    let serve = ["serve", "--listen", "127.0.0.1:0"];
    let peer = Serving::start(&mut capped(&device, &caps, &serve));
    let connect = |_| dotset::socket::connect(&device.dir).unwrap();
    let crowd: Vec<_> = (0..100).map(connect).collect();
    eventually("the peer tells of it", || {
        peer.process.stderr().contains("Too many open files")
    });
    drop(crowd);
    device.ok(&["add", "set", "x"]);
    peer.stop();
}

#[test]
fn a_command_that_runs_out_of_descriptors_blames_nothing_else() {
    let (device, mut refusals) = (Device::found("a"), 0);
    for limit in 4..24 {
        let mut add = capped(&device, &format!("ulimit -n {limit}"), &["add", "set", "x"]);
        let outcome = Process::spawn(&mut add).finish();
        if outcome.code != Some(0) {
            refusals += 1;
            outcome.fails_with("Too many open files");
            assert!(
                !["check", "damaged"]
                    .iter()
                    .any(|word| outcome.stderr.contains(word)),
                "{outcome:?}"
            );
        }
    }
    assert!((1..20).contains(&refusals));
}
