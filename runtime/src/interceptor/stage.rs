//! A *stage* is one interceptor's part in one call: its future, and its interior.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use futures_util::future::BoxFuture;

use super::{Call, Course, Interceptor, Interior, Next, Outcome};
use crate::contain::{contain, contain_poll};

const CULPRIT: &str = "an interceptor";

/// [`Interceptor`] as a trait object. Its stage is all that an interceptor allocates per call.
pub(crate) trait Erased: Send + Sync {
    fn start<'a>(&'a self, call: Call, course: &'a Course<'a>, inner: Stages<'a>) -> Stage<'a>;
    fn label(&self) -> &str;
    /// `intercept`, for another interceptor that wraps this one.
    #[cfg(feature = "config")]
    fn delegate<'a>(&'a self, call: Call, next: Next<'a>) -> BoxFuture<'a, Outcome>;
}

pub(crate) type Stages<'a> = &'a [Arc<dyn Erased>];
pub(super) type Stage<'a> = BoxFuture<'a, Returned<'a>>;

/// A stage does not wait for inner ones that it gave up on. It hands them outwards.
pub(crate) struct Returned<'a> {
    pub(super) outcome: Outcome,
    pub(super) straggler: Option<Stage<'a>>,
}

impl<I: Interceptor> Erased for I {
    fn start<'a>(&'a self, call: Call, course: &'a Course<'a>, inner: Stages<'a>) -> Stage<'a> {
        // Allocating first lets the future be built in place. `Box::pin` would copy all of it.
        let stage = Box::write(Box::new_uninit(), async move {
            let interior = &Interior::new(course, inner);
            // In a block, so that a panic before `intercept` has made its future is contained too.
            let mut own = pin!(Some(async move { self.intercept(call, Next(interior)).await }));
            poll_fn(move |cx| {
                let outcome = loop {
                    if interior.is_halted() && interior.is_unstarted() {
                        break Err(interior.reason());
                    }
                    let future = own.as_mut().as_pin_mut().expect("polled after it was ready");
                    if let Poll::Ready(outcome) = contain_poll(CULPRIT, || future.poll(cx)) {
                        break outcome;
                    }
                    if interior.tend(cx).is_pending() {
                        // Relaxed: only the driver uses it.
                        if !course.is_overdue.load(Ordering::Relaxed) {
                            return Poll::Pending;
                        }
                        warn_of_overdue(self.name());
                        break Err(interior.reason());
                    }
                };
                _ = contain(CULPRIT, || own.set(None));
                Poll::Ready(Returned { outcome, straggler: interior.leave(cx) })
            })
            .await
        });
        Box::into_pin(stage as Box<dyn Future<Output = _> + Send>)
    }

    fn label(&self) -> &str {
        self.name()
    }

    #[cfg(feature = "config")]
    fn delegate<'a>(&'a self, call: Call, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(self.intercept(call, next))
    }
}

fn warn_of_overdue(interceptor: &str) {
    tracing::warn!(interceptor, "dropped an interceptor that did not unwind in time");
}
