//! What an app needs around its sets: names from users' text, serde, and errors that it can show.

use dotset::{
    DeviceName, Error, GroupId, Invite, Policy, SetId, Status,
    crdt::{DotSet, Run, Writer},
};

use super::*;

#[test]
fn any_text_gives_a_device_name() {
    let long = "é".repeat(40);
    for (text, name) in [
        ("Ann’s iPhone", "Ann's iPhone"),
        ("Pixel (2)", "Pixel 2"),
        ("a+b@x.org", "a-b@x.org"),
        ("nas-1", "nas-1"),
        (" (\n) ", "device"),
        ("all", "device"),
        (&long, &long[..64]),
    ] {
        assert_eq!(DeviceName::from_text(text).as_str(), name);
    }
    let refusal = "Pixel (2)".parse::<DeviceName>().unwrap_err();
    assert!(refusal.to_string().ends_with(r#"as in "Pixel 2""#));
}

#[tokio::test]
async fn a_title_with_a_colon_names_a_set_and_comes_back() {
    let [peer] = group().await;
    let titles = ["Todo%3A work", "Todo: work"];
    for title in titles {
        let id = SetId::from_text(title, Policy::AddWins).unwrap();
        peer.strings_by_id(&id).add(title).await.unwrap();
    }
    let sets = peer.sets();
    assert!(sets.iter().map(|set| set.id.text()).eq(titles));
    assert_eq!(peer.strings_by_id(&sets[1].id).members(), ["Todo: work"]);
}

#[tokio::test]
async fn a_status_a_group_and_a_set_of_dots_read_back() {
    let [peer, _other] = group().await;
    let json = serde_json::to_string(&peer.status()).unwrap();
    let status: Status = serde_json::from_str(&json).unwrap();
    assert_eq!(status.peers[0].name.as_str(), "p1");
    assert_eq!(status.group.to_string().parse(), Ok(peer.group()));
    assert!("12".parse::<GroupId>().is_err());

    let run = |start, end| Run {
        writer: Writer::new(7),
        start,
        end,
    };
    let untidy = serde_json::to_string(&[run(3, 5), run(9, 9), run(1, 3)]).unwrap();
    let dots: DotSet = serde_json::from_str(&untidy).unwrap();
    assert_eq!(
        serde_json::to_string(&dots).unwrap(),
        r#"[{"writer":[7,0,0,0,0,0,0,0],"start":1,"end":5}]"#
    );
}

#[tokio::test]
async fn a_wait_that_cannot_end_fails_at_once() {
    let offline = Peer::builder().offline().start().await.unwrap();
    assert!(matches!(
        offline.wait_for(1, DEADLINE).await,
        Err(Error::Offline)
    ));
    assert!(offline.wait_for(0, DEADLINE).await.is_ok());

    let [a, b] = group().await;
    let (waited, revoked) = tokio::join!(b.wait_for(2, DEADLINE), a.revoke("p1"));
    revoked.unwrap();
    assert!(matches!(waited, Err(Error::Revoked)) && b.is_revoked() && !a.is_revoked());
}

#[tokio::test]
async fn errors_name_no_flag_and_no_command() {
    let ([a, b], dir) = (group().await, tempfile::tempdir().unwrap());
    let in_dir = || Peer::builder().dir(dir.path()).offline();
    let mut messages = vec![
        "x".parse::<Invite>().unwrap_err().to_string(),
        b.invite("c").await.unwrap_err().to_string(),
        in_dir().existing().start().await.unwrap_err().to_string(),
        on_loopback()
            .listen(a.local_addr().unwrap())
            .start()
            .await
            .unwrap_err()
            .to_string(),
    ];
    in_dir().start().await.unwrap().shutdown().await.unwrap();
    let invite = a.invite("c").await.unwrap();
    messages.push(in_dir().join(invite).start().await.unwrap_err().to_string());
    for message in messages {
        assert!(
            !message.contains(" --") && !message.contains("`dotset"),
            "{message}"
        );
    }
}

/// rustls panics here when two providers are built in, so each feature must bring only its own.
#[test]
#[cfg(not(all(feature = "peer", feature = "peer-aws-lc")))]
fn the_app_can_use_rustls_without_naming_a_provider() {
    #[allow(deprecated, reason = "it is what many apps call")]
    let builder = rustls::ClientConfig::builder();
    let key_exchanges = &builder.crypto_provider().kx_groups;
    let only_in_aws_lc = rustls::NamedGroup::X25519MLKEM768;
    let is_aws_lc = key_exchanges
        .iter()
        .any(|each| each.name() == only_in_aws_lc);
    assert_eq!(is_aws_lc, cfg!(feature = "peer-aws-lc"));
}

#[test]
fn a_timestamp_prints_and_becomes_a_system_time() {
    use std::time::SystemTime;

    use dotset::crdt::Timestamp;
    let (at, last) = (
        Timestamp::from_millis(1_767_323_045_678),
        Timestamp::from_millis(u64::MAX),
    );
    assert_eq!(format!("{at} {last}"), "2026-01-02T03:04:05Z after-9999");
    assert_eq!(Timestamp::from(SystemTime::from(at)), at);
    assert!(SystemTime::from(last) > SystemTime::from(at));
}

#[cfg(unix)]
#[tokio::test]
async fn a_watcher_that_leaves_the_socket_raises_no_sigpipe() {
    use std::io::Write;

    use futures_util::FutureExt;
    use nix::sys::signal::{Signal, raise};
    use tokio::signal::unix::{SignalKind, signal};

    let [mut pipe, mut later] =
        [SignalKind::pipe(), SignalKind::user_defined1()].map(|kind| signal(kind).unwrap());
    let dir = tempfile::tempdir().unwrap();
    let peer = Peer::builder()
        .dir(dir.path())
        .offline()
        .start()
        .await
        .unwrap();
    peer.open_socket().await.unwrap();
    // The job stops with its connection, which tells when the peer has noticed.
    let job = r#"{"op":"job","kind":"app","name":"j","sets":["s"],"state":"current"}"#;
    let is = |state| peer.jobs().iter().any(|job| job.state == state);
    let mut client = dotset::socket::connect(dir.path()).unwrap();
    let watch = r#"{"op":"watch","set":"s"}"#;
    writeln!(client, "{job}\n{watch}").unwrap();
    until("the job runs", || is(dotset::JobState::Current)).await;
    // With the replies unread, the peer would see a reset in place of a broken pipe.
    let reader = tokio::task::spawn_blocking(move || {
        let mut lines = std::io::BufRead::lines(std::io::BufReader::new(client));
        lines.any(|line| line.unwrap().contains("snapshot"))
    });
    assert!(reader.await.unwrap());
    until("the job stops", || is(dotset::JobState::Stopped)).await;

    raise(Signal::SIGUSR1).unwrap();
    later.recv().await;
    assert_eq!(pipe.recv().now_or_never(), None);
}
