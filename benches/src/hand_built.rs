//! What a team would build on tonic without Retune: a swappable chain in an `ArcSwap`, and tower's
//! retry. It does less than Retune, since its interceptors end at the response's headers.

use std::future::{Ready, ready};
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tonic::body::Body;
use tower::retry::{Policy, Retry};
use tower::{BoxError, Service, ServiceExt};

type Reply = Result<Response<Body>, BoxError>;
type Chain = Vec<Box<dyn Interceptor>>;

trait Interceptor: Send + Sync {
    fn intercept<'a>(&'a self, request: Request<Body>, next: Next<'a>) -> BoxFuture<'a, Reply>;
}

struct Next<'a> {
    chain: &'a [Box<dyn Interceptor>],
    call: &'a mut (dyn FnMut(Request<Body>) -> BoxFuture<'static, Reply> + Send),
}

impl<'a> Next<'a> {
    fn run(self, request: Request<Body>) -> BoxFuture<'a, Reply> {
        match self.chain.split_first() {
            Some((first, chain)) => first.intercept(request, Next { chain, call: self.call }),
            None => (self.call)(request),
        }
    }
}

struct NoOp;

impl Interceptor for NoOp {
    fn intercept<'a>(&'a self, request: Request<Body>, next: Next<'a>) -> BoxFuture<'a, Reply> {
        Box::pin(async move { next.run(request).await })
    }
}

/// Runs a chain of one no-op interceptor around a service, on either side.
#[derive(Clone)]
pub struct Chained<S> {
    chain: Arc<ArcSwap<Chain>>,
    inner: S,
}

impl<S> Chained<S> {
    pub(crate) fn new(inner: S) -> Self {
        Self { chain: Arc::new(ArcSwap::from_pointee(vec![Box::new(NoOp)])), inner }
    }
}

impl<S> Service<Request<Body>> for Chained<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Reply>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (chain, fresh) = (self.chain.load_full(), self.inner.clone());
        let mut ready = Some(mem::replace(&mut self.inner, fresh));
        let mut call = move |request| -> Self::Future {
            let mut inner = ready.take().expect("`next` runs once");
            Box::pin(async move { inner.call(request).await.map_err(Into::into) })
        };
        Box::pin(async move { Next { chain: &chain, call: &mut call }.run(request).await })
    }
}

/// Buffers the idempotent method's request and gives it to tower's retry.
#[derive(Clone)]
pub struct Retrying(pub(crate) tonic::transport::Channel);

impl Service<Request<Body>> for Retrying {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Reply>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let channel = self.0.clone();
        Box::pin(async move {
            if request.uri().path() != "/echo.Echo/Get" {
                return Ok(channel.oneshot(request).await?);
            }
            let (parts, body) = request.into_parts();
            let request = Request::from_parts(parts, body.collect().await?.to_bytes());
            let send = channel.map_request(|it: Request<Bytes>| it.map(Full::new).map(Body::new));
            Ok(Retry::new(Unavailable { retries_left: 2 }, send).oneshot(request).await?)
        })
    }
}

#[derive(Clone)]
struct Unavailable {
    retries_left: u32,
}

impl<E> Policy<Request<Bytes>, Response<Body>, E> for Unavailable {
    type Future = Ready<()>;

    fn retry(
        &mut self,
        _: &mut Request<Bytes>,
        reply: &mut Result<Response<Body>, E>,
    ) -> Option<Ready<()>> {
        let is_unavailable =
            |it: &Response<Body>| it.headers().get("grpc-status").is_some_and(|code| code == "14");
        self.retries_left = self.retries_left.checked_sub(1)?;
        reply.as_ref().map_or(true, is_unavailable).then(|| ready(()))
    }

    fn clone_request(&mut self, request: &Request<Bytes>) -> Option<Request<Bytes>> {
        Some(request.clone())
    }
}
