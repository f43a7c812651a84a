//! One scenario as it runs: which steps can come next, and what each does.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{mem, vec};

use bytes::Bytes;
use retune::{AnyPolicy, Control, Methods, Shape};
use tokio::task::coop::unconstrained;
use tokio::time::Instant;
use tonic::{Code, Request, Status};

use super::executor::{Awaits, Budget, News, Stepped};
use super::history::{AttemptId, Effect, SharedHistory};
use super::layer::{self, Layer};
use super::scenario::{Events, Invariant, Scenario, Update};
use super::service::{self, Service};
use super::step::Step;

/// Why a schedule fails.
pub(super) type Fault = String;

pub(super) struct World<P> {
    layer: Layer,
    control: Control<P>,
    calls: Vec<Call>,
    calls_are_alike: bool,
    /// The calls, in the order of their latest polls.
    turns: Vec<usize>,
    reply: Bytes,
    events: Events,
    updates: vec::IntoIter<Update<P>>,
    stop: Option<Stepped<()>>,
    always: Vec<Invariant>,
    finally: Vec<Invariant>,
    began: Instant,
    patience: Duration,
    budget: Budget,
    history: SharedHistory,
    news: Arc<News>,
}

enum Call {
    Unstarted(String, Box<Request<Bytes>>),
    Running(Stepped<Status>),
    Ended,
}

impl<P: AnyPolicy> World<P> {
    pub(super) fn new(
        scenario: Scenario<P>,
        patience: Duration,
        history: SharedHistory,
        news: Arc<News>,
    ) -> Result<Self, Fault> {
        let Scenario { build, policy, methods, calls, updates, .. } = scenario;
        if calls.is_empty() {
            return Err("the scenario has no calls".to_owned());
        }
        let declare = |methods: Methods, (path, _): &(String, _)| {
            methods.declare(path, Shape::Unary)?.idempotent(path)
        };
        let methods = methods.map_or_else(|| calls.iter().try_fold(Methods::new(), declare), Ok);
        let (layer, control) = methods.and_then(build).map_err(|error| error.to_string())?;
        publish(&control, |first| first.clone_from(&policy))?;
        history.lock().calls.resize_with(calls.len(), Default::default);
        Ok(Self {
            layer,
            control,
            turns: Vec::new(),
            calls: calls.into_iter().map(|(path, it)| Call::Unstarted(path, it.into())).collect(),
            calls_are_alike: scenario.calls_are_alike,
            reply: scenario.reply,
            events: scenario.events,
            updates: updates.into_iter(),
            stop: None,
            always: scenario.always,
            finally: scenario.finally,
            began: Instant::now(),
            patience,
            budget: Budget::default(),
            history,
            news,
        })
    }

    /// The steps that can come next, or none at the end. Always taking the first is a fair schedule
    /// in which nothing goes wrong.
    pub(super) fn choices(&self) -> Vec<Step> {
        // After stop the engine refuses calls and updates, before any of the user's code runs.
        let open = !self.control.is_stopped();
        let unstarted = (0..self.calls.len())
            .filter(|call| open && matches!(self.calls[*call], Call::Unstarted(..)))
            .take(if self.calls_are_alike { 1 } else { usize::MAX });
        let start =
            |with_deadline| unstarted.clone().map(move |call| Step::Start { call, with_deadline });
        let in_service = self.in_service();
        let answer = |code| in_service.iter().map(move |id| Step::Answer(*id, code));

        let mut steps = Vec::from_iter(start(false).chain(answer(Code::Ok)));
        steps.extend((open && self.updates.len() > 0).then_some(Step::Update));
        steps.extend(self.running().filter(|call| self.is_woken(*call)).map(Step::Continue));
        let any_running = self.running().next().is_some();
        if steps.is_empty() && !any_running {
            return steps;
        }
        steps.push(Step::Wait);

        let Events { failures, cancellation, deadline, grace } = &self.events;
        steps.extend(self.running().filter(|_| *cancellation).map(Step::Cancel));
        steps.extend(failures.iter().copied().flat_map(answer));
        steps.extend(start(true).filter(|_| deadline.is_some()));
        steps.extend((open && any_running && grace.is_some()).then_some(Step::Stop));
        steps
    }

    /// Returns `false` for a wait in which nothing happened, which is no step at all.
    pub(super) async fn take(&mut self, step: Step) -> Result<bool, Fault> {
        let were_woken = Vec::from_iter(self.running().filter(|call| self.is_woken(*call)));
        let mut polled = None;
        match step {
            Step::Start { call, with_deadline } => {
                self.start(call, self.events.deadline.filter(|_| with_deadline))?;
                polled = self.poll(call, Awaits::None);
            }
            Step::Continue(call) => polled = self.poll(call, Awaits::One),
            Step::Answer(id, code) => {
                service::answer(&self.history, id, code);
                polled = self.poll(id.call, Awaits::None);
            }
            Step::Cancel(call) => {
                self.history.lock().calls[call].cancelled = true;
                self.calls[call] = Call::Ended;
            }
            Step::Update => publish(&self.control, self.updates.next().expect("it was a choice"))?,
            Step::Stop => {
                let stop = self.layer.stop(self.events.grace.expect("it was a choice"));
                self.stop = Some(Stepped::new(Box::pin(unconstrained(stop)), &self.news));
            }
            Step::Wait if !self.news.wait(self.patience).await => return Ok(false),
            Step::Wait => self.note(Effect::Waited(self.began.elapsed())),
        }
        self.settle().await;

        for call in self.running() {
            let is_served = || self.in_service().iter().any(|id| id.call == call);
            match (polled == Some(call), self.is_woken(call)) {
                (true, true) => self.note(Effect::Paused(call)),
                (true, false) if !is_served() => self.note(Effect::Blocked(call)),
                (false, true) if !were_woken.contains(&call) => self.note(Effect::Woke(call)),
                _ => {}
            }
        }
        self.require(&self.always).map(|()| true)
    }

    /// Lets the last interceptors unwind, and checks the end of the schedule.
    pub(super) async fn finish(&mut self) -> Result<(), Fault> {
        tokio::time::sleep(self.patience).await;
        self.settle().await;
        self.require(&self.always)?;
        self.require(&self.finally)
    }

    /// The fault when nothing but a wait was left, and nothing came of that.
    pub(super) fn hang(&self) -> Fault {
        let call = self.running().next().expect("a wait is the first choice only for a call") + 1;
        format!("call {call} never ends: nothing woke it within {:?}", self.patience)
    }

    /// Runs what needs no step: spawned tasks, and a stop that has begun.
    pub(super) async fn settle(&mut self) {
        self.news.settle().await;
        while let Some(stop) = self.stop.as_mut().filter(|stop| stop.is_woken()) {
            if stop.poll().is_ready() {
                self.stop = None;
            }
            self.news.settle().await;
        }
    }

    fn start(&mut self, call: usize, timeout: Option<Duration>) -> Result<(), Fault> {
        let Call::Unstarted(path, mut request) = mem::replace(&mut self.calls[call], Call::Ended)
        else {
            unreachable!("it was a choice");
        };
        if let Some(timeout) = timeout {
            request.set_timeout(timeout);
        }
        let request = layer::request(&path, *request).map_err(|why| format!("{path}: {why}"))?;
        let (history, news) = (self.history.clone(), Arc::clone(&self.news));
        let service = Service { call, reply: self.reply.clone(), history, news };
        self.history.lock().calls[call].started = Some(Instant::now());
        let work = self.layer.call(service, request);
        self.calls[call] = Call::Running(Stepped::new(work, &self.news));
        Ok(())
    }

    /// Returns the call, if it was polled and has not ended.
    fn poll(&mut self, call: usize, awaits: Awaits) -> Option<usize> {
        let Call::Running(running) = &mut self.calls[call] else {
            return None;
        };
        self.turns.retain(|other| *other != call);
        self.turns.push(call);
        self.budget.allow(awaits);
        let Poll::Ready(status) = running.poll() else {
            return Some(call);
        };
        self.calls[call] = Call::Ended;
        self.history.lock().calls[call].status = Some(status.clone());
        self.note(Effect::Ended(call, status));
        None
    }

    /// The calls that have started and not ended, with the one that has waited longest first.
    fn running(&self) -> impl Iterator<Item = usize> {
        self.turns.iter().copied().filter(|call| matches!(self.calls[*call], Call::Running(_)))
    }

    fn is_woken(&self, call: usize) -> bool {
        matches!(&self.calls[call], Call::Running(running) if running.is_woken())
    }

    fn in_service(&self) -> Vec<AttemptId> {
        let mut ids = Vec::new();
        for (call, history) in self.history.lock().calls.iter().enumerate() {
            let waiting = history.attempts.iter().enumerate().filter(|(_, it)| it.in_service);
            ids.extend(waiting.map(|(attempt, _)| AttemptId { call, attempt }));
        }
        ids
    }

    fn note(&self, effect: Effect) {
        self.history.lock().effects.push(effect);
    }

    fn require(&self, invariants: &[Invariant]) -> Result<(), Fault> {
        let history = self.history.lock();
        match invariants.iter().find(|invariant| !(invariant.holds)(&history)) {
            Some(Invariant { claim, .. }) => Err(format!("\"{claim}\" does not hold")),
            None => Ok(()),
        }
    }
}

fn publish<P: AnyPolicy>(control: &Control<P>, edit: impl FnMut(&mut P)) -> Result<(), Fault> {
    control.update(edit).map(drop).map_err(|error| format!("the policy was rejected: {error}"))
}
