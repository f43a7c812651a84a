//! A tower service as the inside of a server's policy code. Its panics fail one call each.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tonic::Status;
use tower::Service;

use super::ready::Called;
use crate::BoxError;
use crate::attempt::{Attempt, Carrier};
use crate::contain::{Contained, contain};

const CULPRIT: &str = "the handler";

#[derive(Clone, Debug)]
pub(crate) struct Handlers<S>(pub(crate) S);

impl<S, In, Out> Carrier<In> for Handlers<S>
where
    S: Service<
            Request<In>,
            Response = Response<Out>,
            Error: Into<BoxError>,
            Future: Send + 'static,
        >,
    S: Clone + Send + 'static,
    In: Send + 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
{
    type Body = Contained<Out>;
    type Future = Handling<S::Future, Out>;

    #[inline]
    fn carry(&mut self, request: Request<In>, _: Attempt) -> Self::Future {
        let called = contain(CULPRIT, || Called::new(&mut self.0, request));
        Handling { reply: called.unwrap_or_else(|panic| Called::failed(panic.into())) }
    }
}

pin_project! {
    /// The future of a handler's response.
    pub struct Handling<F, B> {
        #[pin]
        reply: Called<F, Response<B>>,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E: Into<BoxError>> Future for Handling<F, B> {
    type Output = Result<Response<Contained<B>>, Status>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let reply = ready!(contain(CULPRIT, || self.project().reply.poll(cx))?);
        Poll::Ready(reply.map(|response| response.map(Contained)).map_err(Status::from_error))
    }
}

impl<F, B> fmt::Debug for Handling<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handling").finish_non_exhaustive()
    }
}
