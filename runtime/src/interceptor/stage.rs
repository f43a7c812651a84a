//! A *stage* is one interceptor's part in one call: its future, and a link to what is inside it.
//!
//! Stages nest. `next.run` polls the link, but the stage owns it. So when an interceptor drops or
//! neglects `next.run`, its stage polls the link instead, and the inner interceptors still unwind.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tonic::Status;

use super::next::Inward;
use super::{Call, Interceptor, Next, Outcome};
use crate::contain::{contain, contain_poll};
use crate::rt::Local;

const CULPRIT: &str = "an interceptor";

/// [`Interceptor`] as a trait object. Its stage is all that an interceptor allocates per call.
pub(crate) trait Erased: Send + Sync {
    fn start<'a>(&'a self, call: Call, course: &'a dyn Course, inner: Stages<'a>) -> Stage<'a>;
    fn label(&self) -> &str;
    /// `intercept`, for another interceptor that wraps this one.
    #[cfg(feature = "config")]
    fn delegate<'a>(&'a self, call: Call, next: Next<'a>) -> BoxFuture<'a, Outcome>;
}

pub(crate) type Stages<'a> = &'a [Arc<dyn Erased>];
type Stage<'a> = BoxFuture<'a, Returned<'a>>;

/// A stage does not wait for inner ones that it gave up on. It hands them outwards.
pub(crate) struct Returned<'a> {
    outcome: Outcome,
    straggler: Option<Stage<'a>>,
}

/// The call that a chain runs around. A link's *depth* is the number of interceptors inside it.
pub(crate) trait Course: Sync {
    /// Takes what an interceptor has left on the call.
    fn accept(&self, call: &mut Call);
    fn start(&self, call: Call, answer: Option<Bytes>);
    fn poll(&self, cx: &mut Context<'_>) -> Poll<Outcome>;
    /// Drops the call before it has ended.
    fn abort(&self, status: &Status);

    /// Halts the link at `depth` and those inside it.
    fn abandon(&self, depth: usize);
    /// The status with which the link at `depth` must end, if it is halted.
    fn halt(&self, depth: usize) -> Option<Status>;
    /// Whether the time for unwinding is up.
    fn is_overdue(&self) -> bool;
}

impl<I: Interceptor> Erased for I {
    fn start<'a>(&'a self, call: Call, course: &'a dyn Course, inner: Stages<'a>) -> Stage<'a> {
        // Allocating first lets the future be built in place. `Box::pin` would copy all of it.
        let stage = Box::write(Box::new_uninit(), async move {
            if let Some(status) = course.halt(inner.len()) {
                return Returned { outcome: Err(status), straggler: None };
            }
            let link = Link::new(course, inner);
            let mut own = pin!(Some(self.intercept(call, Next(&link))));
            poll_fn(|cx| link.poll_stage(own.as_mut(), self, cx)).await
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

/// Owns what is inside one interceptor, or for the driver the whole chain.
pub(crate) struct Link<'a> {
    course: &'a dyn Course,
    stages: Stages<'a>,
    state: Local<State<'a>>,
}

struct State<'a> {
    inner: Inner<'a>,
    /// Wakes `next.run`, where polling the interceptor might not, as in a `FuturesUnordered`.
    next: Option<Waker>,
    /// An outcome that came while `next.run` was not being polled.
    unclaimed: Option<Box<Outcome>>,
}

enum Inner<'a> {
    Unstarted,
    Stage(Stage<'a>),
    Call,
    Ended { straggler: Option<Stage<'a>> },
}

impl<'a> Link<'a> {
    #[inline]
    pub(crate) fn new(course: &'a dyn Course, stages: Stages<'a>) -> Self {
        let state = State { inner: Inner::Unstarted, next: None, unclaimed: None };
        Self { course, stages, state: Local::new(state) }
    }

    #[inline]
    pub(crate) fn enter(&self, call: Call, answer: Option<Bytes>) {
        self.state.borrow().inner = match self.stages.split_first() {
            Some((first, inner)) if answer.is_none() => {
                Inner::Stage(first.start(call, self.course, inner))
            }
            _ => {
                self.course.start(call, answer);
                Inner::Call
            }
        };
    }

    #[inline]
    pub(crate) fn poll(&self, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_inner(&mut self.state.borrow().inner, cx)
    }

    /// Ready once nothing inside is left running. Only a halted link is sure to get there.
    #[inline]
    pub(crate) fn poll_unwound(&self, cx: &mut Context<'_>) -> Poll<()> {
        let inner = &mut self.state.borrow().inner;
        if inner.is_running() {
            _ = ready!(self.poll_inner(inner, cx));
        }
        inner.poll_stragglers(cx)
    }

    #[inline]
    fn halt(&self) -> Option<Status> {
        self.course.halt(self.stages.len())
    }

    fn poll_inner(&self, inner: &mut Inner<'a>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Returned { outcome, straggler } = match inner {
            Inner::Stage(stage) => ready!(poll_contained(stage, cx)),
            Inner::Call => {
                let outcome = match self.halt() {
                    Some(status) => Err(status).inspect_err(|status| self.course.abort(status)),
                    None => ready!(self.course.poll(cx)),
                };
                Returned { outcome, straggler: None }
            }
            Inner::Unstarted | Inner::Ended { .. } => return Poll::Pending,
        };
        *inner = Inner::Ended { straggler };
        Poll::Ready(self.halt().map_or(outcome, Err))
    }

    /// Polls an interceptor's `own` future, and does for the link what that leaves undone.
    #[inline]
    fn poll_stage(
        &self,
        mut own: Pin<&mut Option<impl Future<Output = Outcome>>>,
        interceptor: &dyn Erased,
        cx: &mut Context<'_>,
    ) -> Poll<Returned<'a>> {
        let outcome = loop {
            if let Some(status) = self.halt()
                && matches!(self.state.borrow().inner, Inner::Unstarted)
            {
                break Err(status);
            }
            let future = own.as_mut().as_pin_mut().expect("polled after it was ready");
            if let Poll::Ready(outcome) = contain_poll(CULPRIT, || future.poll(cx)) {
                break outcome;
            }
            if self.tend(cx) {
                continue;
            }
            let Some(status) = self.course.is_overdue().then(|| self.halt()).flatten() else {
                return Poll::Pending;
            };
            let interceptor = interceptor.label();
            tracing::warn!(interceptor, "dropped an interceptor that did not unwind in time");
            break Err(status);
        };
        _ = contain(CULPRIT, || own.set(None));
        Poll::Ready(Returned { outcome, straggler: self.leave(cx) })
    }

    /// Unwinds what is halted inside an interceptor that waits. Returns whether that gave its
    /// `next.run` an outcome.
    fn tend(&self, cx: &mut Context<'_>) -> bool {
        let state = &mut *self.state.borrow();
        if !state.inner.is_running() {
            _ = state.inner.poll_stragglers(cx);
            return false;
        }
        let Some(Poll::Ready(outcome)) = self.halt().map(|_| self.poll_inner(&mut state.inner, cx))
        else {
            return false;
        };
        state.unclaimed = Some(Box::new(outcome));
        state.next.take().filter(|next| !next.will_wake(cx.waker())).inspect(|it| it.wake_by_ref());
        true
    }

    /// The interceptor has returned. Gives back what is still unwinding inside it.
    fn leave(&self, cx: &mut Context<'_>) -> Option<Stage<'a>> {
        let inner = &mut self.state.borrow().inner;
        if inner.is_running() {
            self.abandon();
            _ = self.poll_inner(inner, cx);
        }
        match mem::replace(inner, Inner::Unstarted) {
            Inner::Stage(stage) => Some(stage),
            Inner::Ended { straggler } => straggler,
            Inner::Unstarted | Inner::Call => None,
        }
    }
}

impl Inward for Link<'_> {
    fn start(&self, mut call: Call, answer: Option<Bytes>) {
        if call.has_wishes() {
            self.course.accept(&mut call);
        }
        self.enter(call, answer);
    }

    fn poll_outcome(&self, cx: &mut Context<'_>) -> Poll<Outcome> {
        let state = &mut *self.state.borrow();
        if let Some(outcome) = state.unclaimed.take() {
            return Poll::Ready(*outcome);
        }
        let progress = self.poll_inner(&mut state.inner, cx);
        if progress.is_pending() {
            state.next.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        }
        progress
    }

    fn abandon(&self) {
        self.course.abandon(self.stages.len());
    }
}

impl Inner<'_> {
    #[inline]
    fn is_running(&self) -> bool {
        matches!(self, Self::Stage(_) | Self::Call)
    }

    #[inline]
    fn poll_stragglers(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Self::Ended { straggler: Some(stage) } = self {
            *self = Self::Ended { straggler: ready!(poll_contained(stage, cx)).straggler };
        }
        Poll::Ready(())
    }
}

/// `intercept` may panic before it has returned a future.
#[inline]
fn poll_contained<'a>(stage: &mut Stage<'a>, cx: &mut Context<'_>) -> Poll<Returned<'a>> {
    contain(CULPRIT, || stage.as_mut().poll(cx))
        .unwrap_or_else(|panic| Poll::Ready(Returned { outcome: Err(panic), straggler: None }))
}
