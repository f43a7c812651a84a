//! The retry loop. Core's budget makes the decisions; this supplies time, randomness and I/O.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::lazy;
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use retune_core::budget::{Backoff, Budget, Decision, Failure};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::{CustomRetry, FailedAttempt, Retry};
use crate::contain::contain;
use crate::dispatch::{Attempt, Dispatch, Messages};
use crate::pipeline::Scope;
use crate::policy::client::Upload;
use crate::replay::Charge;
use crate::wire::buffered::{Buffered, Rest};
use crate::wire::framing::Framing;
use crate::wire::headers::SavedHeaders;
use crate::wire::{pushback, status};

const MAX_CUSTOM_DELAY: Duration = Duration::from_secs(3600);

type Reply<B> = Result<Response<Buffered<B>>, Status>;

/// Sends a call, and sends it again as often as its generation allows.
pub(crate) async fn run<D: Dispatch<Upload>>(
    scope: &Scope,
    mut carrier: D,
    mut parts: Parts,
    mut upload: Upload,
    mut attempt: Attempt,
) -> Reply<D::Body> {
    let replayable = match scope.ticket.retry_for(scope.traits) {
        Some(retry) => {
            lazy(|cx| hold_request(scope, &mut upload, cx)).await.map(|charge| (retry, charge))
        }
        None => None,
    };
    let Some((retry, _charge)) = replayable else {
        return send(scope, &mut carrier, Request::from_parts(parts, upload), &mut attempt, 1)
            .await;
    };

    let (uri, frames) = (parts.uri.clone(), upload.frames.clone());
    let (headers, extensions) = (SavedHeaders::new(&parts.headers), D::keep(&parts.extensions));
    let (method, version) = (parts.method.clone(), parts.version);
    let (max_attempts, throttle) = retry.limits();
    let shared = scope.ticket.shared();
    let start = Instant::now();
    let time_allowed = attempt.deadline.map(|deadline| deadline.saturating_duration_since(start));
    let throttle = throttle.map(|throttle| (&shared.tokens, throttle));
    let mut budget = Budget::new(max_attempts, time_allowed, throttle);
    attempt.prepaid = true;

    let mut now = Duration::ZERO;
    while let Some(number) = budget.begin_attempt(now) {
        let request = Request::from_parts(parts, upload);
        let mut reply = send(scope, &mut carrier, request, &mut attempt, number).await;
        let status = match find_failure(scope, &mut reply).await {
            Some(status) => scope.deadline.explain(status),
            None => {
                budget.succeeded();
                return reply;
            }
        };
        if status.code() == Code::DeadlineExceeded || scope.ticket.lane().stopping.is_set() {
            return reply;
        }

        let elapsed = start.elapsed();
        let method_of_call = scope.traits.at(uri.path());
        let failed =
            FailedAttempt { method: method_of_call, attempt: number, status: &status, elapsed };
        let Decision::RetryAt(resume) = decide(retry, &mut budget, &failed)? else { return reply };
        drop(reply);
        scope.note_retry(&status);
        if scope.ticket.lane().stopping.unless_set(sleep(resume - elapsed)).await.is_none() {
            let last = status::summary(&status);
            return Err(Status::unavailable(format!(
                "stopped while waiting to retry after {last}"
            )));
        }

        now = start.elapsed();
        (parts, ()) = Request::new(()).into_parts();
        (parts.method, parts.uri, parts.version) = (method.clone(), uri.clone(), version);
        (parts.headers, parts.extensions) = (headers.restore(), extensions.clone());
        parts.headers.insert(&pushback::PREVIOUS_ATTEMPTS, HeaderValue::from(number));
        upload = Buffered::ended(frames.clone(), Ok(None));
    }
    Err(status::deadline_exceeded())
}

/// Makes one attempt, as far as its response headers.
async fn send<D: Dispatch<Upload>>(
    scope: &Scope,
    carrier: &mut D,
    mut request: Request<Upload>,
    attempt: &mut Attempt,
    number: u32,
) -> Reply<D::Body> {
    if let Some(probe) = &scope.probe {
        probe.attempt_started(number, request.headers_mut());
    }
    let this_attempt = Attempt { written: attempt.written.take(), ..*attempt };
    let mut sending = pin!(carrier.dispatch(request, this_attempt));
    let response = sending.as_mut().await;
    attempt.history = D::history(&sending);
    if let Some(probe) = scope.probe.as_ref().filter(|_| attempt.history.resent) {
        probe.resent();
    }
    Ok(response?.map(Buffered::new))
}

/// Buffers the request if it is one complete message, is there now, and fits the replay caps.
fn hold_request(scope: &Scope, upload: &mut Upload, cx: &mut Context<'_>) -> Option<Charge> {
    let mut charge = scope.ticket.shared().replay.open();
    let mut framing = Framing::default();
    while let Poll::Ready(Some(length)) = upload.poll_framed(cx, &mut framing) {
        if framing.is_past_one_message() || !charge.hold_sent(length) {
            return None;
        }
    }
    (framing.messages() == 1 && matches!(upload.rest, Rest::Ended(Ok(None)))).then_some(charge)
}

/// Reads until the attempt is final, which a whole reply message or the replay cap makes it, or
/// until it has failed.
async fn find_failure<B: Messages>(scope: &Scope, reply: &mut Reply<B>) -> Option<Status> {
    let body = match reply {
        Ok(response) if status::code(response.headers()).is_none() => response.body_mut(),
        Ok(_trailers_only_ok) => return None,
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
