//! One-way calls: the caller resumes once the request is written, and a task sees out the rest.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout_at;
use tonic::Status;

use super::deadline::Deadline;
use crate::pipeline::Pipeline;

/// `start` makes the call's pipeline, given the signal that its request has been written.
pub(super) fn call(
    outstanding: Arc<Semaphore>,
    deadline: Deadline,
    start: impl FnOnce(Option<oneshot::Sender<()>>) -> Pipeline,
) -> BoxFuture<'static, Result<(), Status>> {
    let (tell_written, mut written) = oneshot::channel();
    let pipeline = start(Some(tell_written));
    Box::pin(async move {
        // Past the deadline the pipeline runs without a place, only to report that.
        let place = match deadline.whole {
            Some(at) => timeout_at(at, outstanding.acquire_owned()).await.ok(),
            None => Some(outstanding.acquire_owned().await),
        };
        let spawner = pipeline.spawner();
        let mut call = Box::pin(async move {
            let _place = place;
            pipeline.run_to_end().await
        });
        // The request is written from inside this poll, so `written` needs no waker of its own.
        let ended = poll_fn(|cx| match (call.as_mut().poll(cx), written.try_recv().is_ok()) {
            (Poll::Pending, false) => Poll::Pending,
            (Poll::Pending, true) => Poll::Ready(None),
            (Poll::Ready(result), false) => Poll::Ready(Some(result)),
            (Poll::Ready(_), true) => Poll::Ready(Some(Ok(()))),
        });
        ended.await.unwrap_or_else(|| {
            spawner.spawn(async move { _ = call.await });
            Ok(())
        })
    })
}
