//! Someone else's transport as the inside of a client's policy code. Its responses get the same
//! checks as those of Retune's own.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io, iter};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tonic::{Code, Status, TimeoutExpired};
use tower::Service;

use super::ready::Called;
use crate::BoxError;
use crate::attempt::{Attempt, Carrier, Outgoing};
use crate::transport::http2;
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
        headers::clean_request(request.headers_mut());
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
        let mut response = ready!(self.project().reply.poll(cx)).map_err(status_of)?;
        reply::check_opening(&mut response, B::is_end_stream)?;
        let has_body = status::code(response.headers()).is_none();
        let check = reply::BodyCheck::of(&mut response);
        Poll::Ready(Ok(response.map(|body| Checked { check, body: has_body.then_some(body) })))
    }
}

/// A response's body, until its end.
pub struct Checked<B> {
    check: reply::BodyCheck,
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
            Ok(Some(frame)) if frame.is_data() => {
                return Poll::Ready(Some(Ok(self.check.data(frame))));
            }
            Ok(last) => Ok(self.check.closing(last)),
            Err(error) => Err(status_of(error.into())),
        };
        self.body = None;
        Poll::Ready(Some(last))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none()
    }
}

/// The status for an error from someone else's transport. tonic calls a lost connection UNKNOWN
/// or INTERNAL; here it is UNAVAILABLE, so that it can be retried.
fn status_of(error: BoxError) -> Status {
    let first: &(dyn Error + 'static) = &*error;
    let causes = || iter::successors(Some(first), |error| (*error).source());
    let lost = causes().find(|cause| {
        cause.is::<io::Error>() || http2::Error::code_of(*cause) == Some(Code::Unavailable)
    });
    match lost {
        Some(cause) => Status::unavailable(format!("{error}: {cause}")),
        None => {
            let is_deliberate = causes().any(|it| {
                it.is::<Status>()
                    || it.is::<TimeoutExpired>()
                    || http2::Error::code_of(it).is_some()
            });
            let last = causes().last().map(ToString::to_string).unwrap_or_default();
            match Status::from_error(error) {
                // hyper says so of the requests that it still held when their connection closed.
                status if status.code() == Code::Cancelled && !is_deliberate => {
                    Status::unavailable(format!("the request was not sent: {last}"))
                }
                status => status,
            }
        }
    }
}

impl<F, B> fmt::Debug for Checking<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checking").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for Checked<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checked").field("http", &self.check.http()).finish_non_exhaustive()
    }
}
