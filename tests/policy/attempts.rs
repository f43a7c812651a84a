//! Retry's codes and multiplier, the attempt timeout, and interceptors around each attempt.

use std::sync::{Arc, Mutex};

use prost::Message;
use retune::{Chain, FailedAttempt, Retry, RetryOptions, from_fn};
use retune_tests::{HOLD, Note, Rig, SHAPES, Side, call, millis, note, secs};
use tokio::time::Instant;
use tonic::{Code, Request, Status};

use crate::{failing, gaps, gaps_of_a_call, steady, with_timeout};

fn built_in(edit: impl FnOnce(&mut RetryOptions)) -> Retry {
    let mut options = RetryOptions { jitter_ratio: 0.0, ..Default::default() };
    edit(&mut options);
    Retry::BuiltIn(options)
}

#[tokio::test(start_paused = true)]
async fn only_the_listed_codes_are_retried() {
    let codes = [Code::ResourceExhausted, Code::DeadlineExceeded];
    let rig = failing(built_in(|options| options.codes = codes.into()));
    assert!(gaps_of_a_call(&rig, Code::Unavailable).await.is_empty());
    for code in codes {
        rig.service.fail_with(Status::new(code, ""));
        assert_eq!(gaps_of_a_call(&rig, code).await, [50, 100]);
    }
    let with_ok = built_in(|options| options.codes = [Code::Ok].into());
    assert!(rig.channel.control().set_retry(with_ok).is_err());
}

#[tokio::test(start_paused = true)]
async fn the_multiplier_sets_how_the_backoff_grows() {
    for (multiplier, expected) in [(1.0, [50, 50, 50]), (1.6, [50, 80, 128]), (3.0, [50, 150, 200])]
    {
        let rig = failing(built_in(|it| (it.max_attempts, it.multiplier) = (4, multiplier)));
        assert_eq!(gaps_of_a_call(&rig, Code::Unavailable).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_outlasts_its_timeout_is_cancelled_and_retried() {
    let retry = built_in(|options| options.attempt_timeout = Some(millis(300)));
    let rig = Rig::with(|server| server, |channel| channel.retry(retry));
    let status = rig.client().get(note(HOLD)).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!(status.message(), "attempt 3 outlasted its `attempt_timeout` of 300ms");
    assert_eq!(rig.service.arrivals()[0].header("grpc-timeout"), Some("300000u"));
    assert_eq!(gaps(&rig), [350, 400]);
    rig.drained().await;

    // The call's own deadline is never retried.
    let start = Instant::now();
    let status = rig.client().get(with_timeout(HOLD, millis(400))).await.unwrap_err();
    assert_eq!((status.code(), start.elapsed()), (Code::DeadlineExceeded, millis(400)));
    assert_eq!(gaps(&rig), [350]);

    // A method that cannot be retried is not cut short either.
    assert!(tokio::time::timeout(secs(9), rig.client().put(note(HOLD))).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_request_too_large_to_retry_keeps_its_attempt_timeout() {
    let retry = built_in(|options| options.attempt_timeout = Some(millis(300)));
    let rig = Rig::with(|server| server, |channel| channel.retry(retry));
    // The largest that tonic accepts. Its prefix takes it past the replay cap.
    let large = |text| {
        let payload = vec![7; (4 << 20) - 5 - note(text).encoded_len()];
        Note { payload, ..note(text) }
    };
    let held = tokio::time::timeout(secs(9), rig.client().get(large(HOLD))).await;
    let status = held.expect("the attempt was not timed").unwrap_err();
    assert_eq!(status.message(), "attempt 1 outlasted its `attempt_timeout` of 300ms");
    assert_eq!(rig.service.arrivals().len(), 1);
    rig.drained().await;

    assert!(rig.client().get(large("")).await.unwrap().into_inner() == large(""));
}

#[tokio::test(start_paused = true)]
async fn a_custom_policy_sees_the_request() {
    #[derive(Clone)]
    struct Batch;

    let rig = failing(Retry::custom(3, |failed: &FailedAttempt| {
        let is_wanted = failed.metadata().contains_key("x-retry")
            && failed.extensions().get::<Batch>().is_none();
        is_wanted.then_some(millis(1))
    }));
    for (has_metadata, is_batch, attempts) in [(false, false, 1), (true, false, 3), (true, true, 1)]
    {
        let mut request = Request::new(note(""));
        has_metadata.then(|| request.metadata_mut().insert("x-retry", 1.into()));
        is_batch.then(|| request.extensions_mut().insert(Batch));
        rig.client().get(request).await.unwrap_err();
        assert_eq!(rig.service.take_arrivals().len(), attempts);
    }
}

fn around_attempts(rig: &Rig, chain: Chain) {
    rig.channel.control().update(|policy| policy.attempt_interceptors = chain.clone()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn attempt_interceptors_run_around_each_attempt_on_the_calls_own_metadata() {
    let rig = Rig::with(|server| server, |channel| channel.retry(steady(3)));
    rig.service
        .script(|arrival| if arrival.number < 3 { Err(Status::unavailable("")) } else { Ok(()) });
    rig.set_chain(Side::Client, "C");
    around_attempts(
        &rig,
        rig.journal.chain("A").with(from_fn("token", |mut call, next| {
            let attempt = call.attempt();
            call.metadata_mut().append("x-token", attempt.into());
            Box::pin(next.run(call))
        })),
    );
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "C A A:Unavailable A A:Unavailable A A:Ok C:Ok");
    let arrivals = rig.service.arrivals();
    let tokens: Vec<_> = arrivals.iter().flat_map(|it| it.metadata.get_all("x-token")).collect();
    assert_eq!(tokens, ["1", "2", "3"]);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_interceptors_own_failure_is_retried_like_any_other() {
    let rig = Rig::with(|server| server, |channel| channel.retry(steady(3)));
    around_attempts(
        &rig,
        Chain::new().with(from_fn("token", |call, next| match call.attempt() {
            1 => Box::pin(async { Err(Status::unavailable("no token yet")) }),
            _ => Box::pin(next.run(call)),
        })),
    );
    rig.get().await.unwrap();
    assert_eq!(rig.service.arrivals().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn they_see_every_shape_to_its_end_and_unwind_before_the_calls_own() {
    for rig in [Rig::new(), Rig::undeclared()] {
        rig.set_chain(Side::Client, "C");
        around_attempts(&rig, rig.journal.chain("A"));
        for shape in SHAPES {
            call(rig.channel.clone(), shape, note("hello")).await.unwrap();
            rig.journal.expect("C A A:Ok C:Ok").await;
        }
        for shape in &SHAPES[..4] {
            rig.hold(*shape).await.abort();
            rig.journal.expect("C A A:Cancelled C:Cancelled").await;
        }
        rig.client().get(with_timeout(HOLD, secs(1))).await.unwrap_err();
        rig.journal.expect("C A A:DeadlineExceeded C:DeadlineExceeded").await;
        rig.drained().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_cut_reaches_an_attempt_that_waits_in_an_interceptor() {
    let (rig, checkpoint) = (Rig::new(), retune_tests::Checkpoint::default());
    around_attempts(
        &rig,
        rig.journal.chain("A").with(rig.journal.step("B").waiting_before(&checkpoint)),
    );
    let held = rig.spawn(retune::Shape::Unary, "hello");
    checkpoint.reached().await;
    rig.stop(Side::Client, secs(1)).await;
    assert_eq!(
        (rig.journal.take().as_str(), rig.in_flight(Side::Client)),
        ("A B A:Unavailable", 0)
    );
    assert_eq!(held.await.unwrap().unwrap_err().code(), Code::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn every_attempt_runs_the_interceptors_of_its_calls_generation() {
    let (rig, generations) = (failing(steady(3)), Arc::new(Mutex::new(Vec::new())));
    let (control, seen) = (rig.channel.control().downgrade(), Arc::clone(&generations));
    around_attempts(
        &rig,
        Chain::new().with(from_fn("leaver", move |call, next| {
            seen.lock().unwrap().push(call.generation());
            control
                .upgrade()
                .unwrap()
                .update(|policy| policy.attempt_interceptors.clear())
                .unwrap();
            Box::pin(next.run(call))
        })),
    );
    rig.get().await.unwrap_err();
    assert_eq!(*generations.lock().unwrap(), [2, 2, 2]);
}
