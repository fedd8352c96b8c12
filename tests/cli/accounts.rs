//! A service's account, an operator's, and a stranger's.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
};

use serde_json::json;

use crate::support::{Device, Outcome, Process, Serving, eventually, without_authors};

const OPERATORS: u32 = 61_000;
const OPERATOR: (u32, u32) = (61_001, OPERATORS);
const STRANGER: (u32, u32) = (61_002, 61_002);
const SERVICE: (u32, u32) = (61_003, OPERATORS);
const READERS: u32 = 61_004;

/// A device whose scratch directory, with a copy of the binary, is open to every account.
fn public_device() -> (Device, PathBuf) {
    let device = Device::blank();
    fs::set_permissions(device.scratch(), Permissions::from_mode(0o755)).unwrap();
    chown(device.scratch(), Some(SERVICE.0), None).unwrap();
    let binary = device.scratch().join("bin");
    // By another process, so that no thread here forks while the copy is open for writing.
    Process::spawn(
        Command::new("install")
            .args(["-m755", env!("CARGO_BIN_EXE_dotset")])
            .arg(&binary),
    )
    .finish()
    .ok();
    (device, binary)
}

#[test]
#[ignore = "needs root"]
fn a_socket_group_reaches_the_peer_and_never_the_keys() {
    let (device, binary) = public_device();
    let command = |(user, group), args: &[&str]| {
        let mut command = Command::new(&binary);
        command
            .uid(user)
            .gid(group)
            .env("DOTSET_DIR", &device.dir)
            .args(args);
        command
    };
    let run = |account, args: &[&str]| Process::spawn(&mut command(account, args)).finish();
    let serve = |args: &[&str]| {
        Serving::start(command(SERVICE, &["serve", "--listen", "127.0.0.1:0"]).args(args))
    };

    let peer = serve(&["--socket-group", &OPERATORS.to_string()]);
    run(OPERATOR, &["add", "set", "x"]).ok();
    run(OPERATOR, &["invite", "b", "--admin"]).fails_with("use sudo");
    run(OPERATOR, &["backup", "-"]).fails_with("use sudo");
    run(STRANGER, &["list", "set"]).fails_with("--socket-group");
    assert_eq!(device.list("set"), ["x"]);
    assert_eq!(fs::metadata(&device.dir).unwrap().mode() & 0o777, 0o710);
    for file in fs::read_dir(&device.dir)
        .unwrap()
        .map(Result::unwrap)
        .filter(|file| file.file_name() != "socket")
    {
        assert_eq!(file.metadata().unwrap().mode() & 0o077, 0, "{file:?}");
    }

    peer.stop();
    run(OPERATOR, &["list", "set"]).fails_with("--socket-group");
    device.ok(&["invite", "b"]);
    let _peer = serve(&[]);
    run(OPERATOR, &["list", "set"]).fails_with("--socket-group");
}

#[test]
#[ignore = "needs root"]
fn a_service_keeps_its_directory_private_and_is_found_by_it() {
    let (device, binary) = public_device();
    // As systemd would start it, with a /run of the test's own.
    let script = format!(
        "mount -t tmpfs none /run && mkdir -m755 /run/device && \
         RUNTIME_DIRECTORY=/run/device exec \"$0\" serve --listen 127.0.0.1:0 --socket-group {OPERATORS}"
    );
    let mut service = Command::new("unshare");
    let peer = Serving::start(
        service
            .args(["--mount", "sh", "-c", &script])
            .arg(&binary)
            .env("DOTSET_DIR", &device.dir),
    );
    let run = |(user, group): (u32, u32), dir: &str, args: &[&str]| -> Outcome {
        let mut command = Command::new("nsenter");
        command.args([
            "--mount",
            &format!("-t{}", peer.process.id()),
            &format!("-S{user}"),
            &format!("-G{group}"),
        ]);
        Process::spawn(command.arg(&binary).args(["--dir", dir]).args(args)).finish()
    };

    let dir = device.dir.to_str().unwrap();
    run(OPERATOR, dir, &["add", "set", "x"]).ok();
    assert_eq!(run(OPERATOR, "/run/device", &["list", "set"]).ok(), "x\n");
    run(STRANGER, dir, &["list", "set"]).fails_with("--socket-group");
    run(OPERATOR, &format!("{dir}/other/device"), &["list", "set"]).fails_with("--socket-group");
    assert_eq!(fs::metadata(dir).unwrap().mode() & 0o777, 0o700);
    assert!(device.status()["listen"].is_string());
}

#[test]
#[ignore = "needs root"]
fn what_root_makes_in_a_services_directory_belongs_to_the_service() {
    let (device, binary) = public_device();
    fs::create_dir(&device.dir).unwrap();
    chown(&device.dir, Some(SERVICE.0), Some(SERVICE.1)).unwrap();
    let service_adds = || {
        let mut command = Command::new(&binary);
        command
            .uid(SERVICE.0)
            .gid(SERVICE.1)
            .env("DOTSET_DIR", &device.dir);
        Process::spawn(command.args(["add", "set", "x"]))
            .finish()
            .ok();
    };
    device.ok(&["init"]);
    device.ok(&["invite", "b"]);
    service_adds();
    for file in ["store", "lock"] {
        fs::remove_file(device.dir.join(file)).unwrap();
    }
    assert!(device.list("set").is_empty());
    service_adds();
}

#[test]
#[ignore = "needs root"]
fn a_read_only_mount_can_be_read_and_says_why_it_cannot_be_written() {
    let device = Device::found("a");
    device.ok(&["add", "set", "x"]);
    let run = |args: &[&str]| {
        let script = r#"mount --bind -o ro "$DOTSET_DIR" "$DOTSET_DIR" && exec "$0" "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_dotset")]);
        Process::spawn(command.args(args).env("DOTSET_DIR", &device.dir)).finish()
    };
    assert_eq!(run(&["list", "set"]).ok(), "x\n");
    run(&["add", "set", "y"]).fails_with("Read-only file system");
    run(&["serve", "--listen", "127.0.0.1:0"]).fails_with("Read-only file system");
    fs::remove_file(device.dir.join("lock")).unwrap();
    assert_eq!(
        without_authors(&run(&["export"]).ok()),
        "{\"set\":\"set\",\"member\":\"x\"}\n"
    );
}

#[test]
#[ignore = "needs root"]
fn a_reader_by_a_supplementary_group_reads_and_reports_under_a_changing_uid() {
    let (device, binary) = public_device();
    let [operators, readers] = [OPERATORS, READERS].map(|group| group.to_string());
    let _peer = device.serve(&["--socket-group", &operators, "--reader-group", &readers]);
    device.ok(&["add", "set", "x"]);
    let spawn = |user: u32, group: &str, args: &[&str]| {
        let mut command = Command::new("setpriv");
        command.args([
            format!("--reuid={user}"),
            format!("--regid={user}"),
            format!("--groups={group}"),
        ]);
        Process::spawn(
            command
                .arg(&binary)
                .args(args)
                .env("DOTSET_DIR", &device.dir),
        )
    };
    let read = |args: &[&str]| spawn(61_200, &readers, args).finish();
    assert_eq!(read(&["list", "set"]).ok(), "x\n");
    read(&["clear", "set"]).fails_with("may only read");
    read(&["faults", "drop=1"]).fails_with("may only read");
    spawn(OPERATOR.0, &operators, &["add", "set", "y"])
        .finish()
        .ok();
    spawn(STRANGER.0, "61002", &["list", "set"])
        .finish()
        .fails_with("--reader-group");
    for file in fs::read_dir(&device.dir).unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().mode() & 0o007, 0, "{file:?}");
    }

    let out = device.scratch().join("out");
    fs::create_dir(&out).unwrap();
    fs::set_permissions(&out, Permissions::from_mode(0o777)).unwrap();
    let file = out.join("file").display().to_string();
    let until_state =
        |state: &str| eventually(state, || device.json(&["jobs"])[0]["state"] == state);
    for user in [61_201, 61_202] {
        let mirror = spawn(user, &readers, &["mirror", "set", &file]);
        until_state("current");
        drop(mirror);
        until_state("stopped");
        fs::remove_file(&file).unwrap();
    }
    read(&["jobs", "--forget", &file]).fails_with("another account");
    let daemon = spawn(1, &readers, &["mirror", "set", &file]);
    daemon.finish().fails_with("another account");
    spawn(OPERATOR.0, &operators, &["jobs", "--forget", &file])
        .finish()
        .ok();
    assert_eq!(device.json(&["jobs"]), json!([]));
}
