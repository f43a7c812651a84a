//! Notices that a caller has cancelled a request that is not being sent.
//!
//! tonic's cancellation handle shows only as an error from the request's body, and each poll of
//! the body may take a frame from it. So the body is polled with a waker of its own, and only when
//! that has been woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use tonic::Status;

use crate::contain::contain;
use crate::wire::{Buffered, End, Item, Messages, Rest, poll_item};

/// After this many frames, the wake that offers the next is ignored, which keeps the back-pressure
/// on a busy stream. A stream that is not polled wakes nobody again, so a second wake is the handle's.
const MAX_FRAMES: u32 = 32;

pub(super) struct Cancellation {
    wakes: Arc<Wakes>,
    frames: u32,
    /// How the body ended. It is kept open until [`finish`](Self::finish), for its handle's sake.
    end: Option<End>,
}

struct Wakes {
    /// Since the last poll of the body. Relaxed: waking `task` orders it.
    count: AtomicU32,
    task: AtomicWaker,
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.count.fetch_add(1, Ordering::Relaxed);
        self.task.wake();
    }
}

impl Cancellation {
    pub(super) fn new() -> Self {
        let wakes = Arc::new(Wakes { count: AtomicU32::new(1), task: AtomicWaker::new() });
        Self { wakes, frames: 0, end: None }
    }

    /// Fails if the request has been cancelled, or its stream has failed. Otherwise the task is
    /// woken when that may have changed.
    pub(super) fn check(
        &mut self,
        body: &mut Buffered<impl Messages>,
        cx: &Context<'_>,
    ) -> Result<(), Status> {
        self.wakes.task.register(cx.waker());
        let needed = if self.frames < MAX_FRAMES || self.end.is_some() { 1 } else { 2 };
        self.poll_after(needed, body)
    }

    /// Checks a last time, and leaves `body` ready to be sent.
    pub(super) fn finish(mut self, body: &mut Buffered<impl Messages>) -> Result<(), Status> {
        self.poll_after(1, body)?;
        if let Some(end) = self.end {
            body.rest = Rest::Ended(end);
        }
        Ok(())
    }

    fn poll_after(&mut self, wakes: u32, body: &mut Buffered<impl Messages>) -> Result<(), Status> {
        let Rest::Open(rest) = &mut body.rest else { return Ok(()) };
        let take = |count| (count >= wakes).then_some(0);
        if self.wakes.count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            return Ok(());
        }
        let waker = Waker::from(Arc::clone(&self.wakes));
        let item =
            contain("a message stream", || poll_item(rest, &mut Context::from_waker(&waker)));
        match item {
            Ok(Poll::Ready(Item::End(Err(status)))) => return Err(status),
            // Not every body can be polled past its end.
            _ if self.end.is_some() => {}
            Ok(Poll::Ready(Item::End(end))) => self.end = Some(end),
            Ok(Poll::Ready(Item::Data(data))) => {
                body.frames.push(data);
                self.frames += 1;
            }
            Ok(Poll::Pending) => {}
            Err(panic) => return Err(panic),
        }
        Ok(())
    }
}
