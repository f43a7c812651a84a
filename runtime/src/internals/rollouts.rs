//! Rollouts whose draws, calls or time a check supplies.

use std::time::Duration;

use tonic::Code;

use crate::engine::arm::Arm;
use crate::engine::method_names::MethodNames;
use crate::engine::rollout::{LOOK_INTERVAL, Trial, TrialCall, draws_candidate};
use crate::{AnyPolicy, Control, Error, Rollout, RolloutReport, Verdict};

const HALF: f64 = 0.5;

/// Starts a rollout on half of the calls, which no judge ends.
pub fn roll_out_unjudged<P: AnyPolicy>(control: &Control<P>, policy: P) -> Result<(), Error> {
    let rollout = Rollout { shares: vec![HALF], ..Rollout::default() };
    control.engine.publish_candidate(None, policy.into_stored(), rollout).map(drop)
}

/// Seeds this thread, so that its next call gets this arm of [`roll_out_unjudged`].
pub fn draw_next(candidate: bool) {
    let gives_it = |seed: &u64| {
        fastrand::seed(*seed);
        draws_candidate(HALF) == candidate
    };
    fastrand::seed((0..).find(gives_it).expect("half of all seeds give it"));
}

/// A rollout's counts and judge, for a simulation that supplies the calls and the time.
pub struct SimulatedRollout {
    trial: Trial,
    names: MethodNames,
}

/// A call that has begun in a [`SimulatedRollout`].
#[derive(Clone, Copy)]
pub struct SimulatedCall(TrialCall);

impl SimulatedRollout {
    /// How often a real rollout's judge looks.
    pub const LOOK_INTERVAL: Duration = LOOK_INTERVAL;

    /// Its methods are numbered from 1, and named `/1`, `/2` and so on.
    pub fn new(rollout: Rollout, methods: u16) -> Self {
        let names = MethodNames::default();
        (1..=methods).for_each(|method| _ = names.add(&format!("/{method}")));
        Self { trial: Trial::new(2, None, rollout), names }
    }

    /// Returns the call, and whether it has drawn the candidate.
    pub fn begin(&self, method: u16) -> (SimulatedCall, bool) {
        let call = self.trial.begin_call(method);
        (SimulatedCall(call), call.arm == Arm::Candidate)
    }

    /// Ends a call that has taken so many microseconds.
    pub fn end(&self, call: SimulatedCall, code: Code, micros: u32) {
        self.trial.end_call(call.0, code, micros);
    }

    /// Has the judge look, this long after the start.
    pub fn look(&self, elapsed: Duration) -> Option<Verdict> {
        self.trial.look(elapsed, &self.names)
    }

    /// How it stands.
    pub fn report(&self) -> RolloutReport {
        self.trial.report(None)
    }
}
