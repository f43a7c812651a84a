//! One scenario as it runs: which steps can come next, and what each does.

use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use retune::{AnyPolicy, Control, Methods, Shape};
use tokio::task::coop::unconstrained;
use tokio::time::Instant;
use tonic::{Code, Request, Status};

use super::caller::Caller;
use super::executor::{Awaits, Budget, News, Stepped};
use super::history::{AttemptId, Effect, SharedHistory};
use super::layer::Layer;
use super::scenario::{Events, Invariant, Scenario};
use super::script::Script;
use super::service::Service;
use super::step::Step;
use super::updates::Updates;

/// Why a schedule fails.
pub(super) type Fault = String;

pub(super) struct World<P> {
    layer: Layer,
    control: Control<P>,
    calls: Vec<Call>,
    /// The two ends of each call.
    callers: Vec<Caller>,
    services: Vec<Service>,
    calls_are_alike: bool,
    /// The calls, in the order of their latest polls.
    turns: Vec<usize>,
    /// The call that started or got a message in the latest step. Only that call may stall, since
    /// a later stall would leave the same messages unread.
    just_read: Option<usize>,
    have_stalled: Vec<usize>,
    events: Events,
    updates: Updates<P>,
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
    Unstarted(String, Box<Request<()>>),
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
        let declare = |methods: Methods, (path, request): &(String, Request<Script>)| match request
            .get_ref()
            .shape
        {
            Shape::Unary => methods.declare(path, Shape::Unary)?.idempotent(path),
            shape => methods.declare(path, shape),
        };
        let methods = methods.map_or_else(|| calls.iter().try_fold(Methods::new(), declare), Ok);
        let (layer, control) = methods.and_then(build).map_err(|error| error.to_string())?;
        control.update(|first| first.clone_from(&policy)).map_err(rejected)?;
        history.lock().calls.resize_with(calls.len(), Default::default);
        for after in scenario.timers {
            // A task that ends is news.
            tokio::spawn(tokio::time::sleep(after));
        }
        let (mut callers, mut services, mut unstarted) = (Vec::new(), Vec::new(), Vec::new());
        for (call, (path, request)) in calls.into_iter().enumerate() {
            let (metadata, extensions, script) = request.into_parts();
            let (script, history) = (Arc::new(script), history.clone());
            let (reply, news) = (scenario.reply.clone(), Arc::clone(&news));
            callers.push(Caller { call, script: Arc::clone(&script), history: history.clone() });
            services.push(Service { call, script, reply, history, news });
            unstarted
                .push(Call::Unstarted(path, Request::from_parts(metadata, extensions, ()).into()));
        }
        Ok(Self {
            layer,
            control,
            turns: Vec::new(),
            calls: unstarted,
            callers,
            services,
            calls_are_alike: scenario.calls_are_alike,
            just_read: None,
            have_stalled: Vec::new(),
            events: scenario.events,
            updates: Updates::new(updates),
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
        let start = |with_deadline| {
            unstarted.clone().flat_map(move |call| {
                let arms = self.updates.arms().iter();
                arms.map(move |&on_candidate| Step::Start { call, with_deadline, on_candidate })
            })
        };
        let in_service = self.in_service();
        let answer = |code| in_service.iter().map(move |id| Step::Answer(*id, code));

        let mut steps = Vec::from_iter(start(false));
        steps.extend(self.running().filter_map(|call| self.next_of_caller(call)));
        steps.extend(in_service.iter().filter_map(|id| self.next_of_service(*id)));
        steps.extend(self.updates.choices().filter(|_| open));
        steps.extend(self.running().filter(|call| self.is_woken(*call)).map(Step::Continue));
        steps.extend(self.running().filter(|call| self.is_stalled(*call)).map(Step::Resume));
        let any_running = self.running().next().is_some();
        if steps.is_empty() && !any_running {
            return steps;
        }
        steps.push(Step::Wait);

        let Events { failures, cancellation, stalls, deadline, grace } = &self.events;
        steps.extend(self.running().filter(|_| *cancellation).map(Step::Cancel));
        steps.extend(failures.iter().copied().flat_map(answer));
        steps.extend(
            self.running().filter(|call| *stalls && self.may_stall(*call)).map(Step::Stall),
        );
        steps.extend(start(true).filter(|_| deadline.is_some()));
        steps.extend((open && any_running && grace.is_some()).then_some(Step::Stop));
        steps
    }

    /// A caller sends only to a reader that waits. Interceptors see a message as it is read, so an
    /// earlier send would add schedules and no behaviour.
    fn next_of_caller(&self, call: usize) -> Option<Step> {
        let history = &self.history.lock().calls[call];
        let has_more = history.sent.len() < self.callers[call].script.requests.len();
        let step = if has_more { Step::Send(call) } else { Step::HalfClose(call) };
        history.request_reader.is_some().then_some(step)
    }

    /// The service's next step if nothing goes wrong. Its status waits for the request's end.
    fn next_of_service(&self, id: AttemptId) -> Option<Step> {
        let (script, mut history) = (&self.services[id.call].script, self.history.lock());
        let attempt = history.attempt(id);
        if attempt.sent.len() < script.replies.len() {
            return Some(Step::Reply(id));
        }
        let end =
            if script.streams_replies() { Step::Finish(id) } else { Step::Answer(id, Code::Ok) };
        attempt.half_closed.then_some(end)
    }

    fn may_stall(&self, call: usize) -> bool {
        self.just_read == Some(call)
            && self.callers[call].script.streams_replies()
            && !self.have_stalled.contains(&call)
    }

    /// Returns `false` for a wait in which nothing happened, which is no step at all.
    pub(super) async fn take(&mut self, step: Step) -> Result<bool, Fault> {
        let were_woken = Vec::from_iter(self.running().filter(|call| self.is_woken(*call)));
        let mut polled = None;
        self.just_read = None;
        match step {
            Step::Start { call, with_deadline, on_candidate } => {
                self.updates.draw(on_candidate);
                self.start(call, self.events.deadline.filter(|_| with_deadline))?;
                self.just_read = Some(call);
                polled = self.poll(call, Awaits::None);
            }
            Step::Continue(call) => polled = self.poll(call, Awaits::One),
            Step::Send(call) => self.callers[call].send(),
            Step::HalfClose(call) => self.callers[call].half_close(),
            Step::Reply(id) => {
                self.services[id.call].send(id);
                polled = self.poll(id.call, Awaits::None);
            }
            Step::Finish(id) => polled = self.answer(id, Code::Ok),
            Step::Answer(id, code) => polled = self.answer(id, code),
            Step::Stall(call) => {
                self.history.lock().calls[call].stalled = true;
                self.have_stalled.push(call);
            }
            Step::Resume(call) => {
                self.history.lock().calls[call].stalled = false;
                polled = self.poll(call, Awaits::None);
            }
            Step::Cancel(call) => {
                self.history.lock().calls[call].cancelled = true;
                self.calls[call] = Call::Ended;
            }
            Step::Update | Step::RollOut | Step::Promote | Step::RollBack => {
                self.updates.take(step, &self.control).map_err(rejected)?
            }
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
                (true, false) if !is_served() && !self.is_stalled(call) => {
                    self.note(Effect::Blocked(call))
                }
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
        let (caller, service) = (self.callers[call].clone(), self.services[call].clone());
        let request = caller.request(&path, *request).map_err(|why| format!("{path}: {why}"))?;
        self.history.lock().calls[call].started = Some(Instant::now());
        let work = self.layer.call(caller, service, request);
        self.calls[call] = Call::Running(Stepped::new(work, &self.news));
        Ok(())
    }

    fn answer(&mut self, id: AttemptId, code: Code) -> Option<usize> {
        self.services[id.call].answer(id, code);
        self.poll(id.call, Awaits::None)
    }

    /// Returns the call, if it was polled and has not ended.
    fn poll(&mut self, call: usize, awaits: Awaits) -> Option<usize> {
        let Call::Running(running) = &mut self.calls[call] else {
            return None;
        };
        self.turns.retain(|other| *other != call);
        self.turns.push(call);
        self.budget.allow(awaits);
        let received = || self.history.lock().calls[call].received.len();
        let received_before = received();
        let Poll::Ready(status) = running.poll() else {
            if received() > received_before {
                self.just_read = Some(call);
            }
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

    fn is_stalled(&self, call: usize) -> bool {
        self.callers[call].is_stalled()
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
        if invariants.is_empty() {
            return Ok(());
        }
        let limits = self.control.report().limits;
        let mut history = self.history.lock();
        history.limits = limits;
        match invariants.iter().find(|invariant| !(invariant.holds)(&history)) {
            Some(Invariant { claim, .. }) => Err(format!("\"{claim}\" does not hold")),
            None => Ok(()),
        }
    }
}

fn rejected(error: retune::Error) -> Fault {
    format!("the policy was rejected: {error}")
}
