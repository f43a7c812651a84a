//! Rollouts with short steps. Their judge ends some, a hand others, and an update or a stop the rest.

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use retune::{AnyPolicy, Control, Error, PendingVerdict, RollbackReason, Rollout, Verdict};
use retune_tests::millis;
use tokio::time::sleep;

use crate::ledger::Ledger;

const PASSED: &str = "rollout that its judge promoted";
const PROMOTED: &str = "rollout promoted by hand";
const ABORTED: &str = "rollout aborted";
const SUPERSEDED: &str = "rollout superseded";
/// Few seeds have calls enough for this, so it is not among the [`KINDS`].
const FAILED: &str = "rollout that its judge rolled back";

pub const KINDS: [&str; 4] = [PASSED, PROMOTED, ABORTED, SUPERSEDED];

/// Starts a rollout of `candidate`, which has this `label`. Returns its generation.
pub fn start<P: AnyPolicy>(
    ledger: &Ledger,
    control: Control<P>,
    (candidate, label): (P, Option<String>),
    rng: &mut Rng,
) -> u64 {
    let rollout = Rollout {
        shares: if rng.bool() { vec![0.5] } else { vec![0.3, 0.8] },
        step: millis(rng.u64(50..1_000)),
        min_calls: rng.u32(0..4),
        ..Rollout::default()
    };
    let by_hand = rng.bool().then(|| (millis(rng.u64(0..1_000)), rng.bool()));
    let labels = [control.report().label, label];
    let pending = control.roll_out(candidate, rollout).unwrap();
    let generation = pending.generation();
    ledger.entries().undecided_rollouts += 1;
    tokio::spawn(Running { ledger: ledger.clone(), control, labels }.follow(pending, by_hand));
    generation
}

struct Running<P> {
    ledger: Ledger,
    control: Control<P>,
    /// The stable policy's, and the candidate's.
    labels: [Option<String>; 2],
}

impl<P: AnyPolicy> Running<P> {
    /// `by_hand` says when to end it if it still runs, and whether to promote it then.
    async fn follow(self, mut pending: PendingVerdict, by_hand: Option<(Duration, bool)>) {
        let (generation, (delay, promotes)) = (pending.generation(), by_hand.unwrap_or_default());
        let (kind, verdict) = tokio::select! {
            biased;
            verdict = &mut pending => (self.kind_of(generation, &verdict), verdict),
            () = sleep(delay), if by_hand.is_some() => self.decide(pending, promotes),
        };
        self.ledger.tell(kind, format_args!("generation {generation}, {verdict}"));
        self.ledger.entries().undecided_rollouts -= 1;
        self.check_is_final(generation, &verdict);
    }

    /// For a verdict that no hand gave.
    fn kind_of(&self, generation: u64, verdict: &Verdict) -> &'static str {
        match verdict {
            Verdict::Promoted => PASSED,
            Verdict::RolledBack(reason) => {
                let is_judged = matches!(reason, RollbackReason::Worse(_));
                self.require(is_judged, generation, "was rolled back by nobody");
                FAILED
            }
            Verdict::Superseded => SUPERSEDED,
        }
    }

    fn decide(&self, pending: PendingVerdict, promotes: bool) -> (&'static str, Verdict) {
        let (kind, winner, verdict) = match promotes {
            true => (PROMOTED, self.control.promote(), Verdict::Promoted),
            false => (ABORTED, self.control.abort(), Verdict::RolledBack(RollbackReason::Aborted)),
        };
        let generation = pending.generation();
        let is_next = winner.is_ok_and(|winner| winner == generation + 1);
        self.require(is_next, generation, "had no verdict, and yet could not be ended");
        let is_obeyed = pending.now_or_never().as_ref() == Some(&verdict);
        self.require(is_obeyed, generation, "did not get the verdict that it was given");
        (kind, verdict)
    }

    /// The report has the same verdict, the winner is in force, and no second verdict is taken.
    fn check_is_final(&self, generation: u64, verdict: &Verdict) {
        let report = self.control.report();
        let Some(last) = report.rollout.filter(|it| it.generation == generation) else { return };
        self.require(last.verdict.as_ref() == Some(verdict), generation, "has two verdicts");
        if *verdict != Verdict::Superseded && report.generation == generation + 1 {
            let winner = &self.labels[usize::from(*verdict == Verdict::Promoted)];
            self.require(report.label == *winner, generation, "left its loser in force");
        }
        let is_refused = |ended| matches!(ended, Err(Error::NoRollout | Error::Stopped));
        let is_over = is_refused(self.control.promote()) && is_refused(self.control.abort());
        self.require(is_over, generation, "took a second verdict");
    }

    fn require(&self, holds: bool, generation: u64, otherwise: &str) {
        self.ledger.require(holds, || format!("the rollout of {generation} {otherwise}"));
    }
}
