//! Time stands still until a model moves it, so no timer hides a lost wake-up.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{Instant, Registration, RuntimeHandle, step};

#[derive(Default)]
struct Clock {
    elapsed: Duration,
    timers: Vec<(Instant, Waker)>,
}

// shuttle runs all of an execution's tasks on one thread.
thread_local!(static CLOCK: RefCell<Clock> = RefCell::default());

pub(super) fn reset() {
    CLOCK.take();
}

/// The time at which every execution begins.
pub(crate) fn start() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START
}

pub(crate) fn now() -> Instant {
    step();
    start() + CLOCK.with_borrow(|clock| clock.elapsed)
}

pub(crate) fn advance_to(elapsed: Duration) {
    step();
    let due: Vec<_> = CLOCK.with_borrow_mut(|clock| {
        clock.elapsed = clock.elapsed.max(elapsed);
        clock.timers.extract_if(.., |(at, _)| *at <= start() + elapsed).collect()
    });
    for (_, waker) in due {
        step();
        waker.wake();
    }
}

#[derive(Default)]
pub(crate) struct Timer(Registration);

impl Timer {
    pub(crate) fn poll(
        self: Pin<&mut Self>,
        at: Instant,
        _: &RuntimeHandle,
        cx: &mut Context<'_>,
    ) -> bool {
        self.poll_until(at, cx).is_ready()
    }

    fn poll_until(&self, at: Instant, cx: &mut Context<'_>) -> Poll<()> {
        if at <= now() {
            return Poll::Ready(());
        }
        let waker = self.0.renew(cx.waker());
        CLOCK.with_borrow_mut(|clock| clock.timers.push((at, waker)));
        Poll::Pending
    }
}

pub(crate) struct Sleep(Instant, Timer);

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.1.poll_until(self.0, cx)
    }
}

pub(crate) fn sleep_until(at: Instant) -> Sleep {
    Sleep(at, Timer::default())
}

pub(crate) fn sleep(duration: Duration) -> Sleep {
    sleep_until(now() + duration)
}

#[derive(Debug, thiserror::Error)]
#[error("deadline has elapsed")]
pub(crate) struct Elapsed;

/// As with tokio's, the time counts from this call, and `work` is polled first.
pub(crate) fn timeout<F: Future>(
    limit: Duration,
    work: F,
) -> impl Future<Output = Result<F::Output, Elapsed>> {
    let end = sleep(limit);
    async {
        tokio::select! {
            biased;
            output = work => Ok(output),
            () = end => Err(Elapsed),
        }
    }
}
