//! An *interior* owns what is inside one interceptor, or for the driver the whole chain.
//!
//! `next.run` polls the interior, but the stage owns it. So when an interceptor drops or neglects
//! `next.run`, its stage polls the interior instead, and the inner interceptors still unwind.

use std::task::{Context, Poll, Waker, ready};

use tonic::Status;

use super::stage::{Returned, Stage, Stages};
use super::{Call, Course, Outcome};
use crate::rt::{Local, RuntimeHandle};

/// An interior without its lifetime, as `next` holds it.
pub(super) trait Inward: Sync {
    /// The first poll brings the call.
    fn poll_outcome(&self, call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome>;
    /// `next.run` was dropped before it had its outcome.
    fn abandon(&self);
    fn runtime(&self) -> &RuntimeHandle;
}

pub(crate) struct Interior<'a> {
    course: &'a Course<'a>,
    stages: Stages<'a>,
    state: Local<State<'a>>,
}

#[derive(Default)]
struct State<'a> {
    progress: Progress,
    /// The next stage, unless the centre is next. Once that has ended, its straggler.
    stage: Option<Stage<'a>>,
    /// Wakes `next.run`, which polling its interceptor might not reach, as in a `FuturesUnordered`.
    next: Option<Waker>,
}

#[derive(Default)]
enum Progress {
    #[default]
    Unstarted,
    Running,
    /// `next.run` has just polled it, and it was halted by then.
    Tended,
    /// With the outcome, if that came while `next.run` was not being polled.
    Ended(Option<Outcome>),
}

impl<'a> Interior<'a> {
    #[inline]
    pub(crate) fn new(course: &'a Course<'a>, stages: Stages<'a>) -> Self {
        Self { course, stages, state: Local::default() }
    }

    #[inline]
    pub(super) fn is_halted(&self) -> bool {
        self.course.is_halted(self.stages.len())
    }

    pub(super) fn reason(&self) -> Status {
        self.course.reason(self.stages.len())
    }

    /// For the driver, which has no `next`. The first poll brings the call.
    #[inline]
    pub(crate) fn poll(&self, call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_inner(&mut self.state.borrow(), call, cx)
    }

    pub(super) fn is_unstarted(&self) -> bool {
        matches!(self.state.borrow().progress, Progress::Unstarted)
    }

    /// Whether something inside has started and not finished.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        let state = self.state.borrow();
        state.stage.is_some() || matches!(state.progress, Progress::Running | Progress::Tended)
    }

    /// Unwinds what is halted, as far as `next.run` has not. Ready when that gives it an outcome.
    pub(crate) fn tend(&self, cx: &mut Context<'_>) -> Poll<()> {
        let state = &mut *self.state.borrow();
        match state.progress {
            // Polling it again would double the work at each interceptor.
            Progress::Tended => state.progress = Progress::Running,
            Progress::Running if self.is_halted() => {
                state.progress = Progress::Ended(Some(ready!(self.poll_inner(state, None, cx))));
                state.next.take().into_iter().for_each(Waker::wake);
                return Poll::Ready(());
            }
            Progress::Ended(_) => {
                while let Some(straggler) = &mut state.stage {
                    state.stage = ready!(straggler.as_mut().poll(cx)).straggler;
                }
            }
            Progress::Unstarted | Progress::Running => {}
        }
        Poll::Pending
    }

    /// The interceptor has returned. Gives back what is still unwinding inside it.
    #[inline]
    pub(super) fn leave(&self, cx: &mut Context<'_>) -> Option<Stage<'a>> {
        if !self.is_busy() {
            return None;
        }
        self.abandon();
        _ = self.tend(cx);
        self.state.borrow().stage.take()
    }

    #[inline(always)]
    fn poll_inner(
        &self,
        state: &mut State<'a>,
        mut call: Option<Call>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome> {
        state.progress = Progress::Running;
        if let Some((first, rest)) = self.stages.split_first()
            && let Some(call) = call.take_if(|call| call.answer().is_none())
        {
            state.stage = Some(first.start(call, self.course, rest));
        }
        let outcome;
        match &mut state.stage {
            Some(stage) => {
                Returned { outcome, straggler: state.stage } = ready!(stage.as_mut().poll(cx))
            }
            None if self.is_halted() => {
                outcome = Err(self.reason()).inspect_err(|it| self.course.centre.abort(it))
            }
            None => outcome = ready!(self.course.centre.poll(call, cx)),
        }
        state.progress = Progress::Ended(None);
        Poll::Ready(if self.is_halted() { Err(self.reason()) } else { outcome })
    }
}

impl Inward for Interior<'_> {
    fn poll_outcome(&self, mut call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome> {
        if let Some(call) = call.as_mut().filter(|call| call.has_wishes()) {
            self.course.centre.accept(call);
        }
        let state = &mut *self.state.borrow();
        if let Progress::Ended(outcome) = &mut state.progress {
            return Poll::Ready(outcome.take().expect("polled after it was ready"));
        }
        let was_halted = self.is_halted();
        let progress = self.poll_inner(state, call, cx);
        if progress.is_pending() {
            state.next = Some(cx.waker().clone());
            if was_halted {
                state.progress = Progress::Tended;
            }
        }
        progress
    }

    fn runtime(&self) -> &RuntimeHandle {
        self.course.centre.runtime()
    }

    fn abandon(&self) {
        self.course.abandon(self.stages.len());
        let state = &mut *self.state.borrow();
        state.next = None;
        // What polled it may have had a waker that is now gone.
        if let Progress::Tended = state.progress {
            state.progress = Progress::Running;
        }
    }
}
