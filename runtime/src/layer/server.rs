//! A server's policy under another transport.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, mem};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use sync_wrapper::SyncWrapper;
use tonic::Status;
use tonic::server::NamedService;
use tower::{Layer, Service};

use super::expiry::Expiry;
use super::handlers::{Handlers, Handling};
use super::health::{WATCH, WatchEnd};
use super::{RequestBody, ResponseBody, ResponseFuture};
use crate::call::{Dispatcher, Interrupt};
use crate::contain::Contained;
use crate::engine::CarrierInfo;
use crate::interceptor::Side;
use crate::setup::{Setup, policy_setters};
use crate::wire::headers::drop_http_framing;
use crate::wire::{Messages, status};
use crate::{BoxError, Control, Error, ServerControl};

/// Applies a server's policy under tonic's `Server` or axum. All the services that one layer
/// wraps share its policy.
///
/// It treats every request as gRPC, so that no content type can slip past an interceptor. Wrap
/// only gRPC routes in it, and put tonic-web's layer outside it.
///
/// ```no_run
/// use retune::ServerLayer;
/// # use retune_protos::orders::{Shop, orders_server::OrdersServer};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let layer = ServerLayer::builder().build()?;
/// let control = layer.control();
/// tonic::transport::Server::builder()
///     .layer(layer)
///     .add_service(OrdersServer::new(Shop))
///     .serve("127.0.0.1:50051".parse()?)
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ServerLayer(Arc<Dispatcher>);

impl ServerLayer {
    /// Starts to describe a layer.
    pub fn builder() -> ServerLayerBuilder {
        ServerLayerBuilder::default()
    }

    /// The handle that changes this layer's policy.
    pub fn control(&self) -> ServerControl {
        Control::new(&self.0.engine)
    }

    /// Refuses updates and new calls, and gives running calls `grace` to end. The rest fail with
    /// UNAVAILABLE: at once under interceptors, and otherwise when next polled.
    pub async fn stop(&self, grace: Duration) {
        self.0.engine.stop(grace, async {}, async {}).await;
    }
}

impl fmt::Debug for ServerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServerLayer").field(&self.control()).finish()
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = ServerService<S>;

    fn layer(&self, services: S) -> ServerService<S> {
        ServerService { dispatcher: Arc::clone(&self.0), handlers: Handlers(services) }
    }
}

/// Describes a [`ServerLayer`].
#[derive(Debug, Default)]
#[must_use]
pub struct ServerLayerBuilder {
    setup: Setup,
}

impl ServerLayerBuilder {
    policy_setters!(server);

    /// Checks the first policy.
    pub fn build(self) -> Result<ServerLayer, Error> {
        self.setup.build(Side::Server, CarrierInfo::default()).map(ServerLayer)
    }
}

/// Services under a [`ServerLayer`]. It is always ready, and waits for them inside each call.
#[derive(Clone)]
pub struct ServerService<S> {
    dispatcher: Arc<Dispatcher>,
    handlers: Handlers<S>,
}

impl<S, In, Out> Service<Request<In>> for ServerService<S>
where
    S: Service<Request<RequestBody<In>>, Response = Response<Out>, Error: Into<BoxError>>,
    S: Clone + Send + 'static,
    S::Future: Send + 'static,
    In: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
{
    type Response = Response<ServerBody<Contained<Out>>>;
    type Error = Infallible;
    type Future = ServerFuture<Handling<S::Future, Out>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let watch = (request.uri().path() == WATCH).then(|| {
            let control = ServerControl::new(&self.dispatcher.engine);
            let mut generations = control.subscribe();
            SyncWrapper::new(Box::new(WatchEnd::at(async move {
                while generations.next().await.is_some() {}
                // Kept until here, since the subscription would also end with the last handle.
                drop(control);
            })))
        });
        let accepted = self.dispatcher.accept(&request);
        let expiry = accepted.as_ref().map(|it| Expiry::of(it, &self.dispatcher.engine.shared));
        let must_yield = accepted.as_ref().is_some_and(|call| call.is_timed_by_limits());
        let response = match accepted {
            Some(mut accepted) => self.dispatcher.serve(&mut accepted, &mut self.handlers, request),
            None => ResponseFuture::failed(status::stopped()),
        };
        ServerFuture { response, watch, expiry, must_yield }
    }
}

impl<S: NamedService> NamedService for ServerService<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: fmt::Debug> fmt::Debug for ServerService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServerService").field(&self.handlers.0).finish()
    }
}

/// The end of a call to the health service's `Watch`. Other calls have none.
type Watch = Option<SyncWrapper<Box<WatchEnd>>>;

pin_project! {
    /// A [`ServerService`]'s response. A failed call is a trailers-only response.
    pub struct ServerFuture<F> {
        #[pin]
        response: ResponseFuture<F>,
        watch: Watch,
        expiry: Option<Expiry>,
        // hyper calls a service on the call's own task. A handler that computes would run at once, and
        // `auto` would never see the calls that wait for a core. So those are admitted first.
        must_yield: bool,
    }
}

impl<F: Future<Output = Result<Response<B>, Status>>, B: Messages> Future for ServerFuture<F> {
    type Output = Result<Response<ServerBody<B>>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let failed = |status| status::trailers_only(Err(status), ResponseBody::default());
        let mut this = self.project();
        if mem::take(this.must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let unless_expired = match this.expiry.as_mut().map(|expiry| expiry.poll(cx)) {
            Some(Poll::Ready(status)) => Err(status),
            _ => match (this.response.as_mut().poll(cx), this.expiry.as_mut()) {
                (Poll::Pending, Some(expiry)) => Err(ready!(expiry.poll_while_idle(cx))),
                (progress, _) => Ok(ready!(progress)),
            },
        };
        let response = unless_expired.unwrap_or_else(|status| {
            this.response.interrupt(&status);
            this.response.set(ResponseFuture::failed(status.clone()));
            Err(status)
        });
        let mut response = response.unwrap_or_else(failed);
        drop_http_framing(response.headers_mut());
        let watch = this.watch.take().filter(|_| !response.body().is_end_stream());
        let expiry = this.expiry.take().filter(|_| !response.body().is_end_stream());
        Poll::Ready(Ok(response.map(|body| ServerBody { body, watch, expiry })))
    }
}

/// A [`ServerService`]'s messages and trailers. The call ends when this does, or is dropped.
pub struct ServerBody<B> {
    body: ResponseBody<B>,
    watch: Watch,
    /// `None` once the response has ended.
    expiry: Option<Expiry>,
}

impl<B> ServerBody<B> {
    /// Ends the call, and returns its trailers.
    #[cold]
    fn expire(&mut self, status: Status) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        mem::take(self).body.interrupt(&status);
        Poll::Ready(Some(Ok(Frame::trailers(status::to_trailers(Err(status))))))
    }
}

impl<B: Messages> Body for ServerBody<B> {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { body, watch, expiry } = &mut *self;
        if let Some(Poll::Ready(status)) = expiry.as_mut().map(|expiry| expiry.poll(cx)) {
            return self.expire(status);
        }
        let end = |body: &mut ResponseBody<B>| mem::take(body).interrupt(&status::stopped());
        let frame = match watch {
            Some(watch) => watch.get_mut().poll_frame(body, end, cx),
            None => Pin::new(body).poll_frame(cx),
        };
        match (&frame, expiry.as_mut()) {
            (Poll::Pending, Some(expiry)) => {
                let status = ready!(expiry.poll_while_idle(cx));
                return self.expire(status);
            }
            (Poll::Ready(Some(Ok(frame))), _) if frame.is_data() => {}
            _ => *expiry = None,
        }
        frame.map_ok(|mut frame| {
            // hyper would reset the stream over them.
            if let Some(trailers) = frame.trailers_mut() {
                drop_http_framing(trailers);
            }
            frame
        })
    }

    fn is_end_stream(&self) -> bool {
        self.watch.is_none() && self.body.is_end_stream()
    }
}

impl<B> Default for ServerBody<B> {
    /// An empty body.
    fn default() -> Self {
        Self { body: ResponseBody::default(), watch: None, expiry: None }
    }
}

impl<F> fmt::Debug for ServerFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerFuture").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for ServerBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBody").finish_non_exhaustive()
    }
}
