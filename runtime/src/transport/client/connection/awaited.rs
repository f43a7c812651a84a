//! The responses that one connection's calls are waiting for.
//!
//! Until a response's headers are taken, h2 keeps its frames, and nothing packs or counts them. A
//! caller may stop polling at any time. So between its polls it leaves h2's future here, where the
//! connection's task can take the headers in its place.

use std::mem;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use http::Response;
use slab::Slab;

use crate::rt::lock;
use crate::transport::frame_observer::FRAME_COST;
use crate::transport::http2::{self, client::ResponseFuture};
use crate::transport::inbox::{Inbound, Intake};

// What is read between two sweeps grows with the work of one, which keeps that small for each frame.
const READ_PER_POLL: usize = 4 * FRAME_COST;
const READ_PER_ENTRY: usize = FRAME_COST / 8;

/// So few calls are swept no more often than this many, and their table is not shrunk.
const FEW: usize = 16;

type Opening = Result<Response<Inbound>, http2::Error>;

/// Its lock comes before any inbox's, and before h2's.
pub(super) struct Awaited {
    intake: Arc<Intake>,
    left: Mutex<Slab<Left>>,
}

/// One call's response, until it has the headers. It must be [let go](Awaited::let_go).
#[derive(Default)]
pub(super) enum Expected {
    #[default]
    None,
    Held(ResponseFuture),
    Left(usize),
}

enum Left {
    /// `is_stale` once a sweep has seen it, so that callers which keep up are passed over.
    Pending {
        response: ResponseFuture,
        caller: Waker,
        is_stale: bool,
    },
    Taken(Box<Opening>),
}

impl Awaited {
    pub(super) fn new(intake: &Arc<Intake>) -> Self {
        Self { intake: Arc::clone(intake), left: Mutex::default() }
    }

    #[inline(always)]
    pub(super) fn poll(&self, expected: &mut Expected, cx: &mut Context<'_>) -> Poll<Opening> {
        let mut response = match mem::take(expected) {
            Expected::Held(response) => response,
            Expected::Left(key) => match self.take(key) {
                Left::Pending { response, .. } => response,
                Left::Taken(answer) => return Poll::Ready(*answer),
            },
            Expected::None => unreachable!("polled with no request, or after it was ready"),
        };
        let answer = self.poll_headers(&mut response, cx);
        if answer.is_pending() {
            let pending = Left::Pending { response, caller: cx.waker().clone(), is_stale: false };
            *expected = Expected::Left(lock(&self.left).insert(pending));
        }
        answer
    }

    /// Returns whether the call had yet to take its headers.
    #[inline]
    pub(super) fn let_go(&self, expected: Expected) -> bool {
        if let Expected::Left(key) = expected {
            self.take(key);
        }
        !matches!(expected, Expected::None)
    }

    /// Takes the headers that stale callers have left in h2, which has woken those already.
    /// Returns how much may be read before the next sweep.
    pub(super) fn sweep(&self) -> usize {
        let (mut left, mut pending) = (lock(&self.left), 0);
        for (_, entry) in left.iter_mut() {
            let Left::Pending { response, caller, is_stale } = entry else { continue };
            let cx = &mut Context::from_waker(caller);
            match mem::replace(is_stale, true).then(|| self.poll_headers(response, cx)) {
                Some(Poll::Ready(answer)) => *entry = Left::Taken(Box::new(answer)),
                _ => pending += 1,
            }
        }
        if left.capacity() > 4 * (left.len() + FEW) {
            left.shrink_to_fit();
        }
        (pending + FEW) * READ_PER_POLL + left.capacity() * READ_PER_ENTRY
    }

    #[inline]
    fn take(&self, key: usize) -> Left {
        lock(&self.left).remove(key)
    }

    #[inline]
    fn poll_headers(&self, response: &mut ResponseFuture, cx: &mut Context<'_>) -> Poll<Opening> {
        response.poll(cx).map_ok(|head| head.map(|rest| Inbound::new(rest, &self.intake)))
    }
}
