//! The state under the peer's lock: the engine, and everyone who waits on it.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use smallvec::SmallVec;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::queues::{Filter, QueueId, Queues};
use crate::{
    crdt::Write,
    device::{DeviceName, Grant},
    history::{Archive, Arrival, Cut, Recorder, Serial},
    peer::Error,
    store,
    sync::{
        Changes, Commit, Engine, Event, Guest, LinkId, Now, Succession, Ticket, WaitId,
        WaitProgress,
    },
};

type Saved = Result<(), store::Error>;

/// The news that some writes are on disk, or could not be put there.
pub(in crate::peer) enum Acknowledgement {
    Known(Saved),
    Pending(oneshot::Receiver<Saved>),
}

impl Acknowledgement {
    pub async fn wait(self) -> Result<(), Error> {
        let saved = match self {
            Self::Known(saved) => saved,
            Self::Pending(news) => news.await.map_err(|_| Error::ShutDown)?,
        };
        saved.map_err(Error::Store)
    }
}

pub(in crate::peer) struct Core {
    pub engine: Engine,
    /// Wakes each link's sending task.
    senders: BTreeMap<LinkId, Arc<Notify>>,
    /// The changes that wait for subscribers.
    pub queues: Queues,
    /// Changes to free once the lock is released, since a first sync brings millions.
    pub spent: SmallVec<[Changes; 1]>,
    pub recorder: Option<Recorder>,
    /// The history of a peer that has no disk, and so makes no commits.
    pub diskless: Option<Archive>,
    /// On a guest with no directory, the unsent writes that a new grant forbids, until the app takes them.
    pub left_over: Vec<Write>,
    /// Until this is saved, the history may have sets that a new grant hides.
    erased_at: Ticket,
    /// Why the latest commit failed, until one succeeds.
    pub disk_error: Option<store::Error>,
    /// On a guest, how many of its entries members have refused since the start.
    pub refused_entries: u64,
    /// Whether the device has joined, lost its store or got a new grant, and has not had all of a neighbour's since.
    pub is_catching_up: bool,
    /// Cancelled once it has had all that some neighbour held, in this run.
    pub caught_up: CancellationToken,
    writers: VecDeque<(Ticket, oneshot::Sender<Saved>)>,
    waiters: BTreeMap<WaitId, oneshot::Sender<WaitProgress>>,
    timer_at: Duration,
    closed: bool,
    /// A panic may have left dots seen without their entries. Those would spread as removes, so
    /// nothing is saved or sent from then on.
    pub panicked: bool,
}

impl Core {
    pub fn new(mut engine: Engine, recorder: Option<Recorder>, starts_behind: bool) -> Self {
        engine.record_moves(recorder.is_some());
        Self {
            engine,
            senders: BTreeMap::new(),
            queues: Queues::default(),
            spent: SmallVec::new(),
            recorder,
            diskless: None,
            left_over: Vec::new(),
            erased_at: Ticket::default(),
            disk_error: None,
            refused_entries: 0,
            is_catching_up: starts_behind,
            caught_up: CancellationToken::new(),
            writers: VecDeque::new(),
            waiters: BTreeMap::new(),
            timer_at: Duration::ZERO,
            closed: false,
            panicked: false,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// The history gives each guest a budget of its own.
    pub fn follow_guests(&mut self, grants: &[(DeviceName, Grant)]) {
        if let Some(recorder) = &mut self.recorder {
            recorder.guests = grants.iter().map(|(name, _)| name.clone()).collect();
        }
    }

    pub fn has_hidden_history(&self) -> bool {
        !self.engine.is_saved(self.erased_at)
    }

    pub fn open_queue(&mut self, filter: Filter) -> QueueId {
        let id = self.queues.open(filter);
        self.record_wanted_moves();
        id
    }

    pub fn close_queue(&mut self, id: &QueueId) {
        self.queues.close(id);
        self.record_wanted_moves();
    }

    fn record_wanted_moves(&mut self) {
        let is_wanted = self.recorder.is_some() || self.queues.wants_entries();
        self.engine.record_moves(is_wanted);
    }

    /// Refuses a write that could not be kept, before it has any effect.
    pub fn check_writable(&self) -> Result<(), Error> {
        match &self.disk_error {
            _ if self.closed => Err(Error::ShutDown),
            Some(error) => Err(Error::Store(error.clone())),
            None => Ok(()),
        }
    }

    /// Tells when all that the replica now holds is on disk.
    pub fn acknowledgement(&mut self) -> Acknowledgement {
        let ticket = self.engine.ticket();
        if self.engine.is_saved(ticket) {
            return Acknowledgement::Known(Ok(()));
        }
        if let Some(error) = &self.disk_error {
            return Acknowledgement::Known(Err(error.clone()));
        }
        let (writer, news) = oneshot::channel();
        if !self.panicked {
            self.writers.push_back((ticket, writer));
        }
        Acknowledgement::Pending(news)
    }

    /// `sender` is woken whenever the link has a frame.
    pub fn open_link(
        &mut self,
        name: DeviceName,
        guest: Option<Guest>,
        sender: Arc<Notify>,
        now: Now,
    ) -> LinkId {
        let id = match guest {
            Some(guest) => self.engine.open_guest_link(guest, now),
            None => self.engine.open_link(name, now),
        };
        self.senders.insert(id.clone(), sender);
        id
    }

    pub fn close_link(&mut self, id: &LinkId, now: Now) {
        self.senders.remove(id);
        self.engine.close_link(id, now);
    }

    /// See [`Engine::change_grant`].
    pub fn change_grant(&mut self, grant: Grant, now: Now) -> Option<Succession> {
        if self.closed {
            return None;
        }
        let succession = self.engine.change_grant(grant, now)?;
        self.senders.clear();
        self.deliver_events();
        if let Some(recorder) = self.recorder.as_mut().filter(|_| succession.has_new_view) {
            recorder.start_again(self.engine.replica());
            self.diskless.as_ref().map(Archive::erase);
            self.erased_at = self.engine.ticket();
        }
        if succession.is_behind {
            self.is_catching_up = true;
            if self.caught_up.is_cancelled() {
                self.caught_up = CancellationToken::new();
            }
        }
        let grant = self.engine.grant()?;
        let sets = succession.left.live().map(|(_, entry)| entry.set());
        let thinned = sets.filter(|set| !set.is_bookkeeping() && grant.shows(set));
        self.queues.hold(&thinned.collect());
        Some(succession)
    }

    pub fn linked(&self) -> impl Iterator<Item = &DeviceName> {
        self.senders.keys().map(LinkId::name)
    }

    pub fn begin_wait(
        &mut self,
        needed: Option<usize>,
        now: Now,
    ) -> Result<(WaitId, oneshot::Receiver<WaitProgress>), Error> {
        if self.closed {
            return Err(Error::ShutDown);
        }
        let id = self.engine.begin_wait(needed, now);
        let (waiter, news) = oneshot::channel();
        self.waiters.insert(id, waiter);
        Ok((id, news))
    }

    pub fn cancel_wait(&mut self, id: WaitId) -> Option<WaitProgress> {
        self.waiters.remove(&id);
        self.engine.cancel_wait(id)
    }

    pub fn poll_commit(&mut self) -> Option<(Commit, Option<Cut>)> {
        if let Some(recorder) = self.recorder.as_mut().filter(|it| it.has_records()) {
            match &mut self.diskless {
                Some(archive) => archive.handle_commit(recorder.cut(self.engine.replica()), true),
                None => self.engine.ask_for_commit(),
            }
        }
        let commit = self.engine.poll_commit()?;
        let cut = |recorder: &mut Recorder| recorder.cut(self.engine.replica());
        Some((commit, self.recorder.as_mut().map(cut)))
    }

    pub fn handle_commit(&mut self, result: Result<(), store::Error>, now: Now) {
        let was_failing = std::mem::replace(&mut self.disk_error, result.err()).is_some();
        let Some(error) = &self.disk_error else {
            if was_failing {
                tracing::info!("the disk takes writes again");
            }
            return self.engine.handle_saved(now);
        };
        if !was_failing {
            tracing::error!(%error, "writes are refused until the disk takes them again");
        }
        self.engine.handle_save_failed(now);
        for (_, writer) in self.writers.drain(..) {
            writer.send(Err(error.clone())).ok();
        }
    }

    /// Returns when to call it next.
    pub fn handle_timeout(&mut self, now: Now) -> Duration {
        self.engine.handle_timeout(now);
        self.timer_at = self.engine.poll_timeout();
        self.timer_at
    }

    /// Whether the engine now wants its timeout sooner than the timer is set for.
    pub fn bring_timer_forward(&mut self) -> bool {
        let wanted = self.engine.poll_timeout();
        let sooner = wanted < self.timer_at;
        self.timer_at = self.timer_at.min(wanted);
        sooner
    }

    /// Hands the engine's output to those who wait for it.
    pub fn dispatch(&mut self) {
        let ready = self
            .senders
            .iter()
            .filter(|(id, _)| self.engine.has_frame(id));
        ready.for_each(|(_, sender)| sender.notify_one());
        self.deliver_events();
    }

    /// Brings reads up to `now`. What expired is told at once, or a watcher that then took a
    /// snapshot would hear of the removal of a member that it never had.
    pub fn handle_time(&mut self, now: Now) {
        if let Some(recorder) = &mut self.recorder {
            recorder.handle_time(now);
        }
        self.engine.handle_time(now);
        self.deliver_events();
    }

    /// Has the history record what `change` does on this device as `arrival`, and says where.
    pub fn record_as<T>(
        &mut self,
        arrival: Arrival,
        change: impl FnOnce(&mut Engine) -> T,
    ) -> (T, Range<Serial>) {
        let set = |core: &mut Self, arrival| {
            core.deliver_events();
            core.recorder.as_mut().map_or(0, |recorder| {
                recorder.local = arrival;
                recorder.fence()
            })
        };
        let start = set(self, arrival);
        let outcome = change(&mut self.engine);
        (outcome, start..set(self, Arrival::Local))
    }

    fn deliver_events(&mut self) {
        let mut has_caught_up = false;
        while let Some(event) = self.engine.poll_event() {
            match event {
                Event::Changed(mut changes) => {
                    self.queues.publish_entries(&changes);
                    if let Some(recorder) = &mut self.recorder {
                        let replica = self.engine.replica();
                        recorder.record(&mut changes, replica, self.is_catching_up);
                    }
                    changes.moves = Default::default();
                    self.spent.extend(self.queues.publish(changes));
                }
                Event::Saved(saved) => {
                    while let Some((_, writer)) =
                        self.writers.pop_front_if(|(ticket, _)| *ticket <= saved)
                    {
                        writer.send(Ok(())).ok();
                    }
                }
                Event::WaitOver(id, progress) => {
                    if let Some(waiter) = self.waiters.remove(&id) {
                        waiter.send(progress).ok();
                    }
                }
                Event::CaughtUp => has_caught_up = true,
                Event::Refused(guest, count) => {
                    tracing::warn!(%guest, count, "a guest's writes are beyond its grant or its quota, and were refused");
                }
                Event::TakenBack(count) => {
                    self.refused_entries = self.refused_entries.saturating_add(count);
                    tracing::warn!(
                        count,
                        "a member removed entries of this guest that were beyond its grant"
                    );
                }
                Event::OutOfOrder(guest) => {
                    tracing::info!(%guest, "took a guest's writes before what it had seen, which no member has brought");
                }
                Event::Conflicts(count) => {
                    tracing::warn!(
                        count,
                        "two entries claim one dot, so a writer was reused; the greater is kept"
                    );
                }
            }
        }
        // Only now, so that the last changes of the first sync are recorded as part of it.
        if has_caught_up {
            self.is_catching_up = false;
            self.caught_up.cancel();
            self.queues.release();
        }
    }

    /// Refuses writes from now on, and ends waits and watches.
    pub fn close(&mut self) {
        if self.diskless.take().is_some() {
            self.recorder = None;
        }
        self.closed = true;
        self.waiters.clear();
        self.queues.wake_all();
    }

    pub fn handle_panic(&mut self) {
        self.panicked = true;
        self.writers.clear();
        self.close();
    }
}
