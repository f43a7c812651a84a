//! A request that is kept for later attempts.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use http::{Extensions, Method, Request, Uri, Version};
use tonic::body::Body;
use tonic::{GrpcMethod, Status};

use super::Outgoing;
use super::carrier::Carrier;
use crate::contain::contain;
use crate::engine::replay::{Charge, ReplayBudget};
use crate::wire::buffered::{Buffered, Frames, Item, Rest, poll_item};
use crate::wire::framing::Framing;
use crate::wire::headers::SavedHeaders;
use crate::wire::pushback;

/// What it takes to send a request again.
pub(super) struct Replay {
    method: Method,
    pub(super) uri: Uri,
    version: Version,
    pub(super) headers: SavedHeaders,
    pub(super) extensions: Extensions,
    frames: Frames,
    /// The body that the frames came from, which has ended.
    source: Body,
    /// In place of the frames, a body that could not be kept and so goes out once.
    unkept: Option<Box<Outgoing>>,
    _charge: Charge,
}

impl Replay {
    /// Keeps a request, if it is one complete message that is there now and fits the caps.
    #[inline(always)]
    pub(super) fn hold<C: Carrier<Outgoing>>(
        request: &mut Request<Outgoing>,
        budget: &Arc<ReplayBudget>,
    ) -> Option<Self> {
        let (mut charge, mut framing) = (budget.open(), Framing::default());
        let Buffered { frames, rest } = request.body_mut();
        let Rest::Open(body) = rest else { return None };
        // If the body is not ready, the carrier polls it again with a real waker.
        let end = loop {
            match poll_source(body, &mut Context::from_waker(Waker::noop())) {
                Poll::Pending => return None,
                Poll::Ready(Item::End(end)) => break end,
                Poll::Ready(Item::Data(data)) => {
                    let frame = frames.push(data);
                    framing.feed(frame);
                    if framing.is_past_one_message() {
                        return None;
                    }
                    if !charge.hold_sent(frame.len()) {
                        budget.note_lost_retry();
                        return None;
                    }
                }
            }
        };
        let (source, is_whole) =
            (mem::take(body), framing.messages() == 1 && matches!(end, Ok(None)));
        *rest = Rest::Ended(end);
        if !is_whole {
            return None;
        }
        Some(Self::of::<C>(request, source, charge))
    }

    /// Takes a request that `hold` has refused, for a single attempt.
    #[cold]
    pub(super) fn once<C: Carrier<Outgoing>>(
        request: &mut Request<Outgoing>,
        budget: &Arc<ReplayBudget>,
    ) -> Self {
        let body = mem::replace(request.body_mut(), Buffered::ended(Frames::default(), Ok(None)));
        Self { unkept: Some(body.into()), ..Self::of::<C>(request, Body::empty(), budget.open()) }
    }

    #[inline(always)]
    fn of<C: Carrier<Outgoing>>(
        request: &mut Request<Outgoing>,
        source: Body,
        charge: Charge,
    ) -> Self {
        let kept = C::keep(request.extensions());
        Self {
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            headers: SavedHeaders::new(request.headers()),
            extensions: mem::replace(request.extensions_mut(), kept),
            frames: request.body().frames.clone(),
            source,
            unkept: None,
            _charge: charge,
        }
    }

    pub(super) fn request<C: Carrier<Outgoing>>(
        &mut self,
        previous_attempts: u32,
    ) -> Request<Outgoing> {
        let (mut parts, ()) = Request::new(()).into_parts();
        (parts.method, parts.uri, parts.version) =
            (self.method.clone(), self.uri.clone(), self.version);
        (parts.headers, parts.extensions) = (self.headers.restore(), C::keep(&self.extensions));
        if previous_attempts > 0 {
            parts.headers.insert(&pushback::PREVIOUS_ATTEMPTS, previous_attempts.into());
        }
        let body = match self.unkept.take() {
            Some(body) => *body,
            None => Buffered::ended(self.frames.clone(), Ok(None)),
        };
        Request::from_parts(parts, body)
    }

    /// Fails once tonic's cancellation handle has fired. That shows only as an error from the body,
    /// even after its end. Bodies that no stub made may not be polled then.
    #[inline]
    pub(super) fn check_cancelled(&mut self, cx: &mut Context<'_>) -> Result<(), Status> {
        let is_from_stub = self.extensions.get::<GrpcMethod<'static>>().is_some();
        match is_from_stub.then(|| poll_source(&mut self.source, cx)) {
            Some(Poll::Ready(Item::End(Err(cancelled)))) => Err(cancelled),
            _ => Ok(()),
        }
    }
}

fn poll_source(body: &mut Body, cx: &mut Context<'_>) -> Poll<Item> {
    contain("a message stream", || poll_item(body, cx))
        .unwrap_or_else(|panic| Poll::Ready(Item::End(Err(panic))))
}
