//! The responses that one connection's calls are waiting for.
//!
//! Until a response's headers are taken, h2 keeps its frames, and nothing packs or counts them. A
//! caller may stop polling at any time. So between its polls it parks h2's future here, where the
//! connection's task can take the headers for it.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use http::Response;
use slab::Slab;

use crate::rt::{Mutex, lock};
use crate::transport::frame_observer::FRAME_COST;
use crate::transport::http2::{self, client::ResponseFuture};
use crate::transport::inbox::{Inbound, InboxGroup};

// The more work a sweep takes, the more is read before the next, so the work per frame stays small.
const READ_PER_POLL: usize = 4 * FRAME_COST;
const READ_PER_ENTRY: usize = FRAME_COST / 8;

/// Fewer calls than this are swept no more often than this many, and their table is not shrunk.
const FEW: usize = 16;

type ResponseHead = Result<Response<Inbound>, http2::Error>;

/// The lock here is taken before any inbox's, and before h2's.
pub(super) struct Awaited {
    group: Arc<InboxGroup>,
    parked: Mutex<Slab<Parked>>,
}

/// One call's response, until it has the headers. It must be passed to [`Awaited::release`].
#[derive(Default)]
pub(super) enum PendingResponse {
    #[default]
    None,
    Held(ResponseFuture),
    Parked(usize),
}

enum Parked {
    /// `is_stale` once a sweep has seen it, so that callers which keep up are passed over.
    Pending {
        response: ResponseFuture,
        caller: Waker,
        is_stale: bool,
    },
    Taken(Box<ResponseHead>),
}

impl Awaited {
    pub(super) fn new(group: &Arc<InboxGroup>) -> Self {
        Self { group: Arc::clone(group), parked: Mutex::default() }
    }

    #[inline(always)]
    pub(super) fn poll(
        &self,
        pending_response: &mut PendingResponse,
        cx: &mut Context<'_>,
    ) -> Poll<ResponseHead> {
        let mut response = match mem::take(pending_response) {
            PendingResponse::Held(response) => response,
            PendingResponse::Parked(key) => match self.take(key) {
                Parked::Pending { response, .. } => response,
                Parked::Taken(answer) => return Poll::Ready(*answer),
            },
            PendingResponse::None => unreachable!("polled with no request, or after it was ready"),
        };
        let answer = self.poll_headers(&mut response, cx);
        if answer.is_pending() {
            let pending = Parked::Pending { response, caller: cx.waker().clone(), is_stale: false };
            *pending_response = PendingResponse::Parked(lock(&self.parked).insert(pending));
        }
        answer
    }

    /// Returns whether the call had yet to take its headers.
    #[inline]
    pub(super) fn release(&self, pending_response: PendingResponse) -> bool {
        if let PendingResponse::Parked(key) = pending_response {
            self.take(key);
        }
        !matches!(pending_response, PendingResponse::None)
    }

    /// Takes the headers that stale callers have not taken from h2, which has woken those already.
    /// Returns how much may be read before the next sweep.
    pub(super) fn sweep(&self) -> usize {
        let (mut parked, mut pending) = (lock(&self.parked), 0);
        for (_, entry) in parked.iter_mut() {
            let Parked::Pending { response, caller, is_stale } = entry else { continue };
            let cx = &mut Context::from_waker(caller);
            match mem::replace(is_stale, true).then(|| self.poll_headers(response, cx)) {
                Some(Poll::Ready(answer)) => *entry = Parked::Taken(Box::new(answer)),
                _ => pending += 1,
            }
        }
        if parked.capacity() > 4 * (parked.len() + FEW) {
            parked.shrink_to_fit();
        }
        (pending + FEW) * READ_PER_POLL + parked.capacity() * READ_PER_ENTRY
    }

    #[inline]
    fn take(&self, key: usize) -> Parked {
        lock(&self.parked).remove(key)
    }

    #[inline]
    fn poll_headers(
        &self,
        response: &mut ResponseFuture,
        cx: &mut Context<'_>,
    ) -> Poll<ResponseHead> {
        response.poll(cx).map_ok(|head| head.map(|rest| Inbound::new(rest, &self.group)))
    }
}
