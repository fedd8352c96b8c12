//! Redeeming an invite over byte streams.

use dotset::{Error, Invite, InviteOptions, JoinObstacle, Notice, Peer, Problem};

use crate::{
    DEADLINE,
    streams::{founder, link},
};

async fn invited(admin: &Peer, name: &str) -> Peer {
    start(admin.invite(name).await.unwrap()).await
}

async fn start(invite: Invite) -> Peer {
    Peer::builder()
        .join(invite)
        .streams_only()
        .start()
        .await
        .unwrap()
}

fn obstacle(peer: &Peer) -> Option<JoinObstacle> {
    peer.status()
        .notices
        .iter()
        .find_map(|notice| match notice {
            Notice::NotJoined { obstacle, .. } => Some(*obstacle),
            _ => None,
        })
}

#[tokio::test]
async fn a_device_joins_at_either_end_of_a_stream_with_what_it_wrote_before() {
    let admin = founder().await;
    for name in ["calls", "is called"] {
        let device = invited(&admin, name).await;
        device.strings("early").unwrap().add(name).await.unwrap();
        assert_eq!(obstacle(&device), Some(JoinObstacle::NotReached));
        let links = match name {
            "calls" => link(&device, &admin).await,
            _ => link(&admin, &device).await,
        };
        assert!(links.iter().all(Result::is_ok));
        device.wait_for(1, DEADLINE).await.unwrap();
        assert!(admin.strings("early").unwrap().contains(name));
        assert_eq!(obstacle(&device), None);
    }
}

#[tokio::test]
async fn a_member_passes_a_request_on_unless_it_is_for_an_admin() {
    let admin = founder().await;
    let hub = invited(&admin, "hub").await;
    assert!(link(&hub, &admin).await.iter().all(Result::is_ok));
    let invite = admin.invite("web").await.unwrap();
    let (first, second) = (start(invite.clone()).await, start(invite).await);
    assert!(link(&first, &hub).await.iter().all(Result::is_ok));

    let [refused, _] = link(&second, &hub).await;
    assert!(matches!(refused, Err(Error::Stream(Problem::NotJoined))));
    let waited = second.wait_for(1, DEADLINE).await;
    assert!(matches!(
        waited,
        Err(Error::InviteRefused(JoinObstacle::Used))
    ));

    let options = InviteOptions::default().admin(true);
    let next_admin = start(admin.invite_with("next", options).await.unwrap()).await;
    assert!(link(&next_admin, &hub).await.iter().all(Result::is_err));
    assert_eq!(obstacle(&next_admin), Some(JoinObstacle::NeedsDirectLink));
    assert!(link(&next_admin, &admin).await.iter().all(Result::is_ok));
    assert!(next_admin.status().admin);
}
