//! Waiting that has a time limit.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use crate::rt::{Instant, RuntimeHandle, Timer};

/// Runs `work` until it ends or `deadline` passes.
pub(crate) async fn before<T>(
    deadline: Option<Instant>,
    runtime: &RuntimeHandle,
    work: impl Future<Output = T>,
) -> Option<T> {
    let (mut work, mut timer) = (pin!(work), pin!(Timer::default()));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Pending if deadline.is_some_and(|at| timer.as_mut().poll(at, runtime, cx)) => {
            Poll::Ready(None)
        }
        progress => progress.map(Some),
    })
    .await
}
