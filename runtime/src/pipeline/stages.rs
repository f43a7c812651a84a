//! The futures of one call's interceptors, polled in the order that core's [`Walk`] gives.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use retune_core::chain::{Handoff, Walk};
use retune_core::completion::Ending;
use tonic::{Code, Status};

use super::Scope;
use crate::contain::{contain, contain_poll};
use crate::interceptor::next::{Descent, Mail, Signal};
use crate::interceptor::{Call, Outcome};
use crate::policy::deadline::has_passed;

const INTERCEPTOR: &str = "an interceptor";
const CALL: &str = "the call";

pub(super) struct Stages<'a, 'p, F, S> {
    scope: &'a Scope,
    walk: Walk,
    /// The call, until stage 0 starts.
    unstarted: Option<Call>,
    interceptors: Vec<Running<'a>>,
    /// The last stage, which `start_last` makes. It lives in the driver's own box.
    last: Pin<&'p mut Option<F>>,
    start_last: Option<S>,
    /// One bit per stage that may have progress to make.
    due: u128,
    interruption: Option<Status>,
}

struct Running<'a> {
    future: Option<BoxFuture<'a, Outcome>>,
    /// What its `next` returns, until it is there to take it.
    outcome: Option<Outcome>,
    /// Wakes its `next`, where polling the interceptor might not, as in a `FuturesUnordered`.
    inner_waker: Option<Waker>,
}

impl<'a, 'p, F, S> Stages<'a, 'p, F, S>
where
    F: Future<Output = Outcome>,
    S: FnOnce(Descent) -> F,
{
    pub(super) fn new(
        scope: &'a Scope,
        call: Call,
        last: Pin<&'p mut Option<F>>,
        start_last: S,
    ) -> Self {
        let length = scope.ticket.chain().len();
        Self {
            scope,
            walk: Walk::new(length),
            unstarted: Some(call),
            interceptors: Vec::with_capacity(length),
            last,
            start_last: Some(start_last),
            due: 0,
            interruption: None,
        }
    }

    /// The stages share one waker, so a wake may be meant for any of them.
    pub(super) fn wake_all(&mut self) {
        self.due = self.walk.innermost().map_or(0, |stage| (2 << stage) - 1);
    }

    pub(super) fn have_unwound(&self) -> bool {
        self.walk.innermost().is_none()
    }

    pub(super) fn is_call_running(&self) -> bool {
        self.walk.is_live(self.walk.last())
    }

    /// Polls the due stages, innermost first, until none is left.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) {
        self.heed_interruption(cx.waker());
        if let Some(call) = self.unstarted.take() {
            self.start(0, Descent { call, answer: None });
        }
        while let Some(stage) = self.due.checked_ilog2() {
            self.due &= !(1 << stage);
            self.poll_stage(stage as usize, cx);
            self.heed_interruption(cx.waker());
        }
    }

    /// The time for unwinding is up. Drops the innermost stage, and gives the one outside it its
    /// status and one poll, until none is left.
    pub(super) fn drop_stragglers(&mut self, cx: &mut Context<'_>) {
        while let Some(stage) = self.walk.innermost() {
            let interceptor = self.scope.ticket.chain().get(stage).map(|stuck| stuck.label());
            tracing::warn!(interceptor, "dropped an interceptor that did not unwind in time");
            self.finish(stage, Err(abandoned()), cx.waker());
            self.poll(cx);
        }
    }

    #[inline]
    fn heed_interruption(&mut self, driver: &Waker) {
        if !self.scope.is_concluded()
            && let Some(ending) = self.scope.exchange.completion.ending()
        {
            self.interrupt(ending, driver);
        }
    }

    #[cold]
    fn interrupt(&mut self, ending: Ending, driver: &Waker) {
        let status = self.scope.status_of(ending);
        (self.unstarted, self.interruption) = (None, Some(status.clone()));
        if let Some(stage) = self.walk.interrupt() {
            self.finish(stage, Err(status.clone()), driver);
        }
        self.scope.conclude(Err(status), driver);
    }

    fn start(&mut self, stage: usize, descent: Descent) {
        self.due |= 1 << stage;
        if stage == self.walk.last() {
            if let Some(start) = self.start_last.take() {
                self.last.set(Some(start(descent)));
            }
            return;
        }
        let (interceptor, next) = (&self.scope.ticket.chain()[stage], self.scope.link.next());
        let future = contain(INTERCEPTOR, || interceptor.start(descent.call, next))
            .unwrap_or_else(|panic| Box::pin(async { Err(panic) }));
        self.interceptors.push(Running { future: Some(future), outcome: None, inner_waker: None });
    }

    fn poll_stage(&mut self, stage: usize, cx: &mut Context<'_>) {
        if stage == self.walk.last() {
            let Some(call) = self.last.as_mut().as_pin_mut() else { return };
            if let Poll::Ready(outcome) = contain_poll(CALL, || call.poll(cx)) {
                self.finish_call(outcome, cx.waker());
            }
            return;
        }
        let Some(Running { future: Some(future), outcome, inner_waker }) =
            self.interceptors.get_mut(stage)
        else {
            return;
        };
        if outcome.is_some() {
            self.scope.link.mail().outcome = outcome.take();
        }
        if let Poll::Ready(outcome) = contain_poll(INTERCEPTOR, || future.as_mut().poll(cx)) {
            return self.finish(stage, outcome, cx.waker());
        }
        let signal = {
            let mut mail = self.scope.link.mail();
            *outcome = mail.outcome.take();
            if let Some(waker) = mail.waker.take() {
                *inner_waker = Some(waker).filter(|waker| !waker.will_wake(cx.waker()));
            }
            mail.signal.take()
        };
        match signal {
            Some(Signal::Descend(descent)) => self.descend(stage, descent),
            Some(Signal::Abandon) => self.abandon(stage, cx.waker()),
            None => {}
        }
    }

    fn descend(&mut self, stage: usize, mut descent: Descent) {
        if let Some(hooks) = descent.call.take_hooks() {
            self.scope.add_hooks(*hooks);
        }
        let inner = match descent.answer {
            Some(_) => self.walk.short_circuit(stage),
            None => self.walk.descend(stage),
        };
        if let Some(inner) = inner {
            self.start(inner, descent);
        }
    }

    fn abandon(&mut self, stage: usize, driver: &Waker) {
        if let Some(innermost) = self.walk.abandon(stage) {
            self.finish(innermost, Err(abandoned()), driver);
        }
    }

    /// A call that failed because it was interrupted counts as the interruption, whichever of
    /// the two was noticed first.
    fn finish_call(&mut self, outcome: Outcome, driver: &Waker) {
        let (scope, completion) = (self.scope, &self.scope.exchange.completion);
        let outcome = outcome.map_err(|status| scope.deadline.explain(status));
        if outcome.is_err() && scope.ticket.lane().cut.is_set() {
            completion.settle(Ending::Stopped);
        } else if outcome.is_err() && has_passed(scope.expiry()) {
            completion.settle(Ending::Deadline);
        }
        self.heed_interruption(driver);
        _ = contain(CALL, || self.last.set(None));
        self.finish(self.walk.last(), outcome, driver);
    }

    /// Drops a stage's future, and passes on its outcome.
    fn finish(&mut self, stage: usize, outcome: Outcome, driver: &Waker) {
        if stage == self.walk.last() {
            if self.last.is_some() {
                _ = contain(CALL, || self.scope.cut_carrier());
                _ = contain(CALL, || self.last.set(None));
            }
            if let Some(probe) = &self.scope.probe {
                probe.attempt_ended(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
            }
        } else if let Some(running) = self.interceptors.get_mut(stage) {
            _ = contain(INTERCEPTOR, || running.future = None);
            *self.scope.link.mail() = Mail::default();
            self.abandon(stage, driver);
        }

        let (outer, outcome) = match self.walk.finish(stage) {
            Handoff::Nobody => return,
            Handoff::Caller => {
                // If an interruption won instead, the next turn of `poll` reports that.
                if self.scope.exchange.completion.settle(Ending::Reply) {
                    self.scope.conclude(outcome, driver);
                }
                return;
            }
            Handoff::Outcome(outer) => (outer, outcome),
            Handoff::Abandoned(outer) => (outer, Err(abandoned())),
            Handoff::Interrupted(outer) => (outer, self.interruption.clone().map_or(outcome, Err)),
        };
        let outer_stage = &mut self.interceptors[outer];
        outer_stage.outcome = Some(outcome);
        if let Some(waker) = outer_stage.inner_waker.take() {
            waker.wake();
        }
        self.due |= 1 << outer;
    }
}

fn abandoned() -> Status {
    Status::cancelled("an outer interceptor ended the call")
}
