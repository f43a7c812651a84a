//! A request that is kept for later attempts.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{Extensions, Method, Request, Uri, Version};
use retune_core::budget::Budget;
use tokio::time::Instant;

use super::Retry;
use crate::attempt::carrier::Carrier;
use crate::engine::replay::Charge;
use crate::pipeline::Scope;
use crate::policy::client::Upload;
use crate::wire::buffered::{Buffered, Frames, Rest};
use crate::wire::framing::Framing;
use crate::wire::headers::SavedHeaders;
use crate::wire::pushback;

/// What it takes to send a request again.
pub(super) struct Replay<'a> {
    pub(super) retry: &'a Retry,
    pub(super) budget: Budget<'a>,
    pub(super) start: Instant,
    method: Method,
    pub(super) uri: Uri,
    version: Version,
    headers: SavedHeaders,
    extensions: Extensions,
    frames: Frames,
    _charge: Charge,
}

impl<'a> Replay<'a> {
    /// Keeps a request that may be retried, if it is one complete message that is there now and
    /// fits the replay caps. The first attempt is taken from the budget.
    pub(super) fn hold<D: Carrier<Upload>>(
        scope: &'a Scope,
        request: &mut Request<Upload>,
    ) -> Option<Self> {
        let (retry, shared) = (scope.ticket.retry_for(scope.traits)?, scope.ticket.shared());
        let (mut charge, mut framing) = (shared.replay.open(), Framing::default());
        // If the body is not ready, the carrier polls it again with a real waker.
        let cx = &mut Context::from_waker(Waker::noop());
        while let Poll::Ready(Some(length)) = request.body_mut().poll_framed(cx, &mut framing) {
            if framing.is_past_one_message() || !charge.hold_sent(length) {
                return None;
            }
        }
        if framing.messages() != 1 || !matches!(request.body().rest, Rest::Ended(Ok(None))) {
            return None;
        }

        let (start, (max_attempts, throttle)) = (Instant::now(), retry.limits());
        let time_allowed = scope.deadline.whole.map(|end| end.saturating_duration_since(start));
        let throttle = throttle.map(|throttle| (&shared.tokens, throttle));
        let mut budget = Budget::new(max_attempts, time_allowed, throttle);
        budget.begin_attempt(Duration::ZERO)?;
        Some(Self {
            retry,
            budget,
            start,
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            headers: SavedHeaders::new(request.headers()),
            extensions: D::keep(request.extensions()),
            frames: request.body().frames.clone(),
            _charge: charge,
        })
    }

    pub(super) fn request(&self, previous_attempts: u32) -> Request<Upload> {
        let (mut parts, ()) = Request::new(()).into_parts();
        (parts.method, parts.uri, parts.version) =
            (self.method.clone(), self.uri.clone(), self.version);
        (parts.headers, parts.extensions) = (self.headers.restore(), self.extensions.clone());
        parts.headers.insert(&pushback::PREVIOUS_ATTEMPTS, previous_attempts.into());
        Request::from_parts(parts, Buffered::ended(self.frames.clone(), Ok(None)))
    }
}
