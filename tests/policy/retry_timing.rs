//! Retry against deadlines, cancellation, stop, pushback and the throttle.

use retune::{FailedAttempt, Retry, RetryOptions, Shape, Throttle};
use retune_tests::{Rig, Side, millis, secs};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use crate::{always, failing, gaps, gaps_of_a_call, steady, with_timeout};

#[tokio::test(start_paused = true)]
async fn retry_needs_no_deadline() {
    let rig = failing(always(3, 3_000_000));
    rig.get().await.unwrap_err();
    assert!(rig.service.arrivals().iter().all(|arrival| arrival.header("grpc-timeout").is_none()));
    assert_eq!(gaps(&rig), [3_000_000; 2]);

    let forever = std::time::Duration::MAX;
    let options =
        RetryOptions { initial_backoff: forever, max_backoff: forever, ..Default::default() };
    rig.channel.control().set_retry(Retry::BuiltIn(options)).unwrap();
    assert!(tokio::time::timeout(secs(3600), rig.get()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn attempts_share_one_deadline_and_each_sends_the_time_left() {
    let rig = failing(always(10, 400));
    let start = Instant::now();
    let status = rig.client().get(with_timeout("hello", secs(1))).await.unwrap_err();
    assert_eq!((status.code(), start.elapsed()), (Code::DeadlineExceeded, secs(1)));
    assert_eq!(status.message(), "the deadline passed while retrying after UNAVAILABLE: busy");
    let arrivals = rig.service.arrivals();
    let sent = arrivals.iter().map(|arrival| arrival.header("grpc-timeout").unwrap());
    assert!(sent.eq(["1000000u", "600000u", "200000u"]));
}

#[tokio::test(start_paused = true)]
async fn delays_at_the_longest_backoff_are_spread_evenly() {
    fastrand::seed(1);
    let (initial_backoff, max_backoff) = (secs(10), secs(10));
    let options =
        RetryOptions { max_attempts: 10, initial_backoff, max_backoff, ..Default::default() };
    let (rig, mut quarters) = (failing(Retry::BuiltIn(options)), [0; 4]);
    for _ in 0..40 {
        for gap in gaps_of_a_call(&rig, Code::Unavailable).await {
            assert!((8_000..=10_001).contains(&gap), "{gap} ms");
            quarters[((gap as usize - 8_000) / 500).min(3)] += 1;
        }
    }
    assert!(quarters.iter().all(|count| (60..=120).contains(count)), "{quarters:?}");
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Interruption {
    Deadline,
    Cancel,
    Stop,
}

#[tokio::test(start_paused = true)]
async fn an_interruption_around_the_end_of_a_backoff_completes_the_call_once() {
    for interruption in [Interruption::Deadline, Interruption::Cancel, Interruption::Stop] {
        for at in [1, 99, 100, 101] {
            let rig = failing(always(10, 100));
            rig.set_chain(Side::Client, "A");
            if interruption == Interruption::Deadline {
                rig.set_timeout(Side::Client, Some(millis(at))).unwrap();
            }
            let start = Instant::now();
            let call = rig.spawn(Shape::Unary, "hello");
            sleep(millis(at)).await;
            let code = match interruption {
                Interruption::Deadline => Code::DeadlineExceeded,
                Interruption::Cancel => (call.abort(), Code::Cancelled).1,
                Interruption::Stop => (rig.stop(Side::Client, secs(60)).await, Code::Unavailable).1,
            };
            let returned = call.await.map_or(Code::Cancelled, |result| result.unwrap_err().code());
            rig.drained().await;
            assert_eq!((returned, start.elapsed()), (code, millis(at)), "{interruption:?} at {at}");

            sleep(secs(10)).await;
            assert_eq!(rig.journal.take(), format!("A A:{code:?}"), "{interruption:?} at {at}");
            let attempts = rig.service.arrivals().len();
            // At the very same instant, only a deadline is sure to come first.
            let allowed = match at {
                100 if interruption != Interruption::Deadline => 1..=2,
                101 => 2..=2,
                _ => 1..=1,
            };
            assert!(allowed.contains(&attempts), "{interruption:?} at {at}: {attempts} attempts");
            assert_eq!(rig.channel.control().replay_bytes(), 0);
        }
    }
}

fn pushback(value: &str) -> Status {
    let mut status = Status::unavailable("busy");
    for value in value.split('&') {
        status.metadata_mut().append("grpc-retry-pushback-ms", value.parse().unwrap());
    }
    status
}

#[tokio::test(start_paused = true)]
async fn pushback_sets_the_delay_and_restarts_the_backoff() {
    let rig = failing(steady(5));
    rig.service
        .script(|it| Err(if it.number == 2 { pushback("5000") } else { Status::unavailable("") }));
    assert_eq!(gaps_of_a_call(&rig, Code::Unavailable).await, [50, 5000, 50, 100]);

    rig.channel.control().set_retry(always(2, 1)).unwrap();
    for (value, delay) in [("0", 0), ("60000", 60_000)] {
        rig.service.fail_with(pushback(value));
        assert_eq!(gaps_of_a_call(&rig, Code::Unavailable).await, [delay]);
    }
}

#[tokio::test(start_paused = true)]
async fn pushback_that_is_negative_unreadable_or_too_long_ends_retry() {
    for retry in [steady(3), always(3, 1)] {
        let rig = failing(retry);
        for value in ["-1", "soon", "", "1.5", "60001", "99999999999999999999999", "1&2"] {
            rig.service.fail_with(pushback(value));
            assert_eq!(gaps_of_a_call(&rig, Code::Unavailable).await, [], "{value:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn pushback_never_overrides_a_custom_policys_refusal() {
    let rig = failing(Retry::custom(3, |_: &FailedAttempt| None));
    rig.service.fail_with(pushback("1"));
    assert_eq!(gaps_of_a_call(&rig, Code::Unavailable).await, []);
}

async fn attempts(rig: &Rig) -> usize {
    rig.service.take_arrivals();
    rig.service.fail_with(Status::unavailable("busy"));
    gaps_of_a_call(rig, Code::Unavailable).await.len() + 1
}

#[tokio::test(start_paused = true)]
async fn the_throttle_stops_retries_until_successes_refill_it() {
    let throttle = Throttle { max_tokens: 10, token_ratio: 0.5 };
    for retry in [steady(10), always(10, 1)] {
        let rig = failing(retry.throttled(throttle));
        assert_eq!([attempts(&rig).await, attempts(&rig).await], [5, 1]);

        // From 4 tokens to 7, so the second failure leaves half.
        rig.service.script(|_| Ok(()));
        for _ in 0..6 {
            rig.get().await.unwrap();
        }
        assert_eq!(attempts(&rig).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_drained_throttle_stays_drained_however_the_policy_is_republished() {
    let throttled = |max_tokens| steady(10).throttled(Throttle { max_tokens, token_ratio: 0.1 });
    let rig = failing(throttled(10));
    assert_eq!(attempts(&rig).await, 5);
    let control = rig.channel.control();
    for max_tokens in [10, 10, 1000, 2, 10].repeat(4) {
        sleep(millis(100)).await;
        control.set_retry(Retry::Disabled).unwrap();
        control.set_retry(throttled(max_tokens)).unwrap();
        assert_eq!(attempts(&rig).await, 1);
    }
}
