//! What a call's stages see of its driver: the terminal at their centre, and when they must halt.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tonic::{Code, Status};

use super::request;
use super::scope::Scope;
use crate::contain::{contain, contain_poll};
use crate::interceptor::stage::Course;
use crate::interceptor::{Call, Outcome};
use crate::rt::Local;

const CULPRIT: &str = "the call";

// Relaxed throughout: only the driver uses these. They are atomic so that its futures are `Send`.
pub(super) struct Innermost<'a, F, S> {
    scope: &'a Scope,
    /// The terminal's future, which lives in the driver's own, and what makes it.
    terminal: Local<(Pin<&'a mut Option<F>>, Option<S>)>,
    /// Links of less than this depth were given up on before any interruption.
    abandoned_below: AtomicUsize,
    is_overdue: AtomicBool,
}

impl<'a, F, S: FnOnce(Call, Option<Bytes>) -> F> Innermost<'a, F, S> {
    #[inline]
    pub(super) fn new(scope: &'a Scope, slot: Pin<&'a mut Option<F>>, start: S) -> Self {
        let (abandoned_below, is_overdue) = Default::default();
        Self { scope, terminal: Local::new((slot, Some(start))), abandoned_below, is_overdue }
    }

    pub(super) fn declare_overdue(&self) {
        self.is_overdue.store(true, Ordering::Relaxed);
    }

    #[inline]
    fn end(&self, mut slot: Pin<&mut Option<F>>, code: Code) {
        _ = contain(CULPRIT, || slot.set(None));
        if let Some(probe) = &self.scope.probe {
            probe.attempts_ended(code);
        }
    }
}

impl<F, S> Course for Innermost<'_, F, S>
where
    F: Future<Output = Outcome> + Send,
    S: FnOnce(Call, Option<Bytes>) -> F + Send,
{
    fn accept(&self, call: &mut Call) {
        let wishes = call.take_wishes();
        request::screen(call, wishes.checks, wishes.request_taps, &self.scope.exchange);
        let mut progress = self.scope.progress.borrow();
        progress.deadline.shorten(wishes.deadline);
        progress.hooks.get_or_insert_default().nest(wishes.response);
    }

    #[inline]
    fn start(&self, call: Call, answer: Option<Bytes>) {
        let (slot, start) = &mut *self.terminal.borrow();
        if let Some(start) = start.take() {
            slot.set(Some(start(call, answer)));
        }
    }

    #[inline]
    fn poll(&self, cx: &mut Context<'_>) -> Poll<Outcome> {
        let (slot, _) = &mut *self.terminal.borrow();
        let Some(terminal) = slot.as_mut().as_pin_mut() else { return Poll::Pending };
        let outcome = ready!(contain_poll(CULPRIT, || terminal.poll(cx))).map_err(|status| {
            // A call that failed because it was interrupted counts as the interruption, whichever
            // of the two was noticed first.
            self.scope.notice_endings();
            self.scope.interruption().unwrap_or_else(|| self.scope.deadline().explain(status))
        });
        self.end(slot.as_mut(), outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
        Poll::Ready(outcome)
    }

    fn abort(&self, status: &Status) {
        self.scope.close();
        self.end(self.terminal.borrow().0.as_mut(), status.code());
    }

    fn abandon(&self, depth: usize) {
        if self.scope.interruption().is_none() {
            self.abandoned_below.fetch_max(depth + 1, Ordering::Relaxed);
        }
    }

    #[inline]
    fn halt(&self, depth: usize) -> Option<Status> {
        if depth < self.abandoned_below.load(Ordering::Relaxed) {
            return Some(Status::cancelled("an outer interceptor ended the call"));
        }
        self.scope.interruption()
    }

    fn is_overdue(&self) -> bool {
        self.is_overdue.load(Ordering::Relaxed)
    }
}
