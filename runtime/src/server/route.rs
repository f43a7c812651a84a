//! The application's services behind one type, and the choice of one for each request.

use std::any::Any;
use std::convert::Infallible;
use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tower::Service;

use crate::BoxError;
use crate::call::RequestBody;
use crate::layer::ready::Called;
use crate::policy::split_path;
use crate::wire::status;

/// The future that tonic's generated servers return.
pub(super) type Routed = BoxFuture<'static, Result<Response<Body>, Infallible>>;
type Generated = Called<Routed, Response<Body>>;

/// A server's services as one tower service. It is what [`layer`](crate::ServerBuilder::layer)
/// wraps.
#[derive(Clone)]
pub struct Route(pub(super) Arc<dyn Fn(Request<Body>) -> Routed + Send + Sync>);

/// A tower service that can answer gRPC requests, as tonic's generated servers do.
pub trait GrpcServer:
    Service<
        Request<Body>,
        Response = Response<<Self as GrpcServer>::Body>,
        Error: Into<BoxError>,
        Future: Send + 'static,
    > + Clone
    + Send
    + Sync
    + 'static
{
    /// The body of its responses.
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> GrpcServer for S
where
    S: Service<
            Request<Body>,
            Response = Response<B>,
            Error: Into<BoxError>,
            Future: Send + 'static,
        >,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

impl Route {
    pub(super) fn new<S: GrpcServer>(service: S) -> Self {
        Self(Arc::new(move |request| {
            let mut called = Some(Called::new(&mut service.clone(), request));
            // A generated server's future is boxed already, and a second box is not free.
            let generated = (&mut called as &mut dyn Any).downcast_mut::<Option<Generated>>();
            let is_now = |called: &mut Generated| matches!(called, Called::Now { .. });
            if let Some(Called::Now { reply }) = generated.and_then(|called| called.take_if(is_now))
            {
                return reply;
            }
            Box::pin(called.expect("taken only to be returned").map(|reply| match reply {
                Ok(response) => Ok(response.map(Body::new)),
                Err(error) => Ok(rejection(Status::from_error(error))),
            }))
        }))
    }

    /// Sends each request to the service that its path names, or else to `fallback`.
    pub(super) fn by_name(
        mut services: Vec<(&'static str, Route)>,
        fallback: Option<Route>,
    ) -> Self {
        services.sort_unstable_by_key(|(name, _)| *name);
        Self(Arc::new(move |request| {
            let wanted = split_path(request.uri().path()).map_or("", |(service, _)| service);
            let found = services.binary_search_by_key(&wanted, |(name, _)| name);
            match found.map(|at| &services[at].1).ok().or(fallback.as_ref()) {
                Some(route) => route.0(request),
                None => {
                    // The status may wait behind a full socket, so a client must not choose its size.
                    let wanted: String = wanted.chars().take(128).collect();
                    let status = Status::unimplemented(format!("unknown service {wanted:?}"));
                    Box::pin(ready(Ok(rejection(status))))
                }
            }
        }))
    }
}

fn rejection(status: Status) -> Response<Body> {
    status::trailers_only(Err(status), Body::empty())
}

impl<B> Service<Request<B>> for Route
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Routed;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Routed {
        self.0(request.map(Body::new))
    }
}

/// A route as the policy code calls it. A request body that is already boxed is not boxed again.
#[derive(Clone)]
pub(crate) struct InnerRoute(pub(super) Route);

impl<B> Service<Request<RequestBody<B>>> for InnerRoute
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Routed;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<RequestBody<B>>) -> Routed {
        self.0.0(request.map(RequestBody::into_boxed))
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route").finish_non_exhaustive()
    }
}
