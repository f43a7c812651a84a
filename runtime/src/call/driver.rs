//! The future that takes one call from its queue to the end of its unwinding.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use retune_core::completion::Ending;

use super::driver_state::DriverState;
use super::terminal::{self, CallTerminal, Invoker};
use crate::attempt::Head;
use crate::engine::{Phase, UNWINDING};
use crate::interceptor::{Call, ChainContext, InnerChain, Outcome};
use crate::rt::{self, PooledBox, Timer};

/// Drives a call, or one attempt, through its interceptors to `invoker`.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
#[inline(always)]
pub(super) fn drive(
    driver: DriverState,
    call: Call,
    invoker: impl Invoker,
) -> impl Future<Output = ()> {
    async move {
        let (driver, ticket) = (&driver, &*driver.call.ticket);
        let invocation = pin!(None);
        let terminal = CallTerminal::new(driver, invoker, invocation, terminal::invoke);
        let chain = ChainContext::new(&driver.exchange.completion, &terminal);
        let interceptors = if driver.is_attempt {
            &ticket.plan().attempt_interceptors
        } else {
            &ticket.plan().interceptors[driver.interceptors_run..]
        };
        let all_stages = InnerChain::new(&chain, 0, interceptors);

        let queue_and_run = async {
            if !driver.is_attempt && ticket.is_queued() {
                // Boxed, so that calls which do not queue keep no room for it.
                Box::pin(ticket.wait_for_permits()).await?;
            }
            if !driver.is_attempt {
                ticket.note_thread();
            }
            all_stages.next().run(call).await
        };
        run_to_status(driver, pin!(queue_and_run)).await;
        if chain.stages.borrow_mut().is_running() {
            unwind(driver, &chain, &all_stages).await;
        }
    }
}

/// Drives a call that has had no driver as far as its response's headers, only to keep its deadline.
/// `has_one_reply` is as for [`terminal::deliver`].
pub(super) async fn drive_response(
    driver: DriverState,
    head: PooledBox<Head>,
    has_one_reply: bool,
) {
    let response = async {
        let outcome = terminal::deliver(&driver, head, has_one_reply).await;
        outcome.map_err(|status| driver.status_for_failure(status))
    };
    run_to_status(&driver, pin!(response)).await;
}

/// Gives the call its final status: the outcome of `work`, unless something interrupts that.
#[inline]
async fn run_to_status(driver: &DriverState, mut work: Pin<&mut impl Future<Output = Outcome>>) {
    let completion = &driver.exchange.completion;
    let mut timer = pin!(Timer::default());
    let mut cut = pin!(driver.call.ticket.lane().shutdown.reached(Phase::Cut));
    poll_fn(|cx| {
        let _traced = driver.enter_trace();
        driver.check_cut_and_deadline();
        if !completion.is_interrupted() {
            match work.as_mut().poll(cx) {
                Poll::Ready(outcome) if completion.settle(Ending::Reply) => {
                    driver.conclude(outcome, cx.waker());
                    return Poll::Ready(());
                }
                Poll::Ready(_) => {}
                Poll::Pending => {
                    ready!(poll_interruption(driver, timer.as_mut(), cut.as_mut(), cx))
                }
            }
        }
        driver.conclude_interrupted(cx.waker());
        Poll::Ready(())
    })
    .await;
}

/// Ready once the deadline, the cut or a cancellation has ended the call.
#[inline]
fn poll_interruption(
    DriverState { call, exchange, .. }: &DriverState,
    timer: Pin<&mut Timer>,
    cut: Pin<&mut impl Future>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    if let Some(ending) = call.poll_overdue(timer, cut, cx) {
        exchange.completion.settle(ending);
    }
    exchange.poll_interrupted(cx)
}

/// Polls the stages that outlive the call's final status, for as long as they are allowed.
async fn unwind(driver: &DriverState, chain: &ChainContext<'_>, all_stages: &InnerChain<'_>) {
    let ticket = &*driver.call.ticket;
    // The time counts from the cut at the latest, since that is how long stop waits.
    let unwind_by = ticket.shared().cut_at.get().copied().unwrap_or_else(rt::now) + UNWINDING;
    let mut timer = pin!(Timer::default());
    poll_fn(|cx| {
        let _traced = driver.enter_trace();
        loop {
            _ = all_stages.poll_unwind(cx);
            if !chain.stages.borrow_mut().is_running() {
                return Poll::Ready(());
            }
            if !timer.as_mut().poll(unwind_by, ticket.runtime(), cx) {
                return Poll::Pending;
            }
            chain.stages.borrow_mut().expire();
        }
    })
    .await;
}
