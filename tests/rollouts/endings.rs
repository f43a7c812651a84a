//! How a rollout starts and ends, apart from its judge.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use retune::{Chain, Channel, Error, Policy, RollbackReason, Rollout, Verdict, from_fn};
use retune_tests::node::assert_invalid;
use retune_tests::{Rig, Side, open_chat, secs};
use tokio::time::sleep;

use crate::{quick, roll_out};

fn halves() -> Rollout {
    Rollout { shares: vec![0.5], ..Rollout::default() }
}

#[tokio::test(start_paused = true)]
async fn each_call_gets_one_policy_with_its_number() {
    let (rig, seen) = (Rig::new(), Arc::new(Mutex::new(BTreeSet::new())));
    let noting = |name: &'static str| {
        let seen = Arc::clone(&seen);
        Chain::new().with(from_fn(name, move |call, next| {
            seen.lock().unwrap().insert((name, call.generation()));
            Box::pin(next.run(call))
        }))
    };
    let control = rig.channel.control();
    control.set_interceptors(noting("stable")).unwrap();
    let seen_by_calls = async || {
        for _ in 0..60 {
            rig.get().await.unwrap();
        }
        Vec::from_iter(std::mem::take(&mut *seen.lock().unwrap()))
    };
    drop(roll_out(&control, halves(), |it| it.interceptors = noting("candidate")));
    assert_eq!(seen_by_calls().await, [("candidate", 3), ("stable", 2)]);
    assert_eq!(control.promote().unwrap(), 4);
    assert_eq!(seen_by_calls().await, [("candidate", 4)]);
    assert!(matches!(control.abort(), Err(Error::NoRollout)));
}

#[tokio::test(start_paused = true)]
async fn another_update_applies_to_the_stable_policy_and_ends_the_rollout() {
    let control = Rig::new().channel.control();
    let verdict = roll_out(&control, quick(), |it| it.label = Some("candidate".into()));
    assert!(control.set_timeout(Some(Duration::ZERO)).is_err());
    assert_eq!(control.report().rollout.unwrap().verdict, None);

    assert_eq!(control.set_timeout(Some(secs(1))).unwrap(), 3);
    assert_eq!(verdict.now_or_never(), Some(Verdict::Superseded));
    assert_eq!(control.current().policy.label, None);
}

#[tokio::test(start_paused = true)]
async fn a_second_rollout_replaces_the_first_and_keeps_the_stable_policy() {
    let control = Rig::new().channel.control();
    let first = roll_out(&control, quick(), |it| it.label = Some("first".into()));
    let second = roll_out(&control, quick(), |it| it.timeout = Some(secs(1)));
    assert_eq!(
        (first.await, second.generation(), control.generation()),
        (Verdict::Superseded, 3, 1)
    );
    sleep(secs(1)).await;
    assert_eq!(control.abort().unwrap(), 4);
    assert_eq!(second.await, Verdict::RolledBack(RollbackReason::Aborted));
    let policy = control.current().policy;
    assert_eq!((policy.label, policy.timeout), (None, None));
}

#[tokio::test(start_paused = true)]
async fn stop_and_the_last_handles_drop_end_a_rollout() {
    let rig = Rig::new();
    let verdict = roll_out(&rig.server.control(), quick(), |it| it.timeout = Some(secs(1)));
    rig.stop(Side::Server, secs(1)).await;
    assert_eq!(verdict.await, Verdict::Superseded);
    assert!(matches!(
        rig.server.control().roll_out(Default::default(), quick()),
        Err(Error::Stopped)
    ));

    let verdict = roll_out(&rig.channel.control(), quick(), |it| it.timeout = Some(secs(1)));
    drop(rig);
    assert_eq!(verdict.await, Verdict::Superseded);
}

#[tokio::test(start_paused = true)]
async fn the_winners_open_calls_do_not_keep_the_loser_alive() {
    let (rig, loser) = (Rig::new(), Arc::new(retune_tests::node::Pass));
    let control = rig.channel.control();
    let seldom = Rollout { shares: vec![1e-9], ..quick() };
    drop(roll_out(&control, seldom, |it| it.interceptors = Chain::new().with(Arc::clone(&loser))));
    let _stable_call = open_chat(&rig.channel).await;
    assert_eq!((Arc::strong_count(&loser), control.retired()), (2, vec![]));
    control.abort().unwrap();
    assert_eq!((Arc::strong_count(&loser), control.retired()), (1, vec![1]));
}

#[test]
fn a_rollout_that_nothing_can_judge_is_rolled_back() {
    let unjudged = Some(Verdict::RolledBack(RollbackReason::NoRuntime));
    let control = Channel::builder("127.0.0.1:1").build().unwrap().control();
    let start = || roll_out(&control, quick(), |it| it.timeout = Some(secs(1)));
    assert_eq!(start().now_or_never(), unjudged);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let verdict = {
        let _entered = runtime.enter();
        start()
    };
    assert_eq!(control.report().rollout.unwrap().verdict, None);
    drop(runtime);
    assert_eq!((verdict.now_or_never(), control.current().policy.timeout), (unjudged, None));
}

#[tokio::test(start_paused = true)]
async fn a_bad_rollout_or_candidate_changes_nothing() {
    let control = Rig::new().channel.control();
    let with_shares = |shares: &[f64]| Rollout { shares: shares.to_vec(), ..quick() };
    for (rollout, saying) in [
        (with_shares(&[]), "`shares` must be from 1 to 16"),
        (with_shares(&[5.0, 25.0]), "as 0.05 is for 5%"),
        (with_shares(&[0.5, 1.0]), "below 1"),
        (with_shares(&[f64::NAN]), "above 0"),
        (with_shares(&[0.5, 0.5]), "rising"),
        (Rollout { step: Duration::ZERO, ..quick() }, "`step` must be above zero"),
        (Rollout { tolerance: -0.1, ..quick() }, "`tolerance`"),
    ] {
        assert_invalid(control.roll_out(Policy::default(), rollout), saying);
    }
    let mut policy = Policy::default();
    policy.timeout = Some(Duration::ZERO);
    assert_invalid(control.roll_out(policy, quick()), "`timeout`");
    assert!(control.generation() == 1 && control.report().rollout.is_none());
}
