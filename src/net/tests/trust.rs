use std::sync::Arc;

use futures_util::{FutureExt, future::join_all};
use rcgen::PublicKeyData;
use rustls::{
    SignatureScheme,
    client::{ResolvesClientCert, Resumption},
    sign::CertifiedKey,
};

use super::*;
use crate::net::{
    control::ControlMessage,
    testing::{MockMember, dial, handshake, member_tls},
};

#[tokio::test]
async fn another_group_gets_no_link_and_both_sides_say_why() {
    let a = Host::start(founded("a"), &[]).await;
    let b = Host::start(founded("b"), &[a.address()]).await;
    let another_group = |host: &Host| Problem::AnotherGroup {
        address: host.address(),
    };
    let failed = Notice::PeerFailed {
        peer: a.address().to_string(),
        problem: another_group(&a),
    };
    until(|| b.network.notices() == [failed.clone()]).await;
    until(|| {
        a.network.notices()
            == [Notice::Refused {
                problem: another_group(&b),
            }]
    })
    .await;
    assert!(a.links.is_empty() && b.links.is_empty() && a.roster.devices().is_empty());
}

#[derive(Debug)]
struct Presents(Option<Arc<CertifiedKey>>);

impl ResolvesClientCert for Presents {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.clone()
    }

    fn has_certs(&self) -> bool {
        self.0.is_some()
    }
}

/// Why the server turned a caller down. A client's own handshake can end before that.
async fn refusal_of(tls: rustls::ClientConfig, address: SocketAddr) -> Option<Problem> {
    let error = match handshake(tls, address).await {
        Ok(connection) => soon(connection.closed()).await,
        Err(error) => error,
    };
    diagnosis::refusal(&error, address)
}

#[tokio::test]
async fn a_caller_with_no_certificate_or_a_foreign_one_is_refused() {
    let a = Host::start(founded("a"), &[]).await;
    let mut tls = member_tls(&a.roster.identity());
    tls.client_auth_cert_resolver = Arc::new(Presents(None));
    let connection = handshake(tls.clone(), a.address()).await.unwrap();
    assert!(
        soon(connection.closed())
            .await
            .to_string()
            .contains("no certificate")
    );

    let foreign = founded("b").identity().certified_key().unwrap().clone();
    tls.client_auth_cert_resolver = Arc::new(Presents(Some(foreign)));
    assert!(matches!(
        refusal_of(tls, a.address()).await,
        Some(Problem::AnotherGroup { .. })
    ));
    assert!(a.links.is_empty());
}

#[tokio::test]
async fn a_certificate_that_a_member_signed_is_refused() {
    let a = Host::start(founded("a"), &[]).await;
    let member = invited(&a.roster, "b");
    let own = member.identity().credentials().clone();
    let (signer, key) = (
        Signer::new(&own.chain.0[0], &own.key).unwrap(),
        new_key().unwrap(),
    );
    let forged = signer.certify(&key.subject_public_key_info(), &name("c"), 0, None);
    let chain = vec![
        forged.unwrap().as_certificate(),
        own.chain.0[0].as_certificate(),
    ];
    let key = CertifiedKey::from_der(chain, key.serialize_der().try_into().unwrap(), &provider());

    let mut tls = member_tls(&member.identity());
    tls.client_auth_cert_resolver = Arc::new(Presents(Some(Arc::new(key.unwrap()))));
    assert!(refusal_of(tls, a.address()).await.is_some());
    assert!(a.links.is_empty());
}

#[tokio::test]
async fn an_unknown_protocol_version_gets_a_clear_refusal() {
    let a = Host::start(founded("a"), &[]).await;
    let mut tls = member_tls(&invited(&a.roster, "b").identity());
    tls.alpn_protocols = vec![b"dotset/3".to_vec()];
    assert!(matches!(
        refusal_of(tls, a.address()).await,
        Some(Problem::AnotherVersion { .. })
    ));
    until(|| {
        a.has_notice(|n| {
            matches!(
                n,
                Notice::Refused {
                    problem: Problem::AnotherVersion { .. }
                }
            )
        })
    })
    .await;
}

#[tokio::test]
async fn a_revocation_heard_second_hand_shuts_out_a_device_that_tries_to_resume() {
    let dir = tempfile::tempdir().unwrap();
    let a = Host::start(founded("a"), &[]).await;
    let identity = invited(&a.roster, "b").identity();
    let open = || Roster::open(identity.clone(), Some(dir.path())).unwrap();
    let b = Host::start(open(), &[]).await;
    let mut tls = member_tls(&invited(&a.roster, "c").identity());
    tls.resumption = Resumption::in_memory_sessions(64);
    tls.enable_early_data = true;
    let c = MockMember::greet(handshake(tls.clone(), b.address()).await.unwrap())
        .await
        .unwrap();

    a.roster.revoke(&name("c"), false).unwrap();
    soon(c.connection().closed()).await;
    assert_eq!(b.problem("c"), Some(Problem::Revoked));
    let connecting = dial(tls.clone(), b.address())
        .into_0rtt()
        .map(drop)
        .expect_err("there is no ticket");
    assert!(MockMember::greet(connecting.await.unwrap()).await.is_err());

    a.network.shutdown().await;
    b.network.shutdown().await;
    let b = Host::start(open(), &[]).await;
    assert!(
        MockMember::greet(handshake(tls, b.address()).await.unwrap())
            .await
            .is_err()
    );
    assert!(b.links.is_empty());
}

#[tokio::test]
async fn revocations_come_before_data_and_the_revoked_device_is_told() {
    let a = Host::start(founded("a"), &[]).await;
    let (b, c) = (invited(&a.roster, "b"), invited(&a.roster, "c"));
    a.roster.revoke(&name("c"), false).unwrap();
    let mut b = Host::start(b, &[]).await;
    let _link = b.link().await;
    assert!(b.roster.is_revoked(&name("c")));

    let c = Host::start(c, &[]).await;
    until(|| c.network.notices() == [Notice::Revoked]).await;
    assert_eq!(c.problem("a"), Some(Problem::ThisDeviceRevoked));
    assert!(c.links.is_empty());
}

#[tokio::test]
async fn a_forged_record_has_no_effect() {
    let a = Host::start(founded("a"), &[]).await;
    let key = DeviceKey {
        generation: 1,
        ..a.roster.identity().key().clone()
    };
    let rulings = [Ruling::Revoked(name("a")), Ruling::Replaced(key)];
    let rulings = rulings.map(|it| Records {
        successors: Vec::new(),
        records: vec![Record::Ruling(forged(&a.roster, it))],
    });
    let stranger = founded("x");
    stranger.rotate(&RotateOptions::default()).unwrap();
    let hand_over = stranger.gossip_since(&mut GossipCursor::default()).signed;
    for records in rulings.into_iter().chain([hand_over]) {
        let b = invited(&a.roster, "b").identity();
        let mut mock = MockMember::connect(&b, a.address()).await.unwrap();
        let messages = ControlMessage::from_records(records);
        mock.control_stream.0.send_control(messages).await.unwrap();
        let accusation = soon(mock.accusation()).await.unwrap();
        assert!(accusation.contains("not signed by the authority"));
        assert!(a.network.notices().is_empty() && a.roster.identity().is_admin());
    }
}

#[tokio::test]
async fn a_member_can_open_no_further_stream() {
    let a = Host::start(founded("a"), &[]).await;
    let mock = MockMember::connect(&invited(&a.roster, "b").identity(), a.address())
        .await
        .unwrap();
    assert!(mock.connection().open_bi().now_or_never().is_none());
    assert!(mock.connection().open_uni().now_or_never().is_none());
    assert_eq!(mock.connection().max_datagram_size(), None);
}

#[tokio::test]
async fn many_strangers_leave_few_notices_and_members_still_get_in() {
    let a = Host::start(founded("a"), &[]).await;
    let tls = member_tls(&founded("stranger").identity());
    let strangers = (0..200).map(|_| handshake(tls.clone(), a.address()));
    let (outcomes, _b) = tokio::join!(soon(join_all(strangers)), a.invite("b"));
    assert!(outcomes.iter().all(Result::is_err));
    until(|| a.is_connected("b")).await;
    assert_eq!(a.network.notices().len(), 1);
    until(|| a.dialler().endpoint.open_connections() == 1).await;
}

#[tokio::test]
async fn a_device_that_is_connected_elsewhere_is_listed_again() {
    let a = Host::start(founded("a"), &[]).await;
    let b = a.invite("b").await;
    let c = invited(&a.roster, "c");
    // It gives no address, so b cannot reach it.
    let _c = MockMember::connect(&c.identity(), a.address())
        .await
        .unwrap();
    until(|| b.is_connected("a") && b.report("c").is_some()).await;
    b.roster.forget(&name("c")).unwrap();
    until(|| b.report("c").is_some() && a.is_connected("c")).await;
}
