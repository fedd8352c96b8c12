//! The life of one connection after TLS: the greeting, then gossip until it ends.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{sync::watch, time::timeout};
use tracing::Instrument;

use super::{
    Closed, FrameReceiver, FrameSender, Link, LinkControl, Notice, Problem,
    control::{Farewell, Hello, Message},
    diagnosis::Topic,
    link::Ending,
    neighbours::Neighbour,
    network::Shared,
    roster::Cursor,
    tls,
};
use crate::sync::{DeviceName, Features};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Changes that come within this time of each other share a write to each neighbour.
const GOSSIP_PAUSE: Duration = Duration::from_millis(20);

/// A sending and a receiving half.
pub(super) type Stream = (FrameSender, FrameReceiver);

/// A connection whose other end has proved its name.
#[derive(Clone)]
pub(super) struct Session {
    pub name: DeviceName,
    pub control: LinkControl,
    shared: Arc<Shared>,
}

/// What a greeting leaves for the rest of the session.
struct Greeted {
    stream: Stream,
    neighbour: Neighbour,
    told: Told,
}

/// What the other side has had from this one.
struct Told {
    roster: Cursor,
    addresses: watch::Receiver<Vec<std::net::SocketAddr>>,
}

impl Session {
    pub fn new(shared: &Arc<Shared>, connection: quinn::Connection) -> Result<Self, Problem> {
        let control = LinkControl::new(connection);
        let Some(name) = tls::peer_name(&control.connection) else {
            let reason = "the certificate's common name is not a device's name";
            control.close_for_misbehaviour(reason);
            return Err(Problem::Certificate {
                address: control.address(),
                reason: reason.into(),
            });
        };
        Ok(Self {
            name,
            control,
            shared: shared.clone(),
        })
    }

    pub fn is_own_name(&self) -> bool {
        self.name == *self.shared.roster.identity().name()
    }

    /// Greets, hands the link over, and leaves a task to see to the rest. Yields what went wrong,
    /// if anything did.
    pub async fn start(self) -> Option<Problem> {
        let address = self.control.address();
        // The link outlives whatever dialled or accepted it.
        let span =
            tracing::info_span!(parent: &self.shared.span, "link", device = %self.name, %address);
        let greeting = timeout(GREETING_TIMEOUT, self.greet(&span)).instrument(span.clone());
        if let Ok(Ok(greeted)) = greeting.await {
            self.shared
                .clone()
                .spawn(self.run(greeted).instrument(span));
            return None;
        }
        self.control.close(Farewell::Leaving);
        self.ending().await.problem(&self.name, address)
    }

    async fn greet(&self, span: &tracing::Span) -> Result<Greeted, Closed> {
        self.check_revocations()?;
        let (sync, (mut sender, mut receiver)) = open_streams(&self.control).await?;
        let mut told = Told {
            roster: Cursor::default(),
            addresses: self.shared.addresses.subscribe(),
        };
        let ours = Hello {
            run: self.shared.run,
            serial: self.shared.hellos.fetch_add(1, Relaxed),
            addresses: told.addresses.borrow_and_update().clone(),
        };
        send(&mut sender, [Message::Hello(ours.clone())]).await?;
        let Message::Hello(theirs) = receive(&mut receiver, &self.control).await? else {
            return Err(self.misbehaved("the first control message was no hello"));
        };
        let neighbour = self.vet(&ours, &theirs)?;

        // Both at once, or two long lists would each wait for the other to be read.
        let news = self.shared.roster.news(&mut told.roster);
        let revocations = news.revocations.into_iter().map(Message::Revocation);
        let features = Message::Features(Features::OURS.names().map(Into::into).collect());
        let ((), features) = tokio::try_join!(
            send(&mut sender, revocations.chain([features, Message::Ready])),
            self.receive_until_ready(&mut receiver),
        )?;
        self.check_revocations()?;
        send(&mut sender, news.contacts.into_iter().map(Message::Contact)).await?;
        self.hand_over(sync, &neighbour, theirs, features, span)
            .await?;
        Ok(Greeted {
            stream: (sender, receiver),
            neighbour,
            told,
        })
    }

    fn vet(&self, ours: &Hello, theirs: &Hello) -> Result<Neighbour, Closed> {
        if self.is_own_name() {
            let is_this_run = theirs.run == ours.run;
            if !is_this_run {
                self.shared.post(Topic::Twin, Notice::RunningTwice);
            }
            return Err(self.control.close(if is_this_run {
                Farewell::Redundant
            } else {
                Farewell::Twin
            }));
        }
        let we_count = *self.shared.roster.identity().name() < self.name;
        let neighbour = Neighbour {
            control: self.control.clone(),
            run: theirs.run,
            serial: if we_count { ours.serial } else { theirs.serial },
            twin_seen: Arc::default(),
        };
        let verdict = self.shared.neighbours().vet(&self.name, &neighbour);
        verdict.map_err(|farewell| self.control.close(farewell))?;
        Ok(neighbour)
    }

    async fn receive_until_ready(&self, receiver: &mut FrameReceiver) -> Result<Features, Closed> {
        let mut features = Features::NONE;
        loop {
            match receive(receiver, &self.control).await? {
                Message::Ready => return Ok(features),
                Message::Features(names) => features = Features::from_names(&names),
                message @ Message::Revocation(_) => self.handle(message)?,
                _ => return Err(self.misbehaved("gossip came before the revocations had ended")),
            }
        }
    }

    async fn hand_over(
        &self,
        (sender, receiver): Stream,
        neighbour: &Neighbour,
        hello: Hello,
        features: Features,
        span: &tracing::Span,
    ) -> Result<(), Closed> {
        let slot = self.shared.links.reserve().await.map_err(|_| Closed)?;
        self.check_revocations()?;
        if !self.control.is_open() {
            return Err(Closed);
        }
        // Under one lock, so that links are handed over in the order in which they were admitted.
        let mut neighbours = self.shared.neighbours();
        let verdict = neighbours.admit(&self.name, neighbour.clone());
        verdict.map_err(|farewell| self.control.close(farewell))?;
        self.shared
            .roster
            .note_advertised(&self.name, hello.addresses);
        self.shared
            .roster
            .note_seen(&self.name, self.control.address());
        slot.send(Link {
            name: self.name.clone(),
            features,
            sender,
            receiver,
            control: self.control.clone(),
            span: span.clone(),
        });
        self.shared.mesh_changed.notify_one();
        Ok(())
    }

    async fn run(self, greeted: Greeted) {
        tracing::info!("connected");
        let Greeted {
            stream: (mut sender, mut receiver),
            neighbour,
            told,
        } = greeted;
        // Three loops, so that a device that never reads cannot put off its own revocation.
        tokio::select! {
            _ = self.listen(&mut receiver) => {}
            _ = self.tell(&mut sender, told, &neighbour) => {}
            _ = self.enforce_revocations() => {}
        }
        let ending = self.ending().await;
        match ending.problem(&self.name, self.control.address()) {
            _ if matches!(ending, Ending::Heard(Farewell::Leaving)) => {
                tracing::info!("disconnected: it closed the connection")
            }
            Some(problem) => tracing::info!("disconnected: {problem}"),
            None => tracing::debug!("closed a second connection"),
        }
        self.shared
            .neighbours()
            .remove(&self.name, &self.control, &ending);
        self.shared.mesh_changed.notify_one();
    }

    async fn listen(&self, receiver: &mut FrameReceiver) -> Result<Infallible, Closed> {
        loop {
            self.handle(receive(receiver, &self.control).await?)?;
        }
    }

    fn handle(&self, message: Message) -> Result<(), Closed> {
        let roster = &self.shared.roster;
        match message {
            Message::Revocation(revocation) => roster
                .merge_revocation(revocation)
                .map_err(|_| self.misbehaved("a revocation was not signed by the authority"))?,
            Message::Contact(contact) => roster.merge_contact(contact),
            Message::Moved(addresses) => roster.note_advertised(&self.name, addresses),
            Message::Twin => self.shared.post(Topic::Twin, Notice::RunningTwice),
            Message::Hello(_) | Message::Features(_) | Message::Ready => {
                return Err(self.misbehaved("it greeted twice"));
            }
        }
        Ok(())
    }

    async fn tell(
        &self,
        sender: &mut FrameSender,
        mut told: Told,
        neighbour: &Neighbour,
    ) -> Result<Infallible, Closed> {
        let mut changes = self.shared.roster.changes();
        loop {
            let news = self.shared.roster.news(&mut told.roster);
            let revocations = news.revocations.into_iter().map(Message::Revocation);
            send(
                sender,
                revocations.chain(news.contacts.into_iter().map(Message::Contact)),
            )
            .await?;
            tokio::time::sleep(GOSSIP_PAUSE).await;
            let message = tokio::select! {
                () = changes.next() => continue,
                () = neighbour.twin_seen.notified() => Message::Twin,
                Ok(()) = told.addresses.changed() => Message::Moved(told.addresses.borrow().clone()),
            };
            send(sender, [message]).await?;
        }
    }

    async fn enforce_revocations(&self) -> Result<Infallible, Closed> {
        let mut changes = self.shared.roster.changes();
        loop {
            self.check_revocations()?;
            changes.next().await;
        }
    }

    fn check_revocations(&self) -> Result<(), Closed> {
        match self.shared.roster.bar_to(&self.name) {
            Some(proof) => Err(self.control.close(Farewell::Revoked(proof))),
            None => Ok(()),
        }
    }

    /// Waits for the end, and takes in what the other side said last.
    async fn ending(&self) -> Ending {
        let ending = self.control.ending().await;
        match &ending {
            Ending::Heard(Farewell::Twin) => self.shared.post(Topic::Twin, Notice::RunningTwice),
            Ending::Heard(Farewell::Revoked(proof)) => {
                let roster = &self.shared.roster;
                if roster.merge_revocation(proof.clone()).is_err()
                    || roster.bar_to(&self.name).is_none()
                {
                    return Ending::Said(Farewell::misbehaved(
                        "it claimed a revocation without proof",
                    ));
                }
            }
            _ => {}
        }
        ending
    }

    fn misbehaved(&self, reason: &str) -> Closed {
        self.control.close(Farewell::misbehaved(reason))
    }
}

/// The sync stream and the control stream. The dialler opens them in that order, so that its
/// hello on the second tells the other side of both.
pub(super) async fn open_streams(control: &LinkControl) -> Result<(Stream, Stream), Closed> {
    let connection = &control.connection;
    let next = || async {
        let stream = match connection.side() {
            quinn::Side::Client => connection.open_bi().await,
            quinn::Side::Server => connection.accept_bi().await,
        };
        stream
            .map(|stream| control.frame(stream))
            .map_err(|_| Closed)
    };
    let (sync, control_stream) = (next().await?, next().await?);
    // A revocation must not queue behind a first sync.
    control_stream
        .0
        .stream
        .set_priority(1)
        .map_err(|_| Closed)?;
    Ok((sync, control_stream))
}

pub(super) async fn send(
    sender: &mut FrameSender,
    messages: impl IntoIterator<Item = Message>,
) -> Result<(), Closed> {
    let frames: Vec<_> = messages
        .into_iter()
        .map(|message| message.encode())
        .collect();
    sender.send(&frames).await
}

/// The next message that this release knows.
pub(super) async fn receive(
    receiver: &mut FrameReceiver,
    control: &LinkControl,
) -> Result<Message, Closed> {
    loop {
        // Frames that are already buffered would never make this task yield.
        tokio::task::consume_budget().await;
        match Message::decode(&receiver.recv().await?) {
            Ok(Some(message)) => return Ok(message),
            Ok(None) => {}
            Err(_) => {
                return Err(control.close(Farewell::misbehaved("a control message was malformed")));
            }
        }
    }
}
