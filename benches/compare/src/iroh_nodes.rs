//! iroh-docs, on disk and on loopback. A member is a key, and all share one byte of content.

use std::{
    collections::HashSet,
    net::Ipv4Addr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{Stream, TryStreamExt};
use iroh::{
    Endpoint, RelayMode,
    endpoint::{PortmapperConfig, presets},
    protocol::Router,
};
use iroh_blobs::{BlobsProtocol, Hash, store::fs::FsStore};
use iroh_docs::{
    AuthorId, Capability,
    api::{
        Doc,
        protocol::{AddrInfoOptions, ShareMode},
    },
    engine::LiveEvent,
    protocol::Docs,
    store::{DownloadPolicy, Query},
};
use iroh_gossip::net::Gossip;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::{
    machine,
    members::Members,
    peers::{PATIENCE, concurrently, scratch},
};

const CONTENT: &[u8] = b"1";
const POLL: Duration = Duration::from_millis(5);
/// Gossip may drop writes under load. After this much silence, a sync is started to fetch them.
const SILENCE: Duration = Duration::from_millis(200);

/// A node with one document.
pub struct Node {
    router: Router,
    writer: Writer,
    _dir: TempDir,
}

#[derive(Clone)]
struct Writer {
    doc: Doc,
    author: AuthorId,
    content: Hash,
}

impl Writer {
    async fn add(&self, member: &str) -> Result<()> {
        self.doc
            .set_hash(
                self.author,
                member.to_owned(),
                self.content,
                CONTENT.len() as u64,
            )
            .await
    }

    async fn add_concurrently(&self, members: &Arc<Members>) -> Result<()> {
        concurrently(members.count(), |_, indexes| {
            let (writer, members) = (self.clone(), members.clone());
            async move {
                for index in indexes {
                    writer.add(members.get(index)).await?;
                }
                Ok(())
            }
        })
        .await
    }
}

/// An endpoint that can reach nothing but this machine.
async fn endpoint() -> Result<Endpoint> {
    machine::require_only_loopback()?;
    let builder = Endpoint::builder(presets::Minimal)
        .relay_mode(RelayMode::Disabled)
        .clear_address_lookup()
        .portmapper_config(PortmapperConfig::Disabled)
        .clear_ip_transports()
        .bind_addr((Ipv4Addr::LOCALHOST, 0))?;
    Ok(builder.bind().await?)
}

impl Node {
    /// Starts a node with a new document, or with an empty copy of one.
    async fn start(document: Option<Capability>) -> Result<Self> {
        let (dir, endpoint) = (scratch()?, endpoint().await?);
        let blobs = FsStore::load(dir.path().join("blobs")).await?;
        let gossip = Gossip::builder().spawn(endpoint.clone());
        let docs = Docs::persistent(dir.path().into())
            .spawn(endpoint.clone(), (*blobs).clone(), gossip.clone())
            .await?;
        let doc = match document {
            Some(capability) => docs.import_namespace(capability).await?,
            None => docs.create().await?,
        };
        // The keys are the set, so fetching content would be work that dotset does not do.
        doc.set_download_policy(DownloadPolicy::NothingExcept(Vec::new()))
            .await?;
        let writer = Writer {
            doc,
            author: docs.author_default().await?,
            content: blobs.add_slice(CONTENT).await?.hash,
        };
        let router = Router::builder(endpoint)
            .accept(iroh_blobs::ALPN, BlobsProtocol::new(&blobs, None))
            .accept(iroh_gossip::ALPN, gossip)
            .accept(iroh_docs::ALPN, docs)
            .spawn();
        Ok(Self {
            router,
            writer,
            _dir: dir,
        })
    }

    /// Starts a node whose document holds `members`.
    pub async fn found(members: &Arc<Members>) -> Result<Self> {
        let node = Self::start(None).await?;
        node.writer.add_concurrently(members).await?;
        Ok(node)
    }

    pub async fn stop(self) -> Result<()> {
        Ok(self.router.shutdown().await?)
    }

    /// Seconds for a new node to receive this one's `members`.
    pub async fn first_sync(&self, members: &Members) -> Result<f64> {
        let newcomer = self.empty_copy().await?;
        // Keys arrive in order. Polling for the last is cheaper than an event for each entry.
        let last = members.iter().max().context("there are no members")?;
        let (doc, author) = (&newcomer.writer.doc, self.writer.author);
        let started = Instant::now();
        newcomer.sync_with(self).await?;
        while doc.get_exact(author, last, false).await?.is_none() {
            ensure!(started.elapsed() < PATIENCE, "the sync did not finish");
            sleep(POLL).await;
        }
        let elapsed = started.elapsed();
        newcomer.stop_and_check(members).await?;
        Ok(elapsed.as_secs_f64())
    }

    async fn empty_copy(&self) -> Result<Self> {
        let ticket = self
            .writer
            .doc
            .share(ShareMode::Write, AddrInfoOptions::Addresses)
            .await?;
        Self::start(Some(ticket.capability)).await
    }

    async fn sync_with(&self, other: &Self) -> Result<()> {
        self.writer
            .doc
            .start_sync(vec![other.router.endpoint().addr()])
            .await
    }

    /// Two empty nodes, once the first has the second for a gossip neighbour.
    async fn pair() -> Result<(Self, Self)> {
        let source = Self::start(None).await?;
        let neighbour = source.empty_copy().await?;
        let mut events = source.writer.doc.subscribe().await?;
        neighbour.sync_with(&source).await?;
        next_such(&mut events, |event| {
            matches!(event, LiveEvent::NeighborUp(_))
        })
        .await?;
        Ok((source, neighbour))
    }

    async fn stop_and_check(self, members: &Members) -> Result<()> {
        let entries = self.writer.doc.get_many(Query::all()).await?;
        let keys: HashSet<_> = entries
            .map_ok(|entry| entry.key().to_vec())
            .try_collect()
            .await?;
        let complete = members
            .iter()
            .all(|member| keys.contains(member.as_bytes()));
        ensure!(
            complete && keys.len() == members.count(),
            "iroh-docs has {} of {}",
            keys.len(),
            members.count()
        );
        self.stop().await
    }
}

async fn next_such(
    events: &mut (impl Stream<Item = Result<LiveEvent>> + Unpin),
    wanted: impl Fn(&LiveEvent) -> bool,
) -> Result<()> {
    while let Some(event) = timeout(PATIENCE, events.try_next()).await?? {
        if wanted(&event) {
            return Ok(());
        }
    }
    bail!("the events ended")
}

/// For each member, the time from starting its write until a subscriber at the neighbour hears of it.
pub async fn latency(members: Arc<Members>) -> Result<Vec<Duration>> {
    let (source, neighbour) = Node::pair().await?;
    let mut events = neighbour.writer.doc.subscribe().await?;
    let mut samples = Vec::new();
    for member in members.iter() {
        let arrival = |event: &_| matches!(event, LiveEvent::InsertRemote { entry, .. } if entry.key() == member.as_bytes());
        let started = Instant::now();
        let heard = async {
            next_such(&mut events, arrival)
                .await
                .map(|()| started.elapsed())
        };
        samples.push(tokio::try_join!(source.writer.add(member), heard)?.1);
    }
    drop(events);
    source.stop().await?;
    neighbour.stop_and_check(&members).await?;
    Ok(samples)
}

/// Seconds a write, with many tasks writing `members` until the neighbour has them all.
pub async fn sustained(members: &Arc<Members>) -> Result<f64> {
    let (source, neighbour) = Node::pair().await?;
    let events = neighbour.writer.doc.subscribe().await?;
    let all_arrive = async {
        let mut arrivals = pin!(events.try_filter(|event| std::future::ready(matches!(
            event,
            LiveEvent::InsertRemote { .. }
        ))));
        for _ in 0..members.count() {
            while timeout(SILENCE, arrivals.try_next())
                .await
                .ok()
                .transpose()?
                .is_none()
            {
                neighbour.sync_with(&source).await?;
            }
        }
        Ok(())
    };
    let started = Instant::now();
    timeout(PATIENCE, async {
        tokio::try_join!(source.writer.add_concurrently(members), all_arrive)
    })
    .await??;
    let elapsed = started.elapsed();
    source.stop().await?;
    neighbour.stop_and_check(members).await?;
    Ok(elapsed.as_secs_f64() / members.count() as f64)
}
