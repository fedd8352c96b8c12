use super::*;
use crate::net::testing::MockMember;

#[tokio::test]
async fn guests_take_no_neighbours_place_and_hear_of_no_other_guest() {
    let mut a = Host::start(founded("a"), &[]).await;
    let mut guests = Vec::new();
    for number in 0..20 {
        guests.push(Host::start(invited_guest(&a.roster, &format!("g{number}")), &[]).await);
        assert!(a.link().await.guest.is_some());
    }
    let mut b = a.invite("b").await;
    assert!(b.link().await.guest.is_none());
    until(|| a.neighbours() == 21 && b.neighbours() == 21).await;
    assert!(guests.iter().all(|each| each.roster.devices().len() == 2));
    assert_eq!(a.roster.latest_neighbours(), [name("b")]);
}

#[tokio::test]
async fn two_guests_do_not_connect_and_a_member_may_dial_one() {
    let (founder, _silent) = absent_founder();
    let first = Host::start(invited_guest(&founder, "first"), &[]).await;
    let second = Host::start(invited_guest(&founder, "second"), &[first.address()]).await;
    let both_guests = |notice: &Notice| {
        matches!(
            notice,
            Notice::PeerFailed {
                problem: Problem::BothGuests,
                ..
            }
        )
    };
    until(|| second.has_notice(both_guests)).await;
    assert!(first.links.is_empty() && second.links.is_empty());

    let mut member = Host::start(invited(&founder, "member"), &[first.address()]).await;
    assert!(member.link().await.guest.is_some());
}

#[tokio::test]
async fn a_guests_gossip_is_ignored() {
    let mut a = Host::start(founded("a"), &[]).await;
    let (g, _b) = (invited_guest(&a.roster, "g"), invited(&a.roster, "b"));
    let mut mock = MockMember::connect(&g.identity(), a.address())
        .await
        .unwrap();
    let _link = a.link().await;
    use control::ControlMessage::*;
    let forgetting = crate::trust::Forgetting {
        name: name("b"),
        version: 9,
    };
    let lies = [
        Contact(address::Contact {
            name: name("x"),
            ..contact()
        }),
        Forgetting(forgetting),
        Twin,
    ];
    mock.control_stream.0.send_control(lies).await.unwrap();
    // A malformed message after them shows that they have been read.
    mock.control_stream.0.send(&[vec![3]]).await.unwrap();
    assert!(soon(mock.accusation()).await.unwrap().contains("malformed"));
    assert_eq!(a.roster.devices(), [(name("b"), None), (name("g"), None)]);
    assert!(a.roster.is_guest(&name("g")) && a.network.notices().is_empty());
}

#[tokio::test]
async fn a_guest_is_believed_only_of_a_few_earlier_keys_of_its_own() {
    let (founder, _silent) = absent_founder();
    let (earlier, replace) = (
        invited_guest(&founder, "g"),
        InviteOptions::default().replace(true),
    );
    let present = invited_with(&founder, "g", replace.clone()).identity();
    let shown = |device: &Roster| device.identity().credentials().chain.clone();
    let believed = |it| founder.earlier_key(it, present.key());
    let own = shown(&earlier);
    assert_eq!(believed(&own), Some(earlier.identity().key().id_bytes()));

    let host = Host::start(invited(&founder, "a"), &[]).await;
    let connection = testing::handshake(testing::member_tls(&present), host.address());
    let (connection, keys) = (
        connection.await.unwrap(),
        vec![own.clone(); MAX_EARLIER_KEYS + 1],
    );
    let _mock = MockMember::greet_showing(connection.clone(), Some(keys)).await;
    let error = soon(connection.closed()).await.to_string();
    assert!(
        error.contains("too many earlier keys") && host.links.is_empty(),
        "{error}"
    );

    let others = [
        shown(&invited_guest(&founder, "another")),
        shown(&invited_with(&founder, "g", replace)),
        shown(&invited_guest(&founded("stranger"), "g")),
        Certificate::default(),
    ];
    assert!(others.iter().all(|it| believed(it).is_none()));
    let member = invited(&founder, "m");
    let guest = InviteOptions::default().replace(true).guest(reading("dns"));
    let demoted = invited_with(&founder, "m", guest).identity();
    assert_eq!(founder.earlier_key(&shown(&member), demoted.key()), None);
}

#[tokio::test]
async fn a_guest_of_another_group_is_refused() {
    let a = Host::start(founded("a"), &[]).await;
    let (other, _silent) = absent_founder();
    let stranger = Host::start(invited_guest(&other, "g"), &[a.address()]).await;
    let mut tls = testing::member_tls(&a.roster.identity());
    let certificate = stranger.roster.identity().certified_key().unwrap().clone();
    tls.client_auth_cert_resolver =
        std::sync::Arc::new(rustls::sign::SingleCertAndKey::from(certificate));
    let error = match testing::handshake(tls, a.address()).await {
        Ok(connection) => soon(connection.closed()).await,
        Err(error) => error,
    };
    let refusal = diagnosis::refusal(&error, a.address());
    assert!(
        matches!(refusal, Some(Problem::AnotherGroup { .. })),
        "{error}"
    );
    assert!(a.links.is_empty());
}
