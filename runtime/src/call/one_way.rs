//! One-way calls: the caller resumes once the request is written, and a task sees out the rest.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::{Semaphore, oneshot};
use tonic::Status;
use tonic::body::Body;

use super::caller::Caller;
use super::{ResponseBody, ResponseFuture};
use crate::attempt::Head;
use crate::engine::{LaneHome, before};
use crate::interceptor::Deadline;
use crate::rt::Origin;
use crate::wire::{Item, poll_item, status};

/// `start` begins the call, given the signal that its request has been written.
pub(super) fn send<F>(
    places: Arc<Semaphore>,
    home: Arc<LaneHome>,
    deadline: Deadline,
    start: impl FnOnce(Option<oneshot::Sender<()>>) -> Caller,
) -> ResponseFuture<F> {
    let (tell_written, mut written) = oneshot::channel();
    let caller = start(Some(tell_written));
    ResponseFuture::whole(async move {
        // Past the deadline the call runs without a place, only to report that.
        let place = before(deadline.whole, &home.0, places.acquire_owned()).await;
        let mut call = Box::pin(discard_response(Some(caller), place));
        // The request is written from inside this poll, so `written` needs no waker of its own.
        let ended = poll_fn(|cx| match (call.as_mut().poll(cx), written.try_recv().is_ok()) {
            (Poll::Pending, false) => Poll::Pending,
            (Poll::Pending, true) => Poll::Ready(None),
            (Poll::Ready(result), false) => Poll::Ready(Some(result)),
            (Poll::Ready(_), true) => Poll::Ready(Some(Ok(()))),
        });
        match ended.await {
            Some(result) => result?,
            None => home.0.spawn(&Origin::here(), async move { _ = call.await }),
        }
        Head::of_one(&[])
    })
}

async fn discard_response(mut caller: Option<Caller>, _place: impl Sized) -> Result<(), Status> {
    let response = poll_fn(|cx| ResponseBody::<Body>::poll_response(&mut caller, cx)).await?;
    let (head, mut body) = response.into_parts();
    loop {
        if let Item::End(end) = poll_fn(|cx| poll_item(&mut body, cx)).await {
            return status::from_end(end.map(|trailers| trailers.or(Some(head.headers)))).map(drop);
        }
    }
}
