//! What each retry mode makes of a failed attempt.

use std::time::Duration;

use retune_core::budget::{Backoff, Budget, Decision, Failure};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::replay::Replay;
use super::running::Failed;
use crate::contain::contain;
use crate::engine::Ticket;
use crate::policy::{CustomRetry, FailedAttempt, Retry};
use crate::rt;
use crate::wire::{pushback, status};

const MAX_CUSTOM_DELAY: Duration = Duration::from_secs(3600);

/// Returns whether the failure is the call's, whatever else is running. If not, the budget says
/// whether another attempt is due. Fails if a custom policy does.
pub(super) fn decide(
    ticket: &Ticket,
    budget: &mut Budget<'_>,
    replay: &Replay,
    attempt: u32,
    Failed { status, is_timeout, .. }: &Failed,
    elapsed: Duration,
) -> Result<bool, Status> {
    let (retry, code) = (ticket.retry(), status.code());
    let transient = *is_timeout
        || match retry {
            Retry::BuiltIn(options) => options.codes.contains(code),
            Retry::Hedged(options) => options.codes.contains(code),
            Retry::Custom(_) | Retry::Disabled => code == Code::Unavailable,
        };
    if code == Code::DeadlineExceeded && !transient {
        return Ok(true);
    }
    let mut fault = None;
    let failure = Failure { transient, pushback: pushback::of(status) };
    let decision = budget.failed(elapsed, failure, |steps| match retry {
        Retry::BuiltIn(options) if transient => {
            let (initial, max) = (options.initial_backoff, options.max_backoff);
            let backoff = Backoff { initial, max, jitter_ratio: options.jitter_ratio };
            Some(backoff.delay_by(options.multiplier, steps, rt::random()))
        }
        Retry::Hedged(_) if transient => Some(Duration::ZERO),
        Retry::Custom(custom) => {
            let metadata = &MetadataMap::from_headers(replay.headers.restore());
            let (method, extensions) = (ticket.traits.at(replay.uri.path()), &replay.extensions);
            let record = ticket.record();
            let endpoint = record.endpoint(attempt);
            let failed =
                FailedAttempt { method, attempt, endpoint, status, elapsed, metadata, extensions };
            ask(custom, &failed).map_err(|status| fault = Some(status)).ok()?
        }
        _ => None,
    });
    let is_fatal =
        decision == Decision::GiveUp && !(transient && matches!(retry, Retry::Hedged(_)));
    fault.map_or(Ok(is_fatal), Err)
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
