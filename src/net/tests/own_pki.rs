use std::{fs, path::Path, process::Command};

use super::*;

fn run_recipe(dir: &Path, devices: &[&str]) {
    let recipe = concat!(env!("CARGO_MANIFEST_DIR"), "/certs/issue.sh");
    let output = Command::new("sh")
        .arg(recipe)
        .arg(dir)
        .args(devices)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn the_openssl_recipe_makes_a_group_that_connects_invites_and_revokes() {
    let dir = tempfile::tempdir().unwrap();
    run_recipe(dir.path(), &["a"]);
    run_recipe(dir.path(), &["b's laptop"]);
    run_recipe(&dir.path().join("other"), &["x"]);
    let read = |file: &str| fs::read_to_string(dir.path().join(file)).unwrap();
    let open = |pki: Pki| Roster::open(Identity::from_pki(&pki).unwrap(), None).unwrap();
    let as_notepad_saves = |file| format!("\u{feff}{}", read(file).replace('\n', "\r\n"));

    let pki = Pki::new(read("ca.pem"), read("a.pem"), read("a.key"));
    let a = Host::start(open(pki.clone().with_authority_key(read("ca.key"))), &[]).await;
    assert!(!a.roster.is_only_device());
    let [ca, cert, key] = ["ca.pem", "b's laptop.pem", "b's laptop.key"].map(as_notepad_saves);
    let b = Host::start(open(Pki::new(ca, cert, key)), &[a.address()]).await;
    let _c = a.invite("c").await;
    until(|| b.is_connected("a") && b.is_connected("c")).await;
    a.roster.revoke(&name("c")).unwrap();
    until(|| b.problem("c") == Some(Problem::Revoked)).await;

    for (wrong, cause) in [
        (
            Pki::new(read("other/ca.pem"), read("a.pem"), read("a.key")),
            "signed by the authority",
        ),
        (
            Pki::new(read("ca.pem"), read("a.pem"), read("other/x.key")),
            "device's key does not go",
        ),
        (
            Pki::new(read("ca.pem"), read("a.key"), read("a.pem")),
            "certificate is not whole PEM",
        ),
        (
            pki.with_authority_key(read("other/ca.key")),
            "authority's key does not go",
        ),
    ] {
        let error = Identity::from_pki(&wrong).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
