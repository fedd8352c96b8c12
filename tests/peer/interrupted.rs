//! A first sync that is interrupted again and again goes on from where it was.

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split},
    time::{interval, sleep},
};

use super::*;
use crate::streams::{founder, invited};

const MEMBERS: usize = 20_000;
/// The source's link is so slow that one copy takes this many periods between interruptions.
const PERIODS_A_COPY: f64 = 3.5;

/// Returns the bytes of one copy, and those that the link takes in a second.
async fn fill(source: &Peer, period: Duration) -> (f64, f64) {
    let members = numbered(0..MEMBERS).map(|member| member.repeat(4));
    let set = source.strings("s").unwrap();
    set.add_all(members).await.unwrap();
    let one_copy = source.state().to_bytes().len() as f64;
    let rate = one_copy / PERIODS_A_COPY / period.as_secs_f64();
    (one_copy, rate)
}

/// Calls `spell`, which ends with an interruption, until the newcomer has everything.
async fn assert_about_one_copy(newcomer: &Peer, one_copy: f64, mut spell: impl AsyncFnMut()) {
    let (set, mut spells) = (newcomer.strings("s").unwrap(), 0);
    while set.is_empty() {
        assert!(spells < 30, "the first sync never ends");
        spell().await;
        spells += 1;
    }
    let copies = newcomer.status().bytes_received as f64 / one_copy;
    println!("{copies:.3} copies in {spells} spells");
    assert_eq!(set.len(), MEMBERS);
    assert!(spells > 2, "it was hardly interrupted");
    assert!(copies <= 1.3);
}

/// Carries `rate` bytes a second, and counts them.
async fn carry_slowly(
    mut from: ReadHalf<DuplexStream>,
    mut to: WriteHalf<DuplexStream>,
    rate: f64,
    carried: &mut usize,
) -> io::Result<()> {
    let (mut ticks, mut bytes) = (
        interval(Duration::from_millis(10)),
        vec![0; rate as usize / 100],
    );
    loop {
        ticks.tick().await;
        let length = from.read(&mut bytes).await?;
        to.write_all(&bytes[..length]).await?;
        *carried += length;
    }
}

/// The stream itself is slow, so each cut loses what is on its way.
#[tokio::test(flavor = "multi_thread")]
async fn a_first_sync_whose_link_is_cut_every_two_seconds_downloads_about_one_copy() {
    let (source, period) = (founder().await, Duration::from_secs(2));
    let (one_copy, rate) = fill(&source, period).await;
    let (newcomer, mut carried) = (invited(&source, "newcomer").await, 0);
    assert_about_one_copy(&newcomer, one_copy, async || {
        let ((near, left), (far, right)) = (duplex(1 << 14), duplex(1 << 14));
        let ((mut from_newcomer, to_newcomer), (from_source, mut to_source)) =
            (split(left), split(right));
        let down = carry_slowly(from_source, to_newcomer, rate, &mut carried);
        let carry = async move {
            let up = io::copy(&mut from_newcomer, &mut to_source);
            tokio::select! {
                _ = async { tokio::try_join!(down, up) } => panic!("the link ended by itself"),
                () = sleep(period) => {}
            }
        };
        let ((), at_newcomer, at_source) =
            tokio::join!(carry, newcomer.connect_over(near), source.accept_over(far));
        for end in [at_newcomer, at_source] {
            end.unwrap().closed().await;
        }
    })
    .await;
    let copies = carried as f64 / one_copy;
    println!("the stream carried {copies:.3} copies");
    assert!(copies <= 1.3);
}

async fn sync_from_a_source_that_restarts_every(period: Duration) {
    let dir = tempfile::tempdir().unwrap();
    let source = on_loopback().dir(dir.path()).start().await.unwrap();
    let (one_copy, rate) = fill(&source, period).await;
    let slow = format!("rate={rate:.0}B/s");
    let invite = source.invite("newcomer").await.unwrap();
    source.shutdown().await.unwrap();
    let newcomer = on_loopback().join(invite).start().await.unwrap();
    let address = newcomer.local_addr().unwrap().to_string();
    assert_about_one_copy(&newcomer, one_copy, async || {
        let source = on_loopback().dir(dir.path()).faults(slow.parse().unwrap());
        let source = source.connect(&address).start().await.unwrap();
        sleep(period).await;
        source.shutdown().await.unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_first_sync_whose_source_keeps_restarting_downloads_about_one_copy() {
    sync_from_a_source_that_restarts_every(Duration::from_secs(1)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs 40 seconds"]
async fn a_first_sync_whose_source_restarts_every_ten_seconds_downloads_about_one_copy() {
    sync_from_a_source_that_restarts_every(Duration::from_secs(10)).await;
}
