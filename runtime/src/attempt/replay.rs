//! A request that is kept for later attempts.

use std::mem;
use std::sync::Arc;

use http::{Extensions, Method, Request, Uri, Version};

use super::{Carrier, Outgoing};
use crate::engine::{Charge, ReplayBudget};
use crate::rt;
use crate::wire::headers::SavedHeaders;
use crate::wire::{Buffered, CancelHandle, Frames, Framing, Rest, pushback};

/// tonic encodes into a buffer of this size, and the smallest frame keeps all of it alive.
const ENCODE_BUFFER: usize = 8 << 10;

/// What it takes to send a request again.
pub(super) struct Replay {
    method: Method,
    pub(super) uri: Uri,
    version: Version,
    pub(super) headers: SavedHeaders,
    pub(super) extensions: Extensions,
    frames: Frames,
    pub(super) handle: CancelHandle,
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
        let (mut charge, mut framing, body) =
            (budget.open(), Framing::default(), request.body_mut());
        let mut handle = rt::unconstrained(|| {
            body.read_request(|frames| {
                frames.last().is_none_or(|frame| {
                    framing.feed(frame);
                    !framing.is_past_one_message()
                        && charge.hold_for_retry(frame.len().max(ENCODE_BUFFER))
                })
            })
        });
        if framing.messages() != 1 || !matches!(body.rest, Rest::Ended(Ok(None))) {
            return false;
        }
        handle.drop_unless_from_stub(request.extensions());
        let kept = C::clone_extensions(request.extensions());
        *slot = Some(Self {
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            headers: SavedHeaders::new(request.headers()),
            extensions: mem::replace(request.extensions_mut(), kept),
            frames: request.body().frames.clone(),
            handle,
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
        (parts.headers, parts.extensions) =
            (self.headers.restore(), C::clone_extensions(&self.extensions));
        parts.headers.insert(&pushback::PREVIOUS_ATTEMPTS, previous_attempts.into());
        Request::from_parts(parts, Buffered::ended(self.frames.clone(), Ok(None)))
    }
}
