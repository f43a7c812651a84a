//! One-way calls: the caller resumes once the request is written, and a task sees out the rest.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tonic::Status;
use tonic::body::Body;

use super::caller::Caller;
use super::{ResponseBody, ResponseFuture};
use crate::attempt::Head;
use crate::engine::LaneRuntime;
use crate::interceptor::Call;
use crate::rt::{self, Origin};
use crate::wire::{Buffered, Item, Rest, poll_item, status};

/// What a one-way call's terminal has, to tell its caller how far it has come.
pub(super) struct OneWay {
    places: Arc<Semaphore>,
    /// The place stays in this channel until the call has ended.
    keep: oneshot::Sender<OwnedSemaphorePermit>,
    written: oneshot::Sender<()>,
}

impl OneWay {
    /// Waits inside the chain, so that whatever ends the call ends the wait. Returns the signal
    /// that the request has been written.
    pub(super) async fn take_place(self, call: &mut Call) -> Result<oneshot::Sender<()>, Status> {
        let place = match Arc::clone(&self.places).try_acquire_owned() {
            Ok(place) => place,
            Err(_) => unless_cancelled(call, self.places.acquire_owned())
                .await?
                .expect("it is never closed"),
        };
        _ = self.keep.send(place);
        Ok(self.written)
    }
}

async fn unless_cancelled<T>(call: &mut Call, work: impl Future<Output = T>) -> Result<T, Status> {
    let (mut body, mut work) = (Buffered::new(mem::take(call.body_mut())), pin!(work));
    let mut handle = rt::unconstrained(|| body.read_request(|frames| !frames.has_several()));
    if let Rest::Ended(Err(status)) = body.rest {
        return Err(status);
    }
    handle.if_of_stub(call.extensions());
    let output = poll_fn(|cx| handle.check(cx).map(|()| work.as_mut().poll(cx))?.map(Ok)).await;
    *call.body_mut() = handle.around(body);
    output
}

pub(super) fn send<F>(
    places: &Arc<Semaphore>,
    runtime: Arc<LaneRuntime>,
    start: impl FnOnce(Option<Box<OneWay>>) -> Caller,
) -> ResponseFuture<F> {
    let ((keep, place), (tell, mut written)) = (oneshot::channel(), oneshot::channel());
    let caller = start(Some(OneWay { places: Arc::clone(places), keep, written: tell }.into()));
    ResponseFuture::whole(async move {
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
            None => runtime.0.spawn(&Origin::here(), async move { _ = call.await }),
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
