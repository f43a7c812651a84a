//! The future that takes one call from its first interceptor to the end of its unwinding.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use retune_core::completion::Ending;

use super::centre::Innermost;
use super::scope::Scope;
use super::terminal::{self, Terminal};
use crate::engine::{Phase, UNWINDING};
use crate::interceptor::{Call, Course, Interior};
use crate::rt::{self, Local, Timer};

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
#[inline(always)]
pub(super) fn drive(scope: Scope, call: Call, terminal: impl Terminal) -> impl Future<Output = ()> {
    async move {
        let (scope, ticket, arrival) = (&scope, &*scope.call.ticket, &Local::new(None));
        let terminal = pin!(Some(terminal::run(scope, arrival, terminal)));
        let (completion, terminal) = (&scope.exchange.completion, Local::new(terminal));
        let course = &Course::new(completion, Innermost { scope, terminal, arrival });
        let stages =
            if call.attempt() > 0 { &ticket.plan().attempt_stages } else { ticket.stages() };
        let chain = &Interior::new(course, stages);
        let (mut call, mut timer) = (Some(call), pin!(Timer::default()));
        let mut cut = pin!(ticket.lane().shutdown.reached(Phase::Cut));
        let observe = || scope.call.probe.as_ref().map(|probe| probe.surroundings().enter());

        poll_fn(|cx| {
            let _observed = observe();
            scope.notice_endings();
            if !completion.is_interrupted() {
                match chain.poll(call.take(), cx) {
                    Poll::Ready(outcome) if completion.settle(Ending::Reply) => {
                        scope.conclude(outcome, cx.waker());
                        return Poll::Ready(());
                    }
                    Poll::Ready(_) => {}
                    Poll::Pending => {
                        ready!(poll_interruption(scope, timer.as_mut(), cut.as_mut(), cx))
                    }
                }
            }
            scope.conclude_interrupted(cx.waker());
            Poll::Ready(())
        })
        .await;

        if chain.is_busy() {
            // Counted from the cut at the latest, since that is how long stop waits.
            let unwind_by =
                ticket.shared().cut_at.get().copied().unwrap_or_else(rt::now) + UNWINDING;
            poll_fn(|cx| {
                let _observed = observe();
                while {
                    _ = chain.tend(cx);
                    chain.is_busy()
                } {
                    if !timer.as_mut().poll(unwind_by, ticket.runtime(), cx) {
                        return Poll::Pending;
                    }
                    // Relaxed: only the driver uses it.
                    course.is_overdue.store(true, Ordering::Relaxed);
                }
                Poll::Ready(())
            })
            .await;
        }
    }
}

/// Ready once the deadline, the cut or a cancellation has ended the call.
#[inline]
fn poll_interruption(
    Scope { call, exchange, .. }: &Scope,
    timer: Pin<&mut Timer>,
    cut: Pin<&mut impl Future>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    let (ticket, mut notes) = (&*call.ticket, call.notes.borrow());
    // Listening for the cut takes the lane's lock. Our own transport wakes its calls anyway.
    let hears_cut = mem::take(&mut notes.hears_cut) && ticket.shared().carrier.is_own;
    if notes.deadline.current.is_some_and(|at| timer.poll(at, ticket.runtime(), cx)) {
        exchange.completion.settle(Ending::Deadline);
    } else if !hears_cut && cut.poll(cx).is_ready() {
        exchange.completion.settle(Ending::Stopped);
    }
    exchange.poll_interrupted(cx)
}
