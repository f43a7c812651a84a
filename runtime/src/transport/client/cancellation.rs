//! Notices that a caller has cancelled a request that is not being sent.
//!
//! tonic's cancellation handle shows only as an error from the request's body, and each poll of
//! the body may take a frame from it. So the body is polled with a waker of its own, and only when
//! that has been woken.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tonic::Status;
use tonic::body::Body;

use crate::contain::contain;
use crate::rt::atomic::{AtomicU32, Ordering};
use crate::rt::{self, AtomicWaker, Instant, RuntimeHandle, Timer};
use crate::wire::{Buffered, CancelHandle, Rest};

/// After this many frames have been read ahead, a single wake no longer causes a poll at once. That
/// keeps the back-pressure on a busy stream. A stream that is not polled does not wake its task
/// again, so a second wake must come from the cancellation handle.
const MAX_FRAMES: u32 = 32;

/// The single wake may also have come from the cancellation handle, so the body is still polled
/// after this delay. The delay doubles with each further frame.
const FIRST_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Cancellation {
    wakes: Arc<Wakes>,
    frames: u32,
    delayed_poll: Option<(Instant, Pin<Box<Timer>>)>,
}

struct Wakes {
    /// The wakes since the last poll of the body. Relaxed: waking `task` orders the count.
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
        Self { wakes, frames: 0, delayed_poll: None }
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
        handle: &mut CancelHandle,
        runtime: &RuntimeHandle,
        cx: &mut Context<'_>,
    ) -> Result<(), Status> {
        self.wakes.task.register(cx.waker());
        if self.is_due(runtime, cx) {
            self.wakes.count.swap(0, Ordering::Relaxed);
            self.delayed_poll = None;
            let waker = Waker::from(Arc::clone(&self.wakes));
            let cx = &mut Context::from_waker(&waker);
            let read = contain("a message stream", || {
                body.poll_more(cx, &mut handle.0).map(|it| it.is_some())
            })?;
            self.frames += u32::from(read == Poll::Ready(true));
        }
        match &body.rest {
            Rest::Ended(Err(status)) => Err(status.clone()),
            _ => Ok(()),
        }
    }

    fn is_due(&mut self, runtime: &RuntimeHandle, cx: &mut Context<'_>) -> bool {
        match (self.wakes.count.load(Ordering::Relaxed), self.frames.checked_sub(MAX_FRAMES)) {
            (1, Some(extra)) => {
                let pause = FIRST_PAUSE * (1 << extra.min(20));
                let (until, timer) = self
                    .delayed_poll
                    .get_or_insert_with(|| (rt::now() + pause, Box::pin(Timer::default())));
                timer.as_mut().poll(*until, runtime, cx)
            }
            (wakes, _) => wakes > 0,
        }
    }
}
