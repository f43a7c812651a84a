//! Rules that are exempt, limits on a client, and the two arms of a rollout.

use retune::{ClientLayer, Limits, Rollout, ServerPolicy, Shape};
use retune_tests::{EchoClient, GET, HOLD, Rig, idle, note};
use tonic::Code;
use tower::Layer;

use crate::{by_tenant, concurrency};

#[tokio::test(start_paused = true)]
async fn an_exempt_rule_is_neither_limited_nor_counted_by_wider_scopes() {
    let rig = Rig::with(|server| server.limits(concurrency(1, 0)), |channel| channel);
    let control = rig.server.control();
    control.update(|policy| policy.rule("/echo.Echo/*").set_limits(Limits::EXEMPT)).unwrap();
    let _held = (rig.hold(Shape::Unary).await, rig.hold(Shape::Unary).await);
    assert_eq!(control.report().limits[0].running, 0);

    // A narrower rule's own limits still hold.
    control.update(|policy| policy.rule(GET).set_limits(concurrency(1, 0))).unwrap();
    let _third = rig.hold(Shape::Unary).await;
    assert!(rig.get().await.unwrap_err().message().starts_with(GET));
    assert_eq!(control.report().limits[0].running, 0);
}

#[tokio::test(start_paused = true)]
async fn a_channel_is_a_bulkhead() {
    let rig = Rig::with(|server| server, |channel| channel.limits(concurrency(1, 1)));
    let (first, second) = (rig.hold(Shape::Unary).await, rig.spawn(Shape::Unary, HOLD));
    idle().await;
    let refusal = rig.get().await.unwrap_err();
    let message = "the channel is at its `concurrency` limit of 1, and its `queue` of 1 is full";
    assert_eq!((refusal.code(), refusal.message()), (Code::ResourceExhausted, message));
    for (call, arrivals) in [(first, 1), (second, 2)] {
        assert_eq!(rig.service.arrivals().len(), arrivals);
        rig.service.hold.release();
        call.await.unwrap().unwrap();
        idle().await;
    }
    let report = rig.channel.control().report().limits.remove(0);
    assert_eq!((report.running, report.waiting, report.refused), (0, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn so_is_a_client_layer() {
    let rig = Rig::new();
    let layer = ClientLayer::builder().limits(Limits { rate: Some(1.0), ..Limits::default() });
    let mut client = EchoClient::new(layer.build().unwrap().layer(rig.channel.clone()));
    client.get(note("hello")).await.unwrap();
    assert_eq!(client.get(note("hello")).await.unwrap_err().code(), Code::ResourceExhausted);
    assert_eq!(rig.service.arrivals().len(), 1);
}

/// Starts a rollout that has half of the calls, and that no number of them decides.
fn roll_out(rig: &Rig, edit: impl FnOnce(&mut ServerPolicy)) {
    let control = rig.server.control();
    let mut policy = control.current().policy;
    edit(&mut policy);
    let ignore = [Code::ResourceExhausted].into_iter().collect();
    let rollout = Rollout { shares: vec![0.5], min_calls: 1_000_000, ignore, ..Rollout::default() };
    drop(control.roll_out(policy, rollout).unwrap());
}

/// How many of 60 calls are refused. Either arm has between 10 and 50 of them.
async fn refused_of_60(rig: &Rig) -> usize {
    let mut refused = 0;
    for _ in 0..60 {
        refused += usize::from(rig.get().await.is_err());
    }
    refused
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_only_the_candidate_has_counts_both_arms_and_refuses_one() {
    let candidates: [fn(&mut ServerPolicy); 3] = [
        |policy| policy.rule(GET).limits = concurrency(3, 0),
        |policy| (policy.limits, policy.keyed_limits) = (concurrency(3, 0), Some(by_tenant())),
        |policy| policy.keyed_limits.insert(by_tenant()).per_key.concurrency = Some(3),
    ];
    for candidate in candidates {
        fastrand::seed(1);
        let rig = Rig::new();
        roll_out(&rig, candidate);
        let _held = [rig.hold(Shape::Unary).await, rig.hold(Shape::Unary).await];
        assert_eq!(refused_of_60(&rig).await, 0);
        let _third = rig.hold(Shape::Unary).await;
        assert!((10..50).contains(&refused_of_60(&rig).await));
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_of_one_arm_does_not_hold_up_the_other() {
    fastrand::seed(1);
    let rig = Rig::with(|server| server.limits(concurrency(2, 99)), |channel| channel);
    let _held = rig.hold(Shape::Unary).await;
    roll_out(&rig, |policy| policy.limits = concurrency(1, 99));
    let calls: Vec<_> = (0..60).map(|_| rig.spawn(Shape::Unary, "hello")).collect();
    idle().await;
    assert!((10..50).contains(&calls.iter().filter(|call| call.is_finished()).count()));
    // Any update ends the rollout, and the candidate's waiters then obey the stable limit.
    rig.server.control().set_limits(concurrency(2, 99)).unwrap();
    idle().await;
    assert!(calls.iter().all(|call| call.is_finished()));
}

#[tokio::test(start_paused = true)]
async fn neither_the_start_nor_the_end_of_a_rollout_creates_tokens() {
    let quota = |burst| Limits { rate: Some(0.001), burst: Some(burst), ..Limits::default() };
    fastrand::seed(1);
    let rig = Rig::with(|server| server.limits(quota(4)), |channel| channel);
    assert_eq!(refused_of_60(&rig).await, 56);
    for more in [6, 0] {
        roll_out(&rig, |policy| policy.limits = quota(10));
        assert_eq!(refused_of_60(&rig).await, 60 - more);
        rig.server.control().set_limits(quota(4)).unwrap();
        assert_eq!(refused_of_60(&rig).await, 60);
    }
    rig.server.control().set_limits(quota(10)).unwrap();
    assert_eq!(refused_of_60(&rig).await, 60);
}
