//! A member that breaks the protocol, over real QUIC, against a real peer.

mod floods;
mod frames;
mod golden;
mod guests;
mod panics;
mod regrant;
mod restore;

use std::time::Duration;

use serde::Serialize;
use tempfile::TempDir;

use super::{Builder, Peer};
use crate::net::{
    Problem,
    testing::{LOOPBACK, MockMember},
};
use crate::trust::Identity;

const DEADLINE: Duration = Duration::from_secs(90);

/// A peer with a disk, and an honest neighbour.
struct Group {
    victim: Peer,
    honest: Peer,
    dir: TempDir,
}

fn on_loopback() -> Builder {
    Peer::builder().listen(LOOPBACK)
}

impl Group {
    async fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let victim = on_loopback().dir(dir.path()).name("victim");
        let victim = victim.start().await.unwrap();
        let invite = victim.invite("honest").await.unwrap();
        let honest = on_loopback().join(invite).start().await.unwrap();
        honest.wait_for(1, DEADLINE).await.unwrap();
        Self {
            victim,
            honest,
            dir,
        }
    }

    async fn identity(&self, name: &str) -> Identity {
        let invite = self
            .victim
            .invite_with(name, crate::InviteOptions::default().offline());
        invite.await.unwrap().identity()
    }

    async fn mock(&self, name: &str) -> MockMember {
        let address = self.victim.local_addr().unwrap();
        let identity = self.identity(name).await;
        MockMember::connect(&identity, address).await.unwrap()
    }

    /// Asserts that the mock is disconnected, and that both it and the victim's status are told why.
    async fn assert_accused(&self, name: &str, mock: &MockMember, words: &str) {
        let told = tokio::time::timeout(DEADLINE, mock.accusation()).await;
        let reason = told.expect(name).expect(name);
        assert!(reason.contains(words), "{name}: {reason}");
        let problem = Some(Problem::Misbehaved { reason });
        until(&format!("status accuses {name}"), || {
            let mut devices = self.victim.status().peers.into_iter();
            devices.any(|it| it.name.as_str() == name && !it.connected && it.problem == problem)
        })
        .await;
    }

    /// Asserts that a write at either real peer reaches the other.
    async fn assert_syncs(&self, member: &str) {
        for (from, to) in [(&self.victim, &self.honest), (&self.honest, &self.victim)] {
            let member = format!("{member} at {}", from.name());
            from.strings("proof").unwrap().add(&member).await.unwrap();
            let set = to.strings("proof").unwrap();
            until(&format!("{member} arrives"), || set.contains(&member)).await;
        }
    }
}

async fn until(claim: &str, mut holds: impl FnMut() -> bool) {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let held = tokio::time::timeout(DEADLINE, poll).await;
    held.unwrap_or_else(|_| panic!("it never came true that {claim}"));
}

// Frames are spelt by hand from `docs/formats.md`, since the real types cannot hold bad ones.

const DIGEST: u8 = 0;
/// The kind of a push, the word that its sender made the writes, and an order with no batch in it.
const PUSH: [u8; 4] = [1, 0, 0, 0];
const ASK: u8 = 2;
const NONE: u8 = 0;
/// An Ask reads the present state, and tells of no heads.
const PRESENT: [u8; 3] = [0; 3];

fn frame(fields: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&fields).unwrap()
}

/// `Dots` with one run.
fn run(writer: u64, start: u64, length_less_one: u64) -> impl Serialize {
    vec![(writer.to_le_bytes(), 0u8, vec![(start, length_less_one)])]
}

/// An Ask for all dots, by one who has seen `seen` and removed none.
fn ask_for_all(number: u64, seen: impl Serialize) -> Vec<u8> {
    let (same, last, both) = (0u8, 3u8, 1u8);
    let item = ((same, last), both, [1u8; 16], (seen, NONE));
    frame((ASK, (number, 0u8), PRESENT, vec![item]))
}

/// A digest that claims more than anyone has, and so starts a pass.
fn boastful_digest() -> Vec<u8> {
    let standing = (vec![([9u8; 8], 0u8)], 0u8, [NONE; 4]);
    frame((DIGEST, [1u8; 16], u64::MAX, false, NONE, Some(standing)))
}
