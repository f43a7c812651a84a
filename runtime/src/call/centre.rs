//! What a call's stages have at their centre: the terminal, and the driver's word on how it ended.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tonic::{Code, Status};

use super::request;
use super::scope::Scope;
use crate::contain::{contain, contain_poll};
use crate::interceptor::course::Centre;
use crate::interceptor::{Call, Outcome};
use crate::rt::Local;

const CULPRIT: &str = "the call";

pub(super) struct Innermost<'a, F> {
    pub(super) scope: &'a Scope,
    /// The terminal's future, which lives in the driver's own. It finds its call in `arrival`.
    pub(super) terminal: Local<Pin<&'a mut Option<F>>>,
    pub(super) arrival: &'a Local<Option<Call>>,
}

impl<F> Innermost<'_, F> {
    #[inline]
    fn end_attempts(&self, code: impl FnOnce() -> Code) {
        if let Some(probe) = &self.scope.probe {
            probe.attempts_ended(code());
        }
    }
}

impl<F: Future<Output = Outcome> + Send> Centre for Innermost<'_, F> {
    fn accept(&self, call: &mut Call) {
        let wishes = call.take_wishes();
        request::screen(call, wishes.checks, wishes.request_taps, &self.scope.exchange);
        let mut extras = self.scope.extras.borrow();
        extras.deadline.shorten(wishes.deadline);
        extras.hooks.get_or_insert_default().nest(wishes.response);
    }

    #[inline]
    fn poll(&self, call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome> {
        if call.is_some() {
            *self.arrival.borrow() = call;
        }
        let mut slot = self.terminal.borrow();
        let Some(terminal) = slot.as_mut().as_pin_mut() else { return Poll::Pending };
        let outcome = ready!(contain_poll(CULPRIT, || terminal.poll(cx))).map_err(|status| {
            // A call that failed because it was interrupted counts as the interruption, whichever
            // of the two was noticed first.
            self.scope.notice_endings();
            self.scope.interruption().unwrap_or_else(|| self.scope.deadline().explain(status))
        });
        self.end_attempts(|| outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
        Poll::Ready(outcome)
    }

    fn abort(&self, status: &Status) {
        self.scope.close();
        _ = contain(CULPRIT, || self.terminal.borrow().set(None));
        self.end_attempts(|| status.code());
    }

    #[inline]
    fn interruption(&self) -> Option<Status> {
        self.scope.interruption()
    }
}
