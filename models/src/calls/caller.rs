//! The caller above the engine. It streams a message only when a step says so.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::Full;
use tonic::Status;
use tonic::body::Body;

use super::framing::{BoxError, Deframer, GRPC, frame};
use super::history::{Effect, SharedHistory};
use super::script::Script;

/// Makes one call.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) call: usize,
    pub(super) script: Arc<Script>,
    pub(super) history: SharedHistory,
}

impl Caller {
    /// The request that a generated stub would send.
    pub(super) fn request(
        &self,
        path: &str,
        head: tonic::Request<()>,
    ) -> Result<Request<Body>, http::Error> {
        let body = if self.script.streams_requests() {
            Body::new(RequestStream { caller: self.clone(), read: 0 })
        } else {
            let call = &mut self.history.lock().calls[self.call];
            (call.sent, call.half_closed) = (self.script.requests.clone(), true);
            Body::new(Full::new(frame(&call.sent[0])))
        };
        let (metadata, extensions, ()) = head.into_parts();
        let mut request = Request::post(path).body(body)?;
        (*request.headers_mut(), *request.extensions_mut()) = (metadata.into_headers(), extensions);
        request.headers_mut().insert(CONTENT_TYPE, GRPC);
        request.headers_mut().insert(TE, HeaderValue::from_static("trailers"));
        Ok(request)
    }

    /// Sends the next message of a request stream.
    pub(super) fn send(&self) {
        let mut history = self.history.lock();
        let sent = &mut history.calls[self.call].sent;
        sent.push(self.script.requests[sent.len()].clone());
        drop(history);
        self.wake_reader();
    }

    pub(super) fn half_close(&self) {
        self.history.lock().calls[self.call].half_closed = true;
        self.wake_reader();
    }

    fn wake_reader(&self) {
        let reader = self.history.lock().calls[self.call].request_reader.take();
        reader.expect("a caller sends only to a reader that waits").wake();
    }

    /// Reads a response to its status.
    pub(super) async fn read<B, E>(
        self,
        response: impl Future<Output = Result<Response<B>, E>>,
    ) -> Status
    where
        B: http_body::Body<Error: Into<BoxError>>,
        E: Into<BoxError>,
    {
        let read = async {
            let (head, body) = response.await.map_err(Into::into)?.into_parts();
            let (mut body, mut last_headers) = (pin!(body), head.headers);
            let mut deframer = Deframer::default();
            // A stalled caller needs no waker, since the step that resumes the call polls it.
            let mut poll_frame = |cx: &mut Context<'_>| match self.is_stalled() {
                true => Poll::Pending,
                false => body.as_mut().poll_frame(cx),
            };
            while let Some(frame) = poll_fn(&mut poll_frame).await {
                match frame.map_err(Into::into)?.into_data() {
                    Ok(data) => deframer.feed(data).into_iter().for_each(|it| self.receive(it)),
                    Err(other) => last_headers = other.into_trailers().unwrap_or(last_headers),
                }
            }
            let status = Status::from_header_map(&last_headers);
            status.ok_or_else(|| BoxError::from("the response has no status"))
        };
        read.await.unwrap_or_else(Status::from_error)
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.history.lock().calls[self.call].stalled
    }

    fn receive(&self, message: Bytes) {
        let history = &mut *self.history.lock();
        let received = &mut history.calls[self.call].received;
        received.push(message);
        if self.script.streams_replies() {
            history.effects.push(Effect::CallerGot { call: self.call, number: received.len() });
        }
    }
}

/// The messages that a caller has sent, up to its half-close.
struct RequestStream {
    caller: Caller,
    read: usize,
}

impl http_body::Body for RequestStream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Self { caller, read } = self.get_mut();
        let call = &mut caller.history.lock().calls[caller.call];
        if let Some(message) = call.sent.get(*read) {
            *read += 1;
            return Poll::Ready(Some(Ok(Frame::data(frame(message)))));
        }
        if call.half_closed {
            return Poll::Ready(None);
        }
        call.request_reader = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for RequestStream {
    fn drop(&mut self) {
        // The waker may hold the last reference to a call, so it drops after the guard.
        let reader = self.caller.history.lock().calls[self.caller.call].request_reader.take();
        drop(reader);
    }
}
