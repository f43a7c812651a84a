//! tonic's cancellation handle. It lives in a stub's request body, and shows only as an error from
//! that, even after its end.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use http_body::Frame;
use tonic::body::Body;
use tonic::{Code, Status};

use super::{Buffered, Frames, Item, Rest, poll_item};
use crate::contain::contain;

/// A request's body that is kept only for its handle, if it has one.
#[derive(Default)]
pub(crate) struct Handle(pub(crate) Option<Body>);

impl Handle {
    /// Fails once the handle has fired. Otherwise the task is woken when it does.
    #[inline]
    pub(crate) fn check(&mut self, cx: &mut Context<'_>) -> Result<(), Status> {
        let Some(body) = &mut self.0 else { return Ok(()) };
        match contain("a message stream", || poll_item(body, cx)) {
            Ok(Poll::Ready(Item::End(Err(status)))) if status.code() == Code::Cancelled => {
                return Err(status);
            }
            Ok(_) => {}
            // It is no stub's, and cannot be polled past its end.
            Err(_) => self.0 = None,
        }
        Ok(())
    }

    /// `body`, which then fails as the one that it replaces would have.
    pub(crate) fn around(self, body: Buffered<Body>) -> Body {
        if self.0.is_some() { Body::new(Cancellable(self, body)) } else { Body::new(body) }
    }
}

struct Cancellable(Handle, Buffered<Body>);

impl http_body::Body for Cancellable {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        self.0.check(cx)?;
        Pin::new(&mut self.1).poll_frame(cx)
    }
}

/// A waker that wakes nobody. A body that keeps it past its end has a handle.
#[derive(Default)]
struct Bait;

impl Wake for Bait {
    fn wake(self: Arc<Self>) {}
}

thread_local!(static BAIT: Cell<Option<Arc<Bait>>> = const { Cell::new(None) });

impl Buffered<Body> {
    /// Reads a request without waiting, for as long as `wants_more`. A panic becomes its end. If
    /// it is left open, whoever reads next gives it a real waker.
    ///
    /// Most bodies have no handle, and are dropped at their end with the 8 KiB that tonic gives each.
    #[inline]
    pub(crate) fn read_request(&mut self, mut wants_more: impl FnMut(&Frames) -> bool) -> Handle {
        let bait = BAIT.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let (waker, mut spent) = (Waker::from(Arc::clone(&bait)), None);
        let read = contain("a message stream", || {
            let cx = &mut Context::from_waker(&waker);
            while wants_more(&self.frames)
                && matches!(self.poll_more(cx, &mut spent), Poll::Ready(Some(_)))
            {}
        });
        if let Err(panic) = read {
            self.rest = Rest::Ended(Err(panic));
        }
        drop(waker);
        if Arc::strong_count(&bait) > 1 {
            return Handle(spent);
        }
        _ = BAIT.try_with(|kept| kept.set(Some(bait)));
        Handle(None)
    }
}
