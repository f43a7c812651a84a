//! Time stands still until a model moves it, so no timer hides a lost wake-up.

use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Waker};
use std::time::Duration;

use super::{Instant, Mutex, Registration, RuntimeHandle, lock_uncounted as lock};

#[derive(Default)]
struct Clock {
    elapsed: Duration,
    timers: Vec<(Instant, Waker)>,
}

shuttle::lazy_static! {
    static ref CLOCK: Mutex<Clock> = Mutex::default();
}

/// The time at which every execution begins.
pub(crate) fn start() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START
}

pub(crate) fn now() -> Instant {
    start() + lock(&CLOCK).elapsed
}

pub(crate) fn advance_to(elapsed: Duration) {
    let mut clock = lock(&CLOCK);
    clock.elapsed = clock.elapsed.max(elapsed);
    let due: Vec<_> = clock.timers.extract_if(.., |(at, _)| *at <= start() + elapsed).collect();
    drop(clock);
    due.into_iter().for_each(|(_, waker)| waker.wake());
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
        let mut clock = lock(&CLOCK);
        let has_come = at <= start() + clock.elapsed;
        if !has_come {
            clock.timers.push((at, self.0.renew(cx.waker())));
        }
        has_come
    }
}
