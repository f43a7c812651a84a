//! The service under the engine. It answers only when a step says so.

use std::future::{poll_fn, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{BufMut, Bytes};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use tokio::time::Instant;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::executor::News;
use super::history::{Attempt, AttemptId, Effect, SharedHistory};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");

/// Serves the attempts of one call.
#[derive(Clone)]
pub(super) struct Service {
    pub(super) call: usize,
    pub(super) reply: Bytes,
    pub(super) history: SharedHistory,
    pub(super) news: Arc<News>,
}

impl<B> tower::Service<Request<B>> for Service
where
    B: BodyExt<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = std::convert::Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (service, (head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            if let Err(error) = body.collect().await {
                return Ok(Status::from_error(error.into()).into_http());
            }
            let serving = service.receive(head.headers);
            Ok(match poll_fn(|cx| serving.poll_answer(cx)).await {
                Code::Ok => reply(&service.reply),
                code => Status::new(code, "").into_http(),
            })
        })
    }
}

impl Service {
    fn receive(&self, headers: HeaderMap) -> Serving<'_> {
        let mut history = self.history.lock();
        let attempts = &mut history.calls[self.call].attempts;
        let id = AttemptId { call: self.call, attempt: attempts.len() };
        attempts.push(Attempt {
            arrived: Instant::now(),
            metadata: MetadataMap::from_headers(headers),
            in_service: true,
            answer: None,
            waker: None,
        });
        history.effects.push(Effect::Arrived(id));
        self.news.announce();
        Serving { service: self, id }
    }
}

/// An attempt that waits for its answer.
struct Serving<'a> {
    service: &'a Service,
    id: AttemptId,
}

impl Serving<'_> {
    fn poll_answer(&self, cx: &Context<'_>) -> Poll<Code> {
        let mut history = self.service.history.lock();
        let attempt = &mut history.calls[self.id.call].attempts[self.id.attempt];
        attempt.waker = Some(cx.waker().clone());
        attempt.answer.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        let mut history = self.service.history.lock();
        let attempt = &mut history.calls[self.id.call].attempts[self.id.attempt];
        // It may hold the last reference to a call, so it drops after the guard.
        let waker = attempt.waker.take();
        if std::mem::take(&mut attempt.in_service) {
            history.effects.push(Effect::Withdrawn(self.id));
            self.service.news.announce();
        }
        drop((history, waker));
    }
}

/// Ends an attempt with `code`.
pub(super) fn answer(history: &SharedHistory, id: AttemptId, code: Code) {
    let mut history = history.lock();
    let attempt = &mut history.calls[id.call].attempts[id.attempt];
    (attempt.in_service, attempt.answer) = (false, Some(code));
    let waker = attempt.waker.take();
    drop(history);
    if let Some(waker) = waker {
        waker.wake();
    }
}

/// One uncompressed message, as a body.
pub(super) fn frame(message: &[u8]) -> Full<Bytes> {
    let mut frame = vec![0];
    frame.put_u32(message.len().try_into().expect("a gRPC message is under 4 GiB"));
    frame.put_slice(message);
    Full::new(frame.into())
}

fn reply(message: &[u8]) -> Response<Body> {
    let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    let body = frame(message).with_trailers(ready(Some(Ok(trailers))));
    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(CONTENT_TYPE, GRPC);
    response
}
