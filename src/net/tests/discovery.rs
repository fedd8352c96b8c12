use std::process::Command;

use super::*;

const IN_NAMESPACE: &str = "DOTSET_TEST_IN_NAMESPACE";
const LAN: &str = "ip link set lo up && ip link add lan type veth peer name far \
    && ip address add 192.0.2.1/24 dev lan && ip link set lan up && ip link set far up";

/// Runs itself again in a network namespace of its own, so that no multicast leaves the machine.
#[tokio::test]
#[ignore = "needs root and iproute2"]
async fn devices_find_each_other_by_mdns_and_another_group_of_the_process_stays_apart() {
    if std::env::var_os(IN_NAMESPACE).is_none() {
        let output = Command::new("unshare")
            .args([
                "--net",
                "sh",
                "-c",
                &format!("{LAN} && exec \"$0\" --ignored by_mdns_and_another"),
            ])
            .arg(std::env::current_exe().unwrap())
            .env(IN_NAMESPACE, "1")
            .output()
            .unwrap();
        return assert!(
            String::from_utf8_lossy(&output.stdout).contains(" 1 passed"),
            "{output:?}"
        );
    }
    let on = |listen: Option<&str>| NetConfig {
        listen: listen.map(|address| address.parse().unwrap()),
        discovery: true,
        ..config(LOOPBACK, &[])
    };
    let (founder, _silent) = absent_founder();
    let a = Host::start_with(invited(&founder, "a"), on(None)).await;
    let b = Host::start_with(invited(&founder, "b"), on(Some("0.0.0.0:0"))).await;
    let c = Host::start_with(invited(&founder, "c"), on(Some("192.0.2.1:0"))).await;
    let other = Host::start_with(founded("x"), on(None)).await;
    assert!(a.address().port() == 7380 && other.address().port() != 7380);
    until(|| [&a, &b, &c].iter().all(|host| host.neighbours() == 2)).await;
    // The announcement of a newcomer comes after the other group's, so by now that was heard too.
    let d = Host::start_with(invited(&founder, "d"), on(None)).await;
    until(|| d.neighbours() == 3).await;
    assert!(other.roster.devices().is_empty());
    assert_eq!(
        [a, b, c, d, other]
            .map(|host| host.network.notices())
            .concat(),
        []
    );
}
