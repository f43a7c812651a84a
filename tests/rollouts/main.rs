//! Guarded rollouts.

mod endings;
mod judging;
mod lateness;

use std::time::Duration;

use retune::{AnyPolicy, Control, PendingVerdict, Regression, RollbackReason, Rollout, Verdict};
use retune_tests::node::put;
use retune_tests::{Rig, millis, secs};
use tokio::time::{Instant, sleep};

/// Two short steps.
fn quick() -> Rollout {
    Rollout { shares: vec![0.1, 0.5], step: secs(2), min_calls: 10, ..Rollout::default() }
}

fn roll_out<P: AnyPolicy>(
    control: &Control<P>,
    rollout: Rollout,
    edit: impl FnOnce(&mut P),
) -> PendingVerdict {
    let mut policy = control.current().policy;
    edit(&mut policy);
    control.roll_out(policy, rollout).unwrap()
}

/// Starts a `Get` and a `Put` every 20 ms until there is a verdict, and says how long that took.
async fn under_load(rig: &Rig, verdict: PendingVerdict) -> (Verdict, Duration) {
    let began = Instant::now();
    let load = async {
        loop {
            assert!(began.elapsed() < secs(40), "there is no verdict");
            rig.spawn(retune::Shape::Unary, "hello");
            let channel = rig.channel.clone();
            tokio::spawn(async move { put(&channel).await });
            sleep(millis(20)).await;
        }
    };
    tokio::select! {
        verdict = verdict => (verdict, began.elapsed()),
        () = load => unreachable!("the load has no end"),
    }
}

#[track_caller]
fn regression(verdict: Verdict) -> Regression {
    let Verdict::RolledBack(RollbackReason::Worse(regression)) = verdict else {
        panic!("{verdict}");
    };
    regression
}
