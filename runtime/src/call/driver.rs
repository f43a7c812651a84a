//! The future that takes one call from its first interceptor to the end of its unwinding.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use retune_core::completion::Ending;

use super::centre::Innermost;
use super::scope::Scope;
use super::terminal::{self, Terminal};
use crate::engine::shutdown::{Phase, UNWINDING};
use crate::interceptor::Call;
use crate::interceptor::course::Course;
use crate::interceptor::stage::Link;
use crate::rt::{self, Instant, Local, Timer};

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
#[inline(always)]
pub(super) fn drive(scope: Scope, call: Call, terminal: impl Terminal) -> impl Future<Output = ()> {
    async move {
        let (scope, arrival) = (&scope, &Local::new(None));
        let terminal = pin!(Some(terminal::run(scope, arrival, terminal)));
        let course = &Course::new(Innermost { scope, terminal: Local::new(terminal), arrival });
        let chain = &Link::new(course, scope.ticket.plan().stages(scope.around));
        let mut timer = pin!(Timer::default());
        let mut cut = pin!(scope.ticket.lane().shutdown.reached(Phase::Cut));
        let (mut call, mut unwind_by) = (Some(call), None);

        poll_fn(move |cx| {
            let _observed = scope.probe.as_ref().map(|probe| probe.surroundings().enter());
            if !scope.is_concluded.get() {
                ready!(poll_to_conclusion(
                    scope,
                    chain,
                    call.take(),
                    timer.as_mut(),
                    cut.as_mut(),
                    cx
                ));
            }
            if chain.has_unwound() {
                return Poll::Ready(());
            }
            poll_unwinding(scope, chain, &mut unwind_by, timer.as_mut(), cx)
        })
        .await;
    }
}

/// Ready once the call has its final status, from its chain or from an interruption.
#[inline]
fn poll_to_conclusion(
    scope: &Scope,
    chain: &Link<'_>,
    call: Option<Call>,
    timer: Pin<&mut Timer>,
    cut: Pin<&mut impl Future>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    let completion = &scope.exchange.completion;
    scope.notice_endings();
    if completion.ending().is_none() {
        if let Poll::Ready(outcome) = chain.poll(call, cx) {
            if completion.settle(Ending::Reply) {
                scope.conclude(outcome, cx.waker());
                return Poll::Ready(());
            }
        } else {
            scope.listen_for_cancellation(cx);
            // Listening for the cut takes the lane's lock. Our own transport wakes its calls anyway.
            let hears_cut = scope.notes.hears_cut.get() && scope.ticket.shared().carrier.is_own;
            scope.notes.hears_cut.set(false);
            if scope.expiry().is_some_and(|at| timer.poll(at, scope.ticket.home(), cx)) {
                completion.settle(Ending::Deadline);
            } else if !hears_cut && cut.poll(cx).is_ready() {
                completion.settle(Ending::Stopped);
            } else if completion.ending().is_none() {
                return Poll::Pending;
            }
        }
    }
    let Some(status) = chain.course.heed_interruption() else { return Poll::Pending };
    scope.conclude_interrupted(status, cx.waker());
    Poll::Ready(())
}

#[cold]
fn poll_unwinding(
    scope: &Scope,
    chain: &Link<'_>,
    unwind_by: &mut Option<Instant>,
    mut timer: Pin<&mut Timer>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    while chain.poll_unwound(cx).is_pending() {
        // Counted from the cut at the latest, since that is how long stop waits.
        let start = || scope.ticket.shared().cut_at.get().copied().unwrap_or_else(rt::now);
        let unwind_by = *unwind_by.get_or_insert_with(|| start() + UNWINDING);
        if !timer.as_mut().poll(unwind_by, scope.ticket.home(), cx) {
            return Poll::Pending;
        }
        chain.course.is_overdue.set(true);
    }
    Poll::Ready(())
}
