//! `concurrency = "auto"` with no other setting, under each load that adaptive limiters get wrong.

use std::sync::Arc;

use fastrand::Rng;
use retune::{Limits, ServerLayer, Shape};
use retune_tests::{HOLD, Rig, millis, open_chat, secs};
use tokio::time::{Instant, sleep};

use crate::load::{Call, Outcomes, Pool, offer, poisson, under_layer};
use crate::rows::Row;

const WORKERS: u32 = 6;
const CAPACITY: f64 = 120.0;

fn layer(limits: Limits) -> ServerLayer {
    ServerLayer::builder().limits(limits).build().unwrap()
}

async fn run(row: Row, limits: Limits) -> Outcomes {
    row.run(WORKERS, 1, |pool| under_layer(&layer(limits), pool)).await
}

/// Offers `times` the capacity, in calls that `call` makes from the time.
async fn steady(
    layer: &ServerLayer,
    pool: &Arc<Pool>,
    (times, seconds): (f64, u64),
    call: impl Fn(f64, &mut Rng) -> Call,
) -> Outcomes {
    offer(under_layer(layer, pool), seconds, 1, |now, random| {
        (0..poisson(times * CAPACITY, random)).map(|_| call(now, random)).collect()
    })
    .await
}

#[track_caller]
fn assert_serves_the_capacity(outcomes: &Outcomes, span: std::ops::Range<u64>, capacity: f64) {
    let served = outcomes.served_each_second(span);
    assert!(served >= 0.9 * capacity, "{served} of {capacity}");
}

#[tokio::test(start_paused = true)]
async fn most_of_the_capacity_is_served_in_time_at_any_overload() {
    for row in [2, 5, 25].map(Row::Overload) {
        let score = row.score(WORKERS, &run(row, Limits::AUTO).await);
        assert!(score >= 0.9, "{row:?}: {score}");
    }
    let row = Row::Overload(2);
    assert!(row.score(WORKERS, &run(row, Limits::default()).await) < 0.2);
}

#[tokio::test(start_paused = true)]
async fn it_follows_the_capacity_down_and_up_within_five_seconds() {
    for row in [Row::FewerWorkers, Row::SlowerWorkers] {
        let score = row.score(WORKERS, &run(row, Limits::AUTO).await);
        assert!(score >= 0.9, "{row:?}: {score}");
    }
}

#[tokio::test(start_paused = true)]
async fn below_the_capacity_nothing_is_refused_or_slowed() {
    for row in [Row::Mixed, Row::MixedBursts, Row::Bursts] {
        let (limited, free) = (run(row, Limits::AUTO).await, run(row, Limits::default()).await);
        assert_eq!(limited.refused(), 0, "{row:?}");
        for longest in [millis(50), secs(2)] {
            let [limited, free] =
                [&limited, &free].map(|all| all.only(|it| it.call.work <= longest).p99());
            assert!(limited < 1.1 * free, "{row:?}: {limited} against {free}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_slows_for_good_causes_no_refusals() {
    let pool = Pool::new(1000);
    pool.slow_down(3, 4..99);
    let outcomes =
        steady(&layer(Limits::AUTO), &pool, (1.0, 15), |_, random| Call::new(random.u64(10..90)))
            .await;
    assert_eq!((outcomes.refused(), outcomes.served_share()), (0, 1.0));
}

#[tokio::test(start_paused = true)]
async fn lasting_load_does_not_raise_the_baseline() {
    let outcomes =
        steady(&layer(Limits::AUTO), &Pool::new(6), (1.5, 50), |_, _| Call::new(50)).await;
    assert_serves_the_capacity(&outcomes, 40..50, CAPACITY);
    let p99 = outcomes.during(40..50).only(|it| it.is_served()).p99();
    assert!(p99 < 0.25, "{p99}");
}

#[tokio::test(start_paused = true)]
async fn lucky_calls_at_the_start_do_not_sink_the_limit() {
    let call = |now, _: &mut _| Call::new(if now < 1.0 { 1 } else { 50 });
    let outcomes = steady(&layer(Limits::AUTO), &Pool::new(6), (2.0, 14), call).await;
    assert_serves_the_capacity(&outcomes, 6..14, CAPACITY);
}

#[tokio::test(start_paused = true)]
async fn calls_that_bypass_the_backlog_do_not_hide_it() {
    let call = |_, random: &mut Rng| Call::new(if random.bool() { 0 } else { 50 });
    let outcomes = steady(&layer(Limits::AUTO), &Pool::new(6), (6.0, 14), call).await;
    assert_serves_the_capacity(&outcomes.only(|it| !it.call.work.is_zero()), 5..14, CAPACITY);
}

#[tokio::test(start_paused = true)]
async fn a_method_that_begins_to_hang_causes_no_refusals() {
    for share in [0.4, 0.6, 0.8] {
        let call = |now, random: &mut Rng| {
            Call::new(if now >= 2.0 && random.f64() < share { 60_000 } else { 50 })
        };
        let outcomes = steady(&layer(Limits::AUTO), &Pool::new(1000), (1.0, 8), call).await;
        assert_eq!(outcomes.only(|it| it.call.work < secs(1)).served_share(), 1.0, "{share}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_some_calls_bypass_is_not_taken_for_a_hang() {
    // In the second case the backlog is there before the limit is.
    for (floods_at, limits_at) in [(2.0, 0), (0.0, 2)] {
        let layer = layer(Limits::default());
        let control = layer.control();
        tokio::spawn(async move {
            sleep(secs(limits_at)).await;
            control.set_limits(Limits::AUTO).unwrap();
        });
        let outcomes = offer(under_layer(&layer, &Pool::new(6)), 11, 1, |now, random| {
            let count = poisson(if now < floods_at { 1.0 } else { 5.0 } * CAPACITY, random);
            (0..count).map(|_| Call::new(if random.bool() { 0 } else { 50 })).collect()
        });
        let pooled = outcomes.await.only(|it| !it.call.work.is_zero());
        assert_serves_the_capacity(&pooled, 7..11, CAPACITY);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_never_give_up_are_served_in_time_too() {
    let call = |_, _: &mut _| Call { deadline: None, ..Call::new(50) };
    let outcomes = steady(&layer(Limits::AUTO), &Pool::new(6), (5.0, 10), call).await;
    assert_serves_the_capacity(&outcomes, 4..10, CAPACITY);
}

#[tokio::test(start_paused = true)]
async fn what_it_has_learnt_outlives_updates_and_open_calls_stay_few() {
    let layer = layer(Limits::AUTO);
    let control = layer.control();
    let updates = tokio::spawn(async move {
        sleep(secs(2)).await;
        for round in 0..50 {
            control
                .set_limits(Limits { rate: Some(1e6 + f64::from(round)), ..Limits::AUTO })
                .unwrap();
            let report = control.report().limits.remove(0);
            assert!(
                report.is_auto && (3..=20).contains(&report.concurrency.unwrap()),
                "{report:?}"
            );
            assert!(control.in_flight() < 40);
            sleep(millis(100)).await;
        }
    });
    let outcomes = steady(&layer, &Pool::new(6), (5.0, 8), |_, _| Call::new(50)).await;
    assert_serves_the_capacity(&outcomes, 2..8, CAPACITY);
    updates.await.unwrap();

    steady(&layer, &Pool::new(6), (0.5, 4), |_, _| Call::new(50)).await;
    assert_eq!(layer.control().report().limits[0].concurrency, None);
}

/// On a `Server`, beside a thousand idle streams and a stream of quick health checks.
#[tokio::test(start_paused = true)]
async fn streams_and_health_checks_neither_hold_permits_nor_teach_it() {
    use tonic_health::pb::health_client::HealthClient;

    let (_reporter, health) = tonic_health::server::health_reporter();
    let rig = Rig::with(|server| server.limits(Limits::AUTO).add_service(health), |it| it);
    let mut streams = Vec::new();
    for _ in 0..1000 {
        streams.push(open_chat(&rig.channel).await);
    }
    let report = || rig.server.control().report().limits.remove(0);
    assert_eq!((report().running, rig.server.control().in_flight()), (0, 1000));

    // One call ends each 20 ms. Calls come at 70% of that, and then at three times it.
    let (mut health, start, mut calls) =
        (HealthClient::new(rig.channel.clone()), Instant::now(), Vec::new());
    for tick in 0..300 {
        if tick == 100 {
            assert_eq!((report().refused, report().concurrency), (0, None));
        }
        if report().running > 0 {
            rig.service.hold.release();
        }
        let count = if tick < 100 { usize::from(tick % 10 < 7) } else { 3 };
        calls.extend((0..count).map(|_| rig.spawn(Shape::Unary, HOLD)));
        health.check(tonic_health::pb::HealthCheckRequest::default()).await.unwrap();
        tokio::time::sleep_until(start + millis(20) * (tick + 1)).await;
    }
    let report = report();
    assert!(report.refused > 100 && report.concurrency.unwrap() <= 4, "{report:?}");
}
