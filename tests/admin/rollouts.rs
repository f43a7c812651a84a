//! Rollouts, where they meet other writes and temporary changes.

use retune::admin::proto::ChangeRequest;
use retune_tests::{secs, until};

use crate::process::{Process, apply, set, set_for};

fn guarded(request: ChangeRequest) -> ChangeRequest {
    ChangeRequest { guarded: true, ..request }
}

fn is_rolling_out(control: &retune::Control) -> bool {
    control.report().rollout.is_some_and(|rollout| rollout.verdict.is_none())
}

#[tokio::test]
async fn a_temporary_candidate_goes_when_its_time_is_up_or_the_service_stops() {
    let process = Process::new().await;
    let control = process.rig.channel.control();
    process.publish(guarded(set_for("50ms", &["timeout=1s"]))).await.unwrap();
    until(|| !is_rolling_out(&control)).await;
    assert_eq!(process.policy().timeout, None);

    process.publish(guarded(set_for("1h", &["timeout=1s"]))).await.unwrap();
    assert!(is_rolling_out(&control));
    process.admin.stop().await;
    assert!(!is_rolling_out(&control));
    assert_eq!(control.current().policy.timeout, None);
}

#[tokio::test]
async fn writing_the_stable_policy_ends_a_rollout() {
    let process = Process::new().await;
    let control = process.rig.channel.control();
    process.set(&["timeout=5s"]).await;
    let stable = process.get("channel", false).await;
    for back in [set("channel", &["timeout=5s"]), guarded(apply(&stable))] {
        process.publish(guarded(set("channel", &["timeout=1ms"]))).await.unwrap();
        process.publish(back).await.unwrap();
        assert!(!is_rolling_out(&control));
        assert_eq!(process.policy().timeout, Some(secs(5)));
    }
}

#[tokio::test]
async fn a_rollout_overtakes_a_write_that_was_checked_before_it() {
    let process = Process::new().await;
    let expected_generations = [("channel".to_owned(), 1)].into();
    let late = ChangeRequest { expected_generations, ..set("channel", &["timeout=2s"]) };
    process.publish(guarded(set("channel", &["timeout=1s"]))).await.unwrap();
    assert!(process.refusal(late).await.contains("overtaken by generation 2"));
}

#[tokio::test]
async fn an_update_straight_after_a_promotion_leaves_temporary_changes_temporary() {
    let process = Process::new().await;
    let control = process.rig.channel.control();
    process.publish(set_for("1h", &["label=brief"])).await.unwrap();
    process.publish(guarded(set_for("1h", &["timeout=1s"]))).await.unwrap();
    control.promote().unwrap();
    control.update(|policy| policy.wait_for_ready = Some(true)).unwrap();

    process.admin.stop().await;
    let policy = control.current().policy;
    assert_eq!((policy.label, policy.timeout, policy.wait_for_ready), (None, None, Some(true)));
}
