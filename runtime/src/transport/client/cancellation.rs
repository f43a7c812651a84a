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
use tonic::body::Body;

use crate::contain::contain;
use crate::wire::{Buffered, Handle, Rest};

/// After this many frames, the wake that offers the next is ignored, which keeps the back-pressure
/// on a busy stream. A stream that is not polled wakes nobody again, so a second wake is the handle's.
const MAX_FRAMES: u32 = 32;

pub(super) struct Cancellation {
    wakes: Arc<Wakes>,
    frames: u32,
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
        Self { wakes, frames: 0 }
    }

    /// The request is about to be sent, so the next check heeds any wake.
    pub(super) fn lift_back_pressure(&mut self) {
        self.frames = 0;
    }

    /// Fails if the request has been cancelled, or its stream has failed. Otherwise the task is
    /// woken when that may have changed. A body that ends moves to `handle`.
    pub(super) fn check(
        &mut self,
        body: &mut Buffered<Body>,
        handle: &mut Handle,
        cx: &mut Context<'_>,
    ) -> Result<(), Status> {
        self.wakes.task.register(cx.waker());
        let needed = if self.frames < MAX_FRAMES { 1 } else { 2 };
        let take = |count| (count >= needed).then_some(0);
        if self.wakes.count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok() {
            let waker = Waker::from(Arc::clone(&self.wakes));
            let cx = &mut Context::from_waker(&waker);
            let read = contain("a message stream", || {
                body.poll_more(cx, &mut handle.0).map(|it| it.is_some())
            })?;
            self.frames += u32::from(read == Poll::Ready(true));
        }
        match &body.rest {
            Rest::Ended(Err(status)) => Err(status.clone()),
            _ => handle.check(cx),
        }
    }
}
