//! A channel for stubs that know nothing of tonic's `Body` and `Status`.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;
use tower::Service;

use super::Channel;
use crate::BoxError;
use crate::wire::status;

/// A [`Channel`] for gRPC stubs other than tonic's, such as `connectrpc`'s.
///
/// It takes any request body and never returns an error. A failure of the channel's own, such as a
/// timeout or a refused connection, comes as `grpc-status`, like a server's, so it keeps its code.
#[derive(Clone, Debug)]
pub struct HttpChannel(Channel);

impl Channel {
    /// This channel, with its connections and policy, for stubs other than tonic's.
    pub fn to_http(&self) -> HttpChannel {
        HttpChannel(self.clone())
    }
}

impl<B> Service<Request<B>> for HttpChannel
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Box::pin(self.0.call(request.map(Body::new)).map(|reply| match reply {
            Ok(response) => Ok(response.map(|body| Body::new(ErrorAsTrailers(Some(body))))),
            Err(failure) => Ok(status::trailers_only(Err(failure), Body::empty())),
        }))
    }
}

/// A response body that ends with trailers where the inner one fails.
struct ErrorAsTrailers<B>(Option<B>);

impl<B: http_body::Body<Error = Status> + Unpin> http_body::Body for ErrorAsTrailers<B> {
    type Data = B::Data;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, Infallible>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        Poll::Ready(ready!(Pin::new(body).poll_frame(cx)).map(|frame| {
            frame.or_else(|failure| {
                self.0 = None;
                Ok(Frame::trailers(status::to_trailers(Err(failure))))
            })
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(B::is_end_stream)
    }
}
