//! Which edits take themselves back. `benches/benches/rollouts` has the same over many seeds.

use std::time::Duration;

use retune::{Chain, ClientLayer, Limits, Measure, Rollout, Shape, Verdict, from_fn};
use retune_tests::{EchoClient, GET, Logs, Rig, millis, note, secs};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};
use tower::Layer;

use crate::{quick, regression, roll_out, under_load};

fn failing(code: Code) -> Chain {
    Chain::new()
        .with(from_fn("fail", move |_, _| Box::pin(async move { Err(Status::new(code, "")) })))
}

fn delaying(by: Duration) -> Chain {
    Chain::new().with(from_fn("delay", move |call, next| {
        Box::pin(async move {
            sleep(by).await;
            next.run(call).await
        })
    }))
}

#[tokio::test(start_paused = true)]
async fn a_harmless_edit_is_promoted_after_its_steps() {
    let rig = Rig::new();
    let control = rig.channel.control();
    let verdict = roll_out(&control, quick(), |it| it.interceptors = rig.journal.chain("A"));
    assert_eq!((verdict.generation(), control.generation()), (2, 1));
    assert!(control.current().policy.interceptors.is_empty());

    let (verdict, took) = under_load(&rig, verdict).await;
    assert!(verdict == Verdict::Promoted && (secs(4)..secs(7)).contains(&took), "{took:?}");
    let report = control.report();
    assert_eq!((report.generation, &report.scopes[0].interceptors[..]), (3, &["A".to_owned()][..]));
    let (rollout, ran) = (report.rollout.unwrap(), rig.journal.take().matches("A:Ok").count());
    assert!((70..190).contains(&ran) && ran.abs_diff(rollout.failed.candidate.calls as usize) < 5);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_is_too_short_is_rolled_back_with_its_figures() {
    let logs = Logs::capture();
    let rig = Rig::with(|server| server.interceptors(delaying(millis(5))), |channel| channel);
    let control = rig.channel.control();
    let verdict = roll_out(&control, Rollout::default(), |it| it.timeout = Some(millis(2)));
    let (verdict, _) = under_load(&rig, verdict).await;
    assert_eq!(control.report().rollout.unwrap().verdict.as_ref(), Some(&verdict));
    assert_eq!(logs.lines_with(&verdict.to_string()).len(), 1);

    let found = regression(verdict);
    let (stable, candidate) = (found.figures.stable, found.figures.candidate);
    assert_eq!((found.measure, stable.bad, candidate.bad), (Measure::Failed, 0, candidate.calls));
    assert!(candidate.bad <= 20, "{found}");
    assert_eq!((control.generation(), control.current().policy.timeout), (3, None));
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_breaks_one_method_names_it_even_if_none_is_declared() {
    for rig in [Rig::new(), Rig::undeclared()] {
        rig.get().await.unwrap();
        let break_get =
            |it: &mut retune::ServerPolicy| it.rule(GET).interceptors = failing(Code::Internal);
        let verdict = roll_out(&rig.server.control(), Rollout::default(), break_get);
        for _ in 0..10 {
            _ = rig.get().await;
        }
        let found = regression(under_load(&rig, verdict).await.0);
        assert_eq!(found.method.as_deref(), Some(GET), "{found}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_slow_or_hang_are_found_while_they_are_open() {
    for delay in [millis(200), secs(100_000)] {
        let rig = Rig::with(|server| server.interceptors(delaying(millis(20))), |channel| channel);
        let slow_down = |it: &mut retune::Policy| it.interceptors = delaying(delay);
        let verdict = roll_out(&rig.channel.control(), Rollout::default(), slow_down);
        let (verdict, took) = under_load(&rig, verdict).await;
        assert!(regression(verdict).measure == Measure::Slow && took < secs(20), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_candidates_limit_counts_the_stable_policys_calls() {
    let limits = [
        Limits { concurrency: Some(5), ..Limits::default() },
        Limits { rate: Some(20.0), ..Limits::default() },
    ];
    for limits in limits {
        // Twenty calls are open at any time, of which the candidate has one.
        let rig = Rig::with(|server| server.interceptors(delaying(millis(200))), |channel| channel);
        let verdict = roll_out(&rig.server.control(), Rollout::default(), |it| it.limits = limits);
        let found = regression(under_load(&rig, verdict).await.0);
        assert_eq!((found.measure, found.figures.stable.bad), (Measure::Failed, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_hits_both_blames_neither() {
    let rig = Rig::new();
    rig.service.script(|arrival| match arrival.number {
        100..250 => Err(Status::unavailable("down")),
        _ => Ok(()),
    });
    let verdict = roll_out(&rig.channel.control(), quick(), |it| it.timeout = Some(secs(1)));
    assert_eq!(under_load(&rig, verdict).await.0, Verdict::Promoted);
}

#[tokio::test(start_paused = true)]
async fn an_ignored_code_is_no_failure() {
    let rig = Rig::new();
    let rollout = Rollout { ignore: [Code::PermissionDenied].into(), ..quick() };
    let deny = |it: &mut retune::ServerPolicy| it.interceptors = failing(Code::PermissionDenied);
    let verdict = roll_out(&rig.server.control(), rollout, deny);
    assert_eq!(under_load(&rig, verdict).await.0, Verdict::Promoted);
}

#[tokio::test(start_paused = true)]
async fn with_no_traffic_it_waits_and_says_what_for() {
    let rig = Rig::new();
    let control = rig.server.control();
    let rollout = Rollout { shares: vec![0.999_999_999], ..quick() };
    let verdict = roll_out(&control, rollout, |it| it.timeout = Some(secs(1)));
    let waiting_for = || control.report().rollout.unwrap().waiting_for.unwrap();
    assert_eq!(waiting_for(), "2 s and 10 more candidate calls");
    for _ in 0..3 {
        rig.spawn(Shape::Unary, "hello");
    }
    sleep(secs(30)).await;
    assert_eq!(waiting_for(), "7 more candidate calls");
    assert_eq!(under_load(&rig, verdict).await.0, Verdict::Promoted);
}

#[tokio::test(start_paused = true)]
async fn a_layer_judges_its_calls_too() {
    let (rig, layer) = (Rig::new(), ClientLayer::builder().build().unwrap());
    let mut client = EchoClient::new(layer.layer(rig.channel.clone()));
    let control = layer.control();
    let verdict = roll_out(&control, quick(), |it| it.interceptors = failing(Code::Internal));
    while control.generation() == 1 {
        _ = client.get(note("hello")).await;
        sleep(millis(1)).await;
    }
    assert_eq!(regression(verdict.await).method.as_deref(), Some(GET));
}

/// A channel with a timeout of 5 s, whose server takes `stall` over the calls that come in seconds
/// 3 to 11. The candidate's timeout is 1 s.
async fn verdict_on_a_tighter_timeout(stall: Duration) -> Verdict {
    let began = Instant::now();
    let stalling = Chain::new().with(from_fn("stall", move |call, next| {
        Box::pin(async move {
            if (secs(3)..secs(11)).contains(&began.elapsed()) {
                sleep(stall).await;
            }
            next.run(call).await
        })
    }));
    let rig = Rig::with(|server| server.interceptors(stalling), |channel| channel.timeout(secs(5)));
    let rollout = Rollout { shares: vec![0.25], step: secs(20), ..quick() };
    let verdict = roll_out(&rig.channel.control(), rollout, |it| it.timeout = Some(secs(1)));
    under_load(&rig, verdict).await.0
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_blamed_only_if_the_stable_policys_calls_succeed_in_the_end() {
    assert_eq!(verdict_on_a_tighter_timeout(secs(100)).await, Verdict::Promoted);
    assert_eq!(regression(verdict_on_a_tighter_timeout(secs(3)).await).measure, Measure::Failed);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_cuts_calls_which_would_stay_open_is_rolled_back() {
    let rig = Rig::with(|server| server.interceptors(delaying(secs(100_000))), |channel| channel);
    let verdict = roll_out(&rig.channel.control(), quick(), |it| it.timeout = Some(millis(300)));
    assert_eq!(regression(under_load(&rig, verdict).await.0).measure, Measure::Failed);
}

#[tokio::test(start_paused = true)]
async fn refusing_streams_is_rolled_back_though_their_callers_always_cancel_them() {
    let rig = Rig::new();
    let watch = async || {
        let held = rig.hold(Shape::ServerStreaming);
        // A call that is refused never gets as far as being held.
        if let Ok(reader) = timeout(millis(20), held).await {
            sleep(millis(20)).await;
            reader.abort();
        }
    };
    let control = rig.server.control();
    let rollout = Rollout { shares: vec![0.01, 0.1], step: secs(10), min_calls: 0, ..quick() };
    let verdict = roll_out(&control, rollout, |it| it.interceptors = failing(Code::Internal));
    while control.generation() == 1 {
        watch().await;
    }
    assert_eq!(regression(verdict.await).figures.stable.bad, 0);
}
