use super::*;
use crate::{Grant, Right, net::testing::MockMember, trust::EarlierKey};

fn guest(admin: &Roster, device: &str) -> Roster {
    let grant = Grant::default().with(Right::Read, "dns").unwrap();
    let invite = admin.invite(name(device), &InviteOptions::default().guest(grant));
    let invite: Invite = invite.unwrap().to_string().parse().unwrap();
    Roster::open(invite.identity().clone(), None).unwrap()
}

#[tokio::test]
async fn guests_take_no_neighbours_place_and_hear_of_no_other_guest() {
    let mut a = Host::start(founded("a"), &[]).await;
    let mut guests = Vec::new();
    for number in 0..20 {
        guests.push(Host::start(guest(&a.roster, &format!("g{number}")), &[]).await);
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
    let first = Host::start(guest(&founder, "first"), &[]).await;
    let second = Host::start(guest(&founder, "second"), &[first.address()]).await;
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
    let (g, _b) = (guest(&a.roster, "g"), invited(&a.roster, "b"));
    let mut mock = MockMember::connect(g.identity(), a.address())
        .await
        .unwrap();
    let _link = a.link().await;
    use control::ControlMessage::*;
    let widened = KnownAccess {
        name: name("g"),
        generation: 9,
        access: crate::trust::Access::Admin,
    };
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
        Access(widened),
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
async fn a_guest_may_show_only_a_few_earlier_keys_of_its_own() {
    let (founder, _silent) = absent_founder();
    let grant = crate::trust::Access::Guest(Grant::default());
    let issue = |admin: &Roster, device, generation, access| {
        let issued = admin
            .identity()
            .issue(&name(device), generation, access, Vec::new());
        issued.unwrap()
    };
    let shown =
        |identity: crate::trust::Identity| vec![EarlierKey(identity.credentials().chain.clone())];
    let (present, own) = (
        issue(&founder, "g", 1, &grant),
        shown(issue(&founder, "g", 0, &grant)),
    );
    let greet = async |keys| {
        let host = Host::start(invited(&founder, "a"), &[]).await;
        let connection = testing::handshake(testing::member_tls(&present), host.address());
        let connection = connection.await.unwrap();
        (
            host,
            connection.clone(),
            MockMember::greet_showing(connection, keys).await,
        )
    };
    let (mut host, _, _mock) = greet(vec![own[0].clone(); EarlierKey::MAX]).await;
    assert!(host.link().await.guest.is_some());

    for keys in [
        shown(issue(&founder, "another", 0, &grant)),
        shown(issue(&founder, "g", 2, &grant)),
        shown(issue(&founder, "g", 0, &crate::trust::Access::Member)),
        shown(issue(&founded("stranger"), "g", 0, &grant)),
        vec![EarlierKey(Vec::new())],
        vec![own[0].clone(); EarlierKey::MAX + 1],
    ] {
        let (host, connection, _mock) = greet(keys).await;
        let error = soon(connection.closed()).await.to_string();
        assert!(
            error.contains("earlier key") && host.links.is_empty(),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_guest_of_another_group_is_refused() {
    let a = Host::start(founded("a"), &[]).await;
    let (other, _silent) = absent_founder();
    let stranger = Host::start(guest(&other, "g"), &[a.address()]).await;
    let mut tls = testing::member_tls(a.roster.identity());
    let certificate = stranger.roster.identity().certified_key().clone();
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
