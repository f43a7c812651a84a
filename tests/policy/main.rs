//! Generations, interceptors, retry, deadlines and stop, through the public API.

mod attempts;
mod cancellation;
mod chains;
mod churn;
mod context;
mod control;
mod deadlines;
mod editing;
mod endpoints;
mod failures;
mod first_attempt;
mod hedging;
mod held_calls;
mod layers;
mod limits;
mod messages;
mod methods;
mod metrics;
mod older_calls;
mod one_way;
mod panics;
mod records;
mod retry_limits;
mod retry_modes;
mod retry_timing;
mod rules;
mod runtimes;
mod start_only;
mod statistics;
mod stop;
mod telemetry_levels;
mod threads;
mod tracing;
mod truncation;
mod unwinding;

use std::time::Duration;

use retune::{Retry, RetryOptions};
use retune_tests::{Note, Rig, millis, note};
use tonic::{Code, Request, Status};

/// Built-in retry with the default backoff and no jitter.
fn steady(max_attempts: u32) -> Retry {
    Retry::BuiltIn(RetryOptions { max_attempts, jitter_ratio: 0.0, ..Default::default() })
}

/// A rig with this retry policy, whose service is always UNAVAILABLE.
fn failing(retry: Retry) -> Rig {
    let rig = Rig::with(|server| server, |channel| channel.retry(retry));
    rig.service.fail_with(Status::unavailable("busy"));
    rig
}

/// The time between each arrival so far and the next, in milliseconds. The count starts again.
fn gaps(rig: &Rig) -> Vec<u128> {
    rig.service
        .take_arrivals()
        .windows(2)
        .map(|pair| (pair[1].at - pair[0].at).as_millis())
        .collect()
}

/// Makes a call that fails with `code`, and returns the gaps between its attempts.
async fn gaps_of_a_call(rig: &Rig, code: Code) -> Vec<u128> {
    assert_eq!(rig.get().await.unwrap_err().code(), code);
    gaps(rig)
}

fn with_timeout(text: &str, timeout: Duration) -> Request<Note> {
    let mut request = Request::new(note(text));
    request.set_timeout(timeout);
    request
}

/// A custom policy that retries anything after `delay` milliseconds.
fn always(max_attempts: u32, delay: u64) -> Retry {
    Retry::custom(max_attempts, move |_: &retune::FailedAttempt| Some(millis(delay)))
}
