//! The future that takes one call from its first interceptor to the end of its unwinding.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use retune_core::completion::Ending;

use super::course::Innermost;
use super::scope::Scope;
use super::terminal::{self, Terminal};
use crate::engine::shutdown::{Phase, UNWINDING};
use crate::interceptor::Call;
use crate::interceptor::stage::Link;
use crate::rt::{self, Timer};

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(super) fn drive(scope: Scope, call: Call, terminal: impl Terminal) -> impl Future<Output = ()> {
    async move {
        let (scope, slot) = (&scope, pin!(None));
        let course = &Innermost::new(scope, slot, |call, answer| {
            terminal::run(scope, call, answer, terminal)
        });
        let chain = &Link::new(course, scope.ticket.plan().stages(scope.around));
        chain.enter(call, None);
        let mut timer = pin!(Timer::default());
        let mut cut = pin!(scope.ticket.lane().shutdown.reached(Phase::Cut));
        let (mut is_concluded, mut unwind_by) = (false, None);

        poll_fn(move |cx| {
            let _observed = scope.probe.as_ref().map(|probe| probe.surroundings().enter());
            if !is_concluded {
                std::task::ready!(poll_to_conclusion(
                    scope,
                    chain,
                    timer.as_mut(),
                    cut.as_mut(),
                    cx
                ));
                is_concluded = true;
            }
            while chain.poll_unwound(cx).is_pending() {
                // Counted from the cut at the latest, since that is how long stop waits.
                let start = || scope.ticket.shared().cut_at.get().copied().unwrap_or_else(rt::now);
                let unwind_by = *unwind_by.get_or_insert_with(|| start() + UNWINDING);
                if !timer.as_mut().poll(unwind_by, scope.ticket.home(), cx) {
                    return Poll::Pending;
                }
                course.declare_overdue();
            }
            Poll::Ready(())
        })
        .await;
    }
}

/// Ready once the call has its final status, from its chain or from an interruption.
#[inline]
fn poll_to_conclusion(
    scope: &Scope,
    chain: &Link<'_>,
    mut timer: Pin<&mut Timer>,
    mut cut: Pin<&mut impl Future>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    let completion = &scope.exchange.completion;
    scope.notice_endings();
    if completion.ending().is_none() {
        if let Poll::Ready(outcome) = chain.poll(cx) {
            if completion.settle(Ending::Reply) {
                scope.conclude(outcome, cx.waker());
                return Poll::Ready(());
            }
        } else {
            scope.exchange.register_driver(cx.waker());
            // Listening for the cut takes the lane's lock. Our own transport wakes its calls anyway.
            let hears_cut = mem::take(&mut scope.notes.borrow().hears_cut)
                && scope.ticket.shared().carrier.is_own;
            if scope.expiry().is_some_and(|at| timer.as_mut().poll(at, scope.ticket.home(), cx)) {
                completion.settle(Ending::Deadline);
            } else if !hears_cut && cut.as_mut().poll(cx).is_ready() {
                completion.settle(Ending::Stopped);
            }
        }
    }
    let Some(status) = scope.interruption() else { return Poll::Pending };
    scope.conclude_interrupted(status, cx.waker());
    Poll::Ready(())
}
