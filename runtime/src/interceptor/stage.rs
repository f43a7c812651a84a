//! How interceptors' futures nest. Core's `Stages` decides what is polled or dropped.
//!
//! A *stage* is one interceptor's part in one call. It owns the interceptor's future and, beside
//! that, the *inner chain*: all that is inside the interceptor. `next.run` only borrows the inner
//! chain. So when an interceptor drops or neglects `next.run`, its stage can poll the inner chain
//! instead, and the inner interceptors still unwind.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::BoxFuture;

use super::next::Continuation;
use super::{Call, ChainContext, Interceptor, Next, Outcome, StartInterceptor};
use crate::contain::contain;
use crate::rt::{RuntimeHandle, SyncRefCell};

pub(crate) const PANIC_SOURCE: &str = "an interceptor";

/// [`Interceptor`] as a trait object.
pub(crate) trait DynInterceptor: Send + Sync {
    /// Makes stage number `stage`, around `inner`. That is all that an interceptor allocates for a call.
    fn start<'a>(
        &'a self,
        call: Call,
        chain: &'a ChainContext<'a>,
        stage: usize,
        inner: Interceptors<'a>,
    ) -> Stage<'a>;
    fn label(&self) -> &str;
    fn start_only(&self) -> Option<&dyn StartInterceptor>;
    /// `intercept`, for another interceptor that wraps this one.
    #[cfg(feature = "config")]
    fn delegate<'a>(&'a self, call: Call, next: Next<'a>) -> BoxFuture<'a, Outcome>;
}

type Interceptors<'a> = &'a [Arc<dyn DynInterceptor>];
type Stage<'a> = BoxFuture<'a, Exited<'a>>;

pub(crate) struct Exited<'a> {
    outcome: Outcome,
    /// A stage does not wait for an inner one that it has abandoned. It hands that to its own owner.
    still_unwinding: Option<Stage<'a>>,
}

impl<I: Interceptor> DynInterceptor for I {
    fn start<'a>(
        &'a self,
        call: Call,
        chain: &'a ChainContext<'a>,
        stage: usize,
        inner: Interceptors<'a>,
    ) -> Stage<'a> {
        Box::pin(async move {
            let inner = &InnerChain::new(chain, stage + 1, inner);
            // In a block, so that a panic before `intercept` has made its future is contained too.
            let intercept = pin!(Some(async move { self.intercept(call, inner.next()).await }));
            RunningStage { interceptor: self, intercept, inner }.await
        })
    }

    fn label(&self) -> &str {
        self.name()
    }

    fn start_only(&self) -> Option<&dyn StartInterceptor> {
        self.as_start_interceptor()
    }

    #[cfg(feature = "config")]
    fn delegate<'a>(&'a self, call: Call, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(self.intercept(call, next))
    }
}

/// A stage's future, which borrows the two things that the stage owns.
struct RunningStage<'s, 'a, F> {
    interceptor: &'a dyn DynInterceptor,
    intercept: Pin<&'s mut Option<F>>,
    inner: &'s InnerChain<'a>,
}

impl<'a, F: Future<Output = Outcome>> Future for RunningStage<'_, 'a, F> {
    type Output = Exited<'a>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Exited<'a>> {
        let (inner, chain, stage) = (self.inner, self.inner.chain, self.inner.first - 1);
        let returned = loop {
            if let Some(halt) = chain.stages.borrow_mut().must_drop(stage) {
                break Err(chain.status_of(halt));
            }
            let intercept =
                self.intercept.as_mut().as_pin_mut().expect("polled after it was ready");
            match contain(PANIC_SOURCE, || intercept.poll(cx)) {
                Ok(Poll::Ready(outcome)) => break outcome,
                Err(panic) => break Err(panic),
                Ok(Poll::Pending) if inner.poll_unwind(cx).is_ready() => continue,
                Ok(Poll::Pending) => {}
            }
            let Some(halt) = chain.stages.borrow_mut().is_overdue(stage) else {
                return Poll::Pending;
            };
            warn_of_overdue(self.interceptor.label());
            break Err(chain.status_of(halt));
        };
        _ = contain(PANIC_SOURCE, || self.intercept.set(None));
        let (outcome, halted_inside) = chain.exit(stage, returned);
        // Inner stages that can unwind at once do so before the outer ones.
        let still_unwinding = halted_inside.and_then(|halted| {
            _ = inner.poll_halted(halted, cx);
            inner.slot.borrow_mut().stage.take()
        });
        Poll::Ready(Exited { outcome, still_unwinding })
    }
}

fn warn_of_overdue(interceptor: &str) {
    tracing::warn!(interceptor, "dropped an interceptor that did not unwind in time");
}

/// The stages inside one interceptor or, for the driver, all of them.
pub(crate) struct InnerChain<'a> {
    chain: &'a ChainContext<'a>,
    /// The number of its outermost stage.
    first: usize,
    interceptors: Interceptors<'a>,
    slot: SyncRefCell<Slot<'a>>,
}

#[derive(Default)]
struct Slot<'a> {
    /// The outermost stage that is running, unless that is the terminal.
    stage: Option<Stage<'a>>,
    /// The first stage's outcome, if that came while `next.run` was not being polled.
    outcome: Option<Outcome>,
    /// Wakes `next.run`, which polling its interceptor might not reach, as in a `FuturesUnordered`.
    waker: Option<Waker>,
}

impl<'a> InnerChain<'a> {
    #[inline]
    pub(crate) fn new(
        chain: &'a ChainContext<'a>,
        first: usize,
        interceptors: Interceptors<'a>,
    ) -> Self {
        Self { chain, first, interceptors, slot: SyncRefCell::default() }
    }

    #[inline]
    pub(crate) fn next(&self) -> Next<'_> {
        Next(self)
    }

    /// Enters the first stage. Returns its future, unless it is the terminal.
    #[inline(always)]
    fn start(&self, mut call: Call) -> Option<Stage<'a>> {
        let Self { chain, interceptors, .. } = *self;
        if call.has_changes() {
            chain.terminal.apply_changes(&mut call);
        }
        let stage = chain.stages.borrow_mut().enter();
        // A call that `next.reply` has answered skips the inner interceptors.
        let Some((first, rest)) = interceptors.split_first().filter(|_| call.reply().is_none())
        else {
            chain.terminal.start(call);
            return None;
        };
        Some(first.start(call, chain, stage, rest))
    }

    /// Polls halted stages that `next.run` has not. Ready if that gives `next.run` its outcome.
    #[inline]
    pub(crate) fn poll_unwind(&self, cx: &mut Context<'_>) -> Poll<()> {
        let halted = self.chain.stages.borrow_mut().to_unwind(self.first);
        halted.map_or(Poll::Pending, |stage| self.poll_halted(stage, cx))
    }

    #[cold]
    fn poll_halted(&self, stage: usize, cx: &mut Context<'_>) -> Poll<()> {
        let mut slot = self.slot.borrow_mut();
        let outcome = ready!(self.poll_outermost(&mut slot, cx));
        if stage != self.first {
            // That was a stage which its own outer neighbour left behind, and it may leave another.
            drop(slot);
            return self.poll_unwind(cx);
        }
        slot.outcome = Some(outcome);
        slot.waker.take().into_iter().for_each(Waker::wake);
        Poll::Ready(())
    }

    #[inline(always)]
    fn poll_outermost(&self, slot: &mut Slot<'a>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Some(stage) = &mut slot.stage else { return self.poll_terminal(cx) };
        let Exited { outcome, still_unwinding } = ready!(stage.as_mut().poll(cx));
        slot.stage = still_unwinding;
        Poll::Ready(outcome)
    }

    #[inline(always)]
    fn poll_terminal(&self, cx: &mut Context<'_>) -> Poll<Outcome> {
        let (chain, stage) = (self.chain, self.first);
        let halt = chain.stages.borrow_mut().must_drop(stage);
        let returned = match halt {
            Some(halt) => Err(chain.status_of(halt)).inspect_err(|it| chain.terminal.abort(it)),
            None => ready!(chain.terminal.poll(cx)),
        };
        Poll::Ready(chain.exit(stage, returned).0)
    }
}

impl Continuation for InnerChain<'_> {
    fn poll(&self, call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let slot = &mut *self.slot.borrow_mut();
        if let Some(call) = call {
            slot.stage = self.start(call);
        } else if let Some(outcome) = slot.outcome.take() {
            return Poll::Ready(outcome);
        } else {
            self.chain.stages.borrow_mut().polled_by_next(self.first);
        }
        let progress = self.poll_outermost(slot, cx);
        if progress.is_pending() {
            slot.waker = Some(cx.waker().clone());
        }
        progress
    }

    fn abandon(&self) {
        self.chain.stages.borrow_mut().abandon(self.first);
        self.slot.borrow_mut().waker = None;
    }

    fn runtime(&self) -> &RuntimeHandle {
        self.chain.terminal.runtime()
    }
}
