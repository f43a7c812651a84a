//! The future that takes one call from its first interceptor to the end of its unwinding.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use retune_core::completion::Ending;
use tokio::time::{Instant, Sleep};

use super::reply::run_call;
use super::stages::Stages;
use super::{Scope, Terminal};
use crate::interceptor::{Call, Outcome, next::Descent};
use crate::policy::deadline::{has_passed, poll_timer};
use crate::policy::engine::UNWINDING;

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(super) fn drive(scope: Scope, call: Call, terminal: impl Terminal) -> impl Future<Output = ()> {
    async move {
        let scope = &scope;
        let last = pin!(None);
        let stages =
            &mut Stages::new(scope, call, last, |descent| run_call(scope, descent, terminal));
        let mut timer = pin!(None);
        let mut cut = pin!(scope.ticket.lane().cut.wait());
        let mut unwind_from = None;

        poll_fn(move |cx| {
            let _in_span = scope.probe.as_ref().map(|probe| probe.span().enter());
            scope.exchange.driver.register(cx.waker());
            stages.wake_all();
            if scope.is_concluded() {
                stages.poll(cx);
            } else {
                ready!(poll_running(scope, stages, timer.as_mut(), cut.as_mut(), cx));
            }
            if stages.have_unwound() {
                return Poll::Ready(());
            }

            // Counted from the cut at the latest, since that is how long stop waits.
            let start = || scope.ticket.shared().cut_at.get().copied().unwrap_or_else(Instant::now);
            let unwind_by = *unwind_from.get_or_insert_with(start) + UNWINDING;
            if !poll_timer(timer.as_mut(), Some(unwind_by), cx) {
                return Poll::Pending;
            }
            stages.drop_stragglers(cx);
            Poll::Ready(())
        })
        .await;
    }
}

/// Ready once the call has its final status, from its chain or from an interruption.
fn poll_running<F, S>(
    scope: &Scope,
    stages: &mut Stages<'_, '_, F, S>,
    mut timer: Pin<&mut Option<Sleep>>,
    mut cut: Pin<&mut impl Future>,
    cx: &mut Context<'_>,
) -> Poll<()>
where
    F: Future<Output = Outcome>,
    S: FnOnce(Descent) -> F,
{
    let completion = &scope.exchange.completion;
    loop {
        if scope.ticket.lane().cut.is_set() {
            completion.settle(Ending::Stopped);
        } else if has_passed(scope.expiry()) {
            completion.settle(Ending::Deadline);
        }
        stages.poll(cx);
        if scope.is_concluded() {
            return Poll::Ready(());
        }

        // Listening for the cut takes the lane's lock. A call that is waiting on our own
        // transport is spared that, since the transport's cut wakes it.
        let transport_wakes_it = scope.ticket.shared().ends_calls_at_cut
            && stages.is_call_running()
            && (!scope.has_headers() || scope.traits.has_one_reply());
        if poll_timer(timer.as_mut(), scope.expiry(), cx) {
            completion.settle(Ending::Deadline);
        } else if !transport_wakes_it && cut.as_mut().poll(cx).is_ready() {
            completion.settle(Ending::Stopped);
        } else {
            return Poll::Pending;
        }
    }
}
