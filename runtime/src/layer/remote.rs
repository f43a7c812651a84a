//! Someone else's transport as the inside of a client's policy code. Its responses get the same
//! checks as those of Retune's own.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tonic::Status;
use tower::Service;

use super::ready::Called;
use crate::BoxError;
use crate::attempt::{Attempt, Carrier, Outgoing};
use crate::wire::{headers, reply, status, timeout};

type StubBody = tonic::body::Body;

#[derive(Clone, Debug)]
pub(super) struct Remote<S>(pub(super) S);

impl<S, B> Carrier<Outgoing> for Remote<S>
where
    S: Service<
            Request<StubBody>,
            Response = Response<B>,
            Error: Into<BoxError>,
            Future: Send + 'static,
        >,
    S: Clone + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
{
    type Body = Checked<B>;
    type Future = Checking<S::Future, B>;

    fn carry(&mut self, mut request: Request<Outgoing>, attempt: Attempt) -> Self::Future {
        headers::drop_http_framing(request.headers_mut());
        if let Err(late) = timeout::stamp(request.headers_mut(), attempt.deadline) {
            return Checking { reply: Called::failed(late.into()) };
        }
        let request = request.map(Outgoing::into_boxed);
        Checking { reply: Called::new(&mut self.0, request) }
    }
}

pin_project! {
    /// The future of the response headers from a [`ClientLayer`](super::ClientLayer)'s transport.
    pub struct Checking<F, B> {
        #[pin]
        reply: Called<F, Response<B>>,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B: Body, E: Into<BoxError>> Future
    for Checking<F, B>
{
    type Output = Result<Response<Checked<B>>, Status>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut response = ready!(self.project().reply.poll(cx)).map_err(status::from_transport)?;
        reply::check_opening(&mut response, B::is_end_stream)?;
        let (http, has_body) = (response.status(), status::code(response.headers()).is_none());
        Poll::Ready(Ok(response.map(|body| Checked { http, body: has_body.then_some(body) })))
    }
}

/// A response's body, until its end.
pub struct Checked<B> {
    http: StatusCode,
    body: Option<B>,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Checked<B> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let last = match ready!(Pin::new(body).poll_frame(cx)).transpose() {
            Ok(Some(frame)) if frame.is_data() => return Poll::Ready(Some(Ok(frame))),
            Ok(last) => Ok(reply::check_closing(self.http, last)),
            Err(error) => Err(status::from_transport(error.into())),
        };
        self.body = None;
        Poll::Ready(Some(last))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none()
    }
}

impl<F, B> fmt::Debug for Checking<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checking").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for Checked<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checked").field("http", &self.http).finish_non_exhaustive()
    }
}
