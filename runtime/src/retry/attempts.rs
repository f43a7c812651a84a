//! The retry loop. Core's budget makes the decisions; this supplies time, randomness and I/O.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::time::Duration;

use http::{Request, Response};
use retune_core::budget::{Backoff, Budget, Decision, Failure};
use tokio::time::sleep;
use tonic::body::Body;
use tonic::{Code, Status};

use super::held::Replay;
use super::{CustomRetry, FailedAttempt, Retry};
use crate::Call;
use crate::attempt::carrier::{Attempt, Carrier};
use crate::contain::contain;
use crate::pipeline::Scope;
use crate::policy::client::Upload;
use crate::wire::buffered::Messages;
use crate::wire::buffered::{Buffered, Rest};
use crate::wire::framing::Framing;
use crate::wire::{pushback, status};

const MAX_CUSTOM_DELAY: Duration = Duration::from_secs(3600);

type Reply<B> = Result<Response<Buffered<B>>, Status>;

/// Sends a call, and sends it again as often as its generation allows.
///
/// Every call pays to move this future, so it holds the first attempt alone. The rest is boxed
/// once that has failed.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(crate) fn run<D: Carrier<Upload>>(
    scope: &Scope,
    mut carrier: D,
    call: Call,
    body: Body,
    mut attempt: Attempt,
) -> impl Future<Output = Reply<D::Body>> {
    async move {
        let mut replay = None;
        let mut reply = {
            let sending =
                pin!(start_first(scope, &mut carrier, call, body, &mut attempt, &mut replay));
            finish::<D>(scope, sending, &mut attempt).await
        };
        let Some(replay) = &mut replay else { return reply };
        match find_failure(scope, &mut reply).await {
            None => {
                replay.budget.succeeded();
                reply
            }
            Some(status) => Box::pin(retry(scope, carrier, attempt, replay, reply, status)).await,
        }
    }
}

/// Carries on from a first attempt whose `reply` amounts to `status`.
async fn retry<D: Carrier<Upload>>(
    scope: &Scope,
    mut carrier: D,
    mut attempt: Attempt,
    replay: &mut Replay<'_>,
    mut reply: Reply<D::Body>,
    mut status: Status,
) -> Reply<D::Body> {
    let stopping = &scope.ticket.lane().stopping;
    let mut number = 1;
    loop {
        status = scope.deadline.explain(status);
        if status.code() == Code::DeadlineExceeded || stopping.is_set() {
            return reply;
        }
        let (method, elapsed) = (scope.traits.at(replay.uri.path()), replay.start.elapsed());
        let failed = FailedAttempt { method, attempt: number, status: &status, elapsed };
        let Decision::RetryAt(resume) = decide(replay.retry, &mut replay.budget, &failed)? else {
            return reply;
        };
        drop(reply);
        scope.note_retry(&status);
        // tokio would round even a zero sleep up to its next millisecond.
        if resume > elapsed && stopping.unless_set(sleep(resume - elapsed)).await.is_none() {
            let last = status::summary(&status);
            return Err(Status::unavailable(format!(
                "stopped while waiting to retry after {last}"
            )));
        }

        let request = replay.request(number);
        number = replay
            .budget
            .begin_attempt(replay.start.elapsed())
            .ok_or_else(status::deadline_exceeded)?;
        let sending = pin!(start(scope, &mut carrier, request, &mut attempt, number));
        reply = finish::<D>(scope, sending, &mut attempt).await;
        let Some(failure) = find_failure(scope, &mut reply).await else {
            replay.budget.succeeded();
            return reply;
        };
        status = failure;
    }
}

fn start_first<'a, D: Carrier<Upload>>(
    scope: &'a Scope,
    carrier: &mut D,
    call: Call,
    body: Body,
    attempt: &mut Attempt,
    replay: &mut Option<Replay<'a>>,
) -> D::Future {
    let mut request = call.into_request(Buffered::new(body));
    *replay = Replay::hold::<D>(scope, &mut request);
    attempt.prepaid = replay.is_some();
    start(scope, carrier, request, attempt, 1)
}

#[inline]
fn start<D: Carrier<Upload>>(
    scope: &Scope,
    carrier: &mut D,
    mut request: Request<Upload>,
    attempt: &mut Attempt,
    number: u32,
) -> D::Future {
    if let Some(probe) = &scope.probe {
        probe.attempt_started(number, request.headers_mut());
    }
    carrier.carry(request, Attempt { written: attempt.written.take(), ..*attempt })
}

/// Waits for an attempt's response headers.
async fn finish<D: Carrier<Upload>>(
    scope: &Scope,
    mut sending: Pin<&mut D::Future>,
    attempt: &mut Attempt,
) -> Reply<D::Body> {
    let response = sending.as_mut().await;
    attempt.history = D::history(&sending);
    if let Some(probe) = scope.probe.as_ref().filter(|_| attempt.history.resent) {
        probe.resent();
    }
    Ok(response?.map(Buffered::new))
}

/// Reads until the attempt is final, which a whole reply message or the replay cap makes it, or
/// until it has failed.
async fn find_failure<B: Messages>(scope: &Scope, reply: &mut Reply<B>) -> Option<Status> {
    let body = match reply {
        Ok(response) if status::code(response.headers()).is_none() => response.body_mut(),
        Ok(only) => return status::from_end(Ok(Some(only.headers().clone()))).err(),
        Err(status) => return Some(status.clone()),
    };
    let mut framing = Framing::default();
    let mut charge = None;
    while let Some(length) = poll_fn(|cx| body.poll_framed(cx, &mut framing)).await {
        let open = || scope.ticket.shared().replay.open();
        if framing.messages() > 0 || !charge.get_or_insert_with(open).hold(length) {
            return None;
        }
    }
    let Rest::Ended(end) = &body.rest else { return None };
    status::from_end(end.clone()).err()
}

fn decide(
    retry: &Retry,
    budget: &mut Budget<'_>,
    failed: &FailedAttempt<'_>,
) -> Result<Decision, Status> {
    let transient = failed.status.code() == Code::Unavailable;
    let failure = Failure { transient, pushback: pushback::of(failed.status) };
    let mut fault = None;
    let decision = budget.failed(failed.elapsed, failure, |doublings| match retry {
        Retry::BuiltIn(options) if transient => {
            let (initial, max) = (options.initial_backoff, options.max_backoff);
            let backoff = Backoff { initial, max, jitter_ratio: options.jitter_ratio };
            Some(backoff.delay(doublings, fastrand::f64()))
        }
        Retry::Custom(custom) => ask(custom, failed).unwrap_or_else(|status| {
            fault = Some(status);
            None
        }),
        _ => None,
    });
    fault.map_or(Ok(decision), Err)
}

fn ask(custom: &CustomRetry, failed: &FailedAttempt<'_>) -> Result<Option<Duration>, Status> {
    let fault = match contain("a retry policy", || custom.policy.delay(failed)) {
        Ok(Some(delay)) if delay > MAX_CUSTOM_DELAY => {
            format!("asked for a delay of {delay:?}, over the limit of one hour,")
        }
        Ok(delay) => return Ok(delay),
        Err(_) => "panicked".to_owned(),
    };
    let (name, last) = (custom.policy.name(), status::summary(failed.status));
    Err(Status::internal(format!("retry policy `{name}` {fault} after {last}")))
}
