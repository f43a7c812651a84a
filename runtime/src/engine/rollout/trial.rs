//! One rollout's shared state: what its calls draw and count, and the judge that reads the counts.

use std::time::Duration;

use tonic::Code;

use super::judge::{Decision, Judge};
use super::late_failures::{LATE_MICROS, LateFailures, Outlook};
use super::tally::{Cohort, Drained, Ending, Tally};
use super::threshold::{Estimate, Threshold};
use super::verdict::{BadCalls, Figures, Regression, RollbackReason, RolloutReport, Verdict};
use crate::engine::arm::Arm;
use crate::engine::method_names::{MethodId, MethodNames};
use crate::policy::Rollout;
use crate::rt::atomic::{AtomicU8, AtomicU64, Ordering};
use crate::rt::{self, Mutex, SetOnce, lock};

/// A share is drawn as so many parts of this.
const WHOLE: usize = 1 << 30;

pub(crate) struct Trial {
    /// The candidate's generation.
    pub(crate) generation: u64,
    label: Option<String>,
    rollout: Rollout,
    step: AtomicU8,
    steps: Box<[Step]>,
    thresholds: Box<[Threshold]>,
    /// Only the judge's task and reports lock it.
    judging: Mutex<Judging>,
    /// The verdict, and the generation that was published with it.
    pub(crate) ended: SetOnce<(Verdict, u64)>,
}

struct Step {
    candidate_calls: AtomicU64,
    /// By method, and then by arm.
    tallies: Box<[[Tally; 2]]>,
}

struct Judging {
    judge: Judge,
    methods: Vec<MethodState>,
}

/// What the judge's task keeps of one method.
#[derive(Default)]
struct MethodState {
    estimate: Estimate,
    /// When its cohorts were last sealed.
    sealed_at: Duration,
    steps: Vec<StepState>,
}

#[derive(Clone, Default)]
struct StepState {
    late_failures: LateFailures,
    /// The stable policy's calls that have left their cohorts, less those that have ended.
    open_outside_cohorts: i64,
}

/// A call's place in a trial's counts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrialCall {
    pub(crate) arm: Arm,
    step: u8,
    method: MethodId,
    cohort: Cohort,
}

// Relaxed throughout: a call is counted in whichever step it has read, and the rest are statistics.
impl Trial {
    pub(crate) fn new(generation: u64, label: Option<String>, rollout: Rollout) -> Self {
        fn by_method<T: Default>() -> Box<[T]> {
            (0..MethodNames::MAX).map(|_| T::default()).collect()
        }
        let step = |_| Step { candidate_calls: AtomicU64::new(0), tallies: by_method() };
        Self {
            generation,
            label,
            step: AtomicU8::new(0),
            steps: rollout.shares.iter().map(step).collect(),
            thresholds: by_method(),
            judging: Mutex::new(Judging { judge: Judge::new(rollout.clone()), methods: vec![] }),
            ended: SetOnce::new(),
            rollout,
        }
    }

    /// Draws a call's arm.
    #[inline]
    pub(crate) fn begin_call(&self, method: MethodId) -> TrialCall {
        let step = self.step.load(Ordering::Relaxed);
        let Step { candidate_calls, tallies } = &self.steps[usize::from(step)];
        let share = self.rollout.shares[usize::from(step)];
        let is_candidate = draws_candidate(share);
        if is_candidate {
            candidate_calls.fetch_add(1, Ordering::Relaxed);
        }
        let arm = if is_candidate { Arm::Candidate } else { Arm::Stable };
        TrialCall { arm, step, method, cohort: tallies[usize::from(method)][arm as usize].begin() }
    }

    #[inline]
    pub(crate) fn end_call(&self, call: TrialCall, code: Code, micros: u32) {
        let (step, method) = (usize::from(call.step), usize::from(call.method));
        let threshold = &self.thresholds[method];
        let ending = match code != Code::Ok && !self.rollout.ignore.contains(code) {
            false => Ending::Fine,
            true if micros < LATE_MICROS => Ending::Failed,
            true => Ending::FailedLate,
        };
        let tally = &self.steps[step].tallies[method][call.arm as usize];
        if call.arm == Arm::Stable {
            threshold.add_stable(micros);
        }
        tally.end(call.cohort, ending, threshold.is_passed_by(micros));
    }

    /// Shows the judge what has happened since the last look. Returns its verdict, if it has one.
    pub(crate) fn look(&self, elapsed: Duration, names: &MethodNames) -> Option<Verdict> {
        let count = names.count();
        let Judging { judge, methods } = &mut *lock(&self.judging);
        methods.resize_with(count, Default::default);
        for (method, state) in methods.iter_mut().enumerate() {
            self.look_at_method(method, state, judge, elapsed);
        }
        let calls = self.steps[judge.step()].candidate_calls.load(Ordering::Relaxed);
        let decision = judge.decide(elapsed, calls);
        self.step.store(judge.step() as u8, Ordering::Relaxed);
        match decision {
            Decision::Wait => None,
            Decision::Promote => Some(Verdict::Promoted),
            Decision::RollBack(finding) => {
                Some(Verdict::RolledBack(RollbackReason::Worse(Regression {
                    method: finding.method.and_then(|it| names.path(it)).map(str::to_owned),
                    measure: finding.measure,
                    figures: finding.figures,
                })))
            }
        }
    }

    fn look_at_method(
        &self,
        method: usize,
        state: &mut MethodState,
        judge: &mut Judge,
        now: Duration,
    ) {
        let steps = &self.steps[..=judge.step()];
        if state.estimate.threshold.is_some_and(|it| now >= state.sealed_at + it) {
            state.sealed_at = now;
            steps.iter().flat_map(|step| &step.tallies[method]).for_each(Tally::close_cohort);
        }
        state.steps.resize_with(steps.len(), Default::default);
        for (step, kept) in state.steps.iter_mut().enumerate() {
            let tallies = &steps[step].tallies[method];
            let arms @ [stable, _] = tallies.each_ref().map(Tally::drain);
            if arms == [Drained::default(); 2] && kept.late_failures.is_empty() {
                continue;
            }
            self.thresholds[method].update(&mut state.estimate, stable.ended());
            kept.open_outside_cohorts +=
                i64::from(stable.on_time) + i64::from(stable.slow) - stable.ended() as i64;
            let in_cohorts = tallies[Arm::Stable as usize].in_cohorts();
            let outlook = Outlook {
                open_calls: in_cohorts.saturating_add_signed(kept.open_outside_cohorts),
                share: self.rollout.shares[step],
                patience: self.rollout.step / 2,
            };
            kept.late_failures.hold(arms.map(|arm| arm.failed_late), now);
            let mut failed = figures(arms, |arm| (arm.fine, arm.failed));
            failed.add(kept.late_failures.release(&outlook, now).unwrap_or_default());
            let slow = figures(arms, |arm| (arm.on_time, arm.slow));
            judge.observe(step, method as MethodId, [failed, slow]);
        }
    }

    pub(crate) fn report(&self, verdict: Option<Verdict>) -> RolloutReport {
        let judge = &lock(&self.judging).judge;
        let [failed, slow] = judge.totals();
        RolloutReport {
            generation: self.generation,
            label: self.label.clone(),
            step: judge.step() + 1,
            steps: self.steps.len(),
            share: self.rollout.shares[judge.step()],
            waiting_for: verdict.is_none().then(|| judge.waiting_for()),
            failed,
            slow,
            verdict,
        }
    }
}

#[inline]
pub(crate) fn draws_candidate(share: f64) -> bool {
    rt::random_below(WHOLE) < (share * WHOLE as f64) as usize
}

/// `split` picks an arm's good calls and its bad ones.
fn figures(arms: [Drained; 2], split: impl Fn(Drained) -> (u32, u32)) -> Figures {
    let [stable, candidate] = arms
        .map(split)
        .map(|(good, bad)| BadCalls { bad: bad.into(), calls: u64::from(good) + u64::from(bad) });
    Figures { stable, candidate }
}
