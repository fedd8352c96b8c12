//! One schedule, with an app on each running peer.

use std::{
    cell::{Cell, OnceCell, RefCell, RefMut},
    pin::pin,
    rc::Rc,
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt, TryStreamExt,
    future::{AbortHandle, LocalBoxFuture, abortable},
    stream::{self, FuturesUnordered},
};
use tokio::{
    sync::mpsc,
    time::{sleep, sleep_until},
};

use super::{
    App, Rules,
    peers::Owed,
    stage::{BUDGET, CHECK_EVERY, Stage},
};
use crate::{
    chaos::{
        History, Invariant, MomentKind, Outcome, Schedule, Ticket, Trace, Violation,
        outcome::Verdict,
        step::{Act, PeerId, Skew, Step, Timed},
        trial::{Reads, brief, check_read},
        world::caught,
    },
    peer::Peer,
    words::shortened,
};

const START_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// How long the reads must stay the same, so that the app's own tasks have time to react.
const STEADY: Duration = Duration::from_secs(2);
const LATE: &str = "long after the faults stopped";

pub(super) fn play<A: App>(
    rules: &Rules<A>,
    schedule: &Schedule,
    trace: Option<Trace>,
) -> (Outcome, Trace) {
    let stage = Stage::new(schedule.setup.clone(), rules.history, trace);
    let run = Run {
        stage: &stage,
        rules,
        history: RefCell::new(History::new(schedule.setup.peers)),
    };
    let apps = Apps {
        run: &run,
        instances: (0..schedule.setup.peers).map(|_| None).collect(),
        tasks: FuturesUnordered::new(),
    };
    let result = caught(|| stage.run(apps.play(&schedule.steps)));
    stage.conclude(result)
}

/// What the apps' tasks share.
struct Run<'a, A: App> {
    stage: &'a Stage,
    rules: &'a Rules<A>,
    history: RefCell<History<A::Op>>,
}

struct Apps<'a, A: App> {
    run: &'a Run<'a, A>,
    /// `None` for a peer that is down.
    instances: Vec<Option<Instance<A>>>,
    tasks: FuturesUnordered<LocalBoxFuture<'a, Verdict>>,
}

/// The app in one life of a peer.
struct Instance<A> {
    life: u32,
    state: Rc<State<A>>,
    calls: mpsc::UnboundedSender<Ticket>,
    task: AbortHandle,
}

struct State<A> {
    app: OnceCell<A>,
    start_error: RefCell<Option<String>>,
    unfinished: Cell<usize>,
}

/// What the running apps read at a moment when they were idle, and the members agreed.
struct Agreement<A: App> {
    at: Duration,
    reads: Reads<A::Read>,
}

impl<A: App> Apps<'_, A> {
    async fn play(mut self, steps: &[Timed]) -> Verdict {
        let stage = self.run.stage;
        self.follow_peers();
        for Timed { at, step } in steps {
            self.during(sleep_until(stage.at(*at))).await?;
            stage.take(step)?;
            self.follow_peers();
            match step {
                Step::At(peer, Act::Do(operation)) => self.call(*peer, operation.read())?,
                Step::At(peer, act) if act.loses_disk() => self.run.history().lose_disk(*peer),
                _ => {}
            }
        }
        self.during(async {}).await?;
        let calm_at = stage.now();
        self.calm()?;
        let Agreement { at, reads } = self.converge().await?;
        stage.record(|world| world.note_agreement(calm_at, at))?;
        for &peer in reads.keys() {
            let checks = match stage.world().setup.is_guest(peer) {
                true => &self.run.rules.guest_checks,
                false => &self.run.rules.member_checks,
            };
            check_read(checks, peer, &reads, &self.run.history(), " in the end")?;
        }
        Ok(())
    }

    /// Lets the apps work until `wait` is over.
    async fn during(&mut self, wait: impl Future<Output = ()>) -> Verdict {
        let mut wait = pin!(wait);
        loop {
            tokio::select! {
                biased;
                Some(verdict) = self.tasks.next() => verdict?,
                () = &mut wait => return Ok(()),
            }
        }
    }

    /// Ends the apps of peers that have stopped, and starts those of peers that have started.
    fn follow_peers(&mut self) {
        let (run, world) = (self.run, self.run.stage.world());
        for (peer, slot) in world.peers().zip(&mut self.instances) {
            let life = world.machines[peer.0].life;
            if let Some(ended) = slot.take_if(|instance| instance.life != life) {
                ended.task.abort();
                run.history().crash(peer);
            }
            let Some(process) = world.process(peer).filter(|_| slot.is_none()) else {
                continue;
            };
            let state = Rc::new(State {
                app: OnceCell::new(),
                start_error: RefCell::new(None),
                unfinished: Cell::new(0),
            });
            let (calls, queue) = mpsc::unbounded_channel();
            let (work, task) =
                abortable(run.live(peer, process.peer.clone(), state.clone(), queue));
            let work = work.map(|ending| ending.unwrap_or(Ok(())));
            self.tasks.push(work.boxed_local());
            *slot = Some(Instance {
                life,
                state,
                calls,
                task,
            });
        }
    }

    fn call(&self, peer: PeerId, op: A::Op) -> Verdict {
        let Some(instance) = &self.instances[peer.0] else {
            return Ok(());
        };
        let ticket = self.run.history().begin(op, peer);
        instance.calls.send(ticket).ok();
        instance.state.unfinished.update(|count| count + 1);
        self.run.stage.record(|world| world.stats.operations += 1)
    }

    /// Clocks are set right too, since reads go by them.
    fn calm(&mut self) -> Verdict {
        let stage = self.run.stage;
        stage.calm()?;
        for peer in PeerId::all(self.instances.len()) {
            if stage.world().machines[peer.0].skew != Skew::NONE {
                stage.take(&Step::At(peer, Act::Clock(Skew::NONE)))?;
            }
        }
        self.follow_peers();
        Ok(())
    }

    /// Returns once the members have read the same at two moments, [`STEADY`] apart.
    async fn converge(&mut self) -> Result<Agreement<A>, Violation> {
        let stage = self.run.stage;
        let (began, mut first) = (stage.now(), None::<Agreement<A>>);
        let owed = self.owed();
        loop {
            let soonest = stage.now() + CHECK_EVERY.max((stage.now() - began) / 16);
            let next = (first.as_ref()).map_or(soonest, |first| soonest.max(first.at + STEADY));
            self.during(sleep_until(stage.at(next))).await?;
            self.follow_peers();
            // The sets of an app that never stops writing may not be equal at any one moment.
            let waited = stage.now() - began;
            if waited < BUDGET / 2 && stage.world().unequal().is_some() {
                continue;
            }
            let amiss = match self.check_paid(&owed).and_then(|()| self.agreement()) {
                Ok(latest) => match first.take() {
                    Some(first) if first.reads == latest.reads => return Ok(first),
                    _ => {
                        first = Some(latest);
                        let detail = format!("the reads keep changing, {LATE}");
                        Violation::new(Invariant::Convergence, detail)
                    }
                },
                Err(violation) => violation,
            };
            if waited >= BUDGET {
                return Err(amiss);
            }
        }
    }

    fn owed(&self) -> Vec<Owed> {
        let world = self.run.stage.world();
        let pairs = world
            .wire
            .connections
            .keys()
            .filter(|pair| world.setup.is_guest(pair.1));
        pairs.map(|pair| world.owed(pair.0, pair.1)).collect()
    }

    /// A guest reads less than a member, so the two are compared by their dots.
    fn check_paid(&self, owed: &[Owed]) -> Verdict {
        let world = self.run.stage.world();
        match owed
            .iter()
            .find(|it| world.can_connect(it.member, it.guest) && !world.is_paid(it))
        {
            Some(Owed { member, guest, .. }) => {
                let what = format!("and its member {member} lack writes of each other, {LATE}");
                Err(Violation::by(*guest, Invariant::Convergence, what))
            }
            None => Ok(()),
        }
    }

    fn agreement(&self) -> Result<Agreement<A>, Violation> {
        let mut apps = Vec::new();
        for (peer, state) in self.states() {
            let what = match (state.app.get(), &*state.start_error.borrow()) {
                (Some(app), _) if state.unfinished.get() == 0 => {
                    apps.push((peer, app));
                    continue;
                }
                (Some(_), _) => format!("is still in an operation, {LATE}"),
                (None, Some(error)) => format!("cannot start its app, {LATE}: {error}"),
                (None, None) => format!("is still starting its app, {LATE}"),
            };
            return Err(Violation::by(peer, Invariant::Conduct, what));
        }
        let reads = apps.into_iter().map(|(peer, app)| (peer, app.read()));
        let reads: Reads<_> = reads.collect();
        let partners = (self.run.stage.world().setup).partners(|peer| reads.contains_key(&peer));
        if let Some((a, b)) = partners.into_iter().find(|(a, b)| reads[a] != reads[b]) {
            let (ours, theirs) = (brief(&reads[&a]), brief(&reads[&b]));
            let what = format!("reads {ours} and {b} reads {theirs}, {LATE}");
            return Err(Violation::by(a, Invariant::Convergence, what));
        }
        let at = self.run.stage.now();
        Ok(Agreement { at, reads })
    }

    fn states(&self) -> impl Iterator<Item = (PeerId, &State<A>)> {
        let instances = PeerId::all(self.instances.len()).zip(&self.instances);
        instances.filter_map(|(peer, instance)| Some((peer, &*instance.as_ref()?.state)))
    }
}

impl<A: App> Run<'_, A> {
    /// Starts the app, and then carries out its operations and checks its invariants.
    async fn live(
        &self,
        peer: PeerId,
        handle: Peer,
        state: Rc<State<A>>,
        mut calls: mpsc::UnboundedReceiver<Ticket>,
    ) -> Verdict {
        let state = &*state;
        let app = loop {
            match A::start(handle.clone()).await {
                Ok(app) => break state.app.get_or_init(|| app),
                Err(error) => {
                    let error = shortened(&error.to_string(), 300);
                    self.note(peer, MomentKind::Step, &format!("cannot start: {error}"))?;
                    state.start_error.replace(Some(error));
                    sleep(START_AGAIN_AFTER).await;
                }
            }
        };
        let watch = async {
            if !self.rules.invariants.is_empty() {
                let mut feed = handle.changes();
                while feed.next().await.is_some() {
                    let reads = Reads::from([(peer, app.read())]);
                    check_read(&self.rules.invariants, peer, &reads, &self.history(), "")?;
                }
            }
            Ok(())
        };
        let calls = stream::poll_fn(|context| calls.poll_recv(context)).map(Ok);
        let operate = calls.try_for_each_concurrent(None, |call| async move {
            let verdict = self.operate(peer, app, call).await;
            state.unfinished.update(|count| count - 1);
            verdict
        });
        tokio::try_join!(biased; watch, operate).map(drop)
    }

    async fn operate(&self, peer: PeerId, app: &A, call: Ticket) -> Verdict {
        let op = self.history().call(call).op.clone();
        if let Err(error) = app.operate(op).await {
            let text = format!("fails: {}", shortened(&error.to_string(), 300));
            return self.note(peer, MomentKind::Step, &text);
        }
        self.history().acknowledge(call, None);
        self.stage.record(|world| {
            world.stats.acknowledged += 1;
            world.remark(peer, MomentKind::Acknowledged, "acknowledges");
        })
    }

    fn history(&self) -> RefMut<'_, History<A::Op>> {
        RefMut::map(self.history.borrow_mut(), |it| it.at(self.stage.now()))
    }

    fn note(&self, peer: PeerId, kind: MomentKind, text: &str) -> Verdict {
        let noted = self.stage.record(|world| world.remark(peer, kind, text));
        noted.map(drop)
    }
}
