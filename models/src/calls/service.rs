//! The service under the engine. It replies and answers only when a step says so.

use std::convert::Infallible;
use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::executor::News;
use super::framing::{BoxError, Deframer, GRPC, frame};
use super::history::{Attempt, AttemptId, Effect, SharedHistory};
use super::script::Script;

/// Serves the attempts of one call.
#[derive(Clone)]
pub(super) struct Service {
    pub(super) script: Arc<Script>,
    pub(super) call: usize,
    /// For a call that has one reply.
    pub(super) reply: Bytes,
    pub(super) history: SharedHistory,
    pub(super) news: Arc<News>,
}

impl<B> tower::Service<Request<B>> for Service
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let served = self.clone().serve(request.map(Body::new));
        Box::pin(async { Ok(served.await.unwrap_or_else(Status::into_http)) })
    }
}

impl Service {
    /// Sends the next message of a response stream.
    pub(super) fn send(&self, id: AttemptId) {
        let mut history = self.history.lock();
        let sent = &mut history.attempt(id).sent;
        sent.push(self.script.replies[sent.len()].clone());
        drop(history);
        self.wake_reader(id);
    }

    /// Ends an attempt with `code`.
    pub(super) fn answer(&self, id: AttemptId, code: Code) {
        let mut history = self.history.lock();
        let attempt = history.attempt(id);
        if code == Code::Ok && !self.script.streams_replies() {
            attempt.sent.push(self.reply.clone());
        }
        attempt.answer = Some(code);
        attempt.end(Status::new(code, ""));
        drop(history);
        self.wake_reader(id);
    }

    /// The response's headers go with its first message. A failure before that has trailers only.
    async fn serve(self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let (head, body) = request.into_parts();
        let id = if self.script.streams_requests() {
            let id = self.arrive(head.headers, Vec::new());
            // In a task, so that requests flow while the response is not being read.
            let task = tokio::spawn(self.clone().read_stream(id, body));
            self.history.lock().attempt(id).request_task = Some(task.abort_handle());
            id
        } else {
            let mut messages = Vec::new();
            read(body, |message| messages.push(message)).await?;
            self.arrive(head.headers, messages)
        };
        let body = ResponseStream { service: self, id, read: 0, has_ended: false };
        poll_fn(|cx| body.poll_headers(cx)).await?;
        let mut response = Response::new(Body::new(body));
        response.headers_mut().insert(CONTENT_TYPE, GRPC);
        Ok(response)
    }

    fn arrive(&self, headers: HeaderMap, received: Vec<Bytes>) -> AttemptId {
        let mut history = self.history.lock();
        let attempts = &mut history.calls[self.call].attempts;
        let id = AttemptId { call: self.call, attempt: attempts.len() };
        attempts.push(Attempt {
            arrived: Instant::now(),
            metadata: MetadataMap::from_headers(headers),
            received,
            half_closed: !self.script.streams_requests(),
            sent: Vec::new(),
            in_service: true,
            answer: None,
            status: None,
            response_reader: None,
            request_task: None,
        });
        history.effects.push(Effect::Arrived(id));
        self.news.announce();
        id
    }

    async fn read_stream(self, id: AttemptId, body: Body) {
        let receive = |message| {
            let mut history = self.history.lock();
            let received = &mut history.attempt(id).received;
            received.push(message);
            let number = received.len();
            history.effects.push(Effect::ServiceGot { id, number });
        };
        match read(body, receive).await {
            Ok(()) => self.history.lock().attempt(id).half_closed = true,
            // A handler returns the error of its request stream.
            Err(status) => {
                self.withdraw(id, status);
                self.wake_reader(id);
            }
        }
    }

    /// Ends an attempt that has no answer yet.
    fn withdraw(&self, id: AttemptId, status: Status) {
        let mut history = self.history.lock();
        if history.attempt(id).in_service {
            history.attempt(id).end(status);
            history.effects.push(Effect::Withdrawn(id));
            self.news.announce();
        }
    }

    fn wake_reader(&self, id: AttemptId) {
        self.take_reader(id).into_iter().for_each(Waker::wake);
    }

    /// The waker may hold the last reference to a call, so it must not drop under the lock.
    fn take_reader(&self, id: AttemptId) -> Option<Waker> {
        self.history.lock().attempt(id).response_reader.take()
    }
}

/// Gives `receive` each message of a request, and drops the request at its end.
async fn read(body: Body, mut receive: impl FnMut(Bytes)) -> Result<(), Status> {
    let (mut body, mut deframer) = (pin!(body), Deframer::default());
    while let Some(frame) = body.frame().await {
        deframer.feed(frame?.into_data().unwrap_or_default()).into_iter().for_each(&mut receive);
    }
    Ok(())
}

/// The messages that the service has sent for one attempt, and then its status.
struct ResponseStream {
    service: Service,
    id: AttemptId,
    read: usize,
    has_ended: bool,
}

impl ResponseStream {
    fn poll_headers(&self, cx: &Context<'_>) -> Poll<Result<(), Status>> {
        let mut history = self.service.history.lock();
        let attempt = history.attempt(self.id);
        match (attempt.sent.is_empty(), &attempt.status) {
            (true, None) => {
                attempt.response_reader = Some(cx.waker().clone());
                Poll::Pending
            }
            (true, Some(status)) if status.code() != Code::Ok => Poll::Ready(Err(status.clone())),
            _ => Poll::Ready(Ok(())),
        }
    }
}

impl http_body::Body for ResponseStream {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { service, id, read, has_ended } = self.get_mut();
        let mut history = service.history.lock();
        let attempt = history.attempt(*id);
        if let Some(message) = attempt.sent.get(*read) {
            *read += 1;
            return Poll::Ready(Some(Ok(Frame::data(frame(message)))));
        }
        let Some(status) = &attempt.status else {
            attempt.response_reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        if mem::replace(has_ended, true) {
            return Poll::Ready(None);
        }
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }
}

impl Drop for ResponseStream {
    fn drop(&mut self) {
        self.service.withdraw(self.id, Status::cancelled(""));
        self.service.take_reader(self.id);
    }
}
