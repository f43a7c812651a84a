//! A whole call, built from core's parts in the order in which the runtime drives them.

use std::sync::Arc;
use std::time::Duration;

use super::trace::{Event, Trace};
use crate::budget::{Budget, Decision, Failure, Pushback};
use crate::cell::{Capture, Cell};
use crate::chain::{Handoff, Walk};
use crate::completion::{Completion, Ending};
use crate::gate::{Gate, Pass};
use crate::lanes::Lanes;
use crate::throttle::{Throttle, Tokens};

/// An attempt that may be retried.
pub const UNAVAILABLE: Failure = Failure { transient: true, pushback: Pushback::Absent };

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub interceptors: usize,
    pub max_attempts: u32,
}

impl Policy {
    /// What a disabled generation means.
    pub const DIRECT: Self = Self { interceptors: 0, max_attempts: 1 };
}

pub struct Channel {
    pub cell: Cell<Policy>,
    pub gate: Gate<()>,
    tokens: Tokens,
}

impl Channel {
    pub fn new(lanes: usize, policy: Policy) -> Arc<Self> {
        let lanes = Lanes::at_least(lanes);
        let (cell, gate) = (Cell::new(lanes, Some(policy)), Gate::new(lanes, || ()));
        Arc::new(Self { cell, gate, tokens: Tokens::full() })
    }

    pub fn stop(&self) {
        self.cell.close();
        self.gate.close();
    }
}

/// How a call's server and interceptors behave. By default all pass it on, and it succeeds.
#[derive(Clone, Copy, Default)]
pub struct Script {
    /// How many attempts fail before one succeeds.
    pub failures: u32,
    pub throttle: Option<Throttle>,
    /// This stage returns without calling `next`.
    pub rejects: Option<usize>,
    /// This stage answers the call itself.
    pub answers: Option<usize>,
    /// This stage drops its `next` future once the call itself has started.
    pub gives_up: Option<usize>,
}

/// An admitted call. Dropping it before it has ended cancels it.
pub struct Call<'a> {
    completion: &'a Completion,
    trace: &'a mut Trace,
    script: Script,
    capture: Capture<Policy>,
    walk: Walk,
    budget: Budget<'a>,
    /// The stage that has yet to call `next`, or to make its last attempt.
    entering: Option<usize>,
    interrupted: bool,
    _pass: Pass<()>,
}

impl<'a> Call<'a> {
    /// Returns `None` if the channel has stopped.
    pub fn start(
        channel: &'a Channel,
        completion: &'a Completion,
        script: Script,
        trace: &'a mut Trace,
    ) -> Option<Self> {
        let pass = channel.gate.enter()?;
        let capture = channel.cell.capture();
        let policy = capture.get().copied().unwrap_or(Policy::DIRECT);
        trace.admitted = Some((capture.number(), policy));
        let throttle = script.throttle.map(|throttle| (&channel.tokens, throttle));
        Some(Self {
            completion,
            trace,
            script,
            capture,
            walk: Walk::new(policy.interceptors),
            budget: Budget::new(policy.max_attempts, None, throttle),
            entering: Some(0),
            interrupted: false,
            _pass: pass,
        })
    }

    pub fn generation(&self) -> u64 {
        self.capture.number()
    }

    /// Does the work of one poll. Returns `false` once the chain has unwound.
    pub fn step(&mut self) -> bool {
        let Some(stage) = self.walk.innermost() else {
            return false;
        };
        if !self.interrupted && self.completion.ending().is_some() {
            self.interrupted = true;
            let dropped = self.walk.interrupt();
            self.drop_stage(dropped);
        } else if self.entering != Some(stage) || self.script.rejects == Some(stage) {
            self.finish(stage);
        } else if stage < self.walk.last() {
            self.call_next(stage);
        } else if let Some(outer) = self.script.gives_up.take() {
            self.abandon(outer);
        } else if self.script.answers.is_some() || !self.attempt_again() {
            self.finish(stage);
        }
        true
    }

    fn call_next(&mut self, stage: usize) {
        self.entering = match self.script.answers == Some(stage) {
            true => self.walk.short_circuit(stage),
            false => self.walk.descend(stage),
        };
        self.record(Event::CalledNext(stage));
    }

    /// Makes an attempt, and returns whether another follows.
    fn attempt_again(&mut self) -> bool {
        let now = Duration::ZERO;
        let attempt = self.budget.begin_attempt(now).expect("the budget promised an attempt");
        self.record(Event::Attempt(attempt));
        if attempt > self.script.failures {
            self.budget.succeeded();
            return false;
        }
        self.budget.failed(now, UNAVAILABLE, |_| Some(now)) != Decision::GiveUp
    }

    fn abandon(&mut self, stage: usize) {
        self.record(Event::GaveUp(stage));
        let dropped = self.walk.abandon(stage);
        self.drop_stage(dropped);
    }

    fn drop_stage(&mut self, stage: Option<usize>) {
        if let Some(stage) = stage {
            self.finish(stage);
        }
    }

    fn finish(&mut self, stage: usize) {
        self.entering = None;
        assert_eq!(self.walk.abandon(stage), None, "stage {stage} was still waiting");
        match self.walk.finish(stage) {
            Handoff::Caller => self.trace.replied = self.completion.settle(Ending::Reply),
            Handoff::Nobody => {}
            handoff => self.record(Event::Told(handoff)),
        }
    }

    /// Notes `event` with the generation that an interceptor or attempt would see at this point.
    fn record(&mut self, event: Event) {
        let capture = &self.capture;
        let policy = capture.get().copied().unwrap_or(Policy::DIRECT);
        self.trace.events.push((event, (capture.number(), policy)));
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.walk.innermost().is_some() && !std::thread::panicking() {
            self.completion.settle(Ending::Cancelled);
            while self.step() {}
        }
    }
}

/// Runs a call to its end on this thread, and checks what it did.
pub fn run(channel: &Channel, completion: &Completion, script: Script) -> Trace {
    let mut trace = Trace::default();
    if let Some(mut call) = Call::start(channel, completion, script, &mut trace) {
        while call.step() {}
    }
    trace.check(completion);
    trace
}
