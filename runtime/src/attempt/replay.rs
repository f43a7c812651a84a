//! A request that is kept for later attempts.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use http::{Extensions, Method, Request, Uri, Version};
use tonic::body::Body;
use tonic::{GrpcMethod, Status};

use super::{Carrier, Outgoing};
use crate::contain::contain;
use crate::engine::{Charge, ReplayBudget};
use crate::wire::headers::SavedHeaders;
use crate::wire::{Buffered, Frames, Framing, Item, Rest, poll_item, pushback};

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
    _charge: Charge,
}

impl Replay {
    /// Keeps a request in `slot`, if it is one complete message that is there now and fits the caps.
    #[inline(always)]
    pub(super) fn hold<C: Carrier<Outgoing>>(
        slot: &mut Option<Self>,
        request: &mut Request<Outgoing>,
        budget: &Arc<ReplayBudget>,
    ) -> bool {
        let mut charge = budget.open();
        let Some(source) = read_whole(request.body_mut(), &mut charge) else { return false };
        let kept = C::keep(request.extensions());
        *slot = Some(Self {
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            headers: SavedHeaders::new(request.headers()),
            extensions: mem::replace(request.extensions_mut(), kept),
            frames: request.body().frames.clone(),
            source,
            _charge: charge,
        });
        true
    }

    pub(super) fn request<C: Carrier<Outgoing>>(
        &self,
        previous_attempts: u32,
    ) -> Request<Outgoing> {
        let (mut parts, ()) = Request::new(()).into_parts();
        (parts.method, parts.uri, parts.version) =
            (self.method.clone(), self.uri.clone(), self.version);
        (parts.headers, parts.extensions) = (self.headers.restore(), C::keep(&self.extensions));
        parts.headers.insert(&pushback::PREVIOUS_ATTEMPTS, previous_attempts.into());
        Request::from_parts(parts, Buffered::ended(self.frames.clone(), Ok(None)))
    }

    /// Fails once tonic's cancellation handle has fired. That shows only as an error from the body,
    /// even after its end. Bodies that no stub made may not be polled then.
    pub(super) fn check_cancelled(&mut self, cx: &mut Context<'_>) -> Result<(), Status> {
        let is_from_stub = self.extensions.get::<GrpcMethod<'static>>().is_some();
        match is_from_stub.then(|| poll_source(&mut self.source, cx)) {
            Some(Poll::Ready(Item::End(Err(cancelled)))) => Err(cancelled),
            _ => Ok(()),
        }
    }
}

/// Reads ahead without waiting. If that finds just one message, it returns the body that held it.
#[inline(always)]
fn read_whole(Buffered { frames, rest }: &mut Outgoing, charge: &mut Charge) -> Option<Body> {
    let (Rest::Open(body), mut framing) = (&mut *rest, Framing::default()) else { return None };
    // If the body is not ready, the carrier polls it again with a real waker.
    while let Poll::Ready(item) = poll_source(body, &mut Context::from_waker(Waker::noop())) {
        let frame = match item {
            Item::Data(data) => frames.push(data),
            Item::End(end) => {
                let is_whole = framing.messages() == 1 && matches!(end, Ok(None));
                let source = mem::take(body);
                *rest = Rest::Ended(end);
                return is_whole.then_some(source);
            }
        };
        framing.feed(frame);
        // tonic encodes into a buffer of 8 KiB, and the smallest frame keeps all of it alive.
        if framing.is_past_one_message() || !charge.hold_for_retry(frame.len().max(8 << 10)) {
            break;
        }
    }
    None
}

fn poll_source(body: &mut Body, cx: &mut Context<'_>) -> Poll<Item> {
    contain("a message stream", || poll_item(body, cx))
        .unwrap_or_else(|panic| Poll::Ready(Item::End(Err(panic))))
}
