//! What a call's stages have at their centre: the terminal, and the driver's word on how it ended.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tonic::{Code, Status};

use super::scope::Scope;
use super::screen::screen;
use crate::contain::{contain, contain_poll};
use crate::interceptor::{Call, Centre, Outcome};
use crate::rt::{Local, RuntimeHandle};

const CULPRIT: &str = "the call";

pub(super) struct Innermost<'a, F> {
    pub(super) scope: &'a Scope,
    /// The terminal's future, which lives in the driver's own. It finds its call in `arrival`.
    pub(super) terminal: Local<Pin<&'a mut Option<F>>>,
    pub(super) arrival: &'a Local<Option<Call>>,
}

impl<F> Innermost<'_, F> {
    #[inline]
    fn note_end(&self, code: Code) {
        let notes = &mut *self.scope.call.notes.borrow();
        // The carrier has let go of the call, and will not wake it.
        notes.hears_cut = false;
        if notes.attempt_ends.take().is_some() {
            notes.deadline.current = notes.deadline.whole;
        }
        self.scope.call.probe.iter().for_each(|probe| probe.attempts_ended(code));
    }
}

impl<F: Future<Output = Outcome> + Send> Centre for Innermost<'_, F> {
    fn accept(&self, call: &mut Call) {
        let wishes = call.take_wishes();
        screen(call, wishes.checks, wishes.request_taps, &self.scope.exchange);
        self.scope.call.notes.borrow().deadline.shorten(wishes.deadline);
        self.scope.state.borrow().hooks.get_or_insert_default().nest(wishes.response);
    }

    fn poll(&self, call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome> {
        if call.is_some() {
            *self.arrival.borrow() = call;
        }
        let (scope, mut slot) = (self.scope, self.terminal.borrow());
        let terminal = slot.as_mut().as_pin_mut().expect("polled after it was ready");
        let outcome = ready!(contain_poll(CULPRIT, || terminal.poll(cx))).map_err(|status| {
            // A call that failed because it was interrupted counts as the interruption, whichever
            // of the two was noticed first.
            scope.notice_endings();
            scope.interruption().unwrap_or_else(|| scope.call.deadline().explain(status))
        });
        self.note_end(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
        Poll::Ready(outcome)
    }

    fn abort(&self, status: &Status) {
        self.scope.close();
        _ = contain(CULPRIT, || self.terminal.borrow().set(None));
        self.note_end(status.code());
    }

    fn runtime(&self) -> &RuntimeHandle {
        self.scope.call.ticket.runtime()
    }

    fn interruption(&self) -> Option<Status> {
        self.scope.interruption()
    }
}
