//! Attempts that run side by side.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use retune::{Chain, HedgeOptions, Retry, Throttle, from_fn};
use retune_tests::{Rig, Side, millis, secs};
use tokio::time::{Instant, sleep};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

fn hedged(max_attempts: u32) -> HedgeOptions {
    HedgeOptions { max_attempts, delay: millis(20), ..Default::default() }
}

/// A rig whose server takes so many milliseconds over each attempt in turn, and then gives that
/// result. Later attempts are like the last. The count is of attempts that reached it.
fn rig(options: HedgeOptions, attempts: &[(u64, Result<(), Status>)]) -> (Rig, Arc<AtomicUsize>) {
    let (attempts, count) = (attempts.to_vec(), Arc::new(AtomicUsize::new(0)));
    let arrivals = Arc::clone(&count);
    let script = Chain::new().with(from_fn("script", move |call, next| {
        let at = arrivals.fetch_add(1, Ordering::Relaxed).min(attempts.len() - 1);
        let (takes, result) = attempts[at].clone();
        Box::pin(async move {
            sleep(millis(takes)).await;
            result?;
            next.run(call).await
        })
    }));
    (Rig::with(|server| server.interceptors(script), |it| it.retry(Retry::Hedged(options))), count)
}

/// A call's code, its time in milliseconds and its attempts, once none of them is left running.
async fn outcome(
    options: HedgeOptions,
    attempts: &[(u64, Result<(), Status>)],
) -> (Code, u128, usize) {
    let ((rig, count), start) = (rig(options, attempts), Instant::now());
    let code = rig.get().await.map_or_else(|status| status.code(), |_| Code::Ok);
    let elapsed = start.elapsed().as_millis();
    rig.drained().await;
    sleep(secs(60)).await;
    (code, elapsed, count.load(Ordering::Relaxed))
}

fn busy() -> Result<(), Status> {
    Err(Status::unavailable("busy"))
}

#[tokio::test(start_paused = true)]
async fn the_first_reply_wins_and_cancels_the_rest() {
    assert_eq!(outcome(hedged(3), &[(5, Ok(()))]).await, (Code::Ok, 5, 1));
    assert_eq!(outcome(hedged(3), &[(999, Ok(())), (5, Ok(()))]).await, (Code::Ok, 25, 2));
    assert_eq!(outcome(hedged(3), &[(50, Ok(())), (999, Ok(()))]).await, (Code::Ok, 50, 3));
    assert_eq!(outcome(hedged(3), &[(999, Ok(()))]).await, (Code::Ok, 999, 3));
}

#[tokio::test(start_paused = true)]
async fn a_fatal_status_wins_too() {
    let attempts = [(999, Ok(())), (5, Err(Status::not_found("")))];
    assert_eq!(outcome(hedged(3), &attempts).await, (Code::NotFound, 25, 2));
}

#[tokio::test(start_paused = true)]
async fn a_listed_status_starts_the_next_attempt_at_once() {
    assert_eq!(
        outcome(hedged(3), &[(1, busy()), (1, busy()), (1, Ok(()))]).await,
        (Code::Ok, 3, 3)
    );
    assert_eq!(outcome(hedged(3), &[(1, busy())]).await, (Code::Unavailable, 3, 3));
    // The last attempt's failure does not end the first.
    assert_eq!(outcome(hedged(2), &[(99, Ok(())), (1, busy())]).await, (Code::Ok, 99, 2));
}

#[tokio::test(start_paused = true)]
async fn pushback_delays_or_ends_further_attempts() {
    let pushback = |value: &str| {
        let mut metadata = MetadataMap::new();
        metadata.insert("grpc-retry-pushback-ms", value.parse().unwrap());
        Err(Status::with_metadata(Code::Unavailable, "", metadata))
    };
    assert_eq!(outcome(hedged(3), &[(1, pushback("70")), (1, Ok(()))]).await, (Code::Ok, 72, 2));
    assert_eq!(outcome(hedged(3), &[(99, Ok(())), (1, pushback("-1"))]).await, (Code::Ok, 99, 2));
}

#[tokio::test(start_paused = true)]
async fn a_drained_throttle_stops_hedges() {
    let throttle = Some(Throttle { max_tokens: 2, token_ratio: 0.001 });
    let (rig, count) = rig(HedgeOptions { throttle, ..hedged(2) }, &[(1, busy()), (999, Ok(()))]);
    rig.get().await.unwrap_err();
    assert_eq!(count.load(Ordering::Relaxed), 1);
    rig.get().await.unwrap();
    assert_eq!(count.load(Ordering::Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn hedges_keep_within_a_budget_that_no_update_refills() {
    let (rig, count) = rig(hedged(2), &[(100, Ok(()))]);
    let hedges_of = async |calls: usize| {
        assert!(join_all((0..calls).map(|_| rig.get())).await.iter().all(Result::is_ok));
        rig.drained().await;
        count.swap(0, Ordering::Relaxed) - calls
    };
    assert_eq!(hedges_of(300).await, 100);
    rig.channel.control().set_retry(Retry::Disabled).unwrap();
    rig.channel.control().set_retry(Retry::Hedged(hedged(3))).unwrap();
    assert_eq!(hedges_of(300).await, 30);
}

#[tokio::test(start_paused = true)]
async fn a_method_that_is_not_idempotent_is_never_hedged() {
    let (rig, count) = rig(hedged(3), &[(999, Ok(()))]);
    rig.client().put(retune_tests::note("hello")).await.unwrap();
    assert_eq!(count.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_losers_attempt_interceptors_unwind() {
    let (rig, _) = rig(hedged(2), &[(999, Ok(())), (5, Ok(()))]);
    rig.set_chain(Side::Client, "C");
    rig.channel.control().update(|it| it.attempt_interceptors = rig.journal.chain("A")).unwrap();
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "C A A A:Ok A:Cancelled C:Ok");
}
