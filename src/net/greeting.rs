//! The start of a connection: who the other end is, and whether the two may sync.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::sync::{Notify, mpsc, watch};

use super::{
    Closed, FrameReceiver, FrameSender, Link, LinkControl, Notice,
    control::{ControlMessage, Farewell, Hello},
    diagnosis::Topic,
    joining::Relay,
    local::Local,
    neighbours::{Neighbour, Neighbours},
    problem::NO_ADDRESS,
    tls,
};
use crate::{
    device::{DeviceName, Grant},
    sync::Guest,
    trust::{
        AuthorityId, Barred, Gossip, GossipCursor, Kinship, MAX_EARLIER_KEYS, MAX_RECORDS,
        Presented, Record, Records, Rejected,
    },
};

/// Neither side reads while it sends the greeting's contacts, so they must fit the stream's window.
const CONTACTS_IN_GREETING: usize = 100;
/// What a neighbour can make this device hold before it ends its records.
const MAX_RECORD_BYTES: usize = 32 << 20;
/// More than all hand-overs take.
const MAX_UNPROVED_BYTES: usize = 64 << 10;

/// A connection whose other end has proved a certificate of one of the group's authorities.
#[derive(Clone)]
pub(super) struct Proved {
    pub other: Presented,
    pub control: LinkControl,
    pub local: Arc<Local>,
}

/// What a greeting leaves for the rest of the session.
pub(super) struct Greeted {
    pub sender: FrameSender,
    pub receiver: FrameReceiver,
    pub outbox: Outbox,
    pub relay: Relay,
    /// That of whichever end is a guest.
    pub grant: Option<Grant>,
}

/// What this side has yet to send on the control stream, and what wakes it to do so.
pub(super) struct Outbox {
    /// Gossip that the cursor has passed, and that the greeting had no room for.
    pub left_over: Vec<ControlMessage>,
    pub cursor: GossipCursor,
    pub addresses: watch::Receiver<Vec<SocketAddr>>,
    pub twin_seen: Arc<Notify>,
    pub news_due: Arc<Notify>,
    pub joins: mpsc::Receiver<ControlMessage>,
}

/// Records that wait for their end.
#[derive(Default)]
pub(super) struct Unmerged {
    records: Vec<Record>,
    bytes: usize,
}

impl Proved {
    pub fn name(&self) -> &DeviceName {
        &self.other.key.name
    }

    pub fn is_own_name(&self) -> bool {
        self.name() == self.local.roster.name()
    }

    pub async fn greet(&self, span: &tracing::Span) -> Result<Greeted, Closed> {
        if tls::is_older_version(&self.control.connection) {
            self.judge()?;
            return Err(self.control.close(Farewell::OlderVersion));
        }
        let roster = &self.local.roster;
        let (sync, (mut sender, mut receiver)) = self.control.open_streams().await?;
        let mut addresses = self.local.addresses.subscribe();
        let ours = Hello {
            run: self.local.run,
            serial: self.local.hellos.fetch_add(1, Relaxed),
            addresses: addresses.borrow_and_update().clone(),
            successors: roster.identity().lineage().successors(),
            admission: roster.own_admission(),
        };
        sender
            .send_control([ControlMessage::Hello(ours.clone())])
            .await?;
        let ControlMessage::Hello(theirs) = receiver.recv_control().await? else {
            return Err(self.misbehaved("the first control message was no hello"));
        };
        // A hand-over ends all that this device knows, so it must hear of one before it judges.
        let shown_first = match roster.identity().lineage().kinship(&theirs.successors) {
            Kinship::Rival => return Err(self.refuse_rival()),
            Kinship::Ahead => Some(
                self.receive_records(&mut receiver, Some(&theirs.successors))
                    .await?,
            ),
            Kinship::Same | Kinship::Behind => None,
        };
        roster.note_key(&self.other, theirs.admission.clone());
        self.judge()?;
        let (relay, joins) = Relay::new();
        let neighbour = self.check_hello(&ours, &theirs, relay.clone())?;

        let mut cursor = GossipCursor::new(self.other.is_guest().then(|| self.name().clone()));
        let mut gossip = roster.gossip_since(&mut cursor);
        let own_keys = Vec::from_iter(roster.identity().earlier_keys().cloned());
        let first = (own_keys.into_iter().map(ControlMessage::EarlierKey)).chain(
            ControlMessage::from_records(std::mem::take(&mut gossip.signed)),
        );
        let shown = async {
            match shown_first {
                Some(key_ids) => Ok(key_ids),
                None => self.receive_records(&mut receiver, None).await,
            }
        };
        // Both at once, or two long lists would each wait for the other to be read.
        let ((), earlier_keys) = tokio::try_join!(sender.send_control(first), shown)?;
        let grant = self.agree_on_grant(&mut sender, &mut receiver).await?;
        let mut later = self.whereabouts(gossip);
        let left_over = later.split_off(later.len().min(CONTACTS_IN_GREETING));
        sender.send_control(later).await?;

        let slot = self.local.links.reserve().await.map_err(|_| Closed)?;
        // Under one lock, so that links are handed over in the order in which they were admitted.
        let mut neighbours = self.local.neighbours();
        self.check_grant(grant.as_ref())?;
        self.admit(&mut neighbours, neighbour.clone(), theirs)?;
        let guest = |grant| Guest::new(self.name().clone(), self.other.key.id_bytes(), grant);
        slot.send(Link {
            name: self.name().clone(),
            guest: (grant.clone().filter(|_| self.other.is_guest()))
                .map(|grant| guest(grant).with_earlier_keys(earlier_keys)),
            own_grant: grant.clone().filter(|_| !self.other.is_guest()),
            sender: sync.0,
            receiver: sync.1,
            control: self.control.clone(),
            span: span.clone(),
        });
        let outbox = Outbox {
            left_over,
            cursor,
            addresses,
            twin_seen: neighbour.twin_seen,
            news_due: neighbour.news_due,
            joins,
        };
        Ok(Greeted {
            sender,
            receiver,
            outbox,
            relay,
            grant,
        })
    }

    fn check_hello(&self, ours: &Hello, theirs: &Hello, relay: Relay) -> Result<Neighbour, Closed> {
        if self.is_own_name() {
            let is_this_run = theirs.run == ours.run;
            if !is_this_run {
                self.local.post(Topic::Twin, Notice::RunningTwice);
            }
            return Err(self.control.close(if is_this_run {
                Farewell::Redundant
            } else {
                Farewell::Twin
            }));
        }
        let has_lesser_name = self.local.roster.name() < self.name();
        let neighbour = Neighbour {
            control: self.control.clone(),
            run: theirs.run,
            serial: if has_lesser_name {
                ours.serial
            } else {
                theirs.serial
            },
            is_guest: self.other.is_guest(),
            twin_seen: Arc::default(),
            news_due: Arc::default(),
            relay,
        };
        let verdict = self
            .local
            .neighbours()
            .check_newcomer(self.name(), &neighbour);
        verdict.map_err(|farewell| self.control.close(farewell))?;
        Ok(neighbour)
    }

    /// Merges the other side's first records. Yields the ids of the earlier keys that a guest has
    /// shown, as far as they can be believed. A device that has not been judged yet must soon prove
    /// the authorities that it `claimed`.
    async fn receive_records(
        &self,
        receiver: &mut FrameReceiver,
        mut claimed: Option<&[AuthorityId]>,
    ) -> Result<Vec<[u8; 32]>, Closed> {
        let (mut shown, mut unmerged) = (Vec::new(), Unmerged::default());
        loop {
            match receiver.recv_control().await? {
                ControlMessage::EarlierKey(_) if shown.len() == MAX_EARLIER_KEYS => {
                    return Err(self.misbehaved("it showed too many earlier keys"));
                }
                ControlMessage::EarlierKey(certificate) => shown.push(certificate),
                ControlMessage::Record(record) => {
                    self.hold(&mut unmerged, record)?;
                    if let Some(claimed) = claimed.take_if(|_| unmerged.bytes > MAX_UNPROVED_BYTES)
                    {
                        let checked = self
                            .local
                            .roster
                            .check_hand_overs(&unmerged.records, claimed);
                        checked.map_err(|rejected| self.refuse(rejected))?;
                    }
                }
                ControlMessage::EndOfRecords(successors) => {
                    self.merge(&mut unmerged, successors)?;
                    let id = |it| self.local.roster.earlier_key(it, &self.other.key);
                    return Ok(shown.iter().filter_map(id).collect());
                }
                _ => return Err(self.misbehaved("gossip came before the records had ended")),
            }
        }
    }

    pub fn hold(&self, unmerged: &mut Unmerged, record: Record) -> Result<(), Closed> {
        unmerged.bytes += crate::crdt::encode(&record).len();
        unmerged.records.push(record);
        match unmerged.records.len() <= MAX_RECORDS && unmerged.bytes <= MAX_RECORD_BYTES {
            true => Ok(()),
            false => Err(self.misbehaved("it sent too many records at once")),
        }
    }

    pub fn merge(
        &self,
        unmerged: &mut Unmerged,
        successors: Vec<AuthorityId>,
    ) -> Result<(), Closed> {
        let records = Records {
            successors,
            records: std::mem::take(unmerged).records,
        };
        (self.local.roster.merge_records(&records)).map_err(|rejected| self.refuse(rejected))
    }

    fn refuse(&self, rejected: Rejected) -> Closed {
        match rejected {
            Rejected::Forged => self.misbehaved("a record was not signed by the authority"),
            Rejected::Rival => self.refuse_rival(),
        }
    }

    /// Each side may have heard of another grant meanwhile. Under two, the guest would take what
    /// only the member's grant hides for removed.
    async fn agree_on_grant(
        &self,
        sender: &mut FrameSender,
        receiver: &mut FrameReceiver,
    ) -> Result<Option<Grant>, Closed> {
        let Some(grant) = self.judge()? else {
            return Ok(None);
        };
        let ours = ControlMessage::Grant(grant.clone());
        sender.send_control([ours.clone()]).await?;
        match receiver.recv_control().await? == ours {
            true => Ok(Some(grant)),
            false => Err(self.control.close_to_meet_again()),
        }
    }

    fn admit(
        &self,
        neighbours: &mut Neighbours,
        neighbour: Neighbour,
        hello: Hello,
    ) -> Result<(), Closed> {
        if !self.control.is_open() {
            return Err(Closed);
        }
        let verdict = neighbours.admit(self.name(), neighbour);
        verdict.map_err(|farewell| self.control.close(farewell))?;
        let (roster, address) = (&self.local.roster, self.control.address());
        roster.keep_listed(self.name());
        if !self.other.is_guest() {
            roster.note_advertised(self.name(), hello.addresses);
            if address != NO_ADDRESS {
                roster.note_seen(self.name(), address);
            }
        }
        self.local.mesh_changed.notify_one();
        Ok(())
    }

    /// A guest says nothing of where other devices are, since it would be ignored.
    pub fn whereabouts(&self, gossip: Gossip) -> Vec<ControlMessage> {
        let contacts = gossip.contacts.into_iter().map(ControlMessage::Contact);
        let forgettings = gossip.forgettings.into_iter();
        match self.local.is_guest() {
            true => Vec::new(),
            false => (contacts.chain(forgettings.map(ControlMessage::Forgetting))).collect(),
        }
    }

    /// Closes the connection if either end is barred. Otherwise yields the grant of whichever is a guest.
    fn judge(&self) -> Result<Option<Grant>, Closed> {
        let roster = &self.local.roster;
        let access = (roster.judge(&self.other)).map_err(|it| self.control.close(it.into()))?;
        Ok(access.grant().or(roster.identity().grant()).cloned())
    }

    /// Closes the connection unless it may go on under `grant`.
    pub fn check_grant(&self, grant: Option<&Grant>) -> Result<(), Closed> {
        match self.judge()?.as_ref() == grant {
            true => Ok(()),
            false => Err(self.control.close_to_meet_again()),
        }
    }

    fn refuse_rival(&self) -> Closed {
        let (roster, device) = (&self.local.roster, self.name().clone());
        match roster.judge(&self.other) {
            Err(Barred::Excluded(proof)) if proof.is_of(&device) => {
                let topic = Topic::Rival(device.clone());
                self.local.post(topic, Notice::RivalAuthority { device });
                self.control.close(Farewell::Excluded(proof))
            }
            _ => self.control.close(Farewell::Rival),
        }
    }

    pub fn misbehaved(&self, reason: &str) -> Closed {
        self.control.close(Farewell::misbehaved(reason))
    }
}
