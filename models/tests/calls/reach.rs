//! Each event reaches the interceptors, the service and the caller.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use retune::{FailedAttempt, HedgeOptions, Retry, RetryOptions};
use retune_models::calls::{History, Scenario, check};
use tokio::task::yield_now;
use tokio::time::sleep;
use tonic::{Code, Request};

use crate::{after, before, calm, failure, outcomes};

#[test]
fn an_interceptor_sees_each_ending_that_is_turned_on_and_no_other() {
    type Edit = fn(Scenario<retune::ServerPolicy>) -> Scenario<retune::ServerPolicy>;
    const SECOND: Option<Duration> = Some(Duration::from_secs(1));
    let cases: [(Edit, Code); 4] = [
        (|it| it.failures([Code::Aborted]), Code::Aborted),
        (|it| it.cancellation(true), Code::Cancelled),
        (|it| it.deadline(SECOND), Code::DeadlineExceeded),
        (|it| it.stop(SECOND), Code::Unavailable),
    ];
    for (turn_on, ending) in cases {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        check(|| {
            let seen = Arc::clone(&seen);
            turn_on(calm(after(move |code| {
                seen.lock().unwrap().insert(code as i32);
                async {}
            })))
        });
        assert_eq!(*seen.lock().unwrap(), BTreeSet::from([Code::Ok as i32, ending as i32]));
    }
}

#[test]
fn a_retried_call_ends_in_every_way_after_each_attempt() {
    let retry = Retry::BuiltIn(RetryOptions { max_attempts: 2, ..Default::default() });
    let scenario = || Scenario::client(|policy| policy.retry = retry.clone()).calls(1);
    let seen = outcomes(scenario, |history| {
        let call = &history.calls[0];
        (call.attempts.len(), call.status.as_ref().map(|status| status.code() as i32))
    });
    let endings = [None, Some(Code::Ok), Some(Code::DeadlineExceeded), Some(Code::Unavailable)];
    let expected = [1, 2].map(|attempts| endings.map(|code| (attempts, code.map(|it| it as i32))));
    assert_eq!(seen, expected.concat());
}

#[test]
fn either_attempt_of_a_hedged_call_can_win() {
    let hedged = Retry::Hedged(HedgeOptions { max_attempts: 2, ..Default::default() });
    let scenario = || calm(Scenario::client(|policy| policy.retry = hedged.clone())).calls(1);
    let won = |history: &History| Vec::from_iter(history.attempts().map(|it| it.answer.is_some()));
    assert_eq!(outcomes(scenario, won), [&[false, true][..], &[true], &[true, false]]);
}

#[test]
fn a_deadline_can_fall_at_an_interceptors_first_await() {
    let scenario = || calm(before(yield_now)).calls(1).deadline(Some(Duration::from_secs(1)));
    let seen = outcomes(scenario, |history| {
        let call = &history.calls[0];
        (call.attempts.len(), call.status.as_ref().unwrap().code() as i32)
    });
    assert!(seen.contains(&(0, Code::DeadlineExceeded as i32)), "{seen:?}");
}

#[test]
fn a_retry_policy_that_repeats_the_wrong_code_is_caught() {
    let failure = failure(|| {
        let always = |_: &FailedAttempt| Some(Duration::from_millis(5));
        Scenario::client(|policy| policy.retry = Retry::custom(2, always))
            .calls(1)
            .failures([Code::Unavailable, Code::InvalidArgument])
            .always("a bad request is sent once", |history| match &history.calls[0].attempts[..] {
                [first, _] => first.answer != Some(Code::InvalidArgument),
                _ => true,
            })
    });
    assert!(failure.schedule.starts_with("start:1 answer:1.1:InvalidArgument"), "{failure}");
    assert!(failure.to_string().contains("attempt 2 of call 1 reaches the service"), "{failure}");
}

#[test]
fn a_call_starts_both_before_and_after_anothers_slow_unwinding() {
    let scenario = || calm(after(|_| sleep(Duration::from_secs(1)))).cancellation(true);
    let seen = outcomes(scenario, |history| {
        let [first, second] = [0, 1].map(|call| history.calls[call].started.unwrap());
        (history.calls[0].cancelled, (second - first).as_secs())
    });
    assert_eq!(seen, [(false, 0), (false, 1), (true, 0), (true, 1)]);
}

#[test]
fn the_end_is_checked_only_after_a_cancelled_call_has_unwound() {
    check(|| {
        let unwound = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&unwound);
        let scenario = after(move |_| {
            let flag = Arc::clone(&flag);
            async move {
                sleep(Duration::from_secs(1)).await;
                flag.store(true, Relaxed);
            }
        });
        calm(scenario).calls(1).finally("it unwound", move |_| unwound.load(Relaxed))
    });
}

#[test]
fn a_calls_own_metadata_reaches_the_service() {
    let scenario = || {
        let mut request = Request::new("message");
        request.metadata_mut().insert("x-tenant", 7.into());
        calm(Scenario::client(|_| {})).call("/shop.Orders/Get", request)
    };
    let tenant = |history: &History| history.calls[0].attempts[0].metadata.get("x-tenant").cloned();
    assert_eq!(outcomes(scenario, tenant), [Some(7.into())]);
}
