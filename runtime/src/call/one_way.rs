//! One-way calls: the caller resumes once the request is written, and a task sees out the rest.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tonic::Status;
use tonic::body::Body;

use super::caller::Caller;
use super::response::Answer;
use super::{ResponseBody, ResponseFuture};
use crate::attempt::Head;
use crate::engine::LaneRuntime;
use crate::interceptor::Call;
use crate::rt::{self, FallbackRuntime, OwnedSemaphorePermit, Semaphore, oneshot};
use crate::wire::{Buffered, Item, Rest, poll_item, status};

/// What a one-way call's invoker needs, to take a permit and to tell its caller when to resume.
pub(super) struct OneWay {
    permits: Arc<Semaphore>,
    /// The permit stays in this channel until the call has ended.
    keep_permit: oneshot::Sender<OwnedSemaphorePermit>,
    written: oneshot::Sender<()>,
}

impl OneWay {
    /// Waits for a permit inside the chain, so that whatever ends the call ends the wait. Returns the signal
    /// that the request has been written.
    pub(super) async fn acquire(self, call: &mut Call) -> Result<oneshot::Sender<()>, Status> {
        let permit = match Arc::clone(&self.permits).try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => unless_cancelled(call, self.permits.acquire_owned())
                .await?
                .expect("it is never closed"),
        };
        _ = self.keep_permit.send(permit);
        Ok(self.written)
    }
}

/// Runs `work`, unless tonic's cancellation handle for the request fires first.
async fn unless_cancelled<T>(call: &mut Call, work: impl Future<Output = T>) -> Result<T, Status> {
    let (mut body, mut work) = (Buffered::new(mem::take(call.body_mut())), pin!(work));
    let mut handle = rt::unconstrained(|| body.read_request(|frames| !frames.has_several()));
    if let Rest::Ended(Err(status)) = body.rest {
        return Err(status);
    }
    handle.drop_unless_from_stub(call.extensions());
    let output = poll_fn(|cx| handle.check(cx).map(|()| work.as_mut().poll(cx))?.map(Ok)).await;
    *call.body_mut() = handle.attach_to(body);
    output
}

/// `start` makes the driver, whose invoker must use the `OneWay` that it is given.
pub(super) fn send<F>(
    permits: &Arc<Semaphore>,
    runtime: Arc<LaneRuntime>,
    start: impl FnOnce(Option<Box<OneWay>>) -> Caller,
) -> ResponseFuture<F> {
    let ((keep_permit, permit), (tell_written, mut written)) =
        (oneshot::channel(), oneshot::channel());
    let caller = start(Some(
        OneWay { permits: Arc::clone(permits), keep_permit, written: tell_written }.into(),
    ));
    ResponseFuture::boxed(async move {
        let mut call = Box::pin(discard_response(Some(caller), permit));
        // The request is written from inside this poll, so `written` needs no waker of its own.
        let ended = poll_fn(|cx| match (call.as_mut().poll(cx), written.try_recv().is_ok()) {
            (Poll::Pending, false) => Poll::Pending,
            (Poll::Pending, true) => Poll::Ready(None),
            (Poll::Ready(result), false) => Poll::Ready(Some(result)),
            (Poll::Ready(_), true) => Poll::Ready(Some(Ok(()))),
        });
        match ended.await {
            Some(result) => result?,
            None => runtime.0.spawn(&FallbackRuntime::here(), async move { _ = call.await }),
        }
        Head::of_one(&[]).map(Answer::Whole)
    })
}

async fn discard_response(mut caller: Option<Caller>, _permit: impl Sized) -> Result<(), Status> {
    let response = poll_fn(|cx| ResponseBody::<Body>::poll_response(&mut caller, cx)).await?;
    let (head, mut body) = response.into_parts();
    loop {
        if let Item::End(end) = poll_fn(|cx| poll_item(&mut body, cx)).await {
            return status::from_end(end.map(|trailers| trailers.or(Some(head.headers)))).map(drop);
        }
    }
}
