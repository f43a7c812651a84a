//! Every transition between retry modes, and what a custom policy is and is not asked.

use std::time::Duration;

use retune::{Channel, Error, FailedAttempt, Retry, RetryOptions, RetryPolicy, Shape, Throttle};
use retune_tests::{GET, HOLD, Journal, Logs, Rig, Side, idle, millis, note, secs};
use tonic::{Code, Status};

use crate::{always, failing, gaps, gaps_of_a_call, steady, with_timeout};

#[tokio::test(start_paused = true)]
async fn any_mode_replaces_any_other() {
    let modes = [
        (Retry::Disabled, vec![]),
        (steady(3), vec![50, 100]),
        (always(4, 7), vec![7, 7, 7]),
        (always(2, 900), vec![900]),
    ];
    for (from, gaps_before) in &modes {
        for (to, gaps_after) in &modes {
            let rig = failing(from.clone());
            assert_eq!(gaps_of_a_call(&rig, Code::Unavailable).await, *gaps_before);
            assert_eq!(rig.channel.control().set_retry(to.clone()).unwrap(), 2);
            assert_eq!(
                gaps_of_a_call(&rig, Code::Unavailable).await,
                *gaps_after,
                "{from:?} to {to:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_built_in_parameter_can_be_updated() {
    let base = RetryOptions { max_attempts: 5, jitter_ratio: 0.0, ..Default::default() };
    let rig = failing(Retry::Disabled);
    let updates = [
        (base, vec![50, 100, 200, 200]),
        (RetryOptions { max_attempts: 1, ..base }, vec![]),
        (
            RetryOptions { max_attempts: 10, ..base },
            vec![50, 100, 200, 200, 200, 200, 200, 200, 200],
        ),
        (RetryOptions { initial_backoff: millis(10), ..base }, vec![10, 20, 40, 80]),
        (RetryOptions { max_backoff: millis(70), ..base }, vec![50, 70, 70, 70]),
    ];
    for (options, expected) in updates {
        rig.channel.control().set_retry(Retry::BuiltIn(options)).unwrap();
        assert_eq!(gaps_of_a_call(&rig, Code::Unavailable).await, expected, "{options:?}");
    }

    fastrand::seed(7);
    rig.channel
        .control()
        .set_retry(Retry::BuiltIn(RetryOptions { jitter_ratio: 0.5, ..base }))
        .unwrap();
    let (mut firsts, mut lasts) = (Vec::new(), Vec::new());
    for _ in 0..50 {
        let gaps = gaps_of_a_call(&rig, Code::Unavailable).await;
        firsts.push(gaps[0]);
        lasts.push(gaps[3]);
    }
    let range = |gaps: &[u128]| (*gaps.iter().min().unwrap(), *gaps.iter().max().unwrap());
    assert!(matches!(range(&firsts), (25..40, 60..=75)), "{firsts:?}");
    assert!(matches!(range(&lasts), (100..150, 190..=200)), "{lasts:?}");
}

#[tokio::test(start_paused = true)]
async fn each_invalid_option_is_named_and_rolled_back() {
    let rig = failing(steady(2));
    let built_in = |edit: fn(&mut RetryOptions)| {
        let mut options = RetryOptions::default();
        edit(&mut options);
        Retry::BuiltIn(options)
    };
    let throttle = |max_tokens, token_ratio| Throttle { max_tokens, token_ratio };
    let invalid = [
        (steady(0), "`max_attempts` must be from 1 to 10, but is 0"),
        (steady(11), "`max_attempts` must be from 1 to 10, but is 11"),
        (always(0, 1), "`max_attempts` must be from 1 to 10, but is 0"),
        (always(11, 1), "`max_attempts` must be from 1 to 10, but is 11"),
        (
            built_in(|it| it.max_backoff = millis(49)),
            "`max_backoff` must be at least `initial_backoff` (50ms), but is 49ms",
        ),
        (built_in(|it| it.jitter_ratio = -0.1), "`jitter_ratio` must be from 0 to 1, but is -0.1"),
        (built_in(|it| it.jitter_ratio = 1.1), "`jitter_ratio` must be from 0 to 1, but is 1.1"),
        (
            built_in(|it| it.jitter_ratio = f64::NAN),
            "`jitter_ratio` must be from 0 to 1, but is NaN",
        ),
        (steady(3).throttled(throttle(0, 0.1)), "`max_tokens` must be from 1 to 1000, but is 0"),
        (
            always(3, 1).throttled(throttle(9, 0.0)),
            "`token_ratio` must be from 0.001 to 1000, but is 0.0",
        ),
    ];
    for (retry, message) in invalid {
        assert_eq!(rig.channel.control().set_retry(retry).unwrap_err().to_string(), message);
        assert_eq!(rig.generation(Side::Client), 1);
        assert_eq!(gaps_of_a_call(&rig, Code::Unavailable).await, [50]);
    }
}

#[test]
fn retry_without_methods_says_how_to_declare_them() {
    let built = Channel::builder("127.0.0.1:1").retry(steady(3)).build();
    assert!(matches!(built, Err(Error::RetryNeedsMethods)));
    let control = Channel::builder("127.0.0.1:1").build().unwrap().control();
    assert!(control.set_retry(always(3, 1)).unwrap_err().to_string().contains(".methods("));
    assert_eq!(control.set_retry(Retry::Disabled).unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_between_attempts_keeps_its_policy_beside_a_new_call() {
    for (new, new_attempts) in [(Retry::Disabled, 1), (always(5, 1), 5)] {
        let rig = failing(always(3, 1000));
        let old = rig.spawn(Shape::Unary, "hello");
        idle().await;
        let first = rig.service.take_arrivals();

        rig.channel.control().set_retry(new).unwrap();
        rig.get().await.unwrap_err();
        assert_eq!(rig.service.take_arrivals().len(), new_attempts);
        assert_eq!(rig.retired(Side::Client), [1]);

        old.await.unwrap().unwrap_err();
        assert_eq!(rig.service.arrivals()[0].at - first[0].at, secs(1));
        assert_eq!((first.len(), gaps(&rig)), (1, vec![1000]));
    }
}

#[tokio::test(start_paused = true)]
async fn interceptors_run_once_around_attempts_that_each_carry_their_edits() {
    let rig = failing(steady(5));
    rig.service.script(|it| if it.number < 3 { Err(Status::unavailable("busy")) } else { Ok(()) });
    let journal = rig.journal.clone();
    let tag = retune_tests::intercept(move |mut call, next| {
        call.metadata_mut().append("x-tag", "1".parse().unwrap());
        let journal = journal.clone();
        call.on_request_message(move |_| journal.write("message"));
        Box::pin(next.run(call))
    });
    rig.set_interceptors(Side::Client, rig.journal.chain("A").with(tag)).unwrap();

    assert_eq!(rig.get().await.unwrap(), note("hello"));
    assert_eq!(rig.journal.take(), "A message A:Ok");
    let arrivals = rig.service.arrivals();
    let sent =
        arrivals.iter().map(|it| (it.header("x-tag"), it.header("grpc-previous-rpc-attempts")));
    assert!(sent.eq([(Some("1"), None), (Some("1"), Some("1")), (Some("1"), Some("2"))]));
}

#[tokio::test(start_paused = true)]
async fn built_in_retries_only_unavailable() {
    let rig = failing(steady(3));
    for code in (1..=16).map(Code::from_i32).filter(|code| *code != Code::Unavailable) {
        rig.service.fail_with(Status::new(code, "no"));
        assert_eq!(gaps_of_a_call(&rig, code).await, []);
    }
}

/// Always says yes, and writes down what it was asked.
fn inquisitive(journal: &Journal, max_attempts: u32) -> Retry {
    let journal = journal.clone();
    Retry::custom(max_attempts, move |failed: &FailedAttempt| {
        assert_eq!(failed.method().path(), GET);
        journal.write(format!(
            "{}:{:?}@{:?}",
            failed.attempt(),
            failed.status().code(),
            failed.elapsed()
        ));
        Some(millis(10))
    })
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_always_says_yes_is_bounded_and_not_asked_after_the_last_attempt() {
    let journal = Journal::default();
    let rig = failing(inquisitive(&journal, 3));
    rig.service.fail_with(Status::aborted("conflict"));
    assert_eq!(gaps_of_a_call(&rig, Code::Aborted).await, [10, 10]);
    assert_eq!(journal.take(), "1:Aborted@0ns 2:Aborted@10ms");
}

#[tokio::test(start_paused = true)]
async fn a_policy_is_not_asked_about_a_deadline_cancellation_or_stop() {
    let rig = Rig::new();
    rig.channel.control().set_retry(inquisitive(&rig.journal, 10)).unwrap();

    let late = rig.client().get(with_timeout(HOLD, secs(1))).await.unwrap_err();
    assert_eq!(late.code(), Code::DeadlineExceeded);
    rig.service.hold.reached().await;
    rig.hold(Shape::Unary).await.abort();
    let cut = rig.hold(Shape::Unary).await;
    rig.stop(Side::Client, secs(1)).await;
    assert_eq!(cut.await.unwrap().unwrap_err().code(), Code::Unavailable);
    assert_eq!((rig.journal.take().as_str(), rig.service.arrivals().len()), ("", 3));
}

struct Faulty(fn() -> Duration);

impl RetryPolicy for Faulty {
    fn delay(&self, _: &FailedAttempt<'_>) -> Option<Duration> {
        Some(self.0())
    }

    fn name(&self) -> &str {
        "faulty"
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_panics_or_asks_for_over_an_hour_fails_that_call_alone() {
    let logs = Logs::capture();
    let faults = [
        (Faulty(|| panic!("oops")), "panicked"),
        (Faulty(|| secs(3601)), "asked for a delay of 3601s, over the limit of one hour,"),
    ];
    for (policy, fault) in faults {
        let rig = failing(Retry::custom(3, policy));
        let status = rig.get().await.unwrap_err();
        let message = format!("retry policy `faulty` {fault} after UNAVAILABLE: busy");
        assert_eq!((status.code(), status.message()), (Code::Internal, message.as_str()));
        rig.service.script(|_| Ok(()));
        rig.get().await.unwrap();
    }
    assert_eq!(logs.lines_with("oops").len(), 1);

    let rig = failing(Retry::custom(2, Faulty(|| secs(3600))));
    assert_eq!(gaps_of_a_call(&rig, Code::Unavailable).await, [3_600_000]);
}
