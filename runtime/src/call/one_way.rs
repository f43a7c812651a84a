//! One-way calls: the caller resumes once the request is written, and a task sees out the rest.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, oneshot};
use tonic::Status;
use tonic::body::Body;

use super::caller::Caller;
use super::response::ResponseBody;
use crate::engine::LaneHome;
use crate::engine::deadline::{Deadline, before};
use crate::rt::Origin;
use crate::wire::buffered::{Item, poll_item};
use crate::wire::status;

/// `start` begins the call, given the signal that its request has been written.
pub(super) fn send(
    places: Arc<Semaphore>,
    home: Arc<LaneHome>,
    deadline: Deadline,
    start: impl FnOnce(oneshot::Sender<()>) -> Caller,
) -> BoxFuture<'static, Result<(), Status>> {
    let (tell_written, mut written) = oneshot::channel();
    let caller = start(tell_written);
    Box::pin(async move {
        // Past the deadline the call runs without a place, only to report that.
        let place = before(deadline.whole, &home.0, places.acquire_owned()).await;
        let mut call = Box::pin(async move {
            let _place = place;
            discard_response(caller).await
        });
        // The request is written from inside this poll, so `written` needs no waker of its own.
        let ended = poll_fn(|cx| match (call.as_mut().poll(cx), written.try_recv().is_ok()) {
            (Poll::Pending, false) => Poll::Pending,
            (Poll::Pending, true) => Poll::Ready(None),
            (Poll::Ready(result), false) => Poll::Ready(Some(result)),
            (Poll::Ready(_), true) => Poll::Ready(Some(Ok(()))),
        });
        ended.await.unwrap_or_else(|| {
            home.0.spawn(&Origin::here(), async move { _ = call.await });
            Ok(())
        })
    })
}

async fn discard_response(caller: Caller) -> Result<(), Status> {
    let mut caller = Some(caller);
    let response = poll_fn(|cx| ResponseBody::<Body>::poll_response(&mut caller, cx)).await?;
    let (head, mut body) = response.into_parts();
    loop {
        if let Item::End(end) = poll_fn(|cx| poll_item(&mut body, cx)).await {
            return status::from_end(end.map(|trailers| trailers.or(Some(head.headers)))).map(drop);
        }
    }
}
