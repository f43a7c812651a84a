//! tonic's cancellation handle. It lives in a stub's request body, and shows only as an error from
//! that, even after its end.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use http::{Extensions, Request};
use http_body::Frame;
use tonic::body::Body;
use tonic::{GrpcMethod, Status};

use super::{Buffered, Frames, Item, Rest, poll_item};
use crate::contain::contain;

/// A request's body that is kept only for its handle, if it has one.
#[derive(Default)]
pub(crate) struct CancelHandle(pub(crate) Option<Body>);

impl CancelHandle {
    /// Lets go of a body that no stub made, which has no handle and may not be polled past its end.
    #[inline]
    pub(crate) fn drop_unless_from_stub(&mut self, request: &Extensions) -> &mut Self {
        self.0.take_if(|_| request.get::<GrpcMethod<'static>>().is_none());
        self
    }

    /// Fails once the handle has fired, or the body has. Otherwise the task is woken when it does.
    #[inline]
    pub(crate) fn check(&mut self, cx: &mut Context<'_>) -> Result<(), Status> {
        let Some(body) = &mut self.0 else { return Ok(()) };
        match contain("a message stream", || poll_item(body, cx))? {
            Poll::Ready(Item::End(Err(status))) => Err(status),
            _ => Ok(()),
        }
    }

    /// `body`, which then fails as the one that it replaces would have.
    pub(crate) fn attach_to(self, body: Buffered<Body>) -> Body {
        if self.0.is_some() { Body::new(Cancellable(self, body)) } else { Body::new(body) }
    }

    /// A request that has been read from, as if it had not been.
    #[cold]
    pub(crate) fn attach_to_request(mut self, request: Request<Buffered<Body>>) -> Request<Body> {
        self.drop_unless_from_stub(request.extensions());
        request.map(|body| self.attach_to(body))
    }
}

struct Cancellable(CancelHandle, Buffered<Body>);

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

/// A waker that wakes nobody, and shows whether a body has a cancellation handle. Only such a body
/// keeps its waker past its end, or wakes it then.
#[derive(Default)]
struct ProbeWaker(AtomicBool);

impl Wake for ProbeWaker {
    fn wake(self: Arc<Self>) {
        // Relaxed: it is read only through `Arc::get_mut`, which follows this reference's drop.
        self.0.store(true, Ordering::Relaxed);
    }
}

thread_local!(static PROBE: Cell<Option<Arc<ProbeWaker>>> = const { Cell::new(None) });

impl Buffered<Body> {
    /// Reads a request without waiting, for as long as `wants_more`. A panic becomes its end. If
    /// it is left open, whoever reads next gives it a real waker.
    ///
    /// Most bodies have no handle, and are dropped at their end with the 8 KiB that tonic gives each.
    #[inline]
    pub(crate) fn read_request(
        &mut self,
        mut wants_more: impl FnMut(&Frames) -> bool,
    ) -> CancelHandle {
        let mut probe = PROBE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let (waker, mut spent) = (Waker::from(Arc::clone(&probe)), None);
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
        if Arc::get_mut(&mut probe).is_none_or(|ProbeWaker(is_woken)| *is_woken.get_mut()) {
            return CancelHandle(spent);
        }
        _ = PROBE.try_with(|kept| kept.set(Some(probe)));
        CancelHandle(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It ends at once, and does this with its reader's waker.
    struct Ending<F>(F);

    impl<F: FnMut(Waker) + Unpin> http_body::Body for Ending<F> {
        type Data = Bytes;
        type Error = Status;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
            (self.0)(cx.waker().clone());
            Poll::Ready(None)
        }
    }

    fn is_kept(with_waker: impl FnMut(Waker) + Unpin + Send + 'static) -> bool {
        Buffered::new(Body::new(Ending(with_waker))).read_request(|_| true).0.is_some()
    }

    #[test]
    fn only_a_body_that_holds_or_wakes_its_waker_is_kept() {
        let mut held = Vec::new();
        assert!(is_kept(move |waker| held.push(waker)));
        assert!(!is_kept(drop));
        // As when the handle fires on another thread, just after the body's last poll.
        assert!(is_kept(Waker::wake));
        assert!(!is_kept(drop));
    }
}
