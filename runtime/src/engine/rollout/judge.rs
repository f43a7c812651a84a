//! Decides a rollout from counts of calls and the time. It does no I/O.

use std::time::Duration;

use super::sequential::SequentialTest;
use super::verdict::{Figures, Measure};
use crate::engine::method_names::MethodId;
use crate::policy::Rollout;

/// The chance of a wrong rollback is at most 1%. Each measure has a quarter of that for all calls
/// together, and a quarter to share among the methods.
const ALPHA: f64 = 0.0025;

const MEASURES: [Measure; 2] = [Measure::Failed, Measure::Slow];

/// Something for each measure, in the order of `MEASURES`.
pub(super) type ByMeasure<T> = [T; 2];

pub(super) struct Judge {
    rollout: Rollout,
    step: usize,
    step_began: Duration,
    /// What the step still lacked at the last decision: time, and candidate calls.
    lacking: (Duration, u64),
    overall: ByMeasure<SequentialTest>,
    by_method: Vec<ByMeasure<SequentialTest>>,
    finding: Option<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Finding {
    pub(super) method: Option<MethodId>,
    pub(super) measure: Measure,
    pub(super) figures: Figures,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Wait,
    Promote,
    RollBack(Finding),
}

impl Judge {
    pub(super) fn new(rollout: Rollout) -> Self {
        let lacking = (rollout.step, rollout.min_calls.into());
        let (step, step_began, overall, by_method, finding) = Default::default();
        Self { rollout, step, step_began, lacking, overall, by_method, finding }
    }

    /// The current step, from 0.
    pub(super) fn step(&self) -> usize {
        self.step
    }

    /// Takes in calls of one method that began in `step`.
    pub(super) fn observe(&mut self, step: usize, method: MethodId, calls: ByMeasure<Figures>) {
        let (share, tolerance) = (self.rollout.shares[step], self.rollout.tolerance);
        let index = usize::from(method);
        if self.by_method.len() <= index {
            self.by_method.resize_with(index + 1, Default::default);
        }
        // These add up to `ALPHA`, however many methods there come to be.
        let method_alpha = ALPHA / ((index + 1) * (index + 2)) as f64;
        for (at, measure) in MEASURES.into_iter().enumerate() {
            let (own, overall) = (&mut self.by_method[index][at], &mut self.overall[at]);
            own.add(calls[at], share, tolerance);
            overall.add(calls[at], share, tolerance);
            let has_all_the_bad = own.total().candidate.bad == overall.total().candidate.bad;
            let (method, figures) = match overall.rejects(ALPHA) {
                true if has_all_the_bad => (Some(method), own.total()),
                true => (None, overall.total()),
                false if own.rejects(method_alpha) => (Some(method), own.total()),
                false => continue,
            };
            self.finding.get_or_insert(Finding { method, measure, figures });
        }
    }

    /// Decides at `elapsed` since the start, when the candidate has had `calls` in the current step.
    pub(super) fn decide(&mut self, elapsed: Duration, calls: u64) -> Decision {
        if let Some(finding) = self.finding {
            return Decision::RollBack(finding);
        }
        let (length, min_calls) = (self.rollout.step, u64::from(self.rollout.min_calls));
        let time_left = length.saturating_sub(elapsed.saturating_sub(self.step_began));
        self.lacking = (time_left, min_calls.saturating_sub(calls));
        if self.lacking != (Duration::ZERO, 0) {
            return Decision::Wait;
        }
        if self.step + 1 == self.rollout.shares.len() {
            return Decision::Promote;
        }
        (self.step, self.step_began, self.lacking) = (self.step + 1, elapsed, (length, min_calls));
        Decision::Wait
    }

    pub(super) fn totals(&self) -> ByMeasure<Figures> {
        self.overall.each_ref().map(SequentialTest::total)
    }

    /// What the current step still needs, in words.
    pub(super) fn waiting_for(&self) -> String {
        match (self.lacking.0.as_secs_f64().ceil(), self.lacking.1) {
            (seconds, 0) => format!("{seconds} s"),
            (0.0, calls) => format!("{calls} more candidate calls"),
            (seconds, calls) => format!("{seconds} s and {calls} more candidate calls"),
        }
    }
}
