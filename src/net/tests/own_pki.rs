use std::{fs, path::Path, process::Command};

use rcgen::PublicKeyData;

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
    let [ca, cert, key] = ["ca.pem", "b's laptop.pem", "b's laptop.key"].map(as_notepad_saves);
    let b = Host::start(open(Pki::new(ca, cert, key)), &[a.address()]).await;
    let _c = a.invite("c").await;
    until(|| b.is_connected("a") && b.is_connected("c")).await;
    a.roster.revoke(&name("c"), false).unwrap();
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

/// How to make an authority and one device with `openssl`.
#[derive(Clone, Copy)]
struct Recipe {
    authority_key: &'static str,
    authority_subject: &'static str,
    device_key: &'static str,
    digest: &'static str,
}

const P256: &str = "EC -pkeyopt ec_paramgen_curve:P-256";
const USUAL: Recipe = Recipe {
    authority_key: P256,
    authority_subject: "/CN=ca",
    device_key: P256,
    digest: "sha256",
};

impl Recipe {
    fn identity(self) -> Result<Identity, Error> {
        let Self {
            authority_key,
            authority_subject,
            device_key,
            digest,
        } = self;
        let script = format!(
            "openssl genpkey -out ca.key -algorithm {authority_key}
             openssl genpkey -out a.key -algorithm {device_key}
             openssl req -x509 -key ca.key -out ca.pem -subj '{authority_subject}'
             openssl req -x509 -CA ca.pem -CAkey ca.key -key a.key -out a.pem -subj /CN=a \
                 -{digest} -addext basicConstraints=CA:FALSE"
        );
        let dir = tempfile::tempdir().unwrap();
        let output = Command::new("sh")
            .args(["-ec", &script])
            .current_dir(&dir)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let read = |file| fs::read(dir.path().join(file)).unwrap();
        let pki = Pki::new(read("ca.pem"), read("a.pem"), read("a.key"));
        Identity::from_pki(&pki.with_authority_key(read("ca.key")))
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn an_authority_invites_whatever_its_subject() {
    for recipe in [
        Recipe {
            authority_subject: "/DC=com/DC=example/OU=a/OU=b/CN=ca",
            ..USUAL
        },
        Recipe {
            authority_subject: "/O=example+CN=ca",
            ..USUAL
        },
        Recipe {
            authority_key: "RSA",
            digest: "sha512",
            ..USUAL
        },
    ] {
        let a = Host::start(Roster::open(recipe.identity().unwrap(), None).unwrap(), &[]).await;
        let _b = a.invite("b").await;
        until(|| a.is_connected("b")).await;
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_key_or_signature_that_is_not_supported_is_named_as_such() {
    const P521: &str = "EC -pkeyopt ec_paramgen_curve:P-521";
    const RSA_1024: &str = "RSA -pkeyopt rsa_keygen_bits:1024";
    const RSA_2560: &str = "RSA -pkeyopt rsa_keygen_bits:2560";
    for (recipe, cause) in [
        (
            Recipe {
                digest: "sha512",
                ..USUAL
            },
            "a kind of signature",
        ),
        (
            Recipe {
                device_key: P521,
                ..USUAL
            },
            "device's key is of a kind",
        ),
        (
            Recipe {
                device_key: RSA_2560,
                ..USUAL
            },
            "device's key is of a kind",
        ),
        (
            Recipe {
                authority_key: P521,
                ..USUAL
            },
            "authority has a kind of key",
        ),
        (
            Recipe {
                authority_key: RSA_1024,
                ..USUAL
            },
            "authority has a kind of key",
        ),
        (
            Recipe {
                authority_key: RSA_2560,
                ..USUAL
            },
            "authority's key is of a kind",
        ),
    ] {
        let error = recipe.identity().unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_guest_passes_under_an_intermediate_that_may_certify_members() {
    use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose::*, IsCa, Issuer};
    let authority = |subject: &str, usages| {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, subject);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.extended_key_usages = usages;
        (params, new_key().unwrap())
    };
    let guest_under = |usages| {
        let ((root, root_key), (middle, middle_key)) =
            (authority("root", vec![]), authority("middle", usages));
        let authority = Blob(root.self_signed(&root_key).unwrap().der().to_vec());
        let middle = middle.signed_by(&middle_key, &Issuer::new(root, root_key));
        let (middle, key) = (Blob(middle.unwrap().der().to_vec()), new_key().unwrap());
        let signer = Signer::new(&middle, &Blob(middle_key.serialize_der())).unwrap();
        let grant = reading("dns");
        let leaf = signer.certify(&key.subject_public_key_info(), &name("g"), 0, Some(&grant));
        let credentials = Credentials {
            authority,
            chain: Certificate(vec![leaf.unwrap(), middle]),
            key: Blob(key.serialize_der()),
            ..Credentials::default()
        };
        Identity::verified(credentials, Vec::new())
    };
    assert!(guest_under(vec![ServerAuth, ClientAuth]).is_ok());
    let refusal = guest_under(vec![CodeSigning]).unwrap_err().to_string();
    assert!(
        refusal.contains("each intermediate must allow guests"),
        "{refusal}"
    );
}

#[test]
#[ignore = "needs openssl"]
fn openssl_at_its_strictest_accepts_a_certificate_from_after_a_hand_over() {
    let (dir, admin) = (tempfile::tempdir().unwrap(), founded("a"));
    admin.rotate(&RotateOptions::default()).unwrap();
    let device = invited(&admin, "b").identity().credentials().clone();
    let [leaf, hand_over] = &device.chain.0[..] else {
        panic!("{:?}", device.chain)
    };
    for (file, der) in [("ca", &device.authority), ("b", leaf), ("next", hand_over)] {
        fs::write(dir.path().join(file), &der.0).unwrap();
    }
    let script = "for f in ca b next; do openssl x509 -inform der -in $f -out $f.pem; done
        openssl verify -x509_strict -CAfile ca.pem -untrusted next.pem b.pem";
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(&dir)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn an_expired_authority_sets_up_no_device_and_one_that_is_set_up_is_told() {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let authority = Blob(params.self_signed(&key).unwrap().der().to_vec());
    let authority_key = Blob(key.serialize_der());
    let signer = Signer::new(&authority, &authority_key).unwrap();
    let device = new_key().unwrap();
    let certificate = signer.certify(&device.subject_public_key_info(), &name("a"), 0, None);
    let credentials = Credentials {
        authority,
        chain: Certificate(vec![certificate.unwrap()]),
        key: Blob(device.serialize_der()),
        authority_key: None,
        contacts: Vec::new(),
    };
    let error = Identity::verified(credentials.clone(), Vec::new()).unwrap_err();
    assert!(
        error.to_string().contains("certificate has expired"),
        "{error}"
    );

    let set_up_earlier = Identity::parse(credentials).unwrap();
    let a = Host::start(Roster::open(set_up_earlier, None).unwrap(), &[]).await;
    assert_eq!(a.network.notices(), [Notice::AuthorityExpired]);
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn the_recipe_makes_a_guest_and_a_certificate_that_is_half_a_members_is_refused() {
    const GRANT: &str = r#"{"read": ["dns"], "add": ["bans"], "write": [], "quota": 500}"#;
    let dir = tempfile::tempdir().unwrap();
    run_recipe(dir.path(), &["a"]);
    let recipe =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/certs/issue.sh")).unwrap();
    let issue = |device: &str, usage: &str| {
        let mut sh = Command::new("sh");
        sh.args(["-c", &recipe.replace("usage=$arc.1", usage), "sh"]);
        let output = sh
            .arg(dir.path())
            .arg(device)
            .env("GRANT", GRANT)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    let identity = |device: &str| {
        let read = |file: &str| fs::read(dir.path().join(file)).unwrap();
        let [certificate, key] = ["pem", "key"].map(|kind| read(&format!("{device}.{kind}")));
        Identity::from_pki(&Pki::new(read("ca.pem"), certificate, key))
    };
    issue("guest", "usage=$arc.1");
    let open = |device| Roster::open(identity(device).unwrap(), None).unwrap();
    let mut a = Host::start(open("a"), &[]).await;
    let _guest = Host::start(open("guest"), &[a.address()]).await;
    assert!(a.link().await.guest.is_some());
    let grant = serde_json::from_str(GRANT).unwrap();
    assert_eq!(
        a.roster.access_of(&name("guest")),
        Some(Access::Guest(grant))
    );

    for (device, usage) in [
        ("mixed", "usage=$arc.1,clientAuth"),
        ("member", "usage=serverAuth,clientAuth"),
    ] {
        issue(device, usage);
        let error = identity(device).unwrap_err().to_string();
        assert!(error.contains("no usage of a member's"), "{error}");
    }
}
