//! A *stage* is one interceptor's part in one call: its future, and a link to what is inside it.
//!
//! Stages nest. `next.run` polls the link, but the stage owns it. So when an interceptor drops or
//! neglects `next.run`, its stage polls the link instead, and the inner interceptors still unwind.

use std::future::poll_fn;
use std::mem;
use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::BoxFuture;
use tonic::Status;

use super::course::{Centre, Course};
use super::next::Inward;
use super::{Call, Interceptor, Next, Outcome};
use crate::contain::{contain, contain_poll};
use crate::rt::{Flag, Local};

const CULPRIT: &str = "an interceptor";

/// [`Interceptor`] as a trait object. Its stage is all that an interceptor allocates per call.
pub(crate) trait Erased: Send + Sync {
    fn start<'a>(&'a self, call: Call, course: Shared<'a>, inner: Stages<'a>) -> Stage<'a>;
    fn label(&self) -> &str;
    /// `intercept`, for another interceptor that wraps this one.
    #[cfg(feature = "config")]
    fn delegate<'a>(&'a self, call: Call, next: Next<'a>) -> BoxFuture<'a, Outcome>;
}

pub(crate) type Stages<'a> = &'a [Arc<dyn Erased>];
type Shared<'a> = &'a Course<dyn Centre + 'a>;
type Stage<'a> = BoxFuture<'a, Returned<'a>>;

/// A stage does not wait for inner ones that it gave up on. It hands them outwards.
pub(crate) struct Returned<'a> {
    outcome: Outcome,
    straggler: Option<Stage<'a>>,
}

impl<I: Interceptor> Erased for I {
    fn start<'a>(&'a self, call: Call, course: Shared<'a>, inner: Stages<'a>) -> Stage<'a> {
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
    pub(crate) course: Shared<'a>,
    stages: Stages<'a>,
    /// Something inside has started and not finished.
    is_busy: Flag,
    state: Local<State<'a>>,
}

struct State<'a> {
    inner: Inner<'a>,
    /// Wakes `next.run`, where polling the interceptor might not, as in a `FuturesUnordered`.
    next: Option<Waker>,
    /// An outcome that came while `next.run` was not being polled.
    unclaimed: Option<Outcome>,
}

enum Inner<'a> {
    Unstarted,
    Stage(Stage<'a>),
    Centre,
    Ended { straggler: Option<Stage<'a>> },
}

impl<'a> Link<'a> {
    #[inline]
    pub(crate) fn new(course: Shared<'a>, stages: Stages<'a>) -> Self {
        let state = State { inner: Inner::Unstarted, next: None, unclaimed: None };
        Self { course, stages, is_busy: Flag::default(), state: Local::new(state) }
    }

    /// The first poll brings the call.
    #[inline]
    pub(crate) fn poll(&self, call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_inner(&mut self.state.borrow().inner, call, cx)
    }

    #[inline]
    pub(crate) fn has_unwound(&self) -> bool {
        !self.is_busy.get()
    }

    /// Ready once nothing inside is left running. Only a halted link is sure to get there.
    pub(crate) fn poll_unwound(&self, cx: &mut Context<'_>) -> Poll<()> {
        let inner = &mut self.state.borrow().inner;
        if inner.is_running() {
            _ = ready!(self.poll_inner(inner, None, cx));
        }
        inner.poll_stragglers(cx)
    }

    #[inline]
    fn halt(&self) -> Option<Status> {
        self.course.halt(self.stages.len())
    }

    #[inline(always)]
    fn poll_inner(
        &self,
        inner: &mut Inner<'a>,
        mut call: Option<Call>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome> {
        if let Some(entering) = &call {
            self.is_busy.set(true);
            let next = self.stages.split_first().filter(|_| entering.answer().is_none());
            *inner = match next.and_then(|next| Some((next, call.take()?))) {
                Some(((first, rest), call)) => Inner::Stage(first.start(call, self.course, rest)),
                None => Inner::Centre,
            };
        }
        let Returned { outcome, straggler } = match inner {
            Inner::Stage(stage) => ready!(poll_contained(stage, cx)),
            Inner::Centre => {
                let outcome = match self.halt() {
                    Some(status) => {
                        Err(status).inspect_err(|status| self.course.centre.abort(status))
                    }
                    None => ready!(self.course.centre.poll(call, cx)),
                };
                self.course.heed_interruption();
                Returned { outcome, straggler: None }
            }
            Inner::Unstarted | Inner::Ended { .. } => return Poll::Pending,
        };
        self.is_busy.set(straggler.is_some());
        *inner = Inner::Ended { straggler };
        Poll::Ready(match self.halt() {
            Some(status) => Err(status),
            None => outcome,
        })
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
            match self.tend(interceptor, cx) {
                ControlFlow::Continue(()) => {}
                ControlFlow::Break(None) => return Poll::Pending,
                ControlFlow::Break(Some(status)) => break Err(status),
            }
        };
        _ = contain(CULPRIT, || own.set(None));
        Poll::Ready(Returned {
            outcome,
            straggler: self.is_busy.get().then(|| self.leave(cx)).flatten(),
        })
    }

    /// Unwinds what is halted inside an interceptor that waits. It continues if that gave `next.run`
    /// an outcome, and breaks with a status if the interceptor is out of time.
    fn tend(&self, interceptor: &dyn Erased, cx: &mut Context<'_>) -> ControlFlow<Option<Status>> {
        let state = &mut *self.state.borrow();
        _ = state.inner.poll_stragglers(cx);
        let Some(status) = self.halt() else { return ControlFlow::Break(None) };
        if let Poll::Ready(outcome) = self.poll_inner(&mut state.inner, None, cx) {
            state.unclaimed = Some(outcome);
            state
                .next
                .take()
                .filter(|next| !next.will_wake(cx.waker()))
                .into_iter()
                .for_each(Waker::wake);
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(self.course.is_overdue.get().then(|| {
            let interceptor = interceptor.label();
            tracing::warn!(interceptor, "dropped an interceptor that did not unwind in time");
            status
        }))
    }

    /// The interceptor has returned. Gives back what is still unwinding inside it.
    #[cold]
    fn leave(&self, cx: &mut Context<'_>) -> Option<Stage<'a>> {
        let inner = &mut self.state.borrow().inner;
        if inner.is_running() {
            self.abandon();
            _ = self.poll_inner(inner, None, cx);
        }
        match mem::replace(inner, Inner::Unstarted) {
            Inner::Stage(stage) => Some(stage),
            Inner::Ended { straggler } => straggler,
            Inner::Unstarted | Inner::Centre => None,
        }
    }
}

impl Inward for Link<'_> {
    fn poll_outcome(&self, mut call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome> {
        if let Some(call) = call.as_mut().filter(|call| call.has_wishes()) {
            self.course.centre.accept(call);
        }
        let state = &mut *self.state.borrow();
        if let Some(outcome) = state.unclaimed.take() {
            return Poll::Ready(outcome);
        }
        let progress = self.poll_inner(&mut state.inner, call, cx);
        if progress.is_pending() {
            match &mut state.next {
                Some(next) => next.clone_from(cx.waker()),
                next => *next = Some(cx.waker().clone()),
            }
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
        matches!(self, Self::Stage(_) | Self::Centre)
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
