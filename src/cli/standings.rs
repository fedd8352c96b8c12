//! Following the sets of a `mirror` or a `firewall`, across restarts of the peer.

use std::{
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};

use super::{directory::Directory, follow::reconnect};
use crate::{
    blocking::{Listing, Safeguards},
    crdt::{Member, SetId, SetPattern, Timestamp},
    socket::{
        Client, ClientError, SparedReply, parse_set,
        reply::{Reply, Standing},
        request,
    },
};

const QUEUED_NEWS: usize = 64;
/// How often to ask whether the peer has caught up, and where the members are.
const POLL: Duration = Duration::from_millis(500);

pub enum News {
    /// Every member of every set, at first and whenever the changes cannot be told.
    Snapshot(Vec<Row>),
    /// Of whole batches.
    Changes(Vec<Row>),
    /// It comes before the first snapshot, and then with each change.
    Spared(SparedReply),
    /// The device has joined or lost its store, so its sets may be empty for no reason.
    CatchingUp,
    /// The peer would not give the sets. It is asked again.
    Refused(ClientError),
    /// Nothing more will come.
    Ended(anyhow::Error),
}

pub struct Row {
    pub set: SetId,
    pub member: Member,
    /// `None` if it has left the set.
    pub listing: Option<Listing>,
}

pub struct Follower {
    pub dir: Directory,
    pub patterns: Vec<SetPattern>,
    pub waits_for_catch_up: bool,
}

impl Follower {
    /// Follows on other threads, until the result is dropped.
    pub fn start(self, mut client: Client) -> Receiver<News> {
        let (sender, news) = mpsc::sync_channel(QUEUED_NEWS);
        thread::spawn(move || {
            let mut polls = false;
            let error = loop {
                let Err(error) = self.follow(&mut client, &sender, &mut polls);
                match error.downcast::<ClientError>() {
                    Ok(error) if error.is_temporary() => match reconnect(&self.dir) {
                        Ok(next) => client = next,
                        Err(error) => break error,
                    },
                    Ok(error @ ClientError::Failed(_)) => {
                        if sender.send(News::Refused(error)).is_err() {
                            return;
                        }
                        thread::sleep(POLL);
                    }
                    Ok(error) => break error.into(),
                    Err(error) => break error,
                }
            };
            sender.send(News::Ended(error)).ok();
        });
        news
    }

    fn follow(
        &self,
        client: &mut Client,
        sender: &SyncSender<News>,
        polls: &mut bool,
    ) -> Result<std::convert::Infallible> {
        let send = |news| sender.send(news).ok().context("nobody follows the sets");
        let sets = Vec::from_iter(self.patterns.iter().map(SetPattern::to_string));
        while self.waits_for_catch_up && client.call(request::Status {})?.catching_up {
            // A set that cannot be read is refused before the wait, and not after it.
            for set in sets.iter().cloned() {
                client.call(request::Kind {
                    set,
                    ..Default::default()
                })?;
            }
            send(News::CatchingUp)?;
            thread::sleep(POLL);
        }
        if !std::mem::replace(polls, true) {
            let spared = client.call(request::Spared {});
            let spared = spared.inspect_err(|_| *polls = false)?;
            send(News::Spared(spared.clone()))?;
            let (dir, sender) = (self.dir.clone(), sender.clone());
            thread::spawn(move || poll_spared(&dir, spared, &sender));
        }
        client.send(request::Standings { sets, follow: true });
        let mut rows = Rows::default();
        loop {
            match client.next()? {
                Reply::Snapshot(_) => send(News::Snapshot(rows.take()))?,
                Reply::BatchEnd {} => send(News::Changes(rows.take()))?,
                reply => rows.read(reply)?,
            }
        }
    }
}

fn poll_spared(dir: &Directory, mut known: SparedReply, sender: &SyncSender<News>) {
    let mut client = None;
    loop {
        thread::sleep(POLL);
        let mut connected = client.take().or_else(|| dir.find_running().ok()?);
        let Some(Ok(spared)) = connected.as_mut().map(|it| it.call(request::Spared {})) else {
            continue;
        };
        client = connected;
        if spared != known {
            known = spared.clone();
            if sender.send(News::Spared(spared)).is_err() {
                return;
            }
        }
    }
}

/// Collects the lines of a reply to `standings`.
#[derive(Default)]
pub struct Rows {
    set: Option<SetId>,
    rows: Vec<Row>,
}

impl Rows {
    pub fn read(&mut self, reply: Reply) -> Result<()> {
        match (reply, &self.set) {
            (Reply::Set(set), _) => self.set = Some(parse_set(&set)?),
            (Reply::Standings(part), Some(set)) => {
                let rows = part.into_iter().map(|standing| Row::new(set, standing));
                self.rows.extend(rows);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn take(&mut self) -> Vec<Row> {
        std::mem::take(&mut self.rows)
    }
}

impl Row {
    fn new(set: &SetId, standing: Standing) -> Self {
        Self {
            set: set.clone(),
            member: standing.member.0,
            listing: (!standing.gone).then(|| Listing {
                value: standing.value.map(|value| value.0),
                until: standing.expires_ms.unwrap_or(Timestamp::MAX),
                is_beyond_grant: standing.beyond_grant,
            }),
        }
    }
}

pub fn safeguards(spared: &SparedReply, allow_private: bool) -> Safeguards {
    Safeguards {
        allow_private,
        members: spared.addresses.iter().map(|it| it.address).collect(),
        port: spared.port,
    }
}
