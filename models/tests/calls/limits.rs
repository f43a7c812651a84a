//! Scenarios whose policy has limits.

use std::time::Duration;

use retune::{Call, Interceptor, Limits, Next, Outcome, ServerPolicy};
use retune_models::calls::{History, Scenario, StreamingCall, check};
use tokio::time::sleep;
use tonic::Code;

use crate::{calm, failure, outcomes};

const SECOND: Duration = Duration::from_secs(1);

fn one_at_a_time(queue: u32) -> Limits {
    Limits { concurrency: Some(1), queue, ..Default::default() }
}

fn limited(limits: Limits) -> Scenario<ServerPolicy> {
    calm(Scenario::server(|policy| policy.limits = limits))
}

fn second_code(history: &History) -> i32 {
    history.calls[1].status.as_ref().unwrap().code() as i32
}

const SERVED_OR_REFUSED: [i32; 2] = [Code::Ok as i32, Code::ResourceExhausted as i32];

#[test]
fn a_second_call_is_refused_or_queued_or_times_out_in_the_queue() {
    assert_eq!(outcomes(|| limited(one_at_a_time(0)), second_code), SERVED_OR_REFUSED);
    assert_eq!(outcomes(|| limited(one_at_a_time(1)), second_code), [Code::Ok as i32]);
    let impatient = || limited(Limits { queue_timeout: Some(SECOND), ..one_at_a_time(1) });
    assert_eq!(outcomes(impatient, second_code), SERVED_OR_REFUSED);
}

#[test]
fn an_invariant_sees_a_call_in_the_queue() {
    let failure = failure(|| {
        limited(one_at_a_time(1)).always("nobody waits", |history| history.limits[0].waiting == 0)
    });
    assert_eq!(failure.schedule, "start:1 start:2");
    assert_eq!(failure.steps[1], "call 2 starts: call 2 has to wait");
}

#[test]
fn queued_streams_keep_the_limit_and_give_back_their_places() {
    let report = check(|| {
        limited(one_at_a_time(1))
            .streams(2, StreamingCall::duplex(["a"], ["x"]))
            .cancellation(true)
            .always("one stream is served at a time", |history| history.in_service() <= 1)
            .finally("the limit is unused", |history| {
                (history.limits[0].running, history.limits[0].waiting) == (0, 0)
            })
    });
    assert!(report.exhaustive);
}

#[test]
fn a_rate_refills_only_if_a_timer_moves_the_clock() {
    let scenario = || limited(Limits { rate: Some(1.0), ..Default::default() });
    assert_eq!(outcomes(scenario, second_code), [Code::ResourceExhausted as i32]);
    assert_eq!(outcomes(|| scenario().timer(SECOND), second_code), SERVED_OR_REFUSED);
}

/// Takes a second to report each failed call.
struct Reporter {
    /// A planted fault: the call keeps its place under the limit until the report is made.
    waits_for_report: bool,
}

impl Interceptor for Reporter {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let outcome = next.run(call).await;
        if outcome.is_err() {
            let report = tokio::spawn(sleep(SECOND));
            if self.waits_for_report {
                report.await.unwrap();
            }
        }
        outcome
    }
}

#[test]
fn an_interceptor_that_keeps_a_cancelled_calls_place_is_caught() {
    let scenario = |waits_for_report| {
        let scenario = Scenario::server(|policy| {
            policy.limits = one_at_a_time(0);
            policy.interceptors.push(Reporter { waits_for_report });
        });
        calm(scenario).cancellation(true).always("only a served call has a place", |history| {
            history.limits[0].running as usize == history.in_service()
        })
    };
    assert_eq!(failure(|| scenario(true)).schedule, "start:1 cancel:1");
    assert!(check(|| scenario(false)).exhaustive);
}
