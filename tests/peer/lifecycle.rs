//! Setting up, stopping and starting again.

use dotset::{Error, Event, StoreError};

use super::*;

#[tokio::test]
async fn acknowledged_writes_are_there_after_a_restart_under_a_new_writer() {
    let dir = tempfile::tempdir().unwrap();
    let peer = on_loopback().dir(dir.path()).start().await.unwrap();
    let set = peer.strings("s").unwrap();
    set.add_all(numbered(0..25_000)).await.unwrap();
    set.remove_all(numbered(100..25_000)).await.unwrap();
    set.add("x").await.unwrap();
    let digest = peer.digest();
    peer.shutdown().await.unwrap();
    assert!(matches!(set.add("late").await, Err(Error::ShutDown)));

    let peer = on_loopback()
        .dir(dir.path())
        .lock_timeout(Duration::ZERO)
        .start()
        .await
        .unwrap();
    let set = peer.strings("s").unwrap();
    assert_eq!((peer.digest(), set.len()), (digest, 101));
    set.add("x").await.unwrap();
    let marks = set.inspect("x");
    assert_ne!(marks[0].dot.writer, marks[1].dot.writer);
}

#[tokio::test]
async fn a_directory_takes_one_peer_and_is_freed_when_its_last_handle_is_dropped() {
    let dir = tempfile::tempdir().unwrap();
    let set = on_loopback()
        .dir(dir.path())
        .start()
        .await
        .unwrap()
        .strings("s")
        .unwrap();
    set.add("x").await.unwrap();
    let second = on_loopback()
        .dir(dir.path())
        .lock_timeout(Duration::ZERO)
        .start()
        .await;
    assert!(matches!(
        second,
        Err(Error::Store(StoreError::Locked { .. }))
    ));
    drop(set);
    let second = on_loopback()
        .dir(dir.path())
        .lock_timeout(DEADLINE)
        .start()
        .await
        .unwrap();
    assert!(second.strings("s").unwrap().contains("x"));
}

#[tokio::test]
async fn joining_again_is_harmless_but_another_group_or_name_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let ([founder], [stranger]) = (group().await, group().await);
    let join = async |invite| on_loopback().dir(dir.path()).join(invite).start().await;
    let invite = founder.invite("b").await.unwrap();
    for _ in 0..2 {
        join(invite.clone())
            .await
            .unwrap()
            .shutdown()
            .await
            .unwrap();
    }
    assert!(matches!(
        join(stranger.invite("b").await.unwrap()).await,
        Err(Error::OtherGroup { .. })
    ));
    assert!(matches!(
        join(founder.invite("c").await.unwrap()).await,
        Err(Error::OtherName { .. })
    ));
    let peer = Peer::builder()
        .dir(dir.path())
        .existing()
        .offline()
        .start()
        .await
        .unwrap();
    assert_eq!(
        (peer.name().as_str(), peer.group(), peer.local_addr()),
        ("b", founder.group(), None)
    );
}

#[tokio::test]
async fn a_directory_that_must_exist_is_not_made() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("never");
    assert!(matches!(
        on_loopback().dir(&dir).existing().start().await,
        Err(Error::NotSetUp(_))
    ));
    assert!(!dir.exists());
}

#[tokio::test]
async fn shutting_down_ends_watches_and_waits() {
    let [peer] = group().await;
    let mut watch = peer.strings("s").unwrap().watch();
    assert_eq!(watch.next().await, Some(Event::Snapshot(vec![])));
    let (waited, event, stopped) =
        tokio::join!(peer.wait_for(1, DEADLINE), watch.next(), peer.shutdown());
    assert!(matches!(
        (waited, event, stopped),
        (Err(Error::ShutDown), None, Ok(()))
    ));
}

#[tokio::test]
async fn a_first_start_on_a_port_in_use_founds_no_group() {
    let (dir, [other]) = (tempfile::tempdir().unwrap(), group().await);
    let on_its_port = on_loopback()
        .dir(dir.path())
        .listen(other.local_addr().unwrap());
    assert!(matches!(on_its_port.start().await, Err(Error::Net(_))));
    let joined = on_loopback()
        .dir(dir.path())
        .join(other.invite("b").await.unwrap());
    assert_eq!(joined.start().await.unwrap().group(), other.group());
}
